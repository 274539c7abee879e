"""Seed the random generators that a user's code draws from, and put them back afterwards."""

from __future__ import annotations

import contextlib
import hashlib
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..puzzle.philox import RandomStream, words
from .reachable import reachable

FIXED_SEEDS = (0,) * 6  # for calls that only look at a dataset

_Result = TypeVar("_Result")


class _Kind(NamedTuple):
    """`seed` takes a generator and two 32-bit words."""

    seed: Callable[[Any, list[int]], object]
    get_state: Callable[[Any], Any]
    set_state: Callable[[Any, Any], object]


def _as_one_number(seeds: list[int]) -> int:
    return seeds[0] | seeds[1] << 32


def _set_bits(generator: Any, state: Any) -> None:
    generator.state = state


def _seed_bits(generator: Any, seeds: list[int]) -> None:
    kind = type(generator)
    if kind is not np.random.PCG64:
        generator.state = kind(seeds).state
        return
    # The usual kind. Any bits are a valid state, and a hash is ten times as quick as SeedSequence.
    bits = int.from_bytes(hashlib.sha256(b"%d %d" % tuple(seeds)).digest(), "little")
    state = {"state": bits >> 128, "inc": bits % 2**128 | 1}
    generator.state = {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}


def _seed_legacy(generator: Any, seeds: list[int]) -> None:
    try:
        generator.seed(seeds)
    except TypeError:  # only a RandomState of MT19937 can be seeded again
        fresh = np.random.RandomState(type(generator._bit_generator)(seeds))
        generator.set_state(fresh.get_state(legacy=False))


_PYTHON = _Kind(
    lambda generator, seeds: generator.seed(_as_one_number(seeds)),
    lambda generator: generator.getstate(),
    lambda generator, state: generator.setstate(state),
)
_LEGACY_NUMPY = _Kind(
    _seed_legacy,
    lambda generator: generator.get_state(legacy=False),
    lambda generator, state: generator.set_state(state),
)
_NUMPY_BITS = _Kind(
    _seed_bits,
    lambda generator: generator.state,
    _set_bits,
)
_TORCH = _Kind(  # not torch.manual_seed, which also seeds every GPU's generator
    lambda generator, seeds: generator.manual_seed(_as_one_number(seeds)),
    lambda generator: generator.get_state(),
    lambda generator, state: generator.set_state(state),
)
_GLOBAL: list[tuple[_Kind, Any]] = [
    (_PYTHON, random.seed.__self__),  # type: ignore[attr-defined]
    (_LEGACY_NUMPY, np.random.get_state.__self__),  # type: ignore[attr-defined]
    (_TORCH, torch.default_generator),
]


class Generators:
    """Python's, NumPy's and torch's global generators, and any that `owners` hold."""

    def __init__(self, *owners: Any) -> None:
        own: dict[int, tuple[int, _Kind, Any]] = {}
        for path, value in reachable(owners, through_code=True):
            if issubclass(type(value), np.random.Generator):
                value = value.bit_generator
            if (kind := _kind_of(value)) and not any(value is other for _, other in _GLOBAL):
                own.setdefault(id(value), (path, kind, value))
        self._own = list(own.values())
        self._all = [*_GLOBAL, *((kind, generator) for _, kind, generator in self._own)]

    def seed(self, six_words: Sequence[int]) -> None:
        """Each global generator takes two words. The others go by where their owner holds them."""
        for at, (kind, generator) in enumerate(_GLOBAL):
            kind.seed(generator, [six_words[2 * at], six_words[2 * at + 1]])
        for path, kind, generator in self._own:
            # torch's generator goes by the first word alone, so the path is mixed into that.
            kind.seed(generator, [six_words[0] ^ six_words[3] ^ path, six_words[1] ^ six_words[5]])

    def states(self) -> list[Any]:
        """In a form that can be compared."""
        return [_comparable(kind.get_state(generator)) for kind, generator in self._all]

    @contextlib.contextmanager
    def restored_afterwards(self) -> Iterator[None]:
        saved = [kind.get_state(generator) for kind, generator in self._all]
        try:
            yield
        finally:
            for (kind, generator), state in zip(self._all, saved, strict=True):
                kind.set_state(generator, state)

    def call(self, call: Callable[[], _Result], six_words: Sequence[int]) -> tuple[_Result, bool]:
        """Seed them for this call alone. Returns its result, and whether it drew from them."""
        with self.restored_afterwards():
            self.seed(six_words)
            seeded = self.states()
            return call(), self.states() != seeded


def seeds_for(seed: int, epoch: int, keys: ArrayLike) -> list[list[int]]:
    """Six words for each sample."""
    return words(seed, epoch, RandomStream.DATASET, keys, 6).tolist()


def _kind_of(value: Any) -> _Kind | None:
    kind = type(value)
    if issubclass(kind, random.Random):
        return None if issubclass(kind, random.SystemRandom) else _PYTHON
    if issubclass(kind, np.random.RandomState):
        return _LEGACY_NUMPY
    if issubclass(kind, np.random.BitGenerator):
        return _NUMPY_BITS
    return _TORCH if kind is torch.Generator and value.device.type == "cpu" else None


def _comparable(state: Any) -> Any:
    if isinstance(state, dict):
        return list(map(_comparable, state.values()))
    return np.asarray(state).tobytes() if isinstance(state, np.ndarray | torch.Tensor) else state
