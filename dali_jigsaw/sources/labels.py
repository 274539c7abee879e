"""From labels as files have them to classes and targets."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from .columns import ColumnError

_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?([eE][+-]\d{1,3})?")  # 7, 7.0, or numpy.savetxt's 7.0e+00
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]000")  # a thousand, or a one with three decimals
_MOST_LISTED = 10**6
SEVERAL = "<several>"  # as the label of an image that has several
NO_LABEL = {"", "NaN", "nan", "<NA>", "#N/A"}
_NO_NUMBER = {"na", "n/a", "null", "none", "nan", "-", "–", "?", ".", "\\n"}  # these may be names

# How parts get one set of classes: by their names, by the numbers that they have, or as listed.
Numbering = Literal["by name", "own numbers"] | tuple[str, ...]


class Targets(list[int]):
    """A list that a tensor or an array of indices also indexes, giving one of the same kind."""

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, np.ndarray | torch.Tensor) or index.ndim == 0:
            return super().__getitem__(index)
        if isinstance(index, torch.Tensor):
            return torch.from_numpy(self[index.cpu().numpy()]).to(index.device)
        if index.dtype == bool:
            index = np.arange(len(self))[index]
        found = list(map(super().__getitem__, index.ravel().tolist()))
        return np.array(found, np.int64).reshape(index.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return Targets, (list(self),)


# A checkpoint that holds one then opens with weights_only=True, as it does with a plain list.
torch.serialization.add_safe_globals([Targets])


class NumberedClasses(Sequence[str]):
    """The names "0", "1", "2" and so on, where there are too many to list; then any `names`."""

    def __init__(self, count: int, names: Sequence[str] = ()) -> None:
        self._count, self._names = count, names

    def __len__(self) -> int:
        return self._count + len(self._names)

    def __getitem__(self, index: Any) -> Any:
        found = range(len(self))[index]
        if isinstance(index, slice):
            return [self[number] for number in found]
        return str(found) if found < self._count else self._names[found - self._count]

    def __repr__(self) -> str:
        return f"<the classes '0' to {self[-1]!r}>"


def numbered_classes(count: int, names: Sequence[str] = ()) -> Sequence[str]:
    classes = NumberedClasses(count, names)
    return [*map(str, range(count)), *names] if count <= _MOST_LISTED else classes


class ClassTable(NamedTuple):
    """The class names, and each sample's class or -1.

    Attributes:
        numbered: How many of the first classes are whole-number labels, which keep their values in
            a mixture. A folder called 7 has a name, and is not among them.
        were_text: Whether a dataset's items have the names themselves, and no numbers.
    """

    names: Sequence[str]
    targets: np.ndarray
    numbered: int = 0
    were_text: bool = False

    @classmethod
    def unlabelled(cls, count: int) -> ClassTable:
        return cls([], np.full(count, -1))

    @classmethod
    def of_names(cls, names: Sequence[str], counts: Any = 1) -> ClassTable:
        """Numbered in sorted order. Each name is that of `counts` samples; "" is no class."""
        classes = sorted(set(names) - {""})
        numbers = {name: number for number, name in enumerate(classes)}
        targets = np.array([numbers.get(name, -1) for name in names], np.int32)
        return cls(classes, np.repeat(targets, counts))

    def with_names(self, declared: Sequence[str]) -> ClassTable:
        """With the names that a dataset, a ClassLabel or a pack declares, if they fit."""
        if self.numbered == len(self.names) <= len(declared):
            return ClassTable(list(declared), self.targets, _count_if_numbers(declared))
        if not self.numbered and set(self.names) <= set(declared):
            return self.only(declared)
        return self

    def occurring(self) -> list[str]:
        targets = np.unique(self.targets[self.targets >= 0])
        return list(dict.fromkeys(self.names[target] for target in targets))

    def only(self, names: Sequence[str]) -> ClassTable:
        """Each target is its class's position in `names`, or -1."""
        positions = {name: at for at, name in enumerate(names)}
        occurring, codes = np.unique(self.targets, return_inverse=True)
        new = [positions.get(self.names[old], -1) if old >= 0 else -1 for old in occurring]
        numbered = _count_if_numbers(names) if self.numbered else 0
        return ClassTable(list(names), np.array(new, np.int64)[codes], numbered)


