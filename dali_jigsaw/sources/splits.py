"""Notice a search that has swept up held-out data together with the training data."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Sequence

from .._system.urls import shown

SPLIT = re.compile(
    r"(?<![a-z])(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?))"
    r"(?![a-z])",
    re.IGNORECASE,
)


def warn_of_mixed_splits(paths: Sequence[str]) -> None:
    """`paths` are shards, or folders with a slash at their end."""
    paths = [shown(path) for path in paths]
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
    warnings.warn(
        f"The data mixes the splits {' and '.join(repr(found[0]) for found in firsts.values())}, "
        f"and all are loaded as one set; to load one alone, give '{choice}'.",
        stacklevel=2,
    )
