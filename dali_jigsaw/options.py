"""Declare an option once, as a dataclass field with its check and its command-line flag."""

from __future__ import annotations

import argparse
import dataclasses
import math
import numbers
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from .errors import InputError, one_of, whole_number
from .storage.urls import absolute

Check = Callable[[str, Any], Any]  # (name, value) to the value as it is kept, or an InputError


@dataclass(frozen=True)
class Flag:
    """How an option appears on the command line, in config files and in a run's saved settings."""

    help: str
    type: Callable[[str], Any] = str
    choices: Collection[str] | None = None
    metavar: str | tuple[str, ...] | None = None  # a tuple names each of several values
    name: str = ""  # by default the option's
    several: bool = False  # whether it takes one value or more
    repeats: bool = False  # whether it may be given again, to add a value
    fixed_on_resume: bool = False  # for what decides what is learned


class NotGiven(float):
    """A default that can be told from the same number when a user asks for it."""


def option(default: Any, check: Check | None = None, flag: Flag | None = None) -> Any:
    """A flag's choices, or its being a switch, imply the check."""
    if flag and not check:
        check = boolean if flag.type is bool else choice(flag.choices) if flag.choices else None
    return dataclasses.field(default=default, metadata={"check": check, "flag": flag})


class CheckedOptions:
    """A base for dataclasses of options. One whose default is None may always be None."""

    def __post_init__(self: Any) -> None:
        for field in dataclasses.fields(self):
            value, check = getattr(self, field.name), field.metadata.get("check")
            if check and not (value is None and field.default is None):
                object.__setattr__(self, field.name, check(field.name, value))


def flagged(kind: Any) -> dict[str, dataclasses.Field[Any]]:
    """The options of a class that have flags, by their flags' names."""
    return {
        flag.name or field.name: field
        for field in dataclasses.fields(kind)
        if (flag := field.metadata.get("flag"))
    }


def arguments_for(kind: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `values`, which go by the flags' names, that `kind` takes. None is the default."""
    given = {field.name: values.get(name) for name, field in flagged(kind).items()}
    return {name: value for name, value in given.items() if value is not None}


def int_in_range(least: int, most: int | None = None) -> Check:
    return lambda name, value: whole_number(name, value, least, most)


def choice(choices: Collection[Any]) -> Check:
    def check(name: str, value: Any) -> Any:
        one_of(name, value, choices)
        return value

    return check


def fraction(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{name}={value!r} must be a share from 0 to 1.")
    return value if isinstance(value, NotGiven) else float(value)


def positive_fraction(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) <= 1:
        raise InputError(f"{name}={value!r} must be a share above 0, and at most 1.")
    return float(value)


def not_negative(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name}={value!r} must be a number from 0 up.")
    return float(value)


def absolute_path(name: str, value: Any) -> str:
    """So that saved settings work from any folder."""
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{name}={value!r} must be a path.")
    if not os.fspath(value):
        raise InputError(f"The path given for {name} is empty; is a shell variable unset?")
    return absolute(os.fspath(value))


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
            raise InputError(
                f"{name}: a {kind.__name__} {faults[0]}; its fields are {', '.join(fields)}."
            )
        return kind(**value)

    return check


def boolean(name: str, value: Any) -> bool:
    if isinstance(value, str | bytes):  # "false" would be true
        raise InputError(f"{name}={value!r} must be true or false, and not text.")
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