def read_labels(labels: Sequence[str], codes: Any, place: str, is_chosen: bool) -> ClassTable:
    """Sample i has `labels[codes[i]]`. Whole numbers keep their values, and names are numbered.

    A column of numbers with a fraction or a stray word in it is ambiguous, unless it `is_chosen`
    by `label_key`. Then all its cells are names.
    """
    present = sorted(set(labels) - NO_LABEL)
    if SEVERAL in present:
        raise ColumnError(
            f"Images in {place} have several labels, and a sample has one class; give a list with "
            "one label for each image, or name another column with label_key (--label-key)."
        )
    numbers = _whole_numbers(present)
    others = [label for label in present if label not in numbers]
    others = [label for label in others if label.lower() not in _NO_NUMBER]
    if numbers and not others:
        count = max(numbers.values()) + 1
        targets = np.array([numbers.get(label, -1) for label in labels], np.int64)
        return ClassTable(numbered_classes(count), targets[codes], count)
    words = [label for label in others if not _NUMBER.fullmatch(label)]
    numeric = len(numbers) + len(others) - len(words)
    if others and len(words) <= min(2, numeric // 2) and not is_chosen:
        row = int(np.argmax(np.asarray(codes) == labels.index(others[0]))) + 1
        raise ColumnError(
            f"The labels in {place} are numbers, but {others[0][:40]!r} in row {row} is no plain "
            "whole number from 0 up. Mend it, or leave it empty for no label. To take all the "
            "cells as class names, give their column a heading, and pass it as label_key."
        )
    table = ClassTable.of_names(["" if label in NO_LABEL else label for label in labels])
    return table._replace(targets=table.targets[codes])


def label_codes(labels: Iterable[Any]) -> tuple[list[str], np.ndarray]:
    """The different labels as text, and which of them each sample has."""
    seen: dict[str, int] = {}
    codes = np.fromiter((seen.setdefault(label_text(x), len(seen)) for x in labels), np.int32)
    return list(seen), codes


def joined_codes(parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> tuple[list[str], np.ndarray]:
    """Several files' `label_codes` as one."""
    labels: list[str] = []
    codes = []
    for own_labels, own_codes in parts:
        codes.append(own_codes + len(labels))
        labels += own_labels.tolist()
    different, merged = label_codes(labels)
    return different, merged[np.concatenate(codes)]


def numbered_together(
    tables: Sequence[ClassTable], numberings: Sequence[tuple[range, Numbering]]
) -> ClassTable:
    """Each step gives a run of the tables one set of classes."""
    left = dict(enumerate(tables))
    for run, numbering in numberings:
        left[run.start] = renumbered([left.pop(n) for n in run if n in left], numbering)
    (table,) = left.values()
    return table


def renumbered(tables: Sequence[ClassTable], numbering: Numbering) -> ClassTable:
    """One table for these in turn."""
    if isinstance(numbering, tuple):
        return tables[0].only(numbering)
    if len(tables) == 1:
        return tables[0]
    were_text = all(table.were_text for table in tables)
    if numbering == "by name" or were_text:
        return _joined_by_name(tables)._replace(were_text=were_text)
    targets = np.concatenate([table.targets for table in tables])
    if all(table.names == tables[0].names for table in tables):
        return ClassTable(tables[0].names, targets, tables[0].numbered)
    count = max(len(table.names) for table in tables)
    return ClassTable(numbered_classes(count), targets, count)


def _joined_by_name(tables: Sequence[ClassTable]) -> ClassTable:
    """Whole numbers keep their values. Other classes follow, in the order of their names."""
    numbered = max(table.numbered for table in tables)
    names = {name for table in tables for name in table.names[table.numbered :]}
    values = {n: int(n) for n in names if numbered and re.fullmatch(r"0|[1-9]\d{0,17}", n)}
    numbered = max([numbered, *(value + 1 for value in values.values())])
    others = sorted(names - values.keys())
    values |= {name: numbered + at for at, name in enumerate(others)}
    targets = []
    for table in tables:
        own, is_named = table.targets.astype(np.int64), table.targets >= table.numbered
        new = np.array([values[name] for name in table.names[table.numbered :]], np.int64)
        own[is_named] = new[own[is_named] - table.numbered]
        targets.append(own)
    return ClassTable(numbered_classes(numbered, others), np.concatenate(targets), numbered)


def _count_if_numbers(names: Sequence[str]) -> int:
    """How many they are if they run "0", "1", "2" and so on, or else 0."""
    return len(names) if all(name == str(at) for at, name in enumerate(names)) else 0


def plain_label(value: Any) -> Any:
    """Out of any array, tensor or list that holds it alone."""
    value = value.tolist() if isinstance(value, np.generic | np.ndarray | torch.Tensor) else value
    return plain_label(value[0]) if isinstance(value, list | tuple) and len(value) == 1 else value


def label_text(value: Any) -> str:
    """A label from JSON, Parquet or a dataset, as a list file would have it."""
    if type(value) in (int, str):
        return str(value)
    value = plain_label(value)
    if isinstance(value, list | tuple) and value:
        return SEVERAL
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float):
        return str(int(value) if value.is_integer() else value)
    return str(value) if isinstance(value, int | str) else ""


def key_text(value: Any) -> str:
    """A group's key or a split's name, in any of the forms that tables have them."""
    value = plain_label(value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def _whole_numbers(labels: Sequence[str]) -> dict[str, int]:
    """Those that are whole numbers from -1 up, with their values."""
    has_plain_digits, numbers = any(map(str.isdecimal, labels)), {}
    for label in filter(_NUMBER.fullmatch, labels):
        value = Decimal(label.replace(",", "."))
        is_unclear = _THOUSANDS.fullmatch(label) and (has_plain_digits or "," in label)
        if -1 <= value < sys.maxsize and value % 1 == 0 and not is_unclear:
            numbers[label] = int(value)
    return numbers
