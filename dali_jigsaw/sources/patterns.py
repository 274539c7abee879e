"""Expand WebDataset's braces, and globs."""

from __future__ import annotations

import fnmatch
import glob
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..errors import InputError, UnreadableError, describe
from ..storage.local_files import exists
from ..storage.retries import retrying
from ..storage.urls import has_extension, redact, split_query, with_slashes
from .file_names import CLUTTER, PARQUET_EXTENSIONS, is_hidden
from .folder import list_entries

_MOST_NAMES = 2 * 10**6
_PART = re.compile(r"(.*\D)(\d{1,9})-of-(\d{1,9})(\D[^/]*)")


def expand_braces(pattern: str) -> list[str]:
    if "{" not in pattern:
        return [pattern]
    from braceexpand import braceexpand

    if _count_names(pattern) > _MOST_NAMES:  # first, since braceexpand lists each range whole
        raise InputError(f"{redact(pattern)} names over {_MOST_NAMES:,} files; check its ranges.")
    try:
        return list(braceexpand(pattern, escape=False))
    except (ValueError, RecursionError):  # the braces are unbalanced, and so just part of a name
        return [pattern]


def _count_names(pattern: str) -> int:
    """The innermost braces are replaced by their count, between NULs, until none are left."""

    def product(text: str) -> int:
        return math.prod(map(int, text.split("\0")[1::2]))

    def counted(braces: re.Match[str]) -> str:
        if found := re.fullmatch(
            r"(-?\d+|[a-zA-Z])\.\.(-?\d+|[a-zA-Z])(?:\.\.-?(\d+))?", braces[1]
        ):
            first, last = (ord(end) if end.isalpha() else int(end) for end in found.groups()[:2])
            count = abs(last - first) // max(1, int(found[3] or 1)) + 1
        else:
            count = sum(map(product, braces[1].split(",")))
        return f"\0{min(count, _MOST_NAMES + 1)}\0"

    text, replaced = pattern.replace("\0", ""), 1
    while replaced:
        text, replaced = re.subn(r"\{([^{}]*)\}", counted, text)
    return product(text)


def is_pattern(path: str) -> bool:
    return "*" in path or "{" in path or "?" in path or "[" in path or "::" in path


def is_glob(path: str) -> bool:
    return glob.has_magic(split_query(path)[0].split("/", 3)[-1] if "://" in path else path)


def fixed_folder(pattern: str) -> str:
    """The folder before the first wildcard."""
    parts = with_slashes(pattern).split("/")
    fixed = (at for at in range(len(parts)) if is_glob("/".join(parts[: at + 1])))
    return "/".join(parts[: next(fixed, len(parts) - 1)]) + "/"


def without_clutter(paths: list[str], folder: str) -> list[str]:
    """What is hidden below `folder` is left out. The folder itself was named, and may be hidden."""
    depth = with_slashes(redact(folder)).rstrip("/").count("/") + 1

    def is_clutter(path: str) -> bool:
        parts = with_slashes(redact(path)).split("/")[depth:]
        if has_extension(path, PARQUET_EXTENSIONS):  # as pyarrow.dataset, Spark and Hive have it
            return any(part.startswith("_") or is_hidden(part) for part in parts)
        return any(map(is_hidden, parts[-2:])) or any(part in CLUTTER for part in parts)

    return [path for path in paths if not is_clutter(path)]


def would_match(pattern: str, real: Path) -> bool:
    """Whether an absolute pattern would take in a file at this real path."""
    from fsspec.utils import glob_translate

    for name in expand_braces(with_slashes(pattern)):
        folder = fixed_folder(name)
        home, wanted = Path(folder).resolve(), glob_translate(name[len(folder) :])
        if real.is_relative_to(home) and re.match(wanted, real.relative_to(home).as_posix()):
            return True
    return False


def missing_parts(paths: list[str]) -> list[str]:
    """The gaps among files that are named as the Hub names them: train-00001-of-00003.parquet."""
    found: dict[tuple[str, str, str], set[int]] = {}
    for part in filter(None, (_PART.fullmatch(redact(path)) for path in paths)):
        found.setdefault((part[1], part[3], part[4]), set()).add(int(part[2]))
    missing = []
    for (start, total, end), numbers in found.items():
        first = 1 if int(total) in numbers and 0 not in numbers else 0
        gaps = (n for n in range(first, first + min(int(total), _MOST_NAMES)) if n not in numbers)
        missing += [f"{start}{gap:0{len(total)}}-of-{total}{end}" for gap in gaps]
    return missing


def expand_glob(pattern: str, links: list[str]) -> list[str]:
    """The matches of an absolute pattern, in which ** is any depth of folders. Those files and
    folders on the way that are links are added to `links`.

    Python's own glob passes over a folder that it fails to list, in silence.
    """

    def matches(path: str, parts: list[str]) -> Iterator[str]:
        part, *rest = parts
        if not glob.has_magic(part):
            inner = os.path.join(path, part)
            yield from matches(inner, rest) if rest else [inner] * exists(inner)
            return
        if part == "**" and rest:
            yield from matches(path, rest)
        for entry, is_folder in _listed(path):
            if fnmatch.fnmatchcase(entry.name, part) and (part[0] == "." or entry.name[0] != "."):
                if entry.is_symlink():
                    links.append(entry.path)
                if not rest:
                    yield entry.path
                if is_folder and (rest or part == "**"):
                    yield from matches(entry.path, parts if part == "**" else rest)

    root, *parts = Path(pattern).parts
    return sorted(matches(root, parts), key=with_slashes)


def _listed(folder: str) -> list[tuple[os.DirEntry[str], bool]]:
    try:
        return retrying(list_entries, folder)
    except UnreadableError as error:
        raise type(error)(f"Cannot list {folder}: {describe(error)}.") from None
    except OSError:  # there is no such folder, or it is not for this user, as lost+found is not
        return []
