"""What one shard holds: found once, and then kept."""

from __future__ import annotations

import dataclasses
import hashlib
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._system.local_files import open_retrying
from ..._system.retries import retrying
from ..._system.urls import has_extension, is_url, redact
from ...errors import FatalReadError, UnreadableError, describe
from ...images.formats import LFS_POINTER, foreign_format
from ..base import ABSENT
from ..columns import ColumnError
from ..file_names import OTHER_COMPRESSIONS, PARQUET_EXTENSIONS, TENSOR_EXTENSIONS
from ..files import middle_checksum
from ..options import SourceOptions
from ..packed_strings import PackedStrings
from . import inflate, parquet, tensors
from .index_cache import cached_or_made
from .store import Store
from .tar import Member, find_samples

FORMAT_VERSION = 3  # part of the file's name, so an index of another version is just rebuilt
_CACHE_VERSION = 2  # raised where the same fields get other values, which pack.json's do not


@dataclass(frozen=True)
class ShardIndex:
    """Arrays alone, so that it is stored without pickle and shared by forked workers."""

    members: np.ndarray  # packed names
    offsets: np.ndarray
    lengths: np.ndarray
    label_names: np.ndarray
    label_codes: np.ndarray
    keys: np.ndarray  # a tar's member extensions, or the values in a Parquet file's split column
    groups: np.ndarray  # the rows in each of a Parquet file's row groups
    stamp: np.ndarray  # the file's size and times when it was indexed
    digest: np.ndarray  # tells whether a file with another stamp still holds the same samples
    checksums: np.ndarray  # of a remote file's middle, and of all of it
    size: np.ndarray  # of the content, once inflated
    memory: np.ndarray  # what max_shard_bytes is held against
    is_read_whole: np.ndarray
    damage: np.ndarray


def index_shard(path: str, options: SourceOptions, store: Store) -> ShardIndex:
    """The same whether or not it was kept before, since ranks must agree on the samples."""
    what = (
        FORMAT_VERSION,
        _CACHE_VERSION,
        options.image_key,
        options.label_key,
        bool(options.value_range),
    )
    stamp = np.zeros(3, np.int64)
    try:
        stamp = np.array(store.stamp(path))
        arrays = cached_or_made(
            path, what, stamp, lambda: vars(retrying(_build, path, stamp, options, store))
        )
        return within_limit(ShardIndex(**arrays), options.max_shard_bytes)
    except inflate.TooLargeError as error:
        return _index([], stamp, str(error), size=0)  # not kept, since the limit may be raised
    except FatalReadError:
        raise
    except OSError as error:
        if is_url(path) and isinstance(error, FileNotFoundError):
            return _index([], stamp, ABSENT, size=0)
        # Not damage, which is a fact about the file: it may be read next time, or by another rank.
        raise UnreadableError(
            f"Cannot read the shard {redact(path)}: {describe(error)}."
        ) from error


def within_limit(index: ShardIndex, limit: int) -> ShardIndex:
    try:
        inflate.check_size(int(index.memory), limit)
    except inflate.TooLargeError as error:
        return _index([], index.stamp, str(error), size=0)
    return index


def index_stored(path: str, stored: np.ndarray, options: SourceOptions) -> ShardIndex:
    """For a file that is in memory, as one at a URL is each time that it is used."""
    stamp = np.array([len(stored), 0, 0])
    middle = middle_checksum(len(stored), lambda at, length: stored[at : at + length].data)
    index = _index_whole(path, stored, stamp, options)
    return dataclasses.replace(index, checksums=np.array([middle, zlib.crc32(stored.data)]))


def _build(path: str, stamp: np.ndarray, options: SourceOptions, store: Store) -> ShardIndex:
    if 100 < stamp[0] < 200:  # the size of a pointer
        with store.open(path, int(stamp[0])) as file:
            if (start := file.read(100)).startswith(LFS_POINTER):
                return _index([], stamp, foreign_format(start) or "", size=0)
    if has_extension(path, OTHER_COMPRESSIONS):
        return _index([], stamp, "only gzip is read; unpack it to a plain tar")
    if has_extension(path, PARQUET_EXTENSIONS):
        return _index_parquet(path, stamp, options, store)
    if is_url(path):
        return index_stored(path, store.download(path, stamp[0], options.max_shard_bytes), options)
    if has_extension(path, TENSOR_EXTENSIONS) or inflate.is_gzip(path):
        return _index_whole(path, path, stamp, options)
    with open_retrying(path) as file:
        members, damage, keys = find_samples(file, options.image_key, options.label_key)
    return _index(members, stamp, damage, keys=keys)


def _index_whole(
    path: str, stored: inflate.Stored, stamp: np.ndarray, options: SourceOptions
) -> ShardIndex:
    content, gzip_damage = inflate.load(stored, options.max_shard_bytes)
    members, damage, keys, memory = list[Member](), "", list[str](), len(content)
    if not has_extension(path, TENSOR_EXTENSIONS):
        file = inflate.as_file(content)
        members, damage, keys = find_samples(file, options.image_key, options.label_key)
    elif not gzip_damage:
        try:
            memory = max(memory, tensors.records_size(content))
            labels = tensors.unpack(content, options, redact(path))[1]
            members = [Member(str(at), at, 0, label) for at, label in enumerate(labels)]
        except (inflate.TooLargeError, ColumnError):
            raise
        except ValueError as error:
            damage = str(error)
    whole = len(content), memory, zlib.crc32(content.data)
    return _index(members, stamp, gzip_damage or damage, *whole, keys=keys)


def _index_parquet(
    path: str, stamp: np.ndarray, options: SourceOptions, store: Store
) -> ShardIndex:
    with store.open(path, int(stamp[0])) as file:

        def read(offset: int, length: int) -> Any:
            file.seek(offset)
            return file.read(length)

        try:
            rows, sizes, splits = parquet.survey(file, redact(path), options.image_key)
        except parquet.DamagedError as error:
            return _index([], stamp, str(error), size=0)
        middle = middle_checksum(size := file.seek(0, 2), read)
        # Two rows may be swapped with no trace in the footer. So a local file is known by all its
        # content, and one at a URL, which is not worth a download, by its stamp.
        content = int(stamp[1]) if is_url(path) else 0
        for offset in () if is_url(path) else range(0, size, 2**24):
            content = zlib.crc32(read(offset, 2**24), content)
    index = _index([], stamp, "", sum(sizes), max(sizes, default=0), (middle, content), splits)
    return dataclasses.replace(
        index, groups=np.array(rows, np.int64), checksums=np.array([middle, 0])
    )


def _index(
    members: list[Member],
    stamp: np.ndarray,
    damage: str,
    size: int | None = None,
    memory: int = 0,
    checksum: object = 0,
    keys: list[str] | None = None,
) -> ShardIndex:
    """`size` is None for a shard that is read in place."""
    names, codes = np.unique(np.array([m.label for m in members], str), return_inverse=True)
    return ShardIndex(
        members=PackedStrings.pack(member.name.replace("\0", "") for member in members).packed,
        offsets=np.array([member.offset for member in members], np.int64),
        lengths=np.array([member.length for member in members], np.int64),
        label_names=names,
        label_codes=codes.astype(np.int32),
        keys=np.array(keys or [], str),
        groups=np.zeros(0, np.int64),
        stamp=stamp,
        digest=np.array(hashlib.sha256(ascii((members, checksum)).encode()).hexdigest()),
        checksums=np.zeros(2, np.int64),
        size=np.array(size or 0),
        memory=np.array(memory),
        is_read_whole=np.array(size is not None),
        damage=np.array(damage),
    )
