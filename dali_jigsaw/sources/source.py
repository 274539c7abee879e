"""The one kind of source: some stores laid end to end, and which of their samples it has.

parts    [ folder: 4 samples ][ shards: 3 samples ]
entries    0   1   2   3        4   5   6
split      0       2   3            5                 its indices 0 to 3
"""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..images.sample import Sample
from . import subsets
from .columns import ColumnError
from .dataset_attributes import DatasetAttributes
from .datasets import DatasetStore
from .fingerprints import digest_of
from .labels import ClassTable, Numbering, Targets, key_text, numbered_together
from .part import ImageFunction, Part
from .selections import Chooser, Selection, entries_of
from .shards.layout import ShardLayout
from .shards.store import ShardStore
from .store import Role, ScanReport, Store
from .user_calls import Probes


class Origin(NamedTuple):
    """Of some indices that were asked for, those in `rows` are `places` of this part's store."""

    part: Part
    rows: np.ndarray
    places: np.ndarray


@dataclass(eq=False, repr=False)
class Source(DatasetAttributes):
    """Where a data set's samples are. It is what `loader.dataset` shows.

    Nothing is counted or read until it is asked for, since making a loader starts no thread.

    Attributes:
        selections: The steps, in order, that each choose samples from a run of parts. The last
            one covers all parts.
        numberings: The steps, in order, that each give a run of parts one set of classes.
        windows_plain_tars: Shuffle plain tars by shard windows too, as a loaded state did.
    """

    parts: Sequence[Part]
    selections: Sequence[Selection] = (Selection(range(1)),)
    numberings: Sequence[tuple[range, Numbering]] = ()
    windows_plain_tars: bool = False

    def __repr__(self) -> str:
        if self._shard_stores and "_starts" not in vars(self):
            files = [store.names for store in self._shard_stores]
            return f"<a source with {sum(map(len, files)):,} shard file(s), from {files[0][0]}>"
        return f"<{len(self):,} samples, from {self.name(0) if len(self) else 'nothing'}>"

    def __len__(self) -> int:
        return int(self._starts[-1]) if self._entries is None else len(self._entries)

    def name(self, index: int) -> str:
        """The sample's path, or its shard and member."""
        part, place = self.origin(index)
        return part.store.name(place)

    @property
    def classes(self) -> Sequence[str]:
        """The class names; empty for unlabelled data."""
        return self.class_table.names

    @property
    def class_to_idx(self) -> dict[str, int]:
        """As an ImageFolder's."""
        own = None if self.numberings else getattr(self.only_dataset, "class_to_idx", None)
        return own or {name: number for number, name in enumerate(self.classes)}

    @functools.cached_property
    def targets(self) -> Targets:
        """Each sample's class, or -1 where it has none."""
        return Targets(self.class_table.targets.tolist())

    def split(
        self, fraction: float, seed: int = 0, groups: Iterable[Any] | None = None
    ) -> tuple[Source, Source]:
        """`(rest, part)`, of which `part` has this share of each class, and at least one sample.

        It is the same on every machine, and a smaller part lies within a larger one. Copies of a
        file stay on one side, and so does each group: by `groups`, which has a key for each sample,
        or else by `group_key`. The share is then one of groups.
        """
        keys, table = self._group_keys(groups), self.class_table_if_clear()
        subsets.require_enough_names(keys, fraction)
        rest, part = subsets.split(table, self._linked(keys), fraction, seed)
        return self.take(rest), self.take(part)

    def with_classes(self, names: Iterable[str | int]) -> Source:
        """Only these classes, numbered in the order given."""
        return self.renumbered(subsets.checked_names(self.class_table, names))

    def balanced(self) -> Source:
        """Each class repeated up to the largest one's count. Each copy gets its own puzzles."""
        return self.take(subsets.balanced(self.class_table))

    def map(self, function: ImageFunction) -> Source:
        """Each image passes through `function` before it is resized: from a PIL image to a PIL
        image, an array or a tensor. It runs in workers, and its random draws replay."""
        if not callable(function):
            raise TypeError(f"map takes a function of a PIL image, and not {function!r}.")
        return dataclasses.replace(self, parts=[part.with_map(function) for part in self.parts])

    def groups(self, keys: Iterable[Any] | None = None) -> np.ndarray:
        """For each sample, the first index of those that a split keeps with it."""
        return self._linked(self._group_keys(keys))

    def _group_keys(self, given: Any) -> Sequence[Any]:
        if given is None:
            return self.column("group") if any(p.options.group_key for p in self.parts) else []
        keys = list(map(key_text, given.tolist() if hasattr(given, "tolist") else given))
        if len(keys) != len(self):
            raise InputError(f"groups has {len(keys):,} keys for {len(self):,} samples.")
        return keys

    def _linked(self, keys: Sequence[Any]) -> np.ndarray:
        return subsets.linked_groups(self.column("file"), *([keys] if keys else []))

    def column(self, role: Role) -> Sequence[Any]:
        """Each sample's value, as `Store.column` describes it, or else ""."""
        columns: dict[Store, Sequence[Any] | None] = {}  # many parts may be subsets of one store
        for part in self.parts:
            if part.store not in columns:
                is_wanted = role != "group" or part.options.group_key
                columns[part.store] = part.store.column(role) if is_wanted else None
        if self.is_one_store:
            return columns[self.parts[0].store] or [""] * len(self)
        values = np.full(len(self), "", object)
        for part, rows, places in self.origins(np.arange(len(self))):
            if own := columns[part.store]:
                values[rows] = np.fromiter(map(own.__getitem__, places.tolist()), object)
        return values.tolist()

    def take(self, indices: np.ndarray) -> Source:
        """These samples, in this order. An index may come several times."""
        entries = indices if self._entries is None else self._entries[indices]
        return Source(self.parts, [Selection(range(len(self.parts)), entries)], self.numberings)

    def chosen_by(self, subset: Chooser) -> Source:
        """Unlike `take`, it can follow the Subset's later indices."""
        step = Selection.by(subset, range(len(self.parts)), [len(self)])
        return Source(self.parts, [*self.selections, step], self.numberings)

    def renumbered(self, names: Sequence[str]) -> Source:
        """The samples of these classes, with each one's position in `names` as its target."""
        chosen = self.take(np.flatnonzero(self.class_table.only(names).targets >= 0))
        numbering = range(len(self.parts)), tuple(names)
        return dataclasses.replace(chosen, numberings=[*self.numberings, numbering])

    def read(self, index: int) -> Sample:
        part, place = self.origin(index)
        return part.read(place)

    def origin(self, index: int) -> tuple[Part, int]:
        index = range(len(self))[index]
        entry = index if self._entries is None else int(self._entries[index])
        if len(self.parts) == 1:
            return self.parts[0], entry
        number = int(self._starts.searchsorted(entry, "right")) - 1
        return self.parts[number], entry - int(self._starts[number])

    def origins(self, indices: np.ndarray) -> list[Origin]:
        entries = indices if self._entries is None else self._entries[indices]
        if len(self.parts) == 1:
            return [Origin(self.parts[0], np.arange(len(indices)), entries)]
        numbers = self._starts.searchsorted(entries, "right") - 1
        by_part = np.argsort(numbers, kind="stable")
        present, firsts = np.unique(numbers[by_part], return_index=True)
        return [
            Origin(self.parts[number], rows, entries[rows] - self._starts[number])
            for number, rows in zip(present.tolist(), np.split(by_part, firsts[1:]), strict=False)
        ]

    def domains(self, indices: np.ndarray) -> np.ndarray:
        domains = np.empty(len(indices), np.int64)
        for part, rows, _ in self.origins(indices):
            domains[rows] = part.domain
        return domains

    @functools.cached_property
    def class_table(self) -> ClassTable:
        """Raises ColumnError if the labels are ambiguous."""
        table = numbered_together([part.class_table for part in self.parts], self.numberings)
        if self._entries is None:
            return table
        return table._replace(targets=table.targets[self._entries])

    def in_own_numbers(self, part: Part, targets: np.ndarray) -> np.ndarray:
        """From the numbers that classes have in one of its parts."""
        tables = [
            each.class_table._replace(targets=targets if each is part else targets[:0])
            for each in self.parts
        ]
        return numbered_together(tables, self.numberings).targets

    def class_table_if_clear(self) -> ClassTable:
        """For work that can do without classes."""
        try:
            return self.class_table
        except ColumnError as error:
            warnings.warn(f"The labels are left out: {error}", stacklevel=3)
            return ClassTable.unlabelled(len(self))

    @property
    def is_one_store(self) -> bool:
        """Whether each index is the same as its place."""
        return len(self.parts) == 1 and self._entries is None

    @property
    def pixel_options(self) -> dict[str, Any]:
        """Those that all parts share. The fingerprint has each part's own."""
        first, *others = (part.options.of_pixels() for part in self.parts)
        return first if all(other == first for other in others) else {}

    @property
    def dataset_stores(self) -> list[DatasetStore]:
        return [part.store for part in self.parts if isinstance(part.store, DatasetStore)]

    @property
    def runs_user_code(self) -> bool:
        return any(part.runs_user_code for part in self.parts)

    def is_made_by_user(self, indices: np.ndarray) -> np.ndarray:
        """Which of these samples come from the user's code."""
        mask = np.zeros(len(indices), bool)
        for part, rows, _ in self.origins(indices):
            mask[rows] = part.runs_user_code
        return mask

    @property
    def user_objects(self) -> list[Any]:
        """The datasets and the functions that reading goes through."""
        return [each for part in self.parts for each in part.user_objects]

    def probe(self) -> list[Probes]:
        """Reads a few samples of each dataset and function. A random one gives None."""
        return [part.probe() for part in self.parts]

    def fingerprint(self) -> dict[str, Any]:
        if self.is_one_store:
            return self.parts[0].store.fingerprint()
        members, probes = [], dict[str, Any]()
        for number, part in enumerate(self.parts):
            own = part.store.fingerprint()
            probes |= {f"{number}_{key}": own.pop(key) for key in list(own) if "probes" in key}
            members.append((len(part.store), own, part.options.of_pixels()))
        chosen_classes = [names for _, names in self.numberings if isinstance(names, tuple)]
        return {"members": digest_of(members, self._entries, chosen_classes), **probes}

    def scan_report(self, count_shards: bool = True) -> ScanReport:
        """Without `count_shards` it starts no thread, and has only what the listings showed."""
        listings = {part.store: part.listing for part in self.parts}
        for store in self._shard_stores:
            if count_shards:
                listings[store] = store.with_damage(listings[store])
        return ScanReport.joined(list(listings.values()))

    @functools.cached_property
    def shards(self) -> ShardLayout | None:
        """The shards that are shuffled by windows, of which some may hold none of its samples."""
        stores = [s for s in self._shard_stores if s.is_read_whole or self.windows_plain_tars]
        if not stores:
            return None
        layout = ShardLayout(stores)
        if self.is_one_store:
            return layout
        shard_of_sample = np.full(len(self), -1, np.int32)
        for part, rows, places in self.origins(np.arange(len(self))):
            if part.store in stores:
                shard_of_sample[rows] = layout.shards_of(part.store, places)
        return ShardLayout(stores, shard_of_sample)

    @property
    def whole_shards(self) -> ShardLayout | None:
        """`shards`, if any has to be read whole, as compressed and remote ones do."""
        return self.shards if self.reads_shards_whole else None

    @property
    def reads_shards_whole(self) -> bool:
        """Unlike `whole_shards`, asking counts no shard."""
        return any(store.is_read_whole for store in self._shard_stores)

    @property
    def has_plain_tars(self) -> bool:
        return not all(store.is_read_whole for store in self._shard_stores)

    @property
    def _shard_stores(self) -> list[ShardStore]:
        stores = dict.fromkeys(part.store for part in self.parts)
        return [store for store in stores if isinstance(store, ShardStore)]

    @functools.cached_property
    def _starts(self) -> np.ndarray:
        """Each part's first entry, and then the number of entries."""
        return np.cumsum([0, *(len(part.store) for part in self.parts)])

    @functools.cached_property
    def _entries(self) -> np.ndarray | None:
        """Each index's entry. None where they are the same."""
        return entries_of(self.selections, self._starts)
