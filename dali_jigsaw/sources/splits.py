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
_QUALIFIED = re.compile(r"trainval|\d$")  # such a name may be one of several of its split
_WHOLE_NUMBER = re.compile(r"([+-]?\d{1,18})(\.0*)?")
_PUNCTUATION_AROUND = re.compile(r"^[\W_]+|[\W_]+$")
_HIVE_KEYS = ("split=", "partition=")
_MOST_BESIDE_A_LONE_SPLIT = 3  # among more folders, one that is called train is a class


def split_key(value: str) -> str:
    """What all spellings of a split have in common: " Validation." is "val", and "1.0" is "1"."""
    if number := _WHOLE_NUMBER.fullmatch(value.strip()):
        return str(int(number[1]))
    key = _PUNCTUATION_AROUND.sub("", value).casefold() or value.strip()
    return key if _QUALIFIED.search(key) else exact_split(key) or key


def exact_split(value: str) -> str | None:
    """Gives "train", "val", "test", "eval" or "dev" for any of their spellings."""
    found = _SPLIT.fullmatch(value.strip().lower())
    return found and found.lastgroup


def split_named(value: str) -> str | None:
    """The same, with any punctuation around it."""
    return exact_split(split_key(value))


def split_in(name: str) -> str | None:
    """The same for a name that has such a word in it, as `train2017` and `TestImages` do."""
    found = _SPLIT.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    return found and found.lastgroup


def is_named_for(path: str, wanted: str | None) -> bool:
    """Whether some part of the path has the name of the wanted split."""
    names = re.split(r"[/\\]", path)
    return wanted is not None and any(wanted in (split_in(name), split_key(name)) for name in names)


def splits_of_paths(
    paths: Collection[str], wanted: str | None = None, are_files: bool = False
) -> dict[str, tuple[str, str]]:
    """For each path under a split's folder or name: that folder or file, and its split.

    The first level counts at which two different splits are at least half of the names. Files that
    differ only in their digits count as one. With no such level, it is the first at which `wanted`
    stands beside other names.
    """
    parts_of = {path: with_slashes(path).split("/") for path in paths}
    by_name: dict[str, tuple[str, str]] = {}
    may_go_by_name = wanted not in (None, "all")
    for depth in range(1, 1 + max(map(len, parts_of.values()), default=0)):
        roots = {p: "/".join(parts[:depth]) for p, parts in parts_of.items() if len(parts) >= depth}
        names = {root: root.rpartition("/")[2] for root in set(roots.values())}
        are_splits = _are_splits(names, are_files)
        if not (are_splits or may_go_by_name):
            continue
        splits = _splits_at_a_level(names, wanted, are_files)
        found = {path: (root, splits[root]) for path, root in roots.items() if splits[root]}
        if are_splits:
            return found
        if wanted in splits.values():
            others = len(set(splits.values()) - {wanted})
            is_a_class = exact_split(wanted or "") and others > _MOST_BESIDE_A_LONE_SPLIT
            by_name, may_go_by_name = found if others and not is_a_class else {}, False
    return by_name


def _are_splits(names: dict[str, str], are_files: bool) -> bool:
    if sum(name.lower().startswith(_HIVE_KEYS) for name in set(names.values())) > 1:
        return True
    counted = {re.sub(r"\d+", "", r) if are_files else r: split_in(n) for r, n in names.items()}
    named = [split for split in counted.values() if split]
    return len(set(named)) > 1 and 2 * len(named) >= len(counted)


def _splits_at_a_level(
    names: dict[str, str], wanted: str | None, are_files: bool
) -> dict[str, str]:
    """A name with no split's word in it is a split of its own, as `crossval` is."""
    keys = {}
    for root, name in names.items():
        name = name.partition("=")[2] if name.lower().startswith(_HIVE_KEYS) else name
        is_a_file = are_files and "." in name
        keys[root] = split_key(re.sub(r"([-_]\d+(-of-\d+)?)?\..*", "", name) if is_a_file else name)
        if is_a_file and keys[root].isdecimal():  # a shard's number
            keys[root] = ""
    is_as_written = wanted != exact_split(wanted or "")
    return {
        root: key if key == wanted and is_as_written else split_in(names[root]) or key
        for root, key in keys.items()
    }


def splits_to_take(
    place: str, found: Iterable[str], wanted: str | None, paths: Sequence[str]
) -> set[str] | None:
    """Which of the `found` values are the `wanted` split. None takes all, and where the choice is
    unclear or impossible it raises. `paths` may show that all is of one split."""
    keys = {value: split_key(value) for value in set(found) - {""}}
    different = sorted(set(keys.values()))
    if wanted == "all" or (wanted is None and len(different) <= 1):
        return None
    listed = ", ".join(map(repr, different[:10]))
    if wanted is None:
        example = "train" if "train" in map(exact_split, different) else different[0]
        raise InputError(
            f"{place} holds the splits {listed}. Choose one, as with open_source(..., "
            f'split="{example}") or --split {example}; "all" loads them as one set.'
        )
    if taken := matching(keys, wanted):
        return taken
    has_splits = len(different) > 1 or any(map(exact_split, different))
    if not has_splits and all(is_named_for(path, wanted) for path in paths):
        return None
    holds = f"the splits {listed}" if different else "no splits"
    raise InputError(f"split={wanted!r} was asked for, but {place} holds {holds}.")


def matching(values: Iterable[str], wanted: str) -> set[str]:
    """Those of its kind; but for a name such as "train2017", those written so if there are any."""
    keys, kind = {value: split_key(value) for value in values}, exact_split(wanted)
    as_written = {value for value, key in keys.items() if key == wanted}
    if kind is None or (as_written and kind != wanted):
        return as_written
    return {value for value, key in keys.items() if exact_split(key) == kind}


def chosen_paths(place: str, paths: list[str], wanted: str | None) -> list[str]:
    """Of shards, those of the wanted split, by their folders or their names."""
    splits = {path: split for path, (_, split) in splits_of_paths(paths, wanted, True).items()}
    if splits and (taken := splits_to_take(place, splits.values(), wanted, paths)):
        return [path for path in paths if splits.get(path) in taken]
    return paths


def splits_by_folder(runs: Sequence[PackedStrings], wanted: str | None) -> list[str] | None:
    """Each file's split or "", if the folders are splits."""
    if wanted in (None, "all") and not _may_name_splits(runs):  # as in most data
        return None
    folders = [with_slashes(path).rpartition("/")[0] for run in runs for path in run.full()]
    splits = splits_of_paths(set(folders), wanted)
    return [splits.get(folder, ("", ""))[1] for folder in folders] if splits else None


def _may_name_splits(runs: Sequence[PackedStrings]) -> bool:
    words = set[bytes]()
    for run in runs:
        for at in range(0, len(run.packed), _STEP):  # in pieces, so as not to copy all the names
            text = run.packed[at : at + _STEP + len("train")].tobytes().lower()
            words |= {word for word in (b"train", b"val", b"dev", b"test", b"=") if word in text}
    return len(words) > 1 or b"=" in words
