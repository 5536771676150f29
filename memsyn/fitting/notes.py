"""The diagnostics that accompany a fitted card."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd


@dataclass
class Notes:
    """The diagnostics of a fit.

    Attributes:
        fitted: The fitting method or assumption for each card key.
        missing: For each effect that was not fitted, the reason.
        set_aside: Groups of excluded values, each with `file`, `count`, `first_line` and `reason`.
        remarks: Assumptions made while parsing, such as an inferred unit.
        columns: How each column was read: its `file`, `column` (header or position) and `role`.
    """

    fitted: dict[str, str] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)
    set_aside: list[dict[str, str | int]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    columns: list[dict[str, str]] = field(default_factory=list)

    def drop(self, rows: pd.DataFrame, mask: pd.Series | np.ndarray, reason: str) -> pd.DataFrame:
        """Return `rows` without those where `mask` is true, and record them in `set_aside` with `reason`."""
        if not mask.any():
            return rows
        for source, lines in rows.loc[mask, ["source", "line"]].groupby("source", observed=True)["line"]:
            self.record_exclusion(str(source), lines, reason)
        return rows[~mask]

    def record_exclusion(self, file: str, lines: pd.Series | pd.Index, reason: str) -> None:
        """Record in `set_aside` that the values on `lines` of `file` were excluded for `reason`."""
        self.set_aside.append(
            {"file": file, "count": len(lines), "first_line": int(lines.min()), "reason": reason}
        )

    def get_title(self, role: str) -> str:
        """Return the header or position of the first column with `role`."""
        return next(entry["column"] for entry in self.columns if entry["role"] == role)

    def change_role(self, old: str, new: str) -> None:
        """Replace the role `old` in `columns` with `new`."""
        self.columns = [entry | {"role": new} if entry["role"] == old else entry for entry in self.columns]
