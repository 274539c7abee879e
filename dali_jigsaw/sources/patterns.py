"""Expand a glob pattern. Python's own passes over a folder that it fails to list, in silence."""

from __future__ import annotations

import fnmatch
import glob
import os
from collections.abc import Iterator
from pathlib import Path

from .._system.retries import exists, retrying
from ..errors import UnreadableError, describe
from .folder import list_entries


def expand_glob(pattern: str) -> list[str]:
    """The sorted matches of an absolute pattern, in which ** is any depth of folders."""
    root, *parts = Path(pattern).parts
    return sorted(_matches(root, parts))


def _matches(path: str, parts: list[str]) -> Iterator[str]:
    part, *rest = parts
    if not glob.has_magic(part):
        inner = os.path.join(path, part)
        yield from _matches(inner, rest) if rest else [inner] * exists(inner)
        return
    if part == "**" and rest:
        yield from _matches(path, rest)
    for entry, is_folder in _listed(path):
        if fnmatch.fnmatch(entry.name, part) and (part[0] == "." or entry.name[0] != "."):
            if not rest:
                yield entry.path
            if is_folder and (rest or part == "**"):
                yield from _matches(entry.path, parts if part == "**" else rest)


def _listed(folder: str) -> list[tuple[os.DirEntry[str], bool]]:
    try:
        return retrying(list_entries, folder)
    except UnreadableError as error:
        raise type(error)(f"Cannot list {folder}: {describe(error)}.") from None
    except OSError:  # there is no such folder, or it is not for this user, as lost+found is not
        return []
