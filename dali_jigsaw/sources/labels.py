"""From labels as files have them to classes and targets."""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import torch

_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?([eE]\+\d{1,3})?")  # 7, 7.0, and numpy.savetxt's 7.0e+00
_MOST_LISTED = 10**6
SEVERAL = "<several>"  # as the label of an image that has several
_NO_LABEL = {"", "NaN", "nan", "<NA>", "#N/A"}
_NO_NUMBER = {"na", "n/a", "null", "none", "nan", "-", "–", "?", ".", "\\n"}  # these may be names

Labels = tuple[Sequence[str], np.ndarray]  # the class names, and each sample's class or -1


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
        self._count, self.names = count, names

    def __len__(self) -> int:
        return self._count + len(self.names)

    def __getitem__(self, index: Any) -> Any:
        found = range(len(self))[index]
        if isinstance(index, slice):
            return [self[number] for number in found]
        return str(found) if found < self._count else self.names[found - self._count]

    def __repr__(self) -> str:
        return f"<the classes '0' to {self[-1]!r}>"


def numbered_classes(count: int, names: Sequence[str] = ()) -> Sequence[str]:
    classes = NumberedClasses(count, names)
    return [*map(str, range(count)), *names] if count <= _MOST_LISTED else classes


def number_classes(labels: Sequence[str], place: str) -> Labels:
    """Class names, and the target for each of `labels`, where "" stands for no label.

    Whole numbers keep their values; any other labels are numbered in sorted order.
    """
    named = sorted(set(labels) - _NO_LABEL)
    if SEVERAL in named:
        warnings.warn(f"Images in {place} have several labels, so it has no classes.", stacklevel=2)
        return [], np.full(len(labels), -1)
    numbers = {label: n for label in named if (n := _whole_number(label)) is not None}
    words = [name for name in named if name not in numbers and name.lower() not in _NO_NUMBER]
    are_names = bool(words) or not numbers
    if are_names:
        if 0 < len(words) <= min(2, len(numbers) // 2):
            warnings.warn(
                f"The labels in {place} are whole numbers except for {words[0][:40]!r}, so all are "
                "taken as names and numbered in sorted order. If that stands for no label, leave "
                "it empty or write -1.",
                stacklevel=2,
            )
        numbers = {label: number for number, label in enumerate(named)}
    classes = named if are_names else numbered_classes(max(numbers.values()) + 1)
    return classes, np.array([numbers.get(label, -1) for label in labels], np.int64)


def joined_labels(parts: Sequence[Labels]) -> Labels:
    """Whole numbers keep their values. Other classes follow, in the order of their names."""
    numbered = max((len(classes) for classes, _ in parts if are_numbered(classes)), default=0)
    names = {name for classes, _ in parts if not are_numbered(classes) for name in classes}
    values = {
        name: int(name) for name in names if numbered and re.fullmatch(r"0|[1-9]\d{0,17}", name)
    }
    numbered = max([numbered, *(value + 1 for value in values.values())])
    others = sorted(names - values.keys())
    values |= {name: numbered + at for at, name in enumerate(others)}
    targets = [
        own if are_numbered(classes) else np.array([*(values[n] for n in classes), -1])[own]
        for classes, own in parts
    ]
    return numbered_classes(numbered, others), np.concatenate(targets)


def are_numbered(classes: Sequence[str]) -> bool:
    if isinstance(classes, NumberedClasses):
        return not classes.names
    return all(name == str(number) for number, name in enumerate(classes))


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
        return str(int(value)) if value.is_integer() else ""
    return str(value) if isinstance(value, int | str) else ""


def _whole_number(label: str) -> int | None:
    if not _NUMBER.fullmatch(label):
        return None
    value = Decimal(label.replace(",", "."))
    return int(value) if -1 <= value < sys.maxsize and value % 1 == 0 else None
