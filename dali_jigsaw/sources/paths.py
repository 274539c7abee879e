"""Open what a path names: a folder, a pattern, a list file or single files, here or at a URL."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import itertools
import os
from collections.abc import Iterator

from ..errors import Failure, FatalReadError, InputError, UnreadableError, describe
from ..images.formats import EXTENSIONS, readable_extensions
from ..storage.local_files import exists, is_file, is_folder
from ..storage.remote import Remote, require_support
from ..storage.urls import (
    has_extension,
    is_url,
    redact,
    refuse_pipe,
    split_query,
    split_sources,
    with_slashes,
)
from . import patterns
from .composing import join
from .file_names import (
    KNOWN_EXTENSIONS,
    LIST_EXTENSIONS,
    PARQUET_EXTENSIONS,
    SHARD_EXTENSIONS,
    TENSOR_EXTENSIONS,
    names_a_file,
)
from .folder import UNSUPPORTED, Listing, folder_of_images, search, why_empty
from .held_out import chosen_rows, warn_of_no_match
from .lists.finder import PathFinder
from .lists.reading import read_list_file, read_start_checked
from .options import SourceOptions
from .packed_strings import PackedStrings
from .part import Part
from .remote_files import file_store
from .remote_folders import files_matching
from .shard_paths import may_exist, of_lost_packs, of_one_kind, open_named_shards, open_shards
from .shards.manifest import NAME as MANIFEST
from .shards.parquet_store import delta_table
from .source import Source
from .store import ScanReport
from .strays import excluded_by


class Kind(enum.Enum):
    IMAGE = "images"
    SHARD = "shards"
    PARQUET = "Parquet"
    LIST = "list files"
    FOLDER = "folders"
    PATTERN = "patterns"


def kind_of(path: str) -> Kind:
    """An image is known by its name and is not looked for, since a list may have millions."""
    if _is_plain_image(path):
        return Kind.IMAGE
    if is_url(path):
        is_several = "{" in path or patterns.is_glob(path) or len(split_sources(path)) > 1
        return Kind.PATTERN if is_several else _kind_of_literal(path)
    folder, name = os.path.split(path)
    is_literal = not patterns.is_pattern(path) or exists(path)
    if is_literal or (names_a_file(name) and not patterns.is_pattern(name) and exists(folder)):
        return _kind_of_literal(path)
    return Kind.PATTERN


def listed_paths(paths: list[str], options: SourceOptions) -> list[str]:
    """A Python list's paths. They are under `root`, unless that is meant for list files."""
    refuse_pipe(paths[0])
    finder, paths = _finder(options), list(map(os.path.expanduser, paths))
    if not names_a_file(paths[0]) and not exists(finder.full(paths[0])):
        paths = [finder.completed(path) or path for path in paths]
    if options.root is None or any(kind_of(path) is Kind.LIST for path in paths):
        return paths
    return [path if _is_plain_image(path) else finder.full(path) for path in paths]


def open_path(given: str, options: SourceOptions) -> Source:
    if not given:
        raise FileNotFoundError("The path is empty, so it names no folder or file; give one.")
    refuse_pipe(given)
    kind = kind_of(path := os.path.expanduser(given))
    if kind is Kind.PATTERN:
        return _open_entries([path], options)
    if is_url(path):
        require_support(path)
    elif not exists(path := os.path.abspath(path)):
        raise FileNotFoundError(f"There is no folder or file {given}; check the path.")
    elif is_folder(path):
        return _open_folder(path, options)
    elif kind is Kind.IMAGE and not has_extension(path, readable_extensions()):
        kind = Kind.LIST  # by itself, a list file may have any name
    if kind is Kind.FOLDER:
        return _open_remote_folder(path, options)
    if kind is Kind.LIST:
        return _with_inputs(_open_list(path, options), [path])
    return _open_entries([path], options)


def open_files(kind: Kind, paths: list[str], options: SourceOptions) -> Source:
    """A Python list's run of single images, or of single shards, as one part."""
    finder = _finder(options)
    if kind is not Kind.IMAGE:
        return _open_entries(list(map(finder.full, paths)), options)
    names = PackedStrings.pack(map(finder.place, paths) if options.root else paths, finder.root)
    finder.require_some("the list", names, options)
    return chosen_rows(Source([Part(file_store(names, options), options)]), "The list")


