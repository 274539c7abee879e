"""The image and the label in a dataset's item, or in a cell of a table."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Mapping, MutableSequence, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..errors import Fault, InputError, ItemError, OptionNeededError
from ..images.arrays import to_pixels
from ..images.formats import text_in_place_of_an_image
from ..images.sample import Sample
from ..storage.urls import redact
from .columns import ColumnError, image_column, is_image_heading, label_column
from .file_names import names_a_file
from .files import read_extent
from .labels import SEVERAL, ClassTable, label_codes, label_text, plain_label, read_labels
from .lists.finder import PathFinder
from .options import SourceOptions

NO_CELL = object()

_NO_IMAGE = "its row has no image, as after a download that failed in img2dataset"
_DICT = "the dataset's dict"
_image_column, _label_column = map(functools.lru_cache, (image_column, label_column))


def image_of(item: Any, options: SourceOptions) -> Sample:
    return image_in_cell(_image_cell(item, options.image_key), options.root, None)


def paths_in_list(dataset: Any, options: SourceOptions) -> list[str] | None:
    """The files of a list of pairs or of dicts, if each item names one."""
    if not isinstance(dataset, MutableSequence | tuple):
        return None
    paths = []
    for item in dataset:
        try:
            paths.append(
                path_in_cell(_image_cell(item, options.image_key), options.root, os.getcwd())
            )
        except ColumnError:  # it is reported when an epoch reaches it
            return None
        if not paths[-1]:
            return None
    return paths


def _image_cell(item: Any, key: str | None) -> Any:
    if _is_a_pair(item):
        item = item[0]
    if not isinstance(item, Mapping) or (is_file_cell(item) and not key):
        return item
    files = [name for name, cell in item.items() if key or is_image(cell) or is_image_heading(name)]
    paths = [name for name, cell in item.items() if _is_image_path(cell)]
    return item[_image_column(_DICT, tuple(item), key, tuple(files), tuple(paths))]


def label_cell(item: Any, key: str | None) -> Any:
    """NO_CELL where it has no place for a label. Text in a tuple may be a caption, so is none."""
    if _is_a_pair(item):
        return NO_CELL if len(item) == 1 else None if isinstance(item[1], str | bytes) else item[1]
    if not isinstance(item, Mapping):
        return NO_CELL
    candidates = [name for name, cell in item.items() if key or not is_image(cell)]
    name = _label_column(_DICT, tuple(item), key, tuple(candidates))
    return NO_CELL if name is None else item[name]


def label_of(item: Any, key: str | None) -> int | str | None:
    """None where it has no place for one."""
    if (cell := label_cell(item, key)) is NO_CELL:
        return None
    label = number_or_text(cell)
    return -1 if label == SEVERAL and _is_a_pair(item) else label  # such as a box


def one_label(cell: Any) -> Any:
    """As a plain Python value. None for an array of several, such as a mask or a box."""
    if type(cell) is int:
        return cell
    if isinstance(cell, np.ndarray | torch.Tensor) and math.prod(cell.shape) != 1:
        return None
    return plain_label(cell)


def number_or_text(cell: Any) -> int | str:
    """-1 for what is neither."""
    label = one_label(cell)
    return int(label) if isinstance(label, int) else label_text(label) or -1


def class_table_of(labels: Sequence[int | str], is_chosen: bool) -> ClassTable:
    texts, codes = label_codes("" if label == -1 else label for label in labels)
    table = read_labels(texts, codes, "the dataset", is_chosen)
    return table._replace(were_text=not table.numbered)


def is_file_cell(cell: Any) -> bool:
    """{"bytes": ..., "path": ...}, as the datasets library stores an image."""
    return isinstance(cell, Mapping) and "bytes" in cell and not any(map(is_image_heading, cell))


def image_in_cell(cell: Any, root: str | None, folder: str | None) -> Sample:
    """With no `root`, paths start at `folder`, or else at the working directory."""
    if isinstance(cell, Image.Image):
        return cell
    if is_file_cell(cell):
        cell = cell["bytes"] or cell.get("path")
    if cell is None:
        raise ItemError(_NO_IMAGE, Fault.NO_IMAGE)
    if isinstance(cell, np.ndarray | torch.Tensor):
        is_a_file = cell.ndim == 1 and cell.dtype in (np.uint8, torch.uint8)
        return np.asarray(cell).tobytes() if is_a_file else to_pixels(cell)
    if isinstance(cell, bytes | bytearray | memoryview):
        return bytes(cell)
    if not isinstance(cell, str | os.PathLike):
        raise ItemError(
            f"the dataset gave a {type(cell).__name__}, where a PIL image, an array or a "
            "tensor is needed, bare or as (image, target)"
        )
    if fault := text_in_place_of_an_image(os.fsencode(cell)):
        raise InputError(fault)
    finder = PathFinder(root or folder or os.getcwd(), root is not None)
    try:
        return read_extent(path := finder.full(os.fspath(cell)), 0, -1)
    except FileNotFoundError:
        raise OptionNeededError(f"there is no {redact(path)}. {finder.advice()}") from None


def path_in_cell(cell: Any, root: str | None, folder: str) -> str:
    """The file that `image_in_cell` would read, or ""."""
    if is_file_cell(cell):
        cell = cell["bytes"] or cell.get("path")
    if not isinstance(cell, str | os.PathLike):
        return ""
    return PathFinder(root or folder, root is not None).full(os.fspath(cell))


def _is_a_pair(item: Any) -> bool:
    """As (image, target), or with fewer or more parts."""
    if type(item) is tuple:
        return len(item) > 0
    is_a_file = isinstance(item, str | bytes | bytearray | memoryview)
    return isinstance(item, Sequence) and not is_a_file and len(item) > 0


def is_image(cell: Any) -> bool:
    is_array = isinstance(cell, np.ndarray | torch.Tensor) and cell.ndim >= 2
    return is_array or isinstance(cell, bytes | Image.Image) or is_file_cell(cell)


def _is_image_path(cell: Any) -> bool:
    return isinstance(cell, str | os.PathLike) and names_a_file(os.fspath(cell))
