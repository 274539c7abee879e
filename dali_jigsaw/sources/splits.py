"""Find the splits that data holds, so that held-out samples are never swept up with the rest."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from ..errors import InputError
from ..storage.urls import with_slashes

if TYPE_CHECKING:
    from .packed_strings import PackedStrings

_STEP = 2**24
_SPLIT = re.compile(
    r"(?<![a-z])(?:(?P<train>train(?:ing|val)?)|(?P<val>val(?:id(?:ation)?)?)"
    r"|(?P<test>test(?:ing)?)|(?P<eval>eval)|(?P<dev>dev))(?:set)?(?:20\d\d)?(?![a-z])"
)


def split_named(value: str) -> str | None:
    """Gives "train", "val", "test", "eval" or "dev" for any of their spellings."""
    found = _SPLIT.fullmatch(value.strip().lower())
    return found and found.lastgroup


def split_in(name: str) -> str | None:
    """The same for a name that has such a word in it, as `train2017` and `TestImages` do."""
    found = _SPLIT.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    return found and found.lastgroup


def splits_of_paths(paths: Collection[str], are_files: bool = False) -> dict[str, tuple[str, str]]:
    """For each path under a split's folder or name: that folder or file, and its split.

    The first level counts at which two different splits are at least half of the names. Files that
    differ only in their digits count as one.
    """
    parts_of = {path: with_slashes(path).split("/") for path in paths}
    for depth in range(1, 1 + max(map(len, parts_of.values()), default=0)):
        roots = {p: "/".join(parts[:depth]) for p, parts in parts_of.items() if len(parts) >= depth}
        splits = {root: split_in(root.rpartition("/")[2]) for root in set(roots.values())}
        counted = {re.sub(r"\d+", "", root) if are_files else root: s for root, s in splits.items()}
        named = [split for split in counted.values() if split]
        if len(set(named)) > 1 and 2 * len(named) >= len(counted):
            return {path: (root, split) for path, root in roots.items() if (split := splits[root])}
    return {}


def must_choose(place: str, found: Iterable[str], wanted: str | None, paths: Sequence[str]) -> bool:
    """Whether only the `wanted` split is to be taken. Raises where that is unclear or impossible.

    `found` are the values that tell the splits apart. `paths` may show that all is of one split.
    """
    values = sorted(set(found) - {""})
    splits = set(map(split_named, values)) - {None}
    if wanted == "all" or (wanted is None and (not splits or len(values) == 1)):
        return False
    listed = ", ".join(map(repr, values[:10]))
    if wanted is None:
        raise InputError(
            f"{place} holds the splits {listed}. Choose one, as with open_source(..., "
            f'split="train") or --split train; "all" loads them as one set.'
        )
    if wanted in splits:
        return True
    if not splits and all(wanted in map(split_in, re.split(r"[/\\]", path)) for path in paths):
        return False
    holds = f"the splits {listed}" if splits else "no splits"
    raise InputError(f"split={wanted!r} was asked for, but {place} holds {holds}.")


def chosen_paths(place: str, paths: list[str], wanted: str | None) -> list[str]:
    """Of shards, those of the wanted split, by their folders or their names."""
    splits = {path: split for path, (_, split) in splits_of_paths(paths, are_files=True).items()}
    if splits and must_choose(place, splits.values(), wanted, paths):
        return [path for path in paths if splits.get(path) == wanted]
    return paths


def splits_by_folder(*runs: PackedStrings) -> list[str] | None:
    """Each file's split or "", if the folders are splits."""
    words = set[bytes]()
    for run in runs:
        for at in range(0, len(run.packed), _STEP):  # in pieces, so as not to copy all the names
            text = run.packed[at : at + _STEP + len("train")].tobytes().lower()
            words |= {word for word in (b"train", b"val", b"dev", b"test") if word in text}
    if len(words) < 2:  # as in most data
        return None
    folders = [with_slashes(path).rpartition("/")[0] for run in runs for path in run.full()]
    splits = splits_of_paths(set(folders))
    return [splits.get(folder, ("", ""))[1] for folder in folders] if splits else None
