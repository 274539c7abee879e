"""What every source offers."""

from __future__ import annotations

import functools
import hashlib
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..images.sample import Sample
from .columns import ColumnError
from .labels import Labels, Targets
from .options import SourceOptions
from .packed_strings import PackedStrings

ABSENT = "it does not exist"  # the damage of a shard that was asked for by name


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


@dataclass(frozen=True)
class ScanReport:
    """What looking for the samples found besides them.

    Attributes:
        folders: The local folders that were searched, in which nothing may be written.
        damage: Shards or folders from which samples are missing, and why.
        unsupported: Images that were left out because Pillow lacks their format.
        lost_shards: How many of the `shards` gave no sample at all because of damage.
    """

    folders: Sequence[str] = ()
    damage: Mapping[str, str] = field(default_factory=dict)
    unsupported: Sequence[str] = ()
    shards: int = 0
    lost_shards: int = 0


class LoadedShard(Protocol):
    """A shard in memory. Its samples are asked for by their index in their origin."""

    def read(self, index: int) -> Sample: ...

    def locate(self, indices: np.ndarray) -> tuple[Any, Any]:
        """The address and the length of each sample's file; the address is 0 where it has none."""


@dataclass(frozen=True, eq=False)
class Shards:
    """The ability to read by shard. Shard s has the samples from bounds[s] to bounds[s + 1].

    Attributes:
        are_read_whole: As compressed and remote ones must be, which rules out a global shuffle.
        least_threads: How many are worth loading at once however few the cores, as downloads are.
        homes: In a subset or a mixture, each sample's shard, or -1 for one that is in none. The
            bounds are then positions in `order`.
    """

    bounds: np.ndarray
    load: Callable[[int], LoadedShard]
    are_read_whole: bool
    least_threads: int
    homes: np.ndarray | None = None

    @functools.cached_property
    def order(self) -> np.ndarray | None:
        """The samples that are in shards, shard by shard."""
        if self.homes is None:
            return None
        return np.argsort(self.homes, kind="stable")[len(self.homes) - self.bounds[-1] :]

    def holding(self, indices: np.ndarray | int) -> np.ndarray:
        if self.homes is not None:
            return self.homes[indices]
        return np.searchsorted(self.bounds, indices, side="right") - 1

    def members(self, shard: int) -> np.ndarray | range:
        first, end = self.bounds[shard : shard + 2]
        return range(first, end) if self.order is None else self.order[first:end]


class Origin(NamedTuple):
    """Of some indices that were asked for, those in `rows` are `indices` of `source`."""

    source: Source
    rows: np.ndarray
    indices: np.ndarray


class UserCode(Protocol):
    """What a source adds when reading a sample calls the user's own dataset."""

    def expect_forks(self) -> None:
        """Worker processes will be forked, so this one must not open the dataset's files."""

    @property
    def is_random(self) -> bool:
        """Whether an index may give other pixels next time. Asking may read a few samples."""


