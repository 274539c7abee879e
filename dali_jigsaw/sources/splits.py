"""Notice held-out data that was swept up with the rest, and parts that are missing."""

from __future__ import annotations

import itertools
import os
import re
import warnings
from collections.abc import Iterable, Sequence

from .._system.urls import redact

SPLIT = re.compile(
    r"(?<![a-z])(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?))"
    r"(?![a-z])",
    re.IGNORECASE,
)
_PART = re.compile(r"(.*\D)(\d{1,9})-of-(\d{1,9})(\D[^/]*)")


def warn_of_mixed_splits(paths: Sequence[str]) -> None:
    """`paths` are shards, or folders with a slash at their end."""
    paths = [redact(path) for path in paths]
    shared = len(os.path.dirname(os.path.commonprefix(paths)))  # noqa: RUF071 (they may be URLs)
    firsts: dict[str | None, re.Match[str]] = {}
    for path in paths:
        if found := SPLIT.search(path, shared):
            firsts.setdefault(found.lastgroup, found)
    if len(firsts) < 2:
        return
    wanted = firsts.get("train") or firsts["val"]
    start, rest = wanted.string[: wanted.end()], wanted.string[wanted.end() :]
    choice = start + (rest.partition("/")[0] if "/" in rest else "*." + rest.partition(".")[2])
    _warn("The data", [found[0] for found in firsts.values()], f"give '{choice}'")


def are_splits(values: Iterable[object]) -> bool:
    return all(SPLIT.fullmatch(str(value)) for value in values)


def warn_of_a_split_column(place: str, values: Iterable[object]) -> None:
    if len(names := sorted({str(value) for value in values if SPLIT.match(str(value))})) > 1:
        _warn(place, names, "save its rows as a table of their own")


def warn_of_missing_parts(paths: Sequence[str]) -> None:
    """Among files that are named as the Hub names them: train-00001-of-00003.parquet."""
    found: dict[tuple[str, str, str], set[int]] = {}
    for part in filter(None, (_PART.fullmatch(redact(path)) for path in paths)):
        found.setdefault((part[1], part[3], part[4]), set()).add(int(part[2]))
    for (start, total, end), numbers in found.items():
        if len(numbers) < int(total):
            first = 1 if int(total) in numbers else 0
            gap = next(number for number in itertools.count(first) if number not in numbers)
            warnings.warn(
                f"{start}{gap:0{len(total)}}-of-{total}{end} is missing, and only {len(numbers)} "
                f"of the {int(total)} parts are loaded; is a download unfinished?",
                stacklevel=2,
            )


def _warn(place: str, splits: list[str], remedy: str) -> None:
    warnings.warn(
        f"{place} mixes the splits {' and '.join(map(repr, splits))}, and all are loaded as one "
        f"set; to load one alone, {remedy}.",
        stacklevel=3,
    )
