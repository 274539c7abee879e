"""Work out what kind of data a `source` argument names."""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
import os
import warnings
from collections.abc import MutableSequence, Sequence
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset

from .._system.local_files import exists, is_folder
from .._system.options import show_fields_as_arguments
from .._system.remote import Remote, require_support
from .._system.storage import PathLike
from .._system.urls import has_extension, is_url, refuse_pipe
from ..errors import InputError
from ..images.formats import EXTENSIONS, readable_extensions
from .base import Source
from .derived import Concatenation, DerivedSource
from .file_names import SHARD_EXTENSIONS, names_a_file
from .files import FileSource
from .known_datasets import is_a_dataset, open_dataset
from .lists.finder import PathFinder
from .lists.source import LIST_EXTENSIONS, read_list_file, read_start_checked
from .options import SourceOptions
from .packed_strings import PackedStrings
from .paths import MixedKindsError, kind_of_single, naming, open_paths
from .patterns import is_pattern
from .remote_files import RemoteFileSource
from .shards.source import ShardSource
from .torch_wrappers import is_an_index_map, open_index_map

_FIXED_WHEN_OPENED = {"root", "image_key", "label_key", "storage_options"}
# OmegaConf's lists are mutable. Any other Sequence may be a dataset, whose items are not to be
# read before its workers have forked.
_A_LIST = MutableSequence | tuple


class UnusedOption(UserWarning):
    pass


def open_source(source: Any, **arguments: Any) -> Source:
    """Say how to read data. The result is a `source` for a JigsawLoader.

    Args:
        source: A folder, pattern, list file, shard or URL, or a dataset. A list of any of these,
            and of opened sources, gives them one after another.
        root: The folder that a list's paths are under, also those with a leading slash.
        image_key, label_key: The column, dict key or tar member extension to use.
        value_range: For 16-bit, 32-bit and float images: (low, high) maps linearly to 0–255,
            clipped, and "image" uses each image's own least and greatest value.
        bands: Three band numbers from 0, to use as red, green and blue.
        draft: Decode a large JPEG at 1/2, 1/4 or 1/8 size, keeping its short side at the puzzle's
            `resize` or more. Labels stay, and pixels change a little, alike on both backends.
        storage_options: Passed to fsspec, for a URL. They are never saved or shown.
        max_shard_bytes: A shard that takes more memory than this is refused.
    """
    return _open_with(SourceOptions(**arguments), source)


show_fields_as_arguments(open_source, SourceOptions)


def open_held_out(source: Any, own_root: PathLike | None, **arguments: Any) -> Source:
    """With the training data's options, of which some may not apply to it."""
    with warnings.catch_warnings():
        if own_root is None:
            warnings.simplefilter("ignore", UnusedOption)
        return open_source(source, **{**arguments, "root": own_root or arguments.get("root")})


def _open_with(options: SourceOptions, source: Any) -> Source:
    if isinstance(source, Source):
        return _reopened(source, options)
    if is_an_index_map(source) and len(source):
        return open_index_map(source, options, functools.partial(_open_part, options))
    if isinstance(source, _A_LIST) and _has_whole_sources(source):
        return _open_mixture(source, options)
    try:
        opened = _open(source, options)
    except MixedKindsError:
        if len(paths := _as_paths(source) or ()) < 2:
            raise
        return _open_mixture(paths, options)
    opened.options = options
    return opened


def _has_whole_sources(items: Sequence[Any]) -> bool:
    """Opened ones, datasets, list files or lists of shards. Other paths are tried as one source."""
    kinds = set(map(type, items))
    if any(issubclass(kind, Source) or is_a_dataset(kind) for kind in kinds):
        return True
    if all(issubclass(kind, str | os.PathLike) for kind in kinds):
        return any(is_a_list_file(os.fspath(item)) for item in items)
    row = _as_paths(items[0]) if isinstance(items[0], _A_LIST) and items[0] else None
    if not row:
        return False
    if kind_of_single(row[0]) != "image":
        return True
    if len(row) > 2 and all(has_extension(path, EXTENSIONS) for path in row):
        warnings.warn(
            f"Each inner list is one sample, as (image, target, ...), so of its {len(row):,} paths "
            "only the first is read. For parts of a mixture, give open_source of each list.",
            stacklevel=4,
        )
    return False


def is_a_list_file(path: str) -> bool:
    return has_extension(path, LIST_EXTENSIONS) and (is_url(path) or not is_folder(path))


def _open_mixture(items: Sequence[Any], options: SourceOptions) -> Source:
    """Each item is a part, except that a run of single images or shards is one."""

    def kind_of(item: Any) -> str | None:
        is_path = isinstance(item, str | os.PathLike) and not is_a_list_file(os.fspath(item))
        return kind_of_single(os.path.expanduser(item)) if is_path else None

    parts: list[Source] = []
    for kind, run in itertools.groupby(items, kind_of):
        parts += [_open_part(options, each) for each in ([list(run)] if kind else run)]
    return Concatenation(parts)


def _open_part(options: SourceOptions, part: Any) -> Source:
    """An option may be meant for another part. One that is open keeps those that it must."""
    if isinstance(part, Source):
        unset: dict[str, Any] = dict.fromkeys(_FIXED_WHEN_OPENED)
        options = dataclasses.replace(options, **unset)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnusedOption)
        return _open_with(options, part)


