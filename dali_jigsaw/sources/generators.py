"""Lend Python's, NumPy's and torch's global generators to a dataset, and give them back."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch

_Result = TypeVar("_Result")


def call_seeded(call: Callable[[], _Result], words: np.ndarray) -> tuple[_Result, bool]:
    """The result, and whether it drew from them. They are seeded by six 32-bit `words`."""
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


def _states() -> tuple[Any, ...]:
    return random.getstate(), np.random.get_state(), torch.get_rng_state()


def _comparable(states: tuple[Any, ...]) -> tuple[Any, ...]:
    python, (_, key, *rest), tensor = states
    return python, key.tobytes(), rest, tensor.numpy().tobytes()
