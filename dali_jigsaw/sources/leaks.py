"""Refuse held-out data that is also trained on."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from .fingerprints import same_data
from .folder import list_entries
from .labels import NO_LABEL
from .shards.store import ShardStore
from .source import Source

_UNKNOWN_INODES = (0, 2**32 - 1)  # what some network and FUSE file systems list for every file
_BY_FOLDER_PATH = (
    ' Folders with one name are one group; if they are different patients, pass group_key="folder_'
    'path" (--group-key folder_path).'
)


def refuse_shared_files(
    fitted: Source, held_out: Source, remedy: str, looks_for_links: bool = True
) -> None:
    """Two sides of one split need no looking for links, which lists their folders once more."""
    for relation, shared in _shared(fitted, held_out, looks_for_links):
        if shared:
            is_by_name = any(part.options.group_key == "folder" for part in fitted.parts)
            advice = _BY_FOLDER_PATH if "group" in relation and is_by_name else ""
            raise InputError(
                f"{len(shared):,} of the {len(held_out):,} held-out samples {relation} those that "
                f"are trained on, such as {held_out.name(shared[0])}, so the score would be too "
                f"high. {remedy}{advice}"
            )


def _shared(
    fitted: Source, held_out: Source, looks_for_links: bool
) -> Iterator[tuple[str, list[int]]]:
    files = fitted.column("file"), held_out.column("file")
    yield "are also among", _among(*files)
    yield "share their group with", _among(fitted.column("group"), held_out.column("group"))
    if looks_for_links:
        yield "are, through links, among", _linked(*files)
        origins = [origin for side in (fitted, held_out) for origin in _origins_of_packs(side)]
        yield (
            "are, through a pack, among",
            _among(*(_packed(x, origins) for x in (fitted, held_out))),
        )


def _among(known: Sequence[Any], values: Sequence[Any]) -> list[int]:
    others = set(known) - NO_LABEL
    return [at for at, value in enumerate(values) if value in others]


def _linked(fitted: Sequence[Any], held_out: Sequence[Any]) -> list[int]:
    """Only files that a listing shows to be links are touched, since there may be millions."""
    known = {inode: path for path, inode in _inodes(fitted).items()}
    inodes, shared = _inodes(held_out), []
    for at, path in enumerate(held_out):
        with contextlib.suppress(KeyError, OSError):
            if os.path.samefile(known[inodes[path]], path):  # overlays may list one inode twice
                shared.append(at)
    return shared


def _inodes(files: Sequence[Any]) -> dict[str, tuple[int, int]]:
    """The device and inode of each local file, or of the file that it links to."""
    paths = {file for file in files if isinstance(file, str) and "://" not in file}
    inodes = {}
    for folder in set(map(os.path.dirname, paths)):
        with contextlib.suppress(OSError):  # reading its files will report the fault
            device = os.stat(folder).st_dev
            for entry, _ in list_entries(folder):
                if (path := os.path.normcase(entry.path)) not in paths:
                    continue
                if entry.is_symlink():
                    with contextlib.suppress(OSError):
                        inodes[path] = (status := entry.stat()).st_dev, status.st_ino
                elif entry.inode() not in _UNKNOWN_INODES:
                    inodes[path] = device, entry.inode()
    return inodes


def _origins_of_packs(source: Source) -> list[dict[str, Any]]:
    stores = {part.store for part in source.parts if isinstance(part.store, ShardStore)}
    return [origin for store in stores for origin in store.origins_of_packs]


def _packed(source: Source, origins: list[dict[str, Any]]) -> list[Any]:
    """For each sample, the data that a pack was made from and its index there, or else ""."""
    keys: list[Any] = [""] * len(source)
    if not origins:
        return keys

    def origin_of(data: Any) -> str | None:
        own = {"samples": len(data), **data.fingerprint()}
        return next((json.dumps(each) for each in origins if same_data(each, own)), None)

    if name := origin_of(source):
        return [(name, index) for index in range(len(source))]
    for part, rows, places in source.origins(np.arange(len(source))):
        name, store = origin_of(part.store), part.store
        for row, place in zip(rows.tolist(), places.tolist(), strict=True):
            if name:
                keys[row] = name, place
            elif isinstance(store, ShardStore) and (packed := store.packed_from(place)):
                keys[row] = json.dumps(packed[0]), packed[1]
    return keys
