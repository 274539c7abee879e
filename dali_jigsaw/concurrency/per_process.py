"""State that a forked child must not share with its parent: a lock, a connection or a thread."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")


class PerProcess(Generic[_Value]):
    """Each process makes its own value at first use. A child keeps its parent's value untouched,
    since freeing it could close the parent's connection or wait for the parent's thread."""

    def __init__(self, make: Callable[[], _Value]) -> None:
        self._make = make
        self._values: dict[int, _Value] = {}

    def get(self) -> _Value:
        process = os.getpid()
        if process not in self._values:
            self._values.setdefault(process, self._make())  # of two threads, the first one wins
        return self._values[process]

    def __reduce__(self) -> tuple[Any, ...]:
        return PerProcess, (self._make,)
