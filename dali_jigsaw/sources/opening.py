"""`open_source`: classify its argument once, into parts, and open each as it would be alone."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Generator, Mapping, MutableSequence, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset

from ..errors import InputError
from ..storage.writing import PathLike
from .columns import ColumnError
from .composing import join, with_options
from .file_names import names_a_file
from .files import FileStore
from .held_out import chosen_rows
from .items import is_image
from .known_datasets import is_map_style, open_dataset
from .options import SourceOptions
from .paths import Kind, kind_of, listed_paths, open_files, open_path
from .selections import Chooser, is_plain
from .source import Source

_FIXED_WHEN_OPENED = {
    *("root", "image_key", "label_key", "split", "exclude", "group_key", "storage_options"),
    "rules_of_0_2",
}
# OmegaConf's lists are mutable. Any other Sequence may be a dataset, whose items are not to be
# read before its workers have forked.
_A_LIST = MutableSequence | tuple
_A_PATH = str | os.PathLike


def open_source(
    source: Any,
    *,
    root: PathLike | None = None,
    image_key: str | None = None,
    label_key: str | None = None,
    split: str | int | None = None,
    exclude: str | Sequence[str] | None = None,
    group_key: str | None = None,
    value_range: tuple[float, float] | Literal["image"] | None = None,
    bands: Sequence[int] | None = None,
    draft: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
    max_shard_bytes: int | None = None,
) -> Source:
    """Say how to read data. The result is a `source` for a JigsawLoader.

    None is an option's default, and leaves a source that is open already as it is.

    Args:
        source: A folder, pattern, list file, shard or URL, or a dataset. A list of any of these,
            and of opened sources, gives them one after another.
        root: The folder that a list's paths are under, also those with a leading slash.
        image_key, label_key: The column, dict key or tar member extension to use.
        split: Which to take, of data that holds several: in subfolders, in its shards' names or in
            a column. It is "train", "val", "test", or any value or folder's name as it is written.
            "all" loads them as one set. With none, such data is an error.
        exclude: A pattern or several, for files to leave out. It is matched against the path under
            the folder or in the tar, and `*` also matches `/`.
        group_key: What must stay together in any split, such as a patient: a column or dict key;
            "folder" for the name of the file's folder; or "folder_path" for that very folder.
        value_range: For 16-bit, 32-bit and float images: (low, high) maps linearly to 0–255,
            clipped, and "image" uses each image's own least and greatest value.
        bands: Three band numbers from 0, to use as red, green and blue.
        draft: Decode a large JPEG at 1/2, 1/4 or 1/8 size, keeping its short side at the puzzle's
            `resize` or more. Labels stay, and pixels change a little, alike on both backends.
        storage_options: Passed to fsspec, for a URL. They are never saved or shown.
        max_shard_bytes: A shard that takes more memory than this is refused. By default 2 GiB.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    given.pop("source", None)
    return open_with(source, given)


def open_with(source: Any, given: dict[str, Any]) -> Source:
    """`given` are any fields of SourceOptions."""
    opened = _open(source, given)
    store, folders = opened.parts[0].store, opened.parts[0].listing.folders
    if isinstance(source, _A_PATH) and isinstance(store, FileStore) and folders:
        if keys := sorted(given.keys() & {"image_key", "label_key"}):
            raise InputError(
                f"{keys[0]} names a column, but {folders[0]} is a folder of images, whose classes "
                "are its subfolders; give the list file that has the column."
            )
        if "root" in given:
            warnings.warn("root does not apply to a folder, and is ignored.", stacklevel=3)
    return opened


def open_held_out(
    source: Any,
    own_root: PathLike | None,
    own_split: str | None,
    is_split_again: bool = False,
    **arguments: Any,
) -> Source:
    """With the training data's options. Of its split, only "all" carries over."""
    if isinstance(source, Source) and not is_split_again:
        arguments["group_key"] = arguments["exclude"] = None  # it keeps its own
    carried = "all" if arguments.get("split") == "all" else None
    arguments["root"] = own_root or arguments.get("root")
    arguments["split"] = own_split if own_split is not None else carried
    given = {name: value for name, value in arguments.items() if value is not None}
    try:
        return _open(source, given)
    except ColumnError:
        if is_split_again or given.pop("group_key", None) is None:
            raise
    return _open(source, given)  # data that is held out whole need not have the groups' column


def _open(source: Any, given: dict[str, Any]) -> Source:
    """Lists, Subsets and ConcatDatasets may nest deeper than Python can recurse. So each level is a
    generator, which yields an item and is sent that item opened."""
    options = SourceOptions(**given)
    checked = {name: getattr(options, name) for name in given}
    if isinstance(source, Source):
        fixed = _FIXED_WHEN_OPENED - {"rules_of_0_2", "split" if options.split == "all" else ""}
        for name in checked.keys() & fixed:
            if any(getattr(part.options, name) != checked[name] for part in source.parts):
                raise InputError(f"This source is open already; pass {name} where it was opened.")
    changes = {name: checked[name] for name in checked.keys() - _FIXED_WHEN_OPENED}
    levels = [_open_level(source, options, changes)]
    opened: Any = None
    while levels:
        try:
            levels.append(_open_level(levels[-1].send(opened), options, changes))
            opened = None
        except StopIteration as finished:
            levels.pop()
            opened = finished.value
    return opened


