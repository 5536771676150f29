"""The continual-learning methods, as combinations of components, and their settings."""

from typing import NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from memsyn.errors import make_unknown_name_error
from memsyn.networks.continual import penalties, replay
from memsyn.networks.emstdp.config import EmstdpConfig


class Method(NamedTuple):
    """The components that a continual-learning method combines."""

    replay_policy: replay.ReplayPolicy | None = None
    uses_replay_rate: bool = False  # exemplars have their own learning rate
    freezes: bool = False  # synapses between important nodes stop learning
    downgrades: bool = False  # re-evaluation of important nodes, followed by the partial reset
    penalty: type[penalties.Penalty] | None = None


METHODS = {
    "seminar": Method(replay.ReplayPolicy(), uses_replay_rate=True, freezes=True, downgrades=True),
    "er": Method(replay.ReservoirReplay()),
    "nispa": Method(replay.ReplayPolicy(), freezes=True),
    "ags-cl": Method(penalty=penalties.GroupSparsity),
    "ewc": Method(penalty=penalties.ElasticWeights),
    "si": Method(penalty=penalties.SynapticIntelligence),
    "mi": Method(replay.ReplayPolicy(), uses_replay_rate=True),
    "se-er": Method(replay.WholeBufferReplay(), uses_replay_rate=True, freezes=True, downgrades=True),
    "exemplars": Method(replay.BufferOnlyReplay()),
    "fine-tune": Method(),
    "oracle": Method(),
}


class Strategy(EmstdpConfig):
    """A continual-learning method and its settings, for a `Learner`.

    Fields are keyword arguments, and include the network settings of `EmstdpConfig`, such as `hidden`.
    With `epochs=None`, each class gets about 6,000 presentations, in at most 40 epochs; "oracle" gets
    three times as many epochs, and at least 20.

    Raises:
        InputError: A field is unknown or out of range, or `method` does not read a field that is set.
    """

    method: str = Field(default="seminar", description=", ".join(METHODS))
    epochs: int | None = Field(default=None, ge=1, le=10_000, description="passes over each task")
    final_rate: float = Field(default=1, ge=0, le=1, description="relative learning rate at a task's end")
    exemplars: int = Field(default=150, ge=0, description="replay buffer size, in samples per class")
    block: int = Field(default=16, ge=1, description="ζ: new samples between two replays")
    replay_share: float = Field(default=0.5, gt=0, le=16, description="replayed samples per new sample")
    replay_rate: float = Field(default=5 / 3, gt=0, le=100, description="η_M / η: relative exemplar rate")
    consolidate: bool = Field(default=False, description="rehearse the exemplars after each later task")
    consolidation_epochs: int = Field(default=15, ge=1, le=10_000, description="passes per consolidation")
    activity_share: float = Field(default=0.5, gt=0, le=1, description="τ: important nodes' spike fraction")
    important_share: float = Field(default=0.25, ge=0, le=1, description="maximum important node fraction")
    freeze_inputs: bool = Field(default=False, description="inputs count as important nodes")
    reset_below: float = Field(default=0.01, ge=0, description="weight threshold of the partial reset")
    strength: float | None = Field(default=None, ge=0, le=1e12, description="penalty weight; None is tuned")

    @field_validator("method")
    @classmethod
    def _validate_method(cls, method: str) -> str:
        if method.lower() not in METHODS:
            raise make_unknown_name_error("method", method, METHODS)
        return method.lower()

    @model_validator(mode="after")
    def _validate_settings_used(self) -> Self:
        components, policy = self.components, self.components.replay_policy
        if policy and not self.exemplars:
            raise ValueError(f"{self.method} needs at least one exemplar per class; fine-tune needs none")
        is_used_by_name = {
            "final_rate": self.method not in ("oracle", "exemplars"),
            "block": policy and policy.uses_block,
            "replay_share": policy and policy.interleaves,
            "replay_rate": components.uses_replay_rate,
            "consolidate": policy,
            "consolidation_epochs": self.consolidate,
            "activity_share": components.freezes,
            "important_share": components.downgrades,
            "freeze_inputs": components.freezes,
            "reset_below": components.downgrades,
            "strength": components.penalty,
        }
        for name, is_used in is_used_by_name.items():
            if not is_used and getattr(self, name) != Strategy.model_fields[name].default:
                reason = "without consolidate" if name == "consolidation_epochs" else f"on {self.method}"
                raise ValueError(f"{name} has no effect {reason}")
        return self

    @property
    def components(self) -> Method:
        """The replay policy, freezing rules and penalty that `method` selects."""
        return METHODS[self.method]
