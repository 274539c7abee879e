"""The package's own exceptions, and the checks that everything shares."""

from __future__ import annotations

import enum
import operator
from collections.abc import Collection
from typing import Any, NamedTuple


class Fault(enum.Enum):
    """What is to blame for a sample or a shard that cannot be read."""

    FILE = enum.auto()
    ABSENT = enum.auto()  # a shard that was asked for by name
    OPTION = enum.auto()  # the data may be sound, and the error names an option that reads it
    NO_IMAGE = enum.auto()  # a row without one, which is no storage fault
    DATASET_CODE = enum.auto()


class InputError(ValueError):
    """An argument or a file is wrong. Unlike a bug, a command reports it without a traceback."""

    fault = Fault.FILE


class UnplacedError(InputError):
    """It says what is wrong, and leaves it to a caller to say in which file."""


class OptionNeededError(InputError):
    """The data may be sound, but an option is wrong or is needed."""

    fault = Fault.OPTION


class ItemError(InputError):
    """A dataset's item or a table's row gives no image. `trace` is that of the user's code."""

    def __init__(self, cause: str, fault: Fault = Fault.DATASET_CODE, trace: str = "") -> None:
        super().__init__(cause)
        self.fault, self.trace = fault, trace


class Failure(NamedTuple):
    """Why a sample or a shard could not be read, as plain data."""

    cause: str
    fault: Fault = Fault.FILE
    trace: str = ""

    @classmethod
    def of(cls, error: Exception) -> Failure:
        fault = error.fault if isinstance(error, InputError) else Fault.FILE
        return cls(describe(error), fault, error.trace if isinstance(error, ItemError) else "")


class DivergedError(ArithmeticError):
    """The loss or the weights are no longer finite."""


class UnreadableError(OSError):
    """A sample or shard cannot be read or decoded, or too many of them cannot."""


class FatalReadError(UnreadableError):
    """Reading cannot go on, and no sample is to blame, so skipping is no answer."""


class WorkerError(RuntimeError):
    """A worker process could not start or has died, or no batch came in time."""


class OriginalTraceback(Exception):
    """As an error's cause, it shows the traceback that the error had in a worker process."""

    def __str__(self) -> str:
        return f"\n{self.args[0].rstrip()}"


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
