"""Call a user's code: with seeded generators, and report what it raises."""

from __future__ import annotations

import os
import random
import traceback
import zlib
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..errors import FatalReadError, ItemError
from ..images.sample import Sample
from ..puzzle.philox import RandomStream, words
from ..storage.retries import is_transient, retrying

FIXED_SEEDS = np.zeros(6)  # for calls that only look at a dataset

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

_Result = TypeVar("_Result")


def blaming(what: str, call: Callable[[], _Result]) -> _Result:
    """So that a fault in the user's code is not taken for a damaged file."""
    try:
        return call()
    except Exception as error:
        if is_transient(error) or isinstance(error, FatalReadError):
            raise
        trace = traceback.TracebackException.from_exception(error)
        theirs = [frame for frame in trace.stack if not frame.filename.startswith(_PACKAGE)]
        place = f", at {theirs[0].filename}:{theirs[0].lineno}" if theirs else ""
        words = " ".join(str(error).split()).rstrip(".")
        cause = f"{what} raised {type(error).__name__}: {words}".rstrip(": ") + place
        raise ItemError(cause, trace="".join(trace.format())) from error


def checksums_unless_random(
    read: Callable[[int], Sample], places: Iterable[int]
) -> list[int] | None:
    """Of a few samples. None if one draws from a global generator, or changes by itself."""

    def probe(place: int) -> tuple[int, bool]:
        try:
            sample, is_random = retrying(call_seeded, lambda: read(place), FIXED_SEEDS)
            return zlib.crc32(sample if isinstance(sample, bytes) else sample.tobytes()), is_random
        except FatalReadError:
            raise
        except Exception:  # it is reported when an epoch reaches it
            return 0, False

    first, second = (list(map(probe, places)) for _ in range(2))
    is_steady = first == second and not any(is_random for _, is_random in first)
    return [checksum for checksum, _ in first] if is_steady else None


def seeds_for(seed: int, epoch: int, indices: ArrayLike) -> np.ndarray:
    """Six words for each index."""
    return words(seed, epoch, RandomStream.DATASET, indices, 6)


def call_seeded(call: Callable[[], _Result], six_words: np.ndarray) -> tuple[_Result, bool]:
    """Seed Python's, NumPy's and torch's global generators from six 32-bit words, and put them
    back afterwards. Returns the result, and whether the call drew from them."""
    saved = _states()
    try:
        seeds = six_words.astype(np.uint32).reshape(3, 2)
        random.seed(int.from_bytes(seeds[0].tobytes(), "little"))
        np.random.seed(seeds[1])
        # Not torch.manual_seed, which also seeds every GPU's.
        torch.default_generator.manual_seed(int.from_bytes(seeds[2].tobytes(), "little"))
        seeded = generator_states()
        return call(), generator_states() != seeded
    finally:
        random.setstate(saved[0])
        np.random.set_state(saved[1])
        torch.set_rng_state(saved[2])


def _states() -> tuple[Any, ...]:
    return random.getstate(), np.random.get_state(), torch.get_rng_state()


def generator_states() -> tuple[Any, ...]:
    """Of the global generators, in a form that can be compared."""
    python, (_, key, *rest), tensor = _states()
    return python, key.tobytes(), rest, tensor.numpy().tobytes()
