"""Which of a table's columns tells its splits apart."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from .columns import usual_column, words_of
from .options import SourceOptions
from .splits import exact_split, matching, split_key, split_named

_DECLARED = ("split", "partition")  # any values under these are splits
_HEADINGS = (
    *("split", "set", "subset", "partition", "data_split", "split_name", "phase"),
    *("data_set", "dataset", "mode", "fold"),
)
_FLAG = re.compile(r"(?:is|in|for)_([a-z]+?)(?:_?set|_images?|_img|_data)?|([a-z]+)_flag")
_TRUE, _FALSE = {"1", "true", "t", "yes", "y", "x"}, {"0", "false", "f", "no", "n", "", "nan"}
_EMPTY = "none"  # the split of the rows that have none, in a column of splits

Columns = Mapping[str, Sequence[str]]


def split_columns(headings: Sequence[str]) -> list[str]:
    """Those that may tell splits apart, the likeliest first."""
    usual = [name for heading in _HEADINGS for name in usual_column(headings, [heading])]
    return usual + [name for name in headings if _flagged_split(name)]


def is_split_heading(name: str) -> bool:
    """Whether it is one whatever its cells hold, and so is never a column of labels."""
    return words_of(name) in _DECLARED or _flagged_split(name) is not None


def splits_in_columns(columns: Columns, options: SourceOptions) -> Sequence[str] | None:
    """Each row's split, or None where the table tells of none. `columns` are `split_columns`."""
    if options.rules_of_0_2:
        first = next((cells for name, cells in columns.items() if not _flagged_split(name)), None)
        return first and [cell if exact_split(cell) else "" for cell in first]
    wanted, candidates = options.split, []
    for name, cells in columns.items():
        if _flagged_split(name):
            continue
        values = set(cells)
        if words_of(name) in _DECLARED and values - {""}:
            candidates.append([cell or _EMPTY for cell in cells] if "" in values else cells)
        elif any(map(split_named, values)) or (wanted and matching(values, wanted)):
            candidates.append(cells)
    if by_flags := _splits_by_flags(columns, wanted):
        candidates.append(by_flags)

    def rank(cells: Sequence[str]) -> tuple[bool, bool]:
        values = set(cells) - {""}
        return bool(wanted and matching(values, wanted)), len(set(map(split_key, values))) > 1

    if len(candidates) == 1:
        return candidates[0]
    return max(candidates, key=rank, default=None)


def _flagged_split(heading: str) -> str | None:
    found = _FLAG.fullmatch(words_of(heading))
    return found and exact_split(found[1] or found[2])


def _splits_by_flags(columns: Columns, wanted: str | None) -> list[str] | None:
    """A row that no flag marks is for training, or with `is_train` it is held out."""
    flags: dict[str, list[bool]] = {}
    for name, cells in columns.items():
        if split := _flagged_split(name):
            keys = {cell: split_key(cell) for cell in set(cells)}
            if set(keys.values()) <= _TRUE | _FALSE:
                flags[split] = [keys[cell] in _TRUE for cell in cells]
    if not flags:
        return None
    unmarked = "train"
    if "train" in flags:
        unmarked = "val" if "test" in flags or (wanted == "val" and "val" not in flags) else "test"
    splits = [unmarked] * len(next(iter(flags.values())))
    for split in sorted(flags, key=lambda split: split != "train"):  # so a held-out mark wins
        splits = [
            split if is_set else other for is_set, other in zip(flags[split], splits, strict=True)
        ]
    return splits
