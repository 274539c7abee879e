"""From a list file of any kind to its paths and classes."""

from __future__ import annotations

import csv
import itertools
import re

from ...errors import InputError, UnplacedError
from ...images.formats import foreign_format
from ...storage.local_files import open_retrying
from ...storage.text import encoding_of, numbered_lines
from ...storage.urls import parent, redact, refuse_pipe
from ..options import SourceOptions
from .finder import PathFinder
from .structured import json_table, numpy_table
from .table import Listed, read_table
from .text import Spaces, text_table

_NUMPY = b"\x93NUMPY"
_JSON = re.compile(r'\{\s*("|$)|\[\s*([\[{"]|$)')


def read_start_checked(path: str) -> bytes:
    """The whole file, unless its start shows it to be something else, which may be huge."""
    with open_retrying(path, watched=False) as file:
        start = file.peek(512)
        if not start.startswith(_NUMPY) and (foreign := foreign_format(start)):
            raise InputError(f"Cannot read {path}: {foreign}.")
        return b"".join(iter(lambda: file.read(2**24), b""))


def read_list_file(file: str, data: bytes, options: SourceOptions) -> Listed:
    place = redact(file)
    finder = PathFinder(options.root or parent(file), options.root is not None)
    limit = csv.field_size_limit(2**31 - 1)  # a global, which a column of run-length masks passes
    try:
        if data.startswith(_NUMPY):
            return read_table(place, numpy_table(place, data), finder, options)
        lines = numbered_lines(data, encoding_of(data), place)
        if (first := next(lines, None)) is None:
            raise InputError(f"{place} lists no images.")
        refuse_pipe(first[1])
        lines = itertools.chain([first], lines)
        if _JSON.match(first[1]) and not finder.exists(Spaces().split(first[1])[0]):
            return read_table(place, json_table(place, lines), finder, options)
        return read_table(place, text_table(lines, finder, options), finder, options)
    except (UnplacedError, csv.Error) as error:
        raise InputError(f"Cannot read the list {place}: {error}.") from None
    finally:
        csv.field_size_limit(limit)
