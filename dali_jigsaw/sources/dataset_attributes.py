"""What scripts read from `loader.dataset`, and set on it, besides a source's own attributes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any

from .part import Part
from .selections import Selection


class DatasetAttributes:
    """A base for Source. Its fields are set once, and other names are the user's dataset's."""

    parts: Sequence[Part]
    selections: Sequence[Selection]

    @property
    def as_given(self) -> Any:
        """The user's dataset, Subset or ConcatDataset that has exactly these samples, or None."""
        if chooser := self.selections[-1].chooser:
            return chooser.given
        is_whole = len(self.parts) == 1 and all(step.indices is None for step in self.selections)
        return self.only_dataset if is_whole else None

    @property
    def only_dataset(self) -> Any:
        """The one dataset that all its samples come from, or None."""
        first, *others = (part.watch.dataset if part.watch else None for part in self.parts)
        return first if all(other is first for other in others) else None

    if not TYPE_CHECKING:  # which would then take any misspelt name

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or hasattr(type(self), name) or name in _fields_of(self):
                return object.__getattribute__(self, name)
            given, dataset = self.as_given, self.only_dataset
            if given is not None and hasattr(given, name):
                return getattr(given, name)
            if dataset is None or not hasattr(dataset, name):
                return object.__getattribute__(self, name)
            value = getattr(dataset, name)
            is_a_list = isinstance(value, Sized) and not isinstance(value, str | Mapping)
            if is_a_list and getattr(value, "ndim", 1) and len(value) == len(dataset):
                raise AttributeError(
                    f"This source has only some of its dataset's samples, so the dataset's {name} "
                    "would not go by its indices. Use name(i) and targets, or the dataset itself."
                )
            return value

        def __setattr__(self, name: str, value: Any) -> None:
            if name in _fields_of(self) and name not in vars(self):
                return object.__setattr__(self, name, value)
            is_own = hasattr(type(self), name) or name in vars(self)
            if is_own or self.as_given is None or not hasattr(self.as_given, name):
                raise AttributeError(
                    f"Setting {name} on a loader's source would have no effect. Set it on your own "
                    "dataset, which each epoch follows. To change the images of files, give the "
                    "loader open_source(data).map(function)."
                )
            setattr(self.as_given, name, value)


def _fields_of(source: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(source)]
