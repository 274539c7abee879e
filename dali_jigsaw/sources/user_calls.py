"""Call a user's code: report what it raises, and see whether it gives the same again."""

from __future__ import annotations

import os
import traceback
import zlib
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ..errors import FatalReadError, ItemError
from ..images.sample import Sample
from ..storage.retries import is_transient, retrying
from .generators import FIXED_SEEDS, Generators

Probes = list[tuple[int, int]] | None  # a few items' checksums and label codes; None if random

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

_Result = TypeVar("_Result")


def blaming(what: str, call: Callable[[Any], _Result], argument: Any) -> _Result:
    """So that a fault in the user's code is not taken for a damaged file."""
    try:
        return call(argument)
    except Exception as error:
        if is_transient(error) or isinstance(error, FatalReadError):
            raise
        trace = traceback.TracebackException.from_exception(error)
        theirs = [frame for frame in trace.stack if not frame.filename.startswith(_PACKAGE)]
        place = f", at {theirs[0].filename}:{theirs[0].lineno}" if theirs else ""
        words = " ".join(str(error).split()).rstrip(".")
        cause = f"{what} raised {type(error).__name__}: {words}".rstrip(": ") + place
        raise ItemError(cause, trace="".join(trace.format())) from error


def probe(
    read: Callable[[int], tuple[Sample, int]], places: Iterable[int], generators: Generators
) -> Probes:
    """None if an item draws from one of these generators, or changes by itself."""

    def one(place: int) -> tuple[tuple[int, int], bool]:
        try:
            item, is_random = retrying(generators.call, lambda: read(place), FIXED_SEEDS)
            sample, label = item
            data = sample if isinstance(sample, bytes) else sample.tobytes()
            return (zlib.crc32(data), label), is_random
        except FatalReadError:
            raise
        except Exception:  # it is reported when an epoch reaches it
            return (0, 0), False

    first, second = (list(map(one, places)) for _ in range(2))
    is_steady = first == second and not any(is_random for _, is_random in first)
    return [found for found, _ in first] if is_steady else None
