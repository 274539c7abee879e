"""Subsets and concatenations: maps from their own indices to those of other sources."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..images.sample import Sample
from .base import LoadedShard, Origin, ScanReport, Shards, Source, UserCode, digest_of, whole_shards
from .labels import Labels, joined_labels


class DerivedSource(Source):
    """Fetching, decoding and caching all go by `origins`, so it is as quick as its parents.

    Attributes:
        as_a_dataset: For a ConcatDataset, or a Subset of one, that can also be called as any
            dataset is. States know it by what such calls give.
    """

    parents: list[Source]
    as_a_dataset: Source | None = None

    def with_parents(self, change: Callable[[Source], Source]) -> DerivedSource:
        changed = copy.copy(self)
        changed.parents = list(map(change, self.parents))
        if list(map(len, changed.parents)) != list(map(len, self.parents)):
            raise InputError("That changes which samples there are; give it where they are opened.")
        vars(changed).pop("shards", None)
        return changed

    @property
    def stored_sources(self) -> list[Source]:
        return list(dict.fromkeys(each for part in self.parents for each in part.stored_sources))

    def name(self, index: int) -> str:
        source, own = self.origin(range(len(self))[index])
        return source.name(own)

    def read(self, index: int) -> Sample:
        source, own = self.origin(index)
        return source.read(own)

    def scan_report(self, count_shards: bool = True) -> ScanReport:
        scans = [source.scan_report(count_shards) for source in self.stored_sources]
        return ScanReport(
            [folder for scan in scans for folder in scan.folders],
            {name: cause for scan in scans for name, cause in scan.damage.items()},
            [name for scan in scans for name in scan.unsupported],
            sum(scan.shards for scan in scans),
            sum(scan.lost_shards for scan in scans),
        )

    @functools.cached_property
    def shards(self) -> Shards | None:
        """All the shards of its stored sources, of which some may hold none of its samples."""
        sources = self.stored_sources
        found = {each: each.shards if len(sources) == 1 else whole_shards(each) for each in sources}
        sharded = {source: shards for source, shards in found.items() if shards}
        if not sharded:
            return None
        firsts = np.cumsum([0, *(len(shards.bounds) - 1 for shards in sharded.values())])
        homes, first_of = np.full(len(self), -1, np.int32), dict(zip(sharded, firsts, strict=False))
        for source, rows, indices in self.origins(np.arange(len(self))):
            if source in sharded:
                homes[rows] = first_of[source] + sharded[source].holding(indices)
        return Shards(
            np.cumsum([0, *np.bincount(homes[homes >= 0], minlength=firsts[-1])]),
            functools.partial(_load, list(sharded.values()), firsts),
            any(shards.are_read_whole for shards in sharded.values()),
            max(shards.least_threads for shards in sharded.values()),
            homes,
        )

    @property
    def user_code(self) -> UserCode | None:
        codes = [code for parent in self.parents if (code := parent.user_code)]
        if codes and self.as_a_dataset and (code := self.as_a_dataset.user_code):
            codes.append(code)
        return _AllUserCode(codes) if codes else None

    def _fingerprint(self, own: dict[str, Any]) -> dict[str, Any]:
        if self.as_a_dataset is None:
            return own
        return self.as_a_dataset.resume_fingerprint() | {"members": own["names"]}


class SubsetSource(DerivedSource):
    """Its sample i is the parent's `indices[i]`. An index may come several times."""

    def __init__(self, parent: Source, indices: np.ndarray, labels: Labels | None = None) -> None:
        self.parents, self._indices, self._labels = [parent], indices, labels
        self.options = parent.options

    def __len__(self) -> int:
        return len(self._indices)

    def origins(self, indices: np.ndarray) -> list[Origin]:
        return self.parents[0].origins(self._indices[indices])

    def domains(self, indices: np.ndarray) -> np.ndarray:
        return self.parents[0].domains(self._indices[indices])

    def resume_fingerprint(self) -> dict[str, Any]:
        parents = self.parents[0].resume_fingerprint()
        classes = self._labels[0] if self._labels else None
        names = digest_of(parents["names"], parents.pop("members", None), self._indices, classes)
        return self._fingerprint(parents | {"names": names})

    @functools.cached_property
    def labels(self) -> Labels:
        if self._labels:
            return self._labels
        classes, targets = self.parents[0].labels
        return classes, targets[self._indices]


class Concatenation(DerivedSource):
    """Its parents one after another. `join` makes one set of labels of theirs."""

    def __init__(
        self, parents: Sequence[Source], join: Callable[[list[Source]], Labels] | None = None
    ) -> None:
        self.parents, self._join = list(parents), join

    def __repr__(self) -> str:
        return f"<{len(self.parents):,} sources in turn, the first being {self.parents[0]!r}>"

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def origins(self, indices: np.ndarray) -> list[Origin]:
        parts, found = self.domains(indices), []
        for part in np.unique(parts).tolist():
            rows = np.flatnonzero(parts == part)
            for origin in self.parents[part].origins(indices[rows] - self._bounds[part]):
                found.append(origin._replace(rows=rows[origin.rows]))
        return found

    def domains(self, indices: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._bounds, indices, side="right") - 1

    def resume_fingerprint(self) -> dict[str, Any]:
        probes: dict[str, Any] = {}
        names = []
        for number, parent in enumerate(self.parents):
            own = parent.resume_fingerprint() if len(parent) else {}
            names.append(
                (len(parent), own.get("names"), own.get("members"), parent.options.of_pixels())
            )
            probes |= {f"{number}_{key}": own[key] for key in own if key.endswith("probes")}
        return self._fingerprint({"names": digest_of(names), **probes})

    @functools.cached_property
    def labels(self) -> Labels:
        parents = list(filter(len, self.parents))
        return self._join(parents) if self._join else joined_labels([p.labels for p in parents])

    @functools.cached_property
    def _bounds(self) -> np.ndarray:
        """At first use, since counting shards starts threads."""
        return np.cumsum([0, *map(len, self.parents)])


class _AllUserCode:
    def __init__(self, codes: list[UserCode]) -> None:
        self._codes = codes

    @property
    def is_random(self) -> bool:
        return any(code.is_random for code in self._codes)

    def expect_forks(self) -> None:
        for code in self._codes:
            code.expect_forks()


def _load(sharded: list[Shards], firsts: np.ndarray, shard: int) -> LoadedShard:
    at = int(np.searchsorted(firsts, shard, side="right")) - 1
    return sharded[at].load(shard - int(firsts[at]))
