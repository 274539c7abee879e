"""From labels as files have them to classes and targets."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?([eE]\+\d+)?")  # 7, 7.0, and numpy.savetxt's 7.0e+00
_MOST_CLASSES = 10**6
_NO_LABEL = {"", "NaN", "nan", "<NA>", "#N/A"}
_NO_NUMBER = {"na", "n/a", "null", "none", "nan", "-", "–", "?", ".", "\\n"}  # these may be names

Labels = tuple[list[str], np.ndarray]  # the class names, and each sample's class or -1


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


def number_classes(labels: Sequence[str], place: str) -> Labels:
    """Class names, and the target for each of `labels`, where "" stands for no label.

    Whole numbers keep their values; any other labels are numbered in sorted order.
    """
    named = sorted(set(labels) - _NO_LABEL)
    numbers = {label: n for label in named if (n := _whole_number(label)) is not None}
    words = [name for name in named if name not in numbers and name.lower() not in _NO_NUMBER]
    if words or not numbers:
        if 0 < len(words) <= min(2, len(numbers) // 2):
            warnings.warn(
                f"The labels in {place} are whole numbers except for {words[0][:40]!r}, so all are "
                "taken as names and numbered in sorted order. If that stands for no label, leave "
                "it empty or write -1.",
                stacklevel=2,
            )
        numbers = {label: number for number, label in enumerate(named)}
    else:
        named = [str(number) for number in range(max(numbers.values()) + 1)]
    return named, np.array([numbers.get(label, -1) for label in labels], np.int32)


def label_text(value: Any) -> str:
    """A label from JSON, Parquet or a tensor, as a list file would have it."""
    if type(value) in (int, str):
        return str(value)
    if isinstance(value, np.generic | np.ndarray | torch.Tensor) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else ""
    return str(value) if isinstance(value, int | str) else ""


def _whole_number(label: str) -> int | None:
    if not _NUMBER.fullmatch(label):
        return None
    value = float(label.replace(",", "."))
    return int(value) if value.is_integer() and -1 <= value < _MOST_CLASSES else None
