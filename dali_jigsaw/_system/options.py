"""Declare an option once, as a dataclass field with its check and its command-line flag."""

from __future__ import annotations

import argparse
import dataclasses
import inspect
import numbers
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec

from ..errors import one_of, whole_number

_Fields = ParamSpec("_Fields")
Check = Callable[[str, Any], Any]  # (name, value) to the value as it is kept, or a ValueError


@dataclass(frozen=True)
class Flag:
    """How an option appears on the command line, and under `name` in a run's saved settings."""

    help: str
    type: Callable[[str], Any] = str
    choices: Collection[str] | None = None
    metavar: str | tuple[str, ...] | None = None  # a tuple names each of several values
    name: str = ""  # by default the option's
    several: bool = False  # whether it takes one value or more


def option(default: Any, check: Check | None = None, flag: Flag | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"check": check, "flag": flag})


def check_options(options: Any) -> None:
    """For `__post_init__`. An option whose default is None may always be None."""
    for field in dataclasses.fields(options):
        value, check = getattr(options, field.name), field.metadata.get("check")
        if check and not (value is None and field.default is None):
            object.__setattr__(options, field.name, check(field.name, value))


def flagged(kind: Any) -> dict[str, dataclasses.Field[Any]]:
    """The options of a class that have flags, by their flags' names."""
    return {
        flag.name or field.name: field
        for field in dataclasses.fields(kind)
        if (flag := field.metadata.get("flag"))
    }


def takes_fields_of(
    kind: Callable[_Fields, Any],
) -> Callable[[Callable[..., None]], Callable[Concatenate[Any, _Fields], None]]:
    """Show a dataclass's signature, to people and to type checkers, as an `__init__`'s own."""

    def decorate(init: Any) -> Any:
        self = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        signature = inspect.signature(kind)
        init.__signature__ = signature.replace(parameters=[self, *signature.parameters.values()])
        return init

    return decorate


def whole(least: int, most: int | None = None) -> Check:
    return lambda name, value: whole_number(name, value, least, most)


def choice(choices: Collection[Any]) -> Check:
    def check(name: str, value: Any) -> Any:
        one_of(name, value, choices)
        return value

    return check


def share(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name}={value!r} must be a share from 0 to 1.")
    return float(value)


def instance_or_fields(kind: type) -> Check:
    """A dataclass's instance, or its fields by name as a config file gives them."""

    def check(name: str, value: Any) -> Any:
        if isinstance(value, kind):
            return value
        if not isinstance(value, Mapping):
            raise TypeError(f"{name}={value!r} must be a {kind.__name__}(...) or a dict.")
        fields = {field.name: field.default for field in dataclasses.fields(kind)}
        faults = [f"has no field {key!r}" for key in value if key not in fields]
        faults += [
            f"needs {key!r}"
            for key, default in fields.items()
            if default is dataclasses.MISSING and key not in value
        ]
        if faults:
            raise ValueError(
                f"{name}: a {kind.__name__} {faults[0]}; its fields are {', '.join(fields)}."
            )
        return kind(**value)

    return check


def truth(name: str, value: Any) -> bool:
    return bool(value)


def height_by_width(text: str) -> tuple[int, int]:
    height, _, width = text.lower().partition("x")
    if not (height.isdecimal() and width.isdecimal()):
        raise argparse.ArgumentTypeError(f"{text!r} must be HEIGHTxWIDTH, such as 1200x1600")
    return int(height), int(width)


def on_or_off(text: str) -> bool:
    if text not in ("on", "off"):
        raise argparse.ArgumentTypeError(f"{text!r} must be on or off")
    return text == "on"
