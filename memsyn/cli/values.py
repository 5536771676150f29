"""Parse values from the command line."""

import tomllib
from contextlib import suppress
from typing import Any

from memsyn.errors import InputError


def parse_value(text: str) -> Any:
    """Parse a number, true, false, none or a [list], or else return the text."""
    text = text.strip()
    if text.lower() in ("none", "true", "false"):
        return {"none": None, "true": True, "false": False}[text.lower()]
    for parse in (int, float):
        with suppress(ValueError):
            return parse(text)
    try:
        return tomllib.loads(f"value = {text}")["value"] if text.startswith("[") else text
    except ValueError:
        raise InputError(f"cannot read the list {text!r}; write it as [1, 2, 3]") from None


def parse_values(text: str) -> list[Any]:
    """Parse comma-separated values. Commas inside brackets belong to one value."""
    if text.strip().startswith("["):
        return list(parse_value(f"[{text}]"))
    if not all(part.strip() for part in text.split(",")):
        raise InputError(f"{text!r} has an empty value; separate values with single commas")
    return [parse_value(part) for part in text.split(",")]


def parse_assignments(options: list[str] | None) -> dict[str, str]:
    """Split KEY=VALUE options into a dictionary of strings."""
    pairs = [option.partition("=") for option in options or []]
    for key, equals, text in pairs:
        if not key.strip() or not text.strip():
            raise InputError(f"{key + equals + text!r} is not KEY=VALUE")
    assignments = {key.strip(): value.strip() for key, _, value in pairs}
    if len(assignments) < len(pairs):
        raise InputError("a key is given twice; list its values between commas")
    return assignments


def parse_settings(options: list[str] | None) -> dict[str, Any]:
    """Parse KEY=VALUE options, interpreting each keyword by the type of its card key."""
    from memsyn.sweeps.parameters import resolve_value

    return {key: resolve_value(key, parse_value(text)) for key, text in parse_assignments(options).items()}
