"""Follow a script's changes to its datasets and Subsets, as a DataLoader does for each epoch."""

from __future__ import annotations

import dataclasses

from ..errors import InputError
from .known_datasets import open_dataset
from .part import Part
from .selections import Selection, chosen_again
from .source import Source


def lengths_have_changed(source: Source) -> bool:
    """Quick enough to ask at every step."""
    watches = (part.watch for part in source.parts if part.watch)
    return any(len(watch.dataset) != watch.length for watch in watches) or any(
        len(step.chooser.given) != step.length for step in source.selections if step.chooser
    )


def refreshed(source: Source) -> Source:
    """The source as its Python objects now stand. It is the same object if nothing has changed."""
    parts = list(map(_refreshed_part, source.parts))
    if parts == list(source.parts) and not any(step.chooser for step in source.selections):
        return source
    sizes = ([len(part.store) for part in each] for each in (source.parts, parts))
    selections = chosen_again(source.selections, *sizes)
    if parts == list(source.parts) and selections == list(source.selections):
        return source
    if len(new := dataclasses.replace(source, parts=parts, selections=selections)) == 0:
        raise InputError("The Subset given as the source is empty.")
    return new


def unwatched(source: Source) -> Source:
    """The same samples, without the objects that are only watched: workers need no copy of them."""
    if not any(p.watch for p in source.parts) and not any(s.chooser for s in source.selections):
        return source
    parts = [dataclasses.replace(part, watch=None) for part in source.parts]
    selections = [Selection(step.run, step.indices) for step in source.selections]
    return dataclasses.replace(source, parts=parts, selections=selections)


def _refreshed_part(part: Part) -> Part:
    if not (part.watch and part.watch.has_changed):
        return part
    new = open_dataset(part.watch.dataset, part.watch.options)
    return dataclasses.replace(part, store=new.store, listing=new.listing, watch=new.watch)
