"""Open a set of shards' paths: those of the wanted split, noting any that are missing."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from ..errors import Failure, InputError
from ..storage.local_files import exists
from ..storage.remote import Remote
from ..storage.urls import (
    has_extension,
    is_url,
    parent,
    redact,
)
from . import patterns
from .file_names import (
    PARQUET_EXTENSIONS,
)
from .held_out import of_the_split, without_strays
from .options import SourceOptions
from .part import Part
from .shards.manifest import manifest_beside, missing_from_pack
from .shards.parquet_store import ParquetStore
from .shards.store import ShardStore
from .source import Source
from .splits import chosen_paths, splits_of_paths
from .store import ABSENT, ScanReport
from .strays import excluded_by, under_their_folder


def of_lost_packs(
    manifests: list[str], shards: list[str], options: SourceOptions
) -> dict[str, Failure]:
    """The shards of the packs that have none left. A store finds what its own packs lack."""
    homes, lost = {parent(redact(shard)) for shard in shards}, dict[str, Failure]()
    for manifest in () if options.rules_of_0_2 else manifests:
        if (home := parent(redact(manifest))) in homes:
            continue
        if pack := manifest_beside(manifest, Remote(options.storage_options)):
            lost |= missing_from_pack(pack, home, set())
    return lost


def open_named_shards(paths: list[str], options: SourceOptions, is_found: bool) -> Source:
    is_excluded = excluded_by(options.exclude)
    named = zip(paths, under_their_folder(list(map(redact, paths))), strict=True)
    excluded = [path for path, name in named if is_found and is_excluded(name)]
    if not (paths := [path for path in paths if path not in excluded]):
        raise InputError(
            f"exclude={list(options.exclude or ())} leaves out every shard; narrow it."
        )
    is_there = {path: may_exist(path) for path in paths}
    absent = {redact(path): ABSENT for path in paths if not is_there[path]}
    if not (present := [path for path in paths if is_there[path]]):
        raise FileNotFoundError(f"There is no shard {redact(paths[0])}; check the path.")
    return open_shards(present, options, ScanReport(damage=absent, excluded=excluded), is_found)


def open_shards(
    paths: list[str],
    options: SourceOptions,
    listing: ScanReport,
    is_found: bool,
    lost: Mapping[str, Failure] = {},
) -> Source:
    """`lost` are those of the paths that a pack should have, and that have no file."""
    place = listing.folders[0] if listing.folders else f"The data around {redact(paths[0])}"
    kind = ParquetStore if has_extension(paths[0], PARQUET_EXTENSIONS) else ShardStore
    chosen = chosen_paths(place, paths, options.split)
    damage = {**listing.damage, **{path: lost[path] for path in chosen if path in lost}}
    if is_found:
        damage |= dict.fromkeys(patterns.missing_parts([*chosen, *listing.excluded]), ABSENT)
    if not (present := [path for path in chosen if path not in lost]):
        raise FileNotFoundError(
            f"The pack in {parent(chosen[0])} has lost all its shards; restore them, or pack again."
        )
    is_held_out = options.split not in (None, "train", "all")
    splits = splits_of_paths(paths, are_files=True) if is_held_out else {}
    training = [p for p, (_, split) in splits.items() if split == "train" and p not in lost]
    training_store = kind(training, options) if training else None
    listing = dataclasses.replace(listing, damage=damage)
    source = Source([Part(kind(present, options), options, listing, 0, training_store)])
    if options.split is not None and chosen is paths:
        source = of_the_split(source, place)
    if not options.exclude and (chosen is not paths or options.split is None):
        return source  # nothing is counted yet, and the store looks for strays when it counts
    return without_strays(source, place, has_matched=bool(listing.excluded))


def of_one_kind(shards: list[str], folder: str) -> list[str]:
    """img2dataset writes a Parquet file of captions beside each tar."""
    tables = [path for path in shards if has_extension(path, PARQUET_EXTENSIONS)]
    tables = patterns.without_clutter(tables, folder)
    others = [path for path in shards if not has_extension(path, PARQUET_EXTENSIONS)]
    has_tars = any(has_extension(path, (".tar", ".tar.gz", ".tgz")) for path in others)
    return others if has_tars or len(others) >= len(tables) else tables


def may_exist(path: str) -> bool:
    """A URL is not asked for yet."""
    return not patterns.is_glob(path) if is_url(path) else exists(path)
