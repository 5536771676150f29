"""The settings of an EMSTDP network."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, field_validator

from memsyn.core.cards import Parameters

EVENT_BINS = 32  # an event sample is a uint32 per input, with one bit per time bin
LayerSize = Annotated[int, Field(ge=1, le=16_384)]


class HiddenSizes(tuple[int, ...]):
    """For type checkers only: `hidden` reads as a tuple, but its keyword also accepts "300x300" or 300."""

    def __set__(self, instance: object, value: str | int | Sequence[int]) -> None: ...


class EmstdpConfig(Parameters):
    """Layers, neurons and learning rule. The paper's neuron is `reset="zero", feedback="layered"`."""

    if TYPE_CHECKING:
        hidden: HiddenSizes = HiddenSizes()
    else:
        hidden: tuple[LayerSize, ...] = Field(
            default=(300, 300), min_length=1, max_length=16, description="hidden layer sizes, such as 300x300"
        )
    steps: int = Field(default=32, ge=4, le=256, description="time steps per phase")
    reset: Literal["subtract", "zero"] = Field(default="subtract", description="potential after a spike")
    feedback: Literal["direct", "layered"] = Field(default="direct", description="error feedback path")
    learning_rate: float = Field(default=0.01, gt=0, le=1, description="step size of the weight updates")
    activity_decay: float = Field(default=0.015, ge=0, le=1, description="penalty on hidden spike counts")

    @field_validator("hidden", mode="before")
    @classmethod
    def _parse_sizes(cls, hidden: Any) -> Any:
        return str(hidden).split("x") if isinstance(hidden, str | int) else hidden
