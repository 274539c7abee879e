"""What every shard format offers: `scan` a file once, and `load` its shards."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...errors import Failure, Fault
from ...images.sample import Sample
from ..packed_strings import PackedStrings
from ..store import ImageArray
from .file import ShardFile


class ShardFormat(Protocol):
    def scan(self, file: ShardFile) -> ShardIndex: ...

    def load(self, file: ShardFile, index: ShardIndex, group: int, first: int) -> LoadedShard:
        """One of the file's `groups`, whose first sample has the place `first` in its store."""


class LoadedShard(Protocol):
    """A shard in memory. Its samples are asked for by their places in their store."""

    def read(self, place: int) -> Sample: ...

    def locate(self, places: np.ndarray) -> tuple[Any, Any] | ImageArray:
        """The address and the length of each sample's file; the address is 0 where it has none."""


class Member(NamedTuple):
    name: str
    offset: int
    length: int
    label: str = ""
    checksum: int = 0  # of a piece of it


@dataclass(frozen=True)
class ShardIndex:
    """What one file holds. It has arrays alone, so that it is stored without pickle and shared by
    forked workers. pack.json stores the fields by these names."""

    groups: np.ndarray  # the samples in each shard: a Parquet file's row groups, or else just one
    members: np.ndarray  # packed names; none where samples go by their row numbers
    offsets: np.ndarray
    lengths: np.ndarray
    label_names: np.ndarray
    label_codes: np.ndarray
    keys: np.ndarray  # a tar's member extensions, or pairs of a heading and a value: see parquet.py
    stamp: np.ndarray  # the file's size and times when it was scanned
    digest: np.ndarray  # tells whether a file with another stamp still holds the same samples
    checksums: np.ndarray  # of a remote file's middle, and of all of it
    size: np.ndarray  # of the content, once inflated
    memory: np.ndarray  # what max_shard_bytes is held against
    is_read_whole: np.ndarray
    damage: np.ndarray
    fault: np.ndarray = dataclasses.field(default_factory=lambda: np.asarray(Fault.FILE.name))

    @property
    def failure(self) -> Failure:
        """Of a file that has `damage`."""
        return Failure(str(self.damage), Fault[str(self.fault)])

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def names(self) -> PackedStrings:
        return PackedStrings(self.members)


def make_index(
    file: ShardFile, members: Sequence[Member] = (), checksum: object = 0, **fields: Any
) -> ShardIndex:
    """`checksum` is of the file's content. `fields` replace the defaults."""
    names, codes = np.unique(np.array([m.label for m in members], str), return_inverse=True)
    # Stored disk caches go by this digest, so its text is fixed.
    described = ", ".join(
        f"Member(name={m.name!a}, offset={m.offset}, length={m.length}, label={m.label!a}, "
        f"checksum={m.checksum})"
        for m in members
    )
    defaults = {
        "groups": [len(members)],
        "members": PackedStrings.pack(m.name.replace("\0", "") for m in members).packed,
        "offsets": np.array([m.offset for m in members], np.int64),
        "lengths": np.array([m.length for m in members], np.int64),
        "label_names": names,
        "label_codes": codes.astype(np.int32),
        "keys": np.array([], str),
        "stamp": file.stamp,
        "digest": hashlib.sha256(f"([{described}], {checksum!a})".encode()).hexdigest(),
        "checksums": [0, 0],
        "size": 0,
        "memory": 0,
        "is_read_whole": True,
        "damage": "",
    }
    return ShardIndex(**{name: np.asarray(value) for name, value in (defaults | fields).items()})
