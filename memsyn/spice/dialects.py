"""Other simulators' netlist syntax: what is translated, ignored or rejected."""

import re
from decimal import Decimal

from memsyn.errors import InputError
from memsyn.spice.expressions import find_unbalanced_bracket, group_braces
from memsyn.spice.netlist_files import Statement

BENCH_STATEMENTS = {
    *(".tran", ".op", ".dc", ".ac", ".noise", ".tf", ".pz", ".sens", ".four", ".step", ".temp", ".option"),
    *(".print", ".plot", ".probe", ".save", ".meas", ".measure", ".width", ".title", ".backanno", ".end"),
    *(".protect", ".unprotect", ".prot", ".unprot", ".endc"),
}
COMMANDS = {"shell", "source", "quit", "exit", "run", "echo"}
_SUPPORTED_KEYWORDS = {
    *(".subckt", ".ends", ".model", ".param", ".func", ".global", ".ic", ".nodeset", ".option"),
    *(".if", ".elseif", ".else", ".endif"),
}
_SYNONYMS = {
    ".macro": ".subckt",
    ".eom": ".ends",
    ".params": ".param",
    ".parameter": ".param",
    ".parameters": ".param",
    ".function": ".func",
    ".options": ".option",
    ".opt": ".option",
}
# Code models are left out: some of them load a library or start a program.
_ELEMENTS = "bcdefghijklmnoqrstvwxz"
_MODELS = {
    *("r", "res", "c", "cap", "l", "ind", "d", "sw", "csw", "vswitch", "iswitch", "ltra"),
    *("nmos", "pmos", "vdmos", "npn", "pnp", "njf", "pjf", "nmf", "pmf"),
}
_CONSTANTS = {"boltz": 1.380649e-23, "echarge": 1.602176634e-19, "planck": 6.62607015e-34, "kelvin": -273.15}
_PSPICE_ONLY = re.compile(r"(?<![\w.])(?<!\.func )(?:if|stp)\s*\(|\b[vi]switch\b")
# ngspice 46 leaves `gnd` floating inside a subcircuit in PSpice mode; node 0 is ground in every version.
_GROUND = re.compile(r"\b(?:gnd|ground)!|(?<=[ (,])gnd(?=[ ),]|$)(?! ?=)")
_PSPICE_RESERVED = {"vt", "temp", "gmin"}
_NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?)(meg|[tgkmuµnpf])?(?:[vasmfjω]|ohms?)?")
_POWERS = {"t": 12, "g": 9, "meg": 6, "k": 3, None: 0, "m": -3, "u": -6, "µ": -6, "n": -9, "p": -12, "f": -15}


def parse_spice_number(text: str) -> float:
    """Parse a number with an optional SPICE suffix and unit, such as 1.5um, or raise `InputError`."""
    match = _NUMBER.fullmatch(text.strip().lower())
    if not match:
        raise InputError(f"{text!r} is not a number such as 1.5u, 10meg or 2e-9")
    return float(Decimal(match[1]).scaleb(_POWERS[match[2]]))


def normalise_statement(statement: Statement) -> Statement:
    """Convert a statement to lower case and ngspice's syntax. Spectre's language raises `SpiceError`."""
    keyword = statement.keyword
    text = " ".join(statement.text.lower().split())
    if re.match(r"simulator lang\s*=\s*spectre", text):
        raise statement.make_error("Spectre's language cannot be read; export the cell as SPICE")
    text = _SYNONYMS.get(keyword, keyword) + text[len(keyword) :]
    # A comma between a subcircuit's parameters hangs ngspice.
    text = re.sub(r",(?= ?\w+ ?=(?!=))", " ", text)
    return statement._replace(text=_GROUND.sub("0", re.sub("[µμ]", "u", text)))


def get_module_name(statement: Statement) -> str | None:
    """Return the type of a `.model` statement, unless it is one of ngspice's built-in devices."""
    if statement.keyword != ".model":
        return None
    model_type = [*re.findall(r"[^\s(]+", statement.text)[:3], ""][2]
    return None if model_type in _MODELS else model_type


def validate_statement(statement: Statement) -> None:
    """Raise `SpiceError` for a statement that is unsafe, unsupported or malformed."""
    keyword, text = statement.keyword, statement.text
    if invalid := re.search(r"[^ -~]|`", text):
        raise statement.make_error(f"the character {invalid[0]!a} is not allowed in a definition")
    if keyword not in _SUPPORTED_KEYWORDS and text[0] not in _ELEMENTS:
        kind = "statement" if text[0] == "." else "element"
        raise statement.make_error(f"the {kind} {keyword[:40]!r} is not supported")
    # ngspice ignores the parentheses around a model's parameters.
    if keyword != ".model" and (problem := find_unbalanced_bracket(text)):
        raise statement.make_error(problem)
    if integral := re.search(r"\b(sdt|idt|idtmod)\s*\(", text):
        raise statement.make_error(
            f"ngspice has no {integral[1].upper()}(); integrate a current on a 1 F capacitor"
        )
    if re.search(r"\bfile\s*=", text):
        raise statement.make_error("a definition may not read a file (file=)")


def detect_compatibility_mode(statements: list[Statement]) -> str | None:
    """Return ngspice's compatibility mode if a statement uses PSpice or LTspice functions, else None."""
    return "psa" if any(_PSPICE_ONLY.search(statement.text) for statement in statements) else None


def render_statements(statements: list[Statement], defined: set[str], mode: str | None) -> str:
    """Return SPICE text for ngspice, declaring the physical constants that other simulators predefine."""
    # In PSpice's mode ngspice would silently override parameters with these names.
    reserved = defined & _PSPICE_RESERVED if "ps" in (mode or "") else set()
    text = "\n".join(
        _protect_expressions(_rename_parameters(statement, reserved)) for statement in statements
    )
    undefined = set(re.findall(r"\w+", text)) - defined
    constants = [f".param {name}={value}" for name, value in _CONSTANTS.items() if name in undefined]
    return "\n".join([*constants, text])


def _protect_expressions(text: str) -> str:
    """Add the parentheses without which ngspice misreads an expression."""
    if text.startswith(("b", "e", "g", "r", "c", ".func", ".param")):
        text = group_braces(text)
    # ngspice takes `gam==0` for the multiplier `m=`.
    return re.sub(r"(?<![\w.])([a-z_]\w*) ?==", r"(\1)==", text)


def _rename_parameters(statement: Statement, names: set[str]) -> str:
    text = statement.text
    # On other lines, a name before `=` is one of ngspice's own keys.
    key_lookahead = "" if text.startswith((".param", ".subckt", "x")) else "(?! ?=(?!=))"
    for name in names:
        text = re.sub(rf"\b{name}\b{key_lookahead}", f"{name}_own", text)
    return text
