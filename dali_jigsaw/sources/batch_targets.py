"""The output "targets": the class of the very item that gave each row its pixels."""

from __future__ import annotations

import functools
import warnings

import numpy as np

from ..errors import InputError
from .datasets import DatasetStore
from .item_labels import LEAST_NUMBER, UNLABELLED, name_code
from .part import Part
from .source import Source


class BatchTargets:
    """An item's whole number needs no list of classes, which may take a call of every item."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._keeps_numbers = all(how == "own numbers" for _, how in source.numberings)
        self._known: dict[tuple[Part, int], int] = {}
        if not any(store.has_items for store in source.dataset_stores):
            _ = self._listed  # so that unclear labels are an error before any worker starts

    def of(self, indices: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """`codes` are those of `label_code`, for the rows whose dataset was called."""
        targets = codes.copy()
        for part, rows, places in self._source.origins(indices):
            store = part.store
            if isinstance(store, DatasetStore) and store.has_items:
                own = codes[rows] if store.is_code else store.label_codes(places)
                targets[rows] = self._numbered(part, own)
        if (unlabelled := targets == UNLABELLED).any():
            targets[unlabelled] = self._listed[indices[unlabelled]]
        return targets

    @functools.cached_property
    def _listed(self) -> np.ndarray:
        targets = self._source.class_table.targets
        if (targets < 0).all():
            warnings.warn(
                'outputs has "targets", but the data has no classes, so each is -1. Classes '
                "come from subfolders, a list file's labels, .cls members or a dataset.",
                stacklevel=2,
            )
        return targets

    def _numbered(self, part: Part, codes: np.ndarray) -> np.ndarray:
        """As the source numbers its classes. A negative number marks no class, and stays."""
        is_name = (codes < LEAST_NUMBER) & (codes != UNLABELLED)
        to_number = is_name if self._keeps_numbers else is_name | (codes >= 0)
        chosen = codes[to_number].tolist()
        if new := [code for code in set(chosen) if (part, code) not in self._known]:
            self._known |= zip([(part, x) for x in new], self._look_up(part, new), strict=True)
        targets = codes.copy()
        targets[to_number] = [self._known[part, code] for code in chosen]
        return targets

    def _look_up(self, part: Part, codes: list[int]) -> list[int]:
        table, own = part.class_table, np.array(codes)
        if (own < 0).any():
            by_name = {name_code(name): at for at, name in enumerate(table.names[: 10**6])}
            # A numeral such as "007" is not its class's name, so the list has to number it.
            unknown = len(table.names) if table.were_text else UNLABELLED
            own = np.array([code if code >= 0 else by_name.get(code, unknown) for code in codes])
        if (own >= len(table.names)).any():
            raise InputError(
                f"An item of the dataset that has {part.store.name(0)} has a label that is none of "
                f"the {len(table.names):,} classes that it had before, so it has no number here. "
                "Let the dataset give whole numbers, and join datasets with ConcatDataset."
            )
        is_known = own != UNLABELLED
        own[is_known] = self._source.in_own_numbers(part, own[is_known])
        return own.tolist()
