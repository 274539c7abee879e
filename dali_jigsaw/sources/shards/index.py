"""What one shard holds: found once, then kept in the user's cache folder."""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import zlib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import IO, cast

import numpy as np

from ..._system import stalls
from ..._system.retries import open_retrying, retrying
from ..._system.storage import cache_folder, write_atomically
from ...errors import FatalReadError, UnreadableError, describe
from ..files import stamp_of
from ..names import Names
from . import inflate, tensors
from .tar import Member, find_samples

TENSOR_EXTENSIONS = (".pt", ".pt.gz", ".pth", ".pth.gz")
_OTHER_COMPRESSIONS = (".tar.bz2", ".tar.xz", ".tar.zst")  # known, so as to be reported
SHARD_EXTENSIONS = (".tar", ".tar.gz", ".tgz", *TENSOR_EXTENSIONS, *_OTHER_COMPRESSIONS)

_FORMAT_VERSION = 2  # part of the file's name, so an index of another version is just rebuilt


@dataclass(frozen=True)
class ShardIndex:
    """Arrays alone, so that it is stored without pickle and shared by forked workers."""

    members: np.ndarray  # packed names
    offsets: np.ndarray
    lengths: np.ndarray
    label_names: np.ndarray
    label_codes: np.ndarray
    stamp: np.ndarray  # the file's size and times when it was indexed
    digest: np.ndarray  # tells whether a file with another stamp still holds the same samples
    size: np.ndarray  # of the content, once inflated
    memory: np.ndarray  # what max_shard_bytes is held against
    compressed: np.ndarray
    damage: np.ndarray


def holds_tensors(path: str) -> bool:
    return path.lower().endswith(TENSOR_EXTENSIONS)


def index_shard(path: str, limit: int) -> ShardIndex:
    """The same whether or not it was kept before, since ranks must agree on the samples."""
    key = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:32]
    kept = cache_folder() / "indexes" / f"{key}-v{_FORMAT_VERSION}.npz"
    try:
        with stalls.watching(path):
            stamp = np.array(retrying(stamp_of, path))
        if (index := _load(kept, stamp)) is None:
            index = retrying(_build, path, limit, stamp)
            _keep(index, kept)
        inflate.check_size(int(index.memory), limit)
    except inflate.TooLargeError as error:
        return _index([], stamp, str(error), size=0)  # not kept, since the limit may be raised
    except FatalReadError:
        raise
    except OSError as error:
        # Not damage, which is a fact about the file: it may be read next time, or by another rank.
        raise UnreadableError(f"Cannot read the shard {path}: {describe(error)}.") from error
    return index


def _load(kept: Path, stamp: np.ndarray) -> ShardIndex | None:
    with contextlib.suppress(Exception), np.load(kept) as arrays:
        if np.array_equal(arrays["stamp"], stamp):
            return ShardIndex(**arrays)
    return None


def _keep(index: ShardIndex, kept: Path) -> None:
    with contextlib.suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(kept) as file:
            np.savez(file, **{field.name: getattr(index, field.name) for field in fields(index)})


def _build(path: str, limit: int, stamp: np.ndarray) -> ShardIndex:
    if path.lower().endswith(_OTHER_COMPRESSIONS):
        return _index([], stamp, "only gzip is read; unpack it to a plain tar")
    if not holds_tensors(path) and not inflate.is_gzip(path):
        with open_retrying(path) as file:
            members, damage = find_samples(file)
        return _index(members, stamp, damage)
    content, gzip_damage = inflate.load(path, limit)
    members, damage, memory = [], "", len(content)
    if not holds_tensors(path):
        members, damage = find_samples(
            cast(IO[bytes], io.BufferedReader(inflate.BufferFile(content)))
        )
    elif not gzip_damage:
        try:
            memory = max(memory, tensors.records_size(content))
            labels = tensors.unpack(content, limit)[1]
            members = [Member(str(at), at, 0, label) for at, label in enumerate(labels)]
        except inflate.TooLargeError:
            raise
        except ValueError as error:
            damage = str(error)
    whole = len(content), memory, zlib.crc32(content.data)
    return _index(members, stamp, gzip_damage or damage, *whole)


def _index(
    members: list[Member],
    stamp: np.ndarray,
    damage: str,
    size: int | None = None,
    memory: int = 0,
    checksum: int = 0,
) -> ShardIndex:
    """`size` is None for a shard that is read in place."""
    names, codes = np.unique(np.array([m.label for m in members], str), return_inverse=True)
    return ShardIndex(
        members=Names.pack(member.name.replace("\0", "") for member in members).packed,
        offsets=np.array([member.offset for member in members], np.int64),
        lengths=np.array([member.length for member in members], np.int64),
        label_names=names,
        label_codes=codes.astype(np.int32),
        stamp=stamp,
        digest=np.array(hashlib.sha256(ascii((members, checksum)).encode()).hexdigest()),
        size=np.array(size or 0),
        memory=np.array(memory),
        compressed=np.array(size is not None),
        damage=np.array(damage),
    )
