"""What every source offers."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..options.source import SourceOptions
from .labels import Targets
from .packed_strings import PackedStrings
from .sample import Sample


@dataclass(frozen=True)
class Extents:
    """Where a batch's bytes lie: in which of `files`, from where, and how many (-1 for all).

    A file that no longer has its row of `stamps` is not to be read in bulk.
    """

    files: PackedStrings
    file_numbers: np.ndarray
    offsets: np.ndarray
    lengths: np.ndarray
    stamps: np.ndarray | None = None


class Source(ABC):
    """A data set, as `loader.dataset` shows it."""

    options = SourceOptions()

    def __repr__(self) -> str:
        return f"<{len(self):,} samples, from {self.name(0)}>"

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

    @functools.cached_property
    def targets(self) -> Targets:
        """Each sample's class, or -1 where it has none."""
        return Targets(self._read_targets())

    @abstractmethod
    def _read_targets(self) -> Iterable[int]: ...

    @property
    def folders(self) -> Sequence[str]:
        """The folders that the data was found by searching, in which nothing may be written."""
        return ()

    @property
    def absent(self) -> Sequence[str]:
        """Shards that were asked for by name and are known not to exist. They are damage too."""
        return ()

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
    def is_remote(self) -> bool:
        return False

    @property
    def runs_user_code(self) -> bool:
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

    def read_files(self, indices: np.ndarray) -> Iterable[bytes | None]:
        """For samples that are files but have no extents: their bytes, or None for `read` to see
        to. It may end early."""
        return ()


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