def _open_level(
    item: Any, options: SourceOptions, changes: dict[str, Any]
) -> Generator[Any, Source, Source]:
    if isinstance(item, Source):
        return with_options(item, changes) if changes else item
    if isinstance(item, _A_PATH):
        return open_path(os.fspath(item), options)
    if is_plain(item, Subset):
        chooser = Chooser(item)
        (item,) = chooser.inner
        if isinstance(item, Source | ConcatDataset) or _parts_of(item) is not None:
            return (yield item).chosen_by(chooser)
        # Only the samples that the user has chosen must be of one split.
        return chosen_rows(Source([open_dataset(item, options)]).chosen_by(chooser), "The Subset")
    sources = []
    if is_plain(item, ConcatDataset):
        domains = [at for at, part in enumerate(item.datasets) if len(part)]
        for at in domains:
            sources.append((yield item.datasets[at]))
        return join(sources, domains, "own numbers", Chooser(item))
    if (items := _parts_of(item)) is None:
        return chosen_rows(Source([open_dataset(item, options)]), f"The {type(item).__name__}")
    if all(isinstance(each, str) for each in items):
        items = listed_paths(items, options)
    for kind, run in itertools.groupby(items, lambda x: isinstance(x, str) and kind_of(x)):
        if kind in (Kind.IMAGE, Kind.SHARD, Kind.PARQUET):
            sources.append(open_files(kind, list(run), options))
            continue
        for each in run:
            sources.append((yield each))
    return join(sources, range(len(sources)), "by name")


def _parts_of(source: Any) -> list[Any] | None:
    """A list's items, if they are paths or sources. None for a dataset or a list of samples."""
    is_column = getattr(source, "ndim", 0) == 1 and hasattr(source, "tolist")
    items = source.tolist() if is_column else source
    if not isinstance(items, _A_LIST) or not items:
        return None
    if isinstance(source, np.ndarray) and source.dtype.kind == "S":
        return list(map(os.fsdecode, items))
    examples = {type(item): item for item in reversed(items)}.values()  # the first of each type
    if all(isinstance(item, _A_PATH) for item in examples):
        return list(map(os.fspath, items))
    if is_column and isinstance(items[0], _A_PATH):
        stray = next(at for at, item in enumerate(items) if not isinstance(item, _A_PATH))
        raise InputError(
            f"Item {stray} of the {type(source).__name__} of paths is {items[stray]!r}, which is "
            "no path; drop such items first."
        )
    if not any(map(_is_a_source, examples)):
        return None
    for at, item in enumerate(items):
        if not (isinstance(item, _A_PATH) or _is_a_source(item)):
            raise InputError(
                f"Item {at} of the list is a {type(item).__name__}, which looks like one sample, "
                "but other items are whole sources; give open_source of each part's samples."
            )
    return [os.fspath(item) if isinstance(item, _A_PATH) else item for item in items]


def _is_a_source(item: Any) -> bool:
    """Whether an item of a list is a part of a mixture, and not one sample."""
    if isinstance(item, _A_PATH):
        return kind_of(os.fspath(item)) is not Kind.IMAGE
    if getattr(item, "ndim", 0) == 1 and len(item) and isinstance(next(iter(item)), str):
        item = list(item)
    if isinstance(item, np.ndarray | torch.Tensor):
        return item.ndim == 4
    if not isinstance(item, _A_LIST):
        is_a_sample = isinstance(item, Mapping | bytes | bytearray | memoryview)
        return isinstance(item, Source) or (is_map_style(item) and not is_a_sample)
    if not item:
        return False
    is_a_pair = isinstance(item, tuple) and len(item) <= 2  # such as an image and its mask
    if not is_a_pair and all(map(_is_an_image, item)):
        raise InputError(
            f"An inner list of {len(item):,} image(s) could be one sample or a part of a mixture. "
            "For a part, give open_source of that list; for a sample, (image, target)."
        )
    if isinstance(item[0], _A_LIST) or any(isinstance(x, Source | Dataset) for x in item):
        return True
    if isinstance(item[0], Mapping):
        return not isinstance(item, tuple) and all(isinstance(x, Mapping) for x in item)
    return not hasattr(item[0], "ndim") and _is_a_source(item[0])


def _is_an_image(cell: Any) -> bool:
    if isinstance(cell, _A_PATH):
        return names_a_file(os.fspath(cell)) and kind_of(os.fspath(cell)) is Kind.IMAGE
    return is_image(cell)
