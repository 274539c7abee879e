"""What a user's object held at one moment: to see whether it has changed, or to look back."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from .reachable import attributes_of, reachable

_MOST_ARRAY_BYTES = 2**27


class Snapshot:
    """Shallow copies of its attributes, lists, dicts and columns of numbers. No image is copied."""

    def __init__(self, root: Any) -> None:
        holders = []
        for _, value in reachable(root, through_code=False):
            if issubclass(type(value), list | dict) or _is_a_column(value):
                holders.append(value)
            if attributes_of(value) is not None:
                holders.append(_Attributes(value))
        self._copies = [(holder, _copy_of(holder)) for holder in holders]

    @property
    def has_changed(self) -> bool:
        return not all(_is_same(holder, copy) for holder, copy in self._copies)

    def restore(self) -> None:
        _fill_all(self._copies)

    @contextlib.contextmanager
    def looking_back(self) -> Iterator[None]:
        """Inside the block the object is as it was."""
        present = [(holder, _copy_of(holder)) for holder, _ in self._copies]
        try:
            self.restore()
            yield
        finally:
            _fill_all(present)


class _Attributes:
    """Stands for an object's `__dict__`, which a pickled copy would not share with the object."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner


def _content(holder: Any) -> Any:
    if type(holder) is _Attributes:
        return attributes_of(holder.owner)
    return holder.detach().numpy() if issubclass(type(holder), torch.Tensor) else holder


def _copy_of(holder: Any) -> Any:
    content = _content(holder)
    if isinstance(content, np.ndarray):
        return content.copy()
    return dict(dict.items(content)) if isinstance(content, dict) else list.copy(content)


def _is_same(holder: Any, copy: Any) -> bool:
    now = _copy_of(holder)
    if isinstance(now, np.ndarray):
        return now.tobytes() == copy.tobytes()
    if isinstance(now, dict):
        now, copy = [*now, *now.values()], [*copy, *copy.values()]
    return len(now) == len(copy) and all(map(operator.is_, now, copy))


def _fill_all(copies: list[tuple[Any, Any]]) -> None:
    for holder, copy in copies:
        if _is_same(holder, copy):
            continue
        if isinstance(content := _content(holder), list):
            content[:] = copy
        elif isinstance(content, dict):
            content.clear()
            content.update(copy)
        elif _is_private(holder) and content.shape == copy.shape:
            content[...] = copy


def _is_a_column(value: Any) -> bool:
    """Such as labels or indices. Single bytes in a long column are packed files."""
    if type(value) is torch.Tensor:
        if not value.is_cpu or value.layout != torch.strided or value.dtype == torch.bfloat16:
            return False
    elif type(value) is not np.ndarray or value.dtype.kind not in "iufb":
        return False
    most_bytes = _MOST_ARRAY_BYTES if value.itemsize > 1 else _MOST_ARRAY_BYTES // 64
    return tuple(value.shape[1:]) in ((), (1,)) and value.nbytes <= most_bytes


def _is_private(column: Any) -> bool:
    """Whether writing to it reaches no file and no other process."""
    if isinstance(column, np.ndarray):
        return column.flags.owndata and column.flags.writeable
    return not column.is_shared()