def _finder(options: SourceOptions) -> PathFinder:
    return PathFinder(options.root or os.getcwd(), options.root is not None)


def _is_plain_image(path: str) -> bool:
    return path.lower().endswith(EXTENSIONS) and not ("://" in path or patterns.is_pattern(path))


def _kind_of_literal(path: str) -> Kind:
    if has_extension(path, EXTENSIONS):
        return Kind.IMAGE
    if not is_url(path) and is_folder(path):
        return Kind.FOLDER
    if has_extension(path, SHARD_EXTENSIONS):
        return Kind.PARQUET if has_extension(path, PARQUET_EXTENSIONS) else Kind.SHARD
    if has_extension(path, LIST_EXTENSIONS):
        return Kind.LIST
    if is_url(path):
        return Kind.IMAGE if names_a_file(path) else Kind.FOLDER
    if exists(path):
        return Kind.IMAGE if is_file(path) else Kind.LIST  # which comes through a pipe
    return Kind.IMAGE if os.path.splitext(path)[1] else Kind.FOLDER


def _open_entries(entries: list[str], options: SourceOptions) -> Source:
    """One part of a mixture, from paths and patterns. Its files must be of one kind."""
    remote = Remote(options.storage_options)
    links: list[str] = []
    found = [path for entry in entries for path in _expanded(entry, remote, links)]
    runs = [(kind, list(run)) for kind, run in itertools.groupby(found, _kind_of_literal)]
    examples = {kind: run[0] for kind, run in runs if kind is not Kind.FOLDER}
    if len(examples) > 1:
        mixed = (f"{kind.value} such as {redact(path)}" for kind, path in examples.items())
        raise InputError(f"The paths mix {' with '.join(mixed)}; give one kind.")
    sources = []
    for kind, paths in runs:
        if kind in (Kind.FOLDER, Kind.LIST):
            sources += [open_path(path, options) for path in paths]
        elif kind is Kind.IMAGE:
            store = file_store(PackedStrings.pack(paths), options, links=links)
            sources.append(chosen_rows(Source([Part(store, options)]), redact(entries[0])))
        else:
            is_found = any("*" in entry for entry in entries)  # and not chosen one by one
            sources.append(open_named_shards(paths, options, is_found))
    named = [_absolute(name) for entry in entries for name in split_sources(entry)]
    return _with_inputs(join(sources, [0] * len(sources), "by name"), named)


def _with_inputs(source: Source, inputs: list[str]) -> Source:
    first, *others = source.parts
    listing = dataclasses.replace(first.listing, inputs=[*first.listing.inputs, *inputs])
    return dataclasses.replace(source, parts=[dataclasses.replace(first, listing=listing), *others])


def _expanded(entry: str, remote: Remote, links: list[str]) -> Iterator[str]:
    """Absolute paths. A name that has no file stays, to be reported or skipped in its place."""
    if kind_of(entry) is not Kind.PATTERN:
        yield _absolute(entry)
        return
    for pattern in split_sources(entry):
        names = patterns.expand_braces(pattern)
        paths = [path for name in names for path in _matches(name, remote, links)]
        if not any(map(may_exist, paths)):
            raise FileNotFoundError(
                f"There is no folder or file {redact(pattern)}, and it matches no image or shard "
                "as a pattern; check the path."
            )
        yield from sorted(paths, key=with_slashes) if any(map(patterns.is_glob, names)) else paths


def _matches(name: str, remote: Remote, links: list[str]) -> list[str]:
    path = _absolute(name)
    if not patterns.is_glob(name) or (not is_url(path) and exists(path)):
        return [path]
    if is_url(path):
        base, query = split_query(path)
        folder = (fixed := patterns.fixed_folder(base)) + query
        matches = _list_remote(remote, folder, base[len(fixed) :])
    else:
        matches = patterns.expand_glob(path, links)
        matches = patterns.without_clutter(matches, patterns.fixed_folder(path))
    # Rare formats too: those that Pillow lacks are then reported as bad samples.
    matches = [match for match in matches if has_extension(match, KNOWN_EXTENSIONS)]
    return matches or ([path] if has_extension(path, SHARD_EXTENSIONS) else [])


