"""The package's own exceptions, and the checks that everything shares."""

from __future__ import annotations

import enum
import operator
from collections.abc import Collection
from typing import Any


class InputError(ValueError):
    """An argument or a file is wrong. Unlike a bug, a command reports it without a traceback."""


class Fault(enum.Enum):
    """What is to blame for a bad sample."""

    FILE = enum.auto()
    NO_IMAGE = enum.auto()  # a row without one, which is no storage fault
    DATASET_CODE = enum.auto()


class ItemError(InputError):
    """A dataset's item or a table's row gives no image."""

    def __init__(self, cause: str, fault: Fault = Fault.DATASET_CODE) -> None:
        super().__init__(cause)
        self.fault = fault


class DivergedError(ArithmeticError):
    """The loss or the weights are no longer finite."""


class UnreadableError(OSError):
    """A sample or shard cannot be read or decoded, or too many of them cannot."""


class FatalReadError(UnreadableError):
    """Reading cannot go on, and no sample is to blame, so skipping is no answer."""


class WorkerError(RuntimeError):
    """A worker process could not start, or has died."""


class OperatorError(RuntimeError):
    """The native operator cannot be built, or fails its check."""


def whole_number(name: str, value: Any, least: int, most: int | None = None) -> int:
    """Return `value` as an int, or say what is wrong with it."""
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None or number < least or (most is not None and number > most):
        wanted = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise InputError(f"{name}={value!r} must be a whole number {wanted}.")
    return number


def one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        raise InputError(f"{name}={value!r} must be one of {', '.join(map(repr, choices))}.")


def require_version(what: object, found: Any, known: int) -> None:
    if found != known:
        raise InputError(
            f"{what} has format version {found!r}, and this release reads version {known}; "
            "upgrade dali_jigsaw."
        )


def describe(error: BaseException) -> str:
    """One line that gives an exception's cause."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    text = " ".join(str(error).split()).rstrip(".")
    if text and isinstance(error, OSError | ValueError):
        return text
    return f"{type(error).__name__}: {text}".rstrip(": ")