class Source(ABC):
    """Where a data set's samples are. It is what `loader.dataset` shows."""

    options = SourceOptions()
    has_sample_keys = True
    part_starts: Sequence[int] = (0,)  # where each part begins, of a list of folders or patterns

    def __repr__(self) -> str:
        return f"<{len(self):,} samples, from {self.name(0)}>"

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def name(self, index: int) -> str:
        """The sample's path, or its shard and member."""

    @abstractmethod
    def read(self, index: int) -> Sample:
        """One sample, not yet decoded. This raises what is wrong with it."""

    def locate(self, indices: np.ndarray) -> Extents | Iterable[bytes | None]:
        """The quick way to a batch's files: where they lie on disk, or else their bytes. Those
        that are None, or that are left off the end, are left to `read`."""
        return ()

    @abstractmethod
    def resume_fingerprint(self) -> dict[str, Any]:
        """What tells this data from other data, wherever it is mounted.

        `names` is a digest that must match. `probes` are the checksums of a few samples;
        most must match, so that mending one file does not make another data set. A dataset object
        also has `members`, a digest of which samples it has, as far as that can be seen.
        """

    def cache_key(self) -> str | None:
        """Equal for two sources on a host only if their samples are; None where that is unknown."""
        return None

    def sample_key(self, index: int) -> str | None:
        """What tells this sample, as it is now, from every other in any source and any run.

        None where that is unknown, as it always is without `has_sample_keys`.
        """
        return None

    @property
    @abstractmethod
    def labels(self) -> Labels:
        """Doubt about them is a ColumnError here, and so only for someone who asks."""

    @property
    def classes(self) -> Sequence[str]:
        """The class names; empty for unlabelled data."""
        return self.labels[0]

    @functools.cached_property
    def targets(self) -> Targets:
        """Each sample's class, or -1 where it has none."""
        return Targets(self.labels[1].tolist())

    def scan_report(self, count_shards: bool = True) -> ScanReport:
        """Without `count_shards` it starts no thread, and has only what the listing showed."""
        return ScanReport()

    @property
    def shards(self) -> Shards | None:
        return None

    @property
    def user_code(self) -> UserCode | None:
        return None

    @property
    def stored_sources(self) -> list[Source]:
        """Those that really hold the samples: itself, unless it is a subset or a mixture."""
        return [self]

    def origins(self, indices: np.ndarray) -> list[Origin]:
        """Where in `stored_sources` these samples are."""
        return [Origin(self, np.arange(len(indices)), indices)]

    def origin(self, index: int) -> tuple[Source, int]:
        ((source, _, indices),) = self.origins(np.array([index]))
        return source, int(indices[0])

    def domains(self, indices: np.ndarray) -> np.ndarray:
        """Which part of a concatenation each sample came from."""
        return np.searchsorted(self.part_starts, indices, side="right") - 1

    def split(self, fraction: float, seed: int = 0) -> tuple[Source, Source]:
        """`(rest, part)`, of which `part` has this share of each class, and at least one sample.

        It is the same on every machine, and a smaller part lies within a larger one.
        """
        from .subsets import split

        return split(self, fraction, seed)

    def with_classes(self, names: Iterable[str | int]) -> Source:
        """Only these classes, numbered in the order given."""
        from .subsets import with_classes

        return with_classes(self, names)

    def balanced(self) -> Source:
        """Each class repeated up to the largest one's count. Each copy gets its own puzzles."""
        from .subsets import balanced

        return balanced(self)


def labels_if_clear(source: Source) -> Labels:
    """For work that can do without labels."""
    try:
        return source.labels
    except ColumnError as error:
        warnings.warn(f"The labels are left out: {error}", stacklevel=2)
        return [], np.full(len(source), -1)


def whole_shards(source: Source) -> Shards | None:
    """The source's shards, if they have to be read whole."""
    return shards if (shards := source.shards) and shards.are_read_whole else None


def same_data(theirs: Any, ours: Mapping[str, Any]) -> bool:
    """Whether a stored fingerprint is of the data that has ours."""
    if not isinstance(theirs, Mapping):
        return False
    for key, value in ours.items():
        if key.endswith("probes"):  # which an older fingerprint may lack
            checksums = list(zip(theirs.get(key, ()), value, strict=False))
            if 2 * sum(a != b for a, b in checksums) > len(checksums):
                return False
        elif theirs.get(key, value if key == "members" else None) != value:  # as may this
            return False
    return True


def digest_of(*values: Any) -> str:
    """Of arrays of whole numbers, and of anything that has a stable `ascii`."""
    digest = hashlib.sha256()
    for value in values:
        is_array = isinstance(value, np.ndarray)
        digest.update(value.astype("<i8").tobytes() if is_array else ascii(value).encode())
    return digest.hexdigest()[:16]


def spread(size: int, count: int) -> list[int]:
    """Up to `count` indices, evenly spread."""
    return np.linspace(0, size - 1, min(size, count)).astype(np.int64).tolist()