def _absolute(path: str) -> str:
    if is_url(path):
        require_support(path)
        return path
    return os.path.abspath(os.path.expanduser(path))


def _open_list(path: str, options: SourceOptions) -> Source:
    remote = Remote(options.storage_options)
    if is_url(path):
        with _naming(path):
            data = remote.read(path)
    else:
        data = read_start_checked(path)
    names, table, columns = read_list_file(path, data, options)
    if not has_extension(names[0], SHARD_EXTENSIONS):
        store = file_store(names, options, table, columns)
        return chosen_rows(Source([Part(store, options)]), redact(path))
    readings = map(names.readings, range(len(names)))
    shards = [next(filter(remote.is_there, likelier), last) for *likelier, last in readings]
    return _open_entries(shards, options)


def _open_folder(folder: str, options: SourceOptions) -> Source:
    listing = search(folder, options.exclude)
    manifests = [os.path.join(pack, MANIFEST) for pack in listing.packs]
    lost = of_lost_packs(manifests, [*listing.shards, *listing.excluded], options)
    shards = of_one_kind(sorted([*listing.shards, *lost], key=with_slashes), folder)
    if listing.image_count:  # as the datasets library saves labels beside images
        shards = [path for path in shards if os.path.basename(path) != "metadata.parquet"]
    if not listing.image_count and not shards:
        raise InputError(why_empty(listing))
    # A checkpoint beside images, or a preview beside shards, is no part of the data.
    data_shards = [path for path in shards if not has_extension(path, TENSOR_EXTENSIONS)]
    if len(shards) > listing.image_count:
        report = ScanReport([folder], listing.damage, excluded=listing.excluded)
        return open_shards(shards, options, report, is_found=True, lost=lost)
    if len(data_shards) > 1 and options.split != "all":
        raise InputError(
            f"{folder} holds {listing.image_count:,} image(s) and {len(shards):,} shard(s), either "
            "of which may be the data. Give a pattern such as '*.tar' for the shards, or a "
            'subfolder for the images; split="all" (--split all) takes all the images.'
        )
    if options.exclude and not listing.excluded:
        warn_of_no_match(options.exclude, folder, _first_image(listing))
    damage = listing.damage | lost | dict.fromkeys(listing.unsupported, Failure(UNSUPPORTED))
    report = ScanReport([folder], damage)
    return Source([Part(folder_of_images(listing, options), options, report)])


def _first_image(listing: Listing) -> str:
    return next(iter(listing.images.values())).partition("\0")[0]


def _open_remote_folder(url: str, options: SourceOptions) -> Source:
    base, query = split_query(url)
    folder = base.rstrip("/") + "/" + query
    files = _list_remote(Remote(options.storage_options), folder, "**")
    found = [path for path in files if has_extension(path, SHARD_EXTENSIONS)]
    is_excluded, start = excluded_by(options.exclude), len(redact(folder))
    excluded = [name for name in map(redact, found) if is_excluded(name[start:])]
    manifests = [path for path in files if redact(path).endswith(f"/{MANIFEST}")]
    lost = of_lost_packs(manifests, found, options)
    shards = of_one_kind([path for path in found if redact(path) not in excluded] + [*lost], folder)
    if not shards:
        raise FileNotFoundError(
            f"There are no shards or Parquet files under {redact(folder)}; check the URL. For "
            "single images, give a list file or a pattern such as '*.jpg'."
        )
    report = ScanReport([redact(folder)], excluded=excluded)
    return open_shards(shards, options, report, is_found=True, lost=lost)


def _list_remote(remote: Remote, folder: str, pattern: str) -> list[str]:
    with _naming(folder):
        paths = files_matching(remote, folder, pattern)
    if any("/_delta_log/" in path for path in paths):
        raise delta_table(redact(folder))
    return patterns.without_clutter(paths, folder)


@contextlib.contextmanager
def _naming(url: str) -> Iterator[None]:
    try:
        yield
    except FatalReadError:
        raise
    except FileNotFoundError:
        raise FileNotFoundError(f"There is no object {redact(url)}; check the URL.") from None
    except OSError as error:
        raise UnreadableError(f"Cannot read {redact(url)}: {describe(error)}.") from None
