"""From a cell of a table, or a dataset's item, to a sample that is ours to keep."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

from .._system.urls import redact
from ..errors import InputError
from ..images.arrays import to_pixels
from ..images.formats import text_in_place_of_an_image
from ..images.sample import Sample
from .columns import IMAGE_HEADINGS
from .files import read_extent
from .lists.finder import PathFinder

# It is no storage fault, so it does not count towards the limit on bad samples.
NO_IMAGE = "its row has no image, as after a download that failed in img2dataset"
OF_THE_DATASET = "the dataset"  # which starts a cause that lies in code, and not in a file


def is_file_cell(cell: Any) -> bool:
    """{"bytes": ..., "path": ...}, as the datasets library stores an image."""
    return isinstance(cell, Mapping) and "bytes" in cell and not cell.keys() & IMAGE_HEADINGS


def image_in_cell(cell: Any, root: str | None, folder: str) -> Sample:
    """Always a copy, since a dataset may use its object again. With no `root`, paths start at
    `folder`."""
    if is_file_cell(cell):
        cell = cell["bytes"] or cell.get("path")
    if cell is None:
        raise InputError(NO_IMAGE)
    if isinstance(cell, np.ndarray | torch.Tensor):
        return to_pixels(cell)
    if isinstance(cell, Image.Image):
        return cell.copy()
    if isinstance(cell, bytes | bytearray | memoryview):
        return bytes(cell)
    if not isinstance(cell, str | os.PathLike):
        raise InputError(
            f"{OF_THE_DATASET} gave a {type(cell).__name__}, where a PIL image, an array or a "
            "tensor is needed, bare or as (image, target)"
        )
    if fault := text_in_place_of_an_image(os.fsencode(cell)):
        raise InputError(fault)
    finder = PathFinder(root or folder, root is not None)
    try:
        return read_extent(path := finder.full(os.fspath(cell)), 0, -1)
    except FileNotFoundError:
        raise InputError(f"there is no {redact(path)}. {finder.advice()}") from None


def path_in_cell(cell: Any, root: str | None, folder: str) -> str:
    """The file that `image_in_cell` would read, or ""."""
    if is_file_cell(cell):
        cell = cell["bytes"] or cell.get("path")
    return PathFinder(root or folder, root is not None).full(cell) if isinstance(cell, str) else ""
