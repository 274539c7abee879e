"""Warn of what samples lose on their way to 8-bit RGB."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

_MOST = 10


class NoteWarner:
    """It names each of the first few files once, since a whole data set is often affected."""

    def __init__(self) -> None:
        self._named: set[str] = set()

    @property
    def is_full(self) -> bool:
        return len(self._named) >= _MOST

    def warn(self, name: str, notes: Iterable[str]) -> None:
        if self.is_full or name in self._named or not (text := "; and ".join(notes)):
            return
        self._named.add(name)
        rest = " `dali-jigsaw check` lists any further such files." if self.is_full else ""
        warnings.warn(f"{name}: {text}.{rest}", stacklevel=2)
