"""What one shard holds: found once, then kept in the user's cache folder."""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
from dataclasses import dataclass, fields
from typing import IO, cast

import numpy as np

from .._system.storage import cache_folder, write_atomically
from ..errors import UnreadableError, describe
from . import inflate, tensor_shard
from .names import Names
from .tar import Member, find_samples

TENSOR_EXTENSIONS = (".pt", ".pt.gz", ".pth", ".pth.gz")
_OTHER_COMPRESSIONS = (".tar.bz2", ".tar.xz", ".tar.zst")  # known, so as to be reported
SHARD_EXTENSIONS = (".tar", ".tar.gz", ".tgz", *TENSOR_EXTENSIONS, *_OTHER_COMPRESSIONS)

_FORMAT_VERSION = 1  # part of the file's name, so an index of another version is just rebuilt


@dataclass(frozen=True)
class ShardIndex:
    """Arrays alone, so that it is stored without pickle and shared by forked workers."""

    members: np.ndarray  # packed names
    offsets: np.ndarray
    lengths: np.ndarray
    label_names: np.ndarray
    label_codes: np.ndarray
    stamp: np.ndarray  # the file's size and times when it was indexed
    size: np.ndarray  # of the content, once inflated
    compressed: np.ndarray
    damage: np.ndarray


def holds_tensors(path: str) -> bool:
    return path.lower().endswith(TENSOR_EXTENSIONS)


def stamp_of(path: str) -> np.ndarray:
    status = os.stat(path)
    return np.array([status.st_size, status.st_mtime_ns, status.st_ctime_ns])


def index_shard(path: str, limit: int) -> ShardIndex:
    key = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:32]
    kept = cache_folder() / "indexes" / f"{key}-v{_FORMAT_VERSION}.npz"
    try:
        stamp = stamp_of(path)
        with contextlib.suppress(Exception), np.load(kept) as arrays:
            if np.array_equal(arrays["stamp"], stamp):
                return ShardIndex(**arrays)
        index = _build(path, limit, stamp)
    except inflate.TooLargeError as error:
        return _index([], stamp, 0, True, str(error))  # not kept, since the limit may be raised
    except OSError as error:
        # Not damage: another rank may have read it, and ranks must agree on the samples.
        raise UnreadableError(f"Cannot read the shard {path}: {describe(error)}.") from error
    with contextlib.suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(kept) as file:
            np.savez(file, **{field.name: getattr(index, field.name) for field in fields(index)})
    return index


def _build(path: str, limit: int, stamp: np.ndarray) -> ShardIndex:
    if path.lower().endswith(_OTHER_COMPRESSIONS):
        return _index([], stamp, 0, False, "only gzip is read; unpack it to a plain tar")
    if not holds_tensors(path) and not inflate.is_gzip(path):
        with open(path, "rb") as file:
            members, damage = find_samples(file)
        return _index(members, stamp, int(stamp[0]), False, damage)
    content, gzip_damage = inflate.load(path, limit)
    members, damage = [], ""
    if not holds_tensors(path):
        members, damage = find_samples(
            cast(IO[bytes], io.BufferedReader(inflate.BufferFile(content)))
        )
    elif not gzip_damage:
        try:
            labels = tensor_shard.unpack(content, limit)[1]
            members = [Member(str(at), at, 0, label) for at, label in enumerate(labels)]
        except inflate.TooLargeError:
            raise
        except ValueError as error:
            damage = str(error)
    return _index(members, stamp, len(content), True, gzip_damage or damage)


def _index(
    members: list[Member], stamp: np.ndarray, size: int, compressed: bool, damage: str
) -> ShardIndex:
    names, codes = np.unique(np.array([m.label for m in members], str), return_inverse=True)
    return ShardIndex(
        members=Names.pack(member.name.replace("\0", "") for member in members).packed,
        offsets=np.array([member.offset for member in members], np.int64),
        lengths=np.array([member.length for member in members], np.int64),
        label_names=names,
        label_codes=codes.astype(np.int32),
        stamp=stamp,
        size=np.array(size),
        compressed=np.array(compressed),
        damage=np.array(damage),
    )
