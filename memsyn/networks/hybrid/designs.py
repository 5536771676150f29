"""The designs: how their filters are trained, and how their WTA layers learn."""

from itertools import islice
from typing import Literal, NamedTuple

from memsyn.devices.device import Device
from memsyn.networks.hybrid.filters import CodeTraining
from memsyn.networks.hybrid.paper_filters import LiteralTraining, PaperTraining
from memsyn.networks.hybrid.wta import StdpConfig

DesignName = Literal["paper", "paper-literal", "compact", "wide"]
_MAX_PULSES = 64


class Design(NamedTuple):
    """A filter training method and the WTA layer's parameters; `StdpConfig` defines the last three."""

    training: CodeTraining | PaperTraining | LiteralTraining
    parallel: int  # cells per synapse
    depression: float = 0.42  # noise density × the SET pulses that take a cell to mid-window
    homeostasis: float = 0.0007
    maturity: float = 50.0
    reserve: float = 0.25

    def build_stdp_config(self, synapse: Device, active_lines: int) -> StdpConfig:
        """Return the STDP parameters, with burst length and noise scaled to the SET ramp of `synapse`."""
        pulse_count = _count_pulses_to_midpoint(synapse)
        return StdpConfig(
            full_scale=active_lines * self.parallel * synapse.g_max,
            noise_density=self.depression / pulse_count,
            homeostasis=self.homeostasis,
            homeostasis_decay=0.998,
            burst=round(2.7 * pulse_count),
            maturity=self.maturity,
            reserve=self.reserve,
        )


_PAPER = Design(
    PaperTraining(
        steps=4000,
        splices=150,
        overlays=60,
        strokes=500,
        keeps_moments=True,
        rate=0.015,
        softmax_scale=7,
        real_weight=0.5,
        weight_noise=0.03,
        final_slope=5,
    ),
    parallel=1,
    homeostasis=0.0015,
    maturity=30.0,
    reserve=0.0,
)
DESIGNS: dict[DesignName, Design] = {
    "paper": _PAPER,
    "paper-literal": _PAPER._replace(training=LiteralTraining()),
    "compact": Design(
        CodeTraining(filters=16, comparators=7, rate=0.01, softmax_scale=10, final_slope=4), parallel=4
    ),
    "wide": Design(CodeTraining(filters=192, comparators=2), parallel=2),
}


def _count_pulses_to_midpoint(synapse: Device) -> int:
    response = synapse.require_pulses("the winner-take-all layer")
    midpoint = (synapse.g_min + synapse.g_max) / 2
    ramp = islice(response.iterate_mean_set_ramp(synapse.g_min), _MAX_PULSES)
    return next((pulse_count for pulse_count, conductance in ramp if conductance >= midpoint), _MAX_PULSES)
