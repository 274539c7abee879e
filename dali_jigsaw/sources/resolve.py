"""Work out what kind of data a `source` argument names."""

from __future__ import annotations

import os
import re
import warnings
from pathlib import Path
from typing import Any

from torch.utils.data import IterableDataset

from .._system.retries import exists, is_file, is_folder
from ..errors import whole_number
from .base import Source
from .datasets import open_dataset
from .files import FileSource
from .folder import image_folder, search
from .formats import EXTENSIONS, RARE_EXTENSIONS, is_hidden, readable_extensions
from .lists.source import read_list_file
from .names import Names
from .patterns import expand_glob
from .shards.index import SHARD_EXTENSIONS
from .shards.source import ShardSource

DEFAULT_SHARD_BYTES = 2**31


def open_source(source: Any, max_shard_bytes: int = DEFAULT_SHARD_BYTES) -> Source:
    whole_number("max_shard_bytes", max_shard_bytes, 1)
    if isinstance(source, Source):
        return source
    if isinstance(source, str | os.PathLike):
        return _open_path(os.fspath(source), max_shard_bytes)
    if isinstance(source, IterableDataset) or not (
        hasattr(source, "__len__") and hasattr(source, "__getitem__")
    ):
        raise TypeError(
            f"A {type(source).__name__} cannot be read by index, which shuffling and resuming "
            "need; give a path, a list of paths, or a dataset with __len__ and __getitem__."
        )
    if len(source) == 0:
        raise ValueError(f"The {type(source).__name__} given as the source is empty.")
    if isinstance(source, list | tuple) and all(isinstance(p, str | os.PathLike) for p in source):
        return _open_paths([os.path.expanduser(path) for path in source], max_shard_bytes)
    return open_dataset(source)


def _open_path(given: str, limit: int) -> Source:
    if not given:
        raise FileNotFoundError("The path is empty, so it names no folder or file; give one.")
    path = os.path.abspath(os.path.expanduser(given))
    if is_folder(path):
        return _open_folder(path, limit)
    if not exists(path):
        if not (matches := _expand(path)):
            raise FileNotFoundError(
                f"There is no folder or file {given}, and it matches no image or shard as a "
                "pattern; check the path."
            )
        return _open_paths(matches, limit)
    if path.lower().endswith(SHARD_EXTENSIONS + readable_extensions()):
        return _open_paths([path], limit)
    listed = read_list_file(Path(path))
    if listed.name(0).lower().endswith(SHARD_EXTENSIONS):
        return _open_paths([listed.name(index) for index in range(len(listed))], limit)
    return listed


def _open_folder(path: str, limit: int) -> Source:
    listing = search(path)
    if not listing.image_count and not listing.shards:
        unread = len(listing.unsupported)
        raise ValueError(
            f"There are no images or shards in {path}; looked in all its subfolders for "
            f"{' '.join(EXTENSIONS + SHARD_EXTENSIONS)}."
            + (
                f" Pillow cannot read {unread} file(s), such as {min(listing.unsupported)}; "
                "convert them to JPEG."
                if unread
                else ""
            )
        )
    use_images = listing.image_count >= len(listing.shards)
    if listing.image_count and listing.shards:
        warnings.warn(
            f"{path} holds {listing.image_count} image(s) and {len(listing.shards)} shard(s), and "
            f"only the {'images' if use_images else 'shards'} are used; give a pattern such as "
            "'*.tar' or a list to choose.",
            stacklevel=5,
        )
    return (
        image_folder(listing)
        if use_images
        else ShardSource(listing.shards, limit, path, listing.damage)
    )


def _open_paths(paths: list[str], limit: int) -> Source:
    shards = [os.path.abspath(path) for path in paths if path.lower().endswith(SHARD_EXTENSIONS)]
    if not shards:
        if os.path.isdir(paths[0]):
            raise ValueError(f"{paths[0]} is a folder, but a list must name images or shards.")
        return FileSource(Names.pack(paths, os.getcwd()))
    if len(shards) < len(paths):
        raise ValueError(f"The paths mix images with shards such as {shards[0]}; give one kind.")
    for shard in shards:
        if not is_file(shard):
            raise FileNotFoundError(f"There is no shard {shard}; check the path.")
    return ShardSource(shards, limit)


def _expand(pattern: str) -> list[str]:
    """The matches of a glob, or WebDataset's numbered range, as in shard-{000..127}.tar."""
    if numbered := re.search(r"\{(\d{1,7})\.\.(\d{1,7})\}", pattern):
        first, last = numbered.groups()
        before, after = pattern[: numbered.start()], pattern[numbered.end() :]
        return [f"{before}{n:0{len(first)}}{after}" for n in range(int(first), int(last) + 1)]
    # Rare formats too: those that Pillow lacks are then reported as bad samples.
    wanted = SHARD_EXTENSIONS + EXTENSIONS + RARE_EXTENSIONS
    return [
        path
        for path in expand_glob(pattern)
        if path.lower().endswith(wanted) and not any(map(is_hidden, Path(path).parts[-2:]))
    ]
