"""What every source offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .names import Names
from .sample import Sample


@dataclass(frozen=True)
class Extents:
    """Where a batch's bytes lie: in which of `files`, from where, and how many (-1 for all).

    A file that no longer has its row of `stamps` is not to be read in bulk.
    """

    files: Names
    file_numbers: np.ndarray
    offsets: np.ndarray
    lengths: np.ndarray
    stamps: np.ndarray | None = None


class Source(ABC):
    """A data set, as `loader.dataset` shows it."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def name(self, index: int) -> str:
        """The sample's path, or its shard and member."""

    @abstractmethod
    def read(self, index: int) -> Sample: ...

    @abstractmethod
    def resume_fingerprint(self) -> dict[str, Any]:
        """What tells this data from other data, wherever it is mounted.

        `names` is a digest that must match. `probes` are the checksums of a few samples;
        most must match, so that mending one file does not make another data set.
        """

    @abstractmethod
    def cache_key(self) -> str | None:
        """Equal for two sources on a host only if their pixels are; None where that is unknown."""

    @property
    def classes(self) -> list[str]:
        """The class names; empty for unlabelled data."""
        return []

    @property
    def targets(self) -> list[int]:
        """Each sample's class, or -1 where it has none."""
        return [-1] * len(self)

    @property
    def folder(self) -> str | None:
        """The folder that the data was found by searching, in which nothing may be written."""
        return None

    @property
    def damage(self) -> dict[str, str]:
        """Shards or folders from which samples are missing, and why."""
        return {}

    @property
    def lost_shards(self) -> tuple[int, int]:
        """How many shards gave no sample at all because of damage, and how many there are."""
        return 0, 0

    @property
    def unsupported(self) -> Sequence[str]:
        """Images that were left out because Pillow lacks their format."""
        return ()

    @property
    def windowed(self) -> bool:
        """Whether shards have to be read whole, which rules out a global shuffle."""
        return False

    @property
    def is_random(self) -> bool:
        """Whether an index may give other pixels next time. Asking may read a few samples."""
        return False

    def read_seeded(self, index: int, seed: Callable[[], np.ndarray]) -> tuple[Sample, bool]:
        """`read`, with the global generators set by `seed()`, and whether they were drawn from."""
        return self.read(index), False

    def extents(self, indices: np.ndarray) -> Extents | None:
        """For samples that are runs of bytes in files, where to read them in bulk."""
        return None


def same_data(theirs: Any, ours: Mapping[str, Any]) -> bool:
    """Whether a stored fingerprint is of the data that has ours."""
    keys = ours.keys() - {"probes"}
    if not isinstance(theirs, Mapping) or any(theirs.get(key) != ours[key] for key in keys):
        return False
    checksums = list(zip(theirs.get("probes", ()), ours["probes"], strict=False))
    return 2 * sum(a != b for a, b in checksums) <= len(checksums)


def spread(size: int, count: int) -> list[int]:
    """Up to `count` indices, evenly spread."""
    return np.linspace(0, size - 1, min(size, count)).astype(np.int64).tolist()


def number_classes(labels: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """Class names, and the target for each of `labels`, where "" stands for no label.

    Whole numbers keep their values; any other labels are numbered in sorted order.
    """
    named = sorted(set(labels) - {""})
    digits = {label: label.removesuffix(".0") for label in named}
    if all(d == "-1" or (d.isdecimal() and len(d) <= 6) for d in digits.values()):
        numbers = {label: int(text) for label, text in digits.items()}
        named = [str(number) for number in range(max(numbers.values(), default=-1) + 1)]
    else:
        numbers = {label: number for number, label in enumerate(named)}
    return named, np.array([numbers.get(label, -1) for label in labels], np.int32)