def _open(source: Any, options: SourceOptions) -> Source:
    if isinstance(source, str | os.PathLike):
        return _open_path(os.fspath(source), options)
    if isinstance(source, IterableDataset) or not (
        hasattr(source, "__len__") and hasattr(source, "__getitem__")
    ):
        raise TypeError(
            f"A {type(source).__name__} cannot be read by index, which shuffling and resuming "
            "need; give a path, a list of paths, or a dataset with __len__ and __getitem__."
        )
    if len(source) == 0:
        raise InputError(f"The {type(source).__name__} given as the source is empty.")
    if (paths := _as_paths(source)) is None:
        opened = open_dataset(source, options)
        if isinstance(opened, FileSource):
            _warn_unused(options, "an ImageFolder", "root", "image_key", "label_key")
        return opened
    finder = PathFinder(options.root or os.getcwd(), options.root is not None)
    refuse_pipe(paths[0])
    paths = [os.path.expanduser(path) for path in paths]
    if not names_a_file(paths[0]) and not exists(finder.full(paths[0])):
        paths = [finder.completed(path) or path for path in paths]
    if is_url(finder.root) and all(_is_one_image(path) for path in paths):
        opened = RemoteFileSource(PackedStrings.pack(map(finder.place, paths), finder.root))
    else:
        opened = open_paths(list(map(finder.full, paths)) if options.root else paths, options)
    if isinstance(opened, FileSource):
        if not opened.scan_report().folders:
            finder.require_some("the list", opened.paths, options)
        _warn_unused(options, "a list of images", "image_key", "label_key")
    return opened


def _is_one_image(path: str) -> bool:
    return has_extension(path, EXTENSIONS) and "*" not in path and "{" not in path


def _as_paths(source: Any) -> list[str] | None:
    """A list, a NumPy array or a pandas Series of paths, as a list of strings."""
    is_column = getattr(source, "ndim", 0) == 1 and hasattr(source, "tolist")
    if isinstance(source, np.ndarray) and is_column and source.dtype.kind == "S":
        return list(map(os.fsdecode, source.tolist()))
    items = source.tolist() if is_column else source
    if not isinstance(items, _A_LIST) or not isinstance(items[0], str | os.PathLike):
        return None
    strays = [at for at, item in enumerate(items) if not isinstance(item, str | os.PathLike)]
    if strays and is_column:
        raise InputError(
            f"Item {strays[0]} of the {type(source).__name__} of paths is {items[strays[0]]!r}, "
            "which is no path; drop such items first."
        )
    return None if strays else list(map(os.fspath, items))


def _open_path(given: str, options: SourceOptions) -> Source:
    if not given:
        raise FileNotFoundError("The path is empty, so it names no folder or file; give one.")
    refuse_pipe(given)
    path = given if is_url(given) else os.path.abspath(os.path.expanduser(given))
    if is_url(path) and has_extension(path, LIST_EXTENSIONS):
        require_support(path)
        with naming(path):
            data = Remote(options.storage_options).read(path)
    elif _is_local_list(path):
        data = read_start_checked(path)
    else:
        if not is_url(path) and not exists(path) and not is_pattern(given):
            raise FileNotFoundError(f"There is no folder or file {given}; check the path.")
        opened = open_paths([given if is_pattern(given) else path], options)
        if isinstance(opened, FileSource):
            _warn_unused(options, "a folder or pattern", "root", "image_key", "label_key")
        elif type(opened) is ShardSource:
            _warn_unused(options, "shards", "root")
        return opened
    listed = read_list_file(path, data, options)
    if has_extension(listed.paths[0], SHARD_EXTENSIONS):
        remote = Remote(options.storage_options)
        urls = (listed.paths.readings(index) for index in range(len(listed)))
        opened = open_paths(
            [u[0] if len(u) == 1 or remote.is_there(u[0]) else u[1] for u in urls], options
        )
        opened.part_starts = (0,)
        return opened
    return listed


def _is_local_list(path: str) -> bool:
    is_data = has_extension(path, SHARD_EXTENSIONS + readable_extensions())
    return not is_url(path) and not is_data and exists(path) and not is_folder(path)


def _reopened(source: Source, options: SourceOptions) -> Source:
    """An open source, with any options that are given laid over its own."""
    changes = {
        field.name: value
        for field in dataclasses.fields(options)
        if (value := getattr(options, field.name))
        not in (field.default, getattr(source.options, field.name))
    }
    if fixed := changes.keys() & _FIXED_WHEN_OPENED:
        raise InputError(f"This source is open already; pass {min(fixed)} where it was opened.")
    if not changes:
        return source
    merged = dataclasses.replace(source.options, **changes)
    changed: Source
    if isinstance(source, DerivedSource):
        changed = source.with_parents(functools.partial(_open_part, options))
    else:
        changed = source.uncounted_copy() if isinstance(source, ShardSource) else copy.copy(source)
    changed.options = merged
    return changed


def _warn_unused(options: SourceOptions, kind: str, *names: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            warnings.warn(f"{name} does not apply to {kind}, and is ignored.", UnusedOption, 4)
