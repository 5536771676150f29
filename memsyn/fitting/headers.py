"""Parsing of column headers into a name, a unit and a role."""

import re
import shlex
import unicodedata
from dataclasses import dataclass

from memsyn.fitting.units import QUANTITIES, get_quantity, is_unit

_MEASURED = "(read|readout|measured|cell|device)?"
# The pattern of each role's names, in lower case and without separators.
ROLES = {
    "conductance": rf"{_MEASURED}conductances?\d*|cond|g\d*",
    "resistance": rf"{_MEASURED}resistances?\d*|res|r\d*",
    "current": rf"{_MEASURED}current\d*|i\d*|iread|imeas(ch\d)?|[ab]i|smu\di",
    "mean": "mean|average|avg|meang|gmean|meanconductance",
    "std": "std|sd|stdev|stddev|sigma|standarddeviation|stdg|gstd",
    "level": "(target|programmed)?(level|state)(s|id|index|number)?",
    "time": r"t|delay|(elapsed|retention|bake|drift|relative|date)?time"
    r"|time(\d+|stamp|output|elapsed|(since|after)(programming|program|write))",
    "program_time": "(program|programming|write)timestamp|(programmed|written)at",
    "pulse": "pulse(s|number|no|index|count)?",
    "cell": "(cell|device|dut)(id|no|number|index|name)?|addr|address|wordline|bitline|wl|bl",
    "chip": "(chip|die|wafer)(id|no|number|name)?",
    "cycle": "cycle(no|number|index)?|ramp",
    "cycles": "(endurance)?(cycles|cyclecount)|endurancecycle",
    "read": "read(number|index)?",
    "direction": "direction|polarity|operation",
    "read_voltage": "read(voltage|bias|v)|vread",
    "program_voltage": "(program|programming|write|pulse|set|reset)(voltage|amplitude)|amplitude"
    "|v(prog|program|write|pulse|set|reset)",
    "sweep_voltage": "sweepvoltage|vsweep",
    "temperature": "(bake|ambient|chuck)?temp(erature)?",
}
VALUE_ROLES = (*QUANTITIES, "mean", "value")  # only the unit gives the quantity of a `value`
UNUSED = "not used"  # the role of a column that is known not to matter
LABEL_ROLES = ("level", "cell", "chip", "cycle", "read", "direction")
# `voltage` is provisional: the column's values decide which of the voltage roles it has.
_PATTERNS = ROLES | {"voltage": r"(measured|source|applied)?voltage\d*|bias|v\d*|vmeas(ch\d)?|[ab]v|smu\dv"}
_GENERIC_NAMES = ("reading", "value", "measurement", "source")  # whose unit gives their role
# Words that suggest a condition of the measurement in a header without a role.
_CONDITION_WORDS = {
    "setting": r"width|duration|complian|\b(pw|icc|ic|humidity|field|light|frequency)\b",
    "time": r"time|elapsed|\b(age|date|delay|wait|retention|(second|minute|hour|day)s?)\b|\(x\d*\)",
    "temperature": r"\btemp(erature)?\b|celsius|kelvin",
    "voltage": r"volt|bias|amplitude|^v(\b|\d|(g|d|s|gs|ds|gate|wl|bl|sl|top|te|force|app|in|out)\b)",
    "phase": r"\b(phase|mode|op|operation|type|kind|action|event|stage|step|tag|test|condition)\b|bake",
    "chip": r"\b(chip|die|wafer|lot|batch|sample|array|site|board|run|cell|device)\b",
}
_DERIVED_WORDS = (
    r"\b(sd|std|st\.? ?dev|sem|err(or)?|sigma|cv|ratio|on ?/ ?off|window|delta|log(10)?|cdf|probability)\b"
    r"|^(δ|change)"
)


@dataclass(eq=False)
class Column:
    """A column's parsed header and its role. A column whose `role` stays None must not affect the values."""

    text: str
    name: str  # lower case, letters and digits only
    unit: str
    header_role: str | None
    index: int = 0
    title: str = ""  # the header, or the position if the header is not unique
    comment: str = ""  # from Origin's row of text under the units
    role: str | None = None
    is_explicit: bool = False  # whether `--column` gave the role
    factor: float = 1.0  # to SI units

    @property
    def position(self) -> str:
        """The column's number as options take it, such as `#2`."""
        return f"#{self.index + 1}"

    @property
    def is_derived(self) -> bool:
        """Whether the header names a statistic or another function of the measured values."""
        return bool(re.search(_DERIVED_WORDS, fold_text(self.text.replace("_", " "))))

    def format_option(self, option: str, suffix: str = "") -> str:
        """Return `option` with the column's title and `suffix` as its value, quoted for a shell."""
        return f"{option} {shlex.quote(self.title + suffix)}"


def fold_text(text: str) -> str:
    """Return `text` in a form that ignores letter case, Unicode form and runs of white space."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("−", "-").split())


def parse_header(text: str) -> Column:
    """Parse a header such as `G (uS)`, `R [kOhm]`, `conductance_uS` or `t/s`."""
    stem, unit = unicodedata.normalize("NFKC", text).strip()[:200], ""
    if match := re.fullmatch(r"(.*?)[(\[]([^(\[]*)[)\]]", stem):
        stem, unit = match[1], "" if re.fullmatch(r"[XY]\d*", match[2]) else match[2].strip()  # Origin's axes
    elif (match := re.fullmatch(r"(.+)[\s_/-]([^\s_/-]+)", stem)) and _is_unit_suffix(match[1], match[2]):
        stem, unit = match[1], match[2]
    name, role = _parse_name(stem)
    quantity = get_quantity(unit)
    if (name == "t" and quantity == "temperature") or (name in _GENERIC_NAMES and quantity):
        role = quantity
    return Column(text.strip(), name, unit, role)


def infer_condition(column: Column) -> str | None:
    """Return the kind of measurement condition that the text or unit of `column` suggests, if any."""
    words = fold_text(re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|_", " ", column.text))
    quantity = get_quantity(column.unit)
    if quantity in QUANTITIES and "complian" not in words:
        return None
    kinds = (
        kind for kind, pattern in _CONDITION_WORDS.items() if kind == quantity or re.search(pattern, words)
    )
    return next(kinds, None)


def _parse_name(stem: str) -> tuple[str, str | None]:
    name = re.sub(r"[\W_]", "", stem.casefold())
    return name, next((role for role, pattern in _PATTERNS.items() if re.fullmatch(pattern, name)), None)


def _is_unit_suffix(stem: str, suffix: str) -> bool:
    """Return whether `suffix` is a unit, unlike the last words of `R min`, `Cell A` and the label `0.8 V`."""
    role = _parse_name(stem)[1]
    if suffix.casefold() == "min":
        return role == "time" or bool(re.search(_CONDITION_WORDS["time"], stem.casefold()))
    is_setting = re.search(r"(^|[\s=])[-+]?[\d.,]+$", stem) and get_quantity(suffix) not in QUANTITIES
    is_label = role in LABEL_ROLES or re.fullmatch(f"dev|{_CONDITION_WORDS['chip']}", stem.casefold())
    return is_unit(suffix) and not is_label and not is_setting
