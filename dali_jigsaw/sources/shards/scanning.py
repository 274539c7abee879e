"""Scan shard files, several at a time, or find what an earlier scan left in the cache folder."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ...concurrency.threads import ThreadPool
from ...display.progress import Progress
from ...errors import Failure, FatalReadError, UnreadableError, describe
from ...images.formats import LFS_POINTER, foreign_format
from ...storage.retries import retrying
from ...storage.urls import has_extension, is_url
from ..file_names import OTHER_COMPRESSIONS, PARQUET_EXTENSIONS
from ..store import ABSENT
from .file import ShardFile, current_stamp
from .index import ShardFormat, ShardIndex, make_index
from .index_cache import cached_or_made
from .inflate import TooLargeError, check_size
from .parquet import DamagedError

_CACHE_VERSION = 6  # of what is kept in the cache folder, which is then rebuilt

_Value = TypeVar("_Value")


def index_of(file: ShardFile, kind: ShardFormat, recorded: ShardIndex | None = None) -> ShardIndex:
    """The same whether or not it was kept before, since ranks must agree on the samples."""
    options = file.options
    what = _CACHE_VERSION, options.image_key, options.label_key, bool(options.value_range)
    try:
        if (index := recorded) is None:
            file.stamp = np.array(current_stamp(file.path, file.remote))
            scan = functools.partial(retrying, _scan, file, kind)
            index = ShardIndex(**cached_or_made(file.path, what, file.stamp, scan))
        check_size(int(index.memory), options.max_shard_bytes)
        return index
    except TooLargeError as error:  # not kept, since the limit may be raised
        return _unreadable(file, Failure.of(error))
    except FatalReadError:
        raise
    except OSError as error:
        if is_url(file.path) and isinstance(error, FileNotFoundError):
            return _unreadable(file, ABSENT)
        # Not damage, which is a fact about the file: it may be read next time, or by another rank.
        raise UnreadableError(f"Cannot read the shard {file.name}: {describe(error)}.") from error


def for_each_file(
    count: int, work: Callable[[int], _Value], threads: int, title: str
) -> list[_Value]:
    # Processes that start together begin at different files, and find each other's results.
    first = int.from_bytes(os.urandom(4), "little") % count
    order = [(first + step) % count for step in range(count)]
    pool = ThreadPool(threads, "index")
    try:
        with Progress(pool.map(work, order), title, count, leave=False, delay=2) as progress:
            results = dict(zip(order, progress, strict=True))
    finally:
        pool.close()
    return [results[file] for file in range(count)]


def _scan(file: ShardFile, kind: ShardFormat) -> dict[str, np.ndarray]:
    if 100 < file.stamp[0] < 200:  # the size of a Git LFS pointer
        with file.open() as stored:
            if (start := stored.read(100)).startswith(LFS_POINTER):
                return _unreadable(file, Failure(foreign_format(start) or "")).arrays()
    if has_extension(file.path, OTHER_COMPRESSIONS):
        return _unreadable(file, Failure("only gzip is read; unpack it to a plain tar")).arrays()
    try:
        return kind.scan(file).arrays()
    except DamagedError as error:
        return _unreadable(file, Failure.of(error)).arrays()


def _unreadable(file: ShardFile, failure: Failure) -> ShardIndex:
    """A tar or a tensor shard counts as one shard even so, which keeps the others' order."""
    shards = 0 if has_extension(file.path, PARQUET_EXTENSIONS) else 1
    groups = np.zeros(shards, np.int64)
    return make_index(file, groups=groups, damage=failure.cause, fault=failure.fault.name)
