"""Call a user's dataset: one call at a time, with seeded generators, or in a forked process."""

from __future__ import annotations

import multiprocessing
import os
import random
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils.data import DataLoader

FIXED_SEEDS = np.zeros(6)  # for calls that only look at a dataset

_Result = TypeVar("_Result")
_locks: dict[int, threading.RLock] = {}  # by process, since a fork may copy a held lock


def dataset_lock() -> threading.RLock:
    """A dataset is written for one caller in each process, and a loader has threads.

    One lock serves all datasets, since two of them may wrap the same object or share a file.
    """
    return _locks.setdefault(os.getpid(), threading.RLock())


def call_seeded(call: Callable[[], _Result], words: np.ndarray) -> tuple[_Result, bool]:
    """Seed Python's, NumPy's and torch's global generators from six 32-bit words, and put them
    back afterwards. Returns the result, and whether the call drew from them."""
    with dataset_lock():
        saved = _states()
        try:
            seeds = words.astype(np.uint32).reshape(3, 2)
            random.seed(int.from_bytes(seeds[0].tobytes(), "little"))
            np.random.seed(seeds[1])
            # Not torch.manual_seed, which also seeds every GPU's.
            torch.default_generator.manual_seed(int.from_bytes(seeds[2].tobytes(), "little"))
            seeded = _comparable(_states())
            return call(), _comparable(_states()) != seeded
        finally:
            random.setstate(saved[0])
            np.random.set_state(saved[1])
            torch.set_rng_state(saved[2])


def call_in_a_fork(call: Callable[[], _Result]) -> _Result:
    """So that what the call opens is not left open in this process."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon:  # it cannot fork
        return call()
    calls: Any = [call]
    (result,) = DataLoader(
        calls,
        batch_size=None,
        collate_fn=_call,
        num_workers=1,
        multiprocessing_context="fork",
        generator=torch.Generator(),  # or it would draw from the global one
    )
    return result


def _call(given: Any) -> Any:
    return given()


def _states() -> tuple[Any, ...]:
    return random.getstate(), np.random.get_state(), torch.get_rng_state()


def _comparable(states: tuple[Any, ...]) -> tuple[Any, ...]:
    python, (_, key, *rest), tensor = states
    return python, key.tobytes(), rest, tensor.numpy().tobytes()
