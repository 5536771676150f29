"""Fit options: information that the measurement files do not contain."""

import ast
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, field_validator, model_validator
from simpleeval import InvalidExpression, SimpleEval

from memsyn.core.cards import Parameters
from memsyn.errors import InputError, make_unknown_name_error
from memsyn.fitting import units
from memsyn.fitting.headers import ROLES

Window = tuple[NonNegativeFloat, NonNegativeFloat]
Check = Literal["drift", "window", "zero-spread", "excluded-rows", "value-columns"]
_OPERATORS = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
}


class FitOptions(Parameters):
    """The options of `memsyn device fit`, which docs/fitting.md describes."""

    columns: dict[str, str] = Field(default={}, description="header, position (#2) or 'none' for each role")
    ignore: tuple[str, ...] = Field(default=(), description="headers or positions of columns not to use")
    where: tuple[str, ...] = Field(default=(), description="row filters, such as 'Mode=read' or 'V<0.5'")
    per_file: Literal["level", "cell", "chip"] | None = Field(default=None, description="what each file is")
    programmed_at: str | float | None = Field(default=None, description="clock time of programming")
    allow: tuple[Check, ...] = Field(default=(), description="plausibility checks to skip")
    unit: str | None = Field(default=None, description="unit of the values, such as uS, kOhm or A")
    time_unit: str | None = Field(default=None, description="unit of the time column")
    read_voltage: float | None = Field(default=None, description="V, of the reads")
    window: Window | None = Field(default=None, description="S, range to which unitless values are scaled")
    wide: Literal["levels", "cells", "ramps"] | None = Field(default=None, description="what each column is")
    header: bool | None = Field(default=None, description="whether a numeric first row is the header")
    names: tuple[str, ...] | None = Field(default=None, description="column headers, replacing the file's")
    level_of_row: str | None = Field(default=None, max_length=200, description="expression in row index i")
    times: tuple[NonNegativeFloat, ...] | None = Field(default=None, description="s, one time per source")
    temperature: float | None = Field(default=None, gt=0, description="K, or text such as 80C")
    activation_energy: float | None = Field(default=None, gt=0, le=10, description="eV, of retention")
    min_cells: int | None = Field(default=None, ge=1, description="minimum number of cells per level")
    decimal: Literal[".", ","] | None = Field(default=None, description="decimal mark")
    encoding: str = Field(default="utf-8-sig", description="encoding of text files")
    sheet: str | None = Field(default=None, description="sheet of a workbook")

    @field_validator("columns")
    @classmethod
    def _validate_roles(cls, columns: dict[str, str]) -> dict[str, str]:
        for role in columns.keys() - ROLES.keys():
            raise make_unknown_name_error("role", role, ROLES)
        return columns

    @field_validator("ignore", "where", "allow", mode="before")
    @classmethod
    def _wrap_single_value(cls, values: Any) -> Any:
        return [values] if isinstance(values, str) else values

    @field_validator("times", mode="before")
    @classmethod
    def _parse_times(cls, times: Any) -> Any:
        return [units.parse_duration(time) for time in times] if isinstance(times, list | tuple) else times

    @field_validator("temperature", mode="before")
    @classmethod
    def _parse_temperature(cls, temperature: Any) -> Any:
        return units.parse_temperature(temperature) if isinstance(temperature, str) else temperature

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.read_voltage == 0:
            raise ValueError("--read-voltage cannot be 0")
        if self.window and not self.window[0] < self.window[1] <= 1:
            raise ValueError("--window takes the lowest and highest conductance in siemens, as in 1e-6,1e-5")
        if self.window and self.unit:
            raise ValueError("--window is for values without a unit; give it or --unit, not both")
        return self

    def compute_row_levels(self, row_count: int) -> np.ndarray:
        """Evaluate `level_of_row` for i in range(`row_count`)."""
        evaluator = SimpleEval(_OPERATORS, functions={}, names={"i": np.arange(row_count)})
        evaluator.nodes = {node: evaluator.nodes[node] for node in (ast.Name, ast.Constant, ast.BinOp)}
        try:
            with np.errstate(divide="raise"):
                tree = ast.parse(str(self.level_of_row).strip(), mode="eval").body
                levels = np.asarray(evaluator.eval(self.level_of_row, tree))
            return np.broadcast_to(levels.astype(np.int64, casting="safe"), row_count)
        except InvalidExpression, SyntaxError, ArithmeticError, TypeError, ValueError:
            raise InputError(
                f"--level-of-row takes i, integers and + - * // %, not {self.level_of_row!r}"
            ) from None
