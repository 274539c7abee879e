"""Make a source out of others: joined, with other options, or for forked workers."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from ..errors import InputError
from .labels import Numbering
from .part import Part
from .selections import Chooser, Selection
from .shards.store import ShardStore
from .source import Source
from .store import Store


def join(
    sources: Sequence[Source],
    domains: Iterable[int],
    numbering: Numbering,
    chooser: Chooser | None = None,
) -> Source:
    """One after another."""
    parts: list[Part] = []
    selections, numberings = [], []
    for source, domain in zip(sources, domains, strict=True):
        selections += [
            dataclasses.replace(step, run=_shifted(step.run, len(parts)))
            for step in source.selections
        ]
        numberings += [(_shifted(run, len(parts)), how) for run, how in source.numberings]
        parts += [dataclasses.replace(part, domain=domain) for part in source.parts]
    whole = range(len(parts))
    last = Selection.by(chooser, whole, list(map(len, sources))) if chooser else Selection(whole)
    return Source(parts, [*selections, last], [*numberings, (whole, numbering)])


def with_options(source: Source, changes: dict[str, Any]) -> Source:
    """The same samples, with these options laid over each part's own."""
    parts, stores = [], dict[Store, Store]()
    for part in source.parts:
        options, store = dataclasses.replace(part.options, **changes), part.store
        if isinstance(store, ShardStore) and not part.maps:
            store = stores.setdefault(store, store.counted_with(options))
        parts.append(dataclasses.replace(part, store=store, options=options))
    is_subset = any(step.indices is not None for step in source.selections)
    if is_subset and any(len(old) != len(new) for old, new in stores.items() if old is not new):
        raise InputError("That changes which samples there are; give it where they are opened.")
    return dataclasses.replace(source, parts=parts)


def for_forked_workers(source: Source) -> Source:
    """The same samples, from stores that never call their datasets in this process."""
    called = (store for store in source.dataset_stores if store.is_code)
    stores: dict[Store, Store] = {store: store.for_forked_workers() for store in called}
    parts = [dataclasses.replace(p, store=stores.get(p.store, p.store)) for p in source.parts]
    return dataclasses.replace(source, parts=parts) if stores else source


def _shifted(run: range, by: int) -> range:
    return range(run.start + by, run.stop + by)
