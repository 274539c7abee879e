"""A store holds samples: files, shards or a dataset. It knows nothing of subsets or mixtures."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from ..errors import Failure, Fault
from ..images.sample import Sample
from .fingerprints import digest_of
from .labels import ClassTable
from .packed_strings import PackedStrings

Role = Literal["split", "group", "file"]
ABSENT = Failure("it does not exist", Fault.ABSENT)


class Store(Protocol):
    """A sample's number in its store is its `place`. Its number in a source is its `index`."""

    def __len__(self) -> int: ...

    def name(self, place: int) -> str:
        """The sample's path, or its shard and member."""

    def read(self, place: int) -> Sample:
        """One sample, not yet decoded. This raises what is wrong with it."""

    def locate(self, places: np.ndarray) -> Extents | ImageArray | Iterable[bytes | None]:
        """The quick way to a batch: where its files lie on disk, the array that has its pixels, or
        its files' bytes. Those that are None, or that are left off the end, are left to `read`."""

    @property
    def class_table(self) -> ClassTable:
        """Raises ColumnError if the labels are ambiguous."""

    def fingerprint(self) -> dict[str, Any]:
        """What tells this data from other data, wherever it is mounted: see fingerprints.py."""

    def column(self, role: Role) -> Sequence[Any] | None:
        """A value for each sample: its "split", or None if the store tells of none; its "group",
        by `group_key`; or its "file", which is equal for copies, in any store."""

    def relative_paths(self, places: np.ndarray) -> list[str] | None:
        """As `exclude` sees them: under the store's folder, or in their tars; or else None."""

    def identify(self, places: np.ndarray, stat_files: StatFiles) -> Identities:
        """What tells these samples, as they are now, from any others in any run."""


class ImageArray(NamedTuple):
    images: Any
    places: np.ndarray


@dataclass(frozen=True)
class Identities:
    """Of some samples.

    Attributes:
        paths: Where each is, as bytes. It is empty where the sample cannot be identified.
        rows: Its place there, where a file holds several.
        versions: [n, 4] int64, which change when the sample does.
    """

    paths: np.ndarray
    rows: np.ndarray
    versions: np.ndarray

    @classmethod
    def of(cls, keys: Sequence[tuple[str, object] | None]) -> Identities:
        """From each one's path, and anything whose text changes when the sample does."""
        paths = np.array([os.fsencode(key[0]) if key else b"" for key in keys], bytes)
        digests = b"".join(hashlib.sha256(ascii(key).encode()).digest() for key in keys)
        versions = np.frombuffer(digests, "<i8").reshape(-1, 4).copy()
        return cls(paths, np.zeros(len(keys), np.int64), versions)

    def replaced(self, at: np.ndarray, others: Identities) -> Identities:
        paths = self.paths.astype(np.promote_types(self.paths.dtype, others.paths.dtype))
        paths[at], self.rows[at], self.versions[at] = others.paths, others.rows, others.versions
        return Identities(paths, self.rows, self.versions)

    def digest(self) -> str:
        return digest_of(self.paths.tolist(), self.rows, self.versions)


# Identifies some of these local files by their real paths, sizes, times and inodes.
StatFiles = Callable[[PackedStrings, np.ndarray], Identities]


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
        folders: The folders that were searched, in which nothing may be written.
        damage: Shards, folders or unreadable formats from which samples are missing, and why.
        inputs: The list files, patterns and shards that were named, which no output may be.
        excluded: The shards that `exclude` left out, which are not missing from their packs.
        lost_shards: How many of the `shards` gave no sample at all because of damage.
    """

    folders: Sequence[str] = ()
    damage: Mapping[str, Failure] = field(default_factory=dict)
    shards: int = 0
    lost_shards: int = 0
    inputs: Sequence[str] = ()
    excluded: Sequence[str] = ()

    @classmethod
    def joined(cls, reports: Sequence[ScanReport]) -> ScanReport:
        return cls(
            [folder for report in reports for folder in report.folders],
            {name: why for report in reports for name, why in report.damage.items()},
            sum(report.shards for report in reports),
            sum(report.lost_shards for report in reports),
            [path for report in reports for path in report.inputs],
        )
