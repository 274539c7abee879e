"""From folders, patterns, URLs and lists of them to a source of images or shards."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from .._system.local_files import exists, is_folder
from .._system.remote import Remote, require_support
from .._system.urls import has_extension, is_url, redact, split_query, split_sources
from ..errors import FatalReadError, InputError, UnreadableError, describe
from ..images.formats import EXTENSIONS, foreign_format
from . import patterns
from .base import ABSENT, Source
from .file_names import KNOWN_EXTENSIONS, PARQUET_EXTENSIONS, SHARD_EXTENSIONS
from .files import FileSource, read_extent
from .folder import Listing, image_folders, search
from .options import SourceOptions
from .packed_strings import PackedStrings
from .remote_files import RemoteFileSource
from .remote_folders import files_matching
from .shards.parquet_source import ParquetSource, delta_table
from .shards.source import ShardSource
from .splits import warn_of_missing_parts, warn_of_mixed_splits


class MixedKindsError(InputError):
    pass


@dataclass
class _Found:
    files: list[str] = field(default_factory=list)  # images or shards
    image_folders: list[Listing] = field(default_factory=list)
    shard_folders: list[str] = field(default_factory=list)
    damage: dict[str, str] = field(default_factory=dict)


def open_paths(entries: Sequence[str], options: SourceOptions) -> Source:
    """Each entry is an image, a shard, a folder or a pattern, here or at a URL."""
    found, remote = _Found(), Remote(options.storage_options)
    starts, previous = [], None
    for entry in entries:
        is_image = _is_one_image(entry)
        kind = "image" if is_image else kind_of_single(entry)
        if kind is None or kind != previous:
            starts.append(len(found.files) + sum(each.image_count for each in found.image_folders))
        previous = kind
        if is_image:  # not looked for, since there may be millions
            found.files.append(entry)
        else:
            entry = entry if is_url(entry) else os.path.expanduser(entry)
            for part in [entry] if _exists(entry) else split_sources(entry):
                _add(part, found, remote, among_others=len(entries) > 1)
    source = _source_of(found, entries, options)
    source.part_starts = starts
    return source


def kind_of_single(entry: str) -> str | None:
    """Of an entry that is one image, shard or table. None for a folder or a pattern."""
    if _is_one_image(entry):
        return "image"
    is_pattern = patterns.is_pattern(split_query(entry)[0]) and not _exists(entry)
    if is_pattern or (
        not has_extension(entry, KNOWN_EXTENSIONS) if is_url(entry) else is_folder(entry)
    ):
        return None
    if has_extension(entry, SHARD_EXTENSIONS):
        return "table" if has_extension(entry, PARQUET_EXTENSIONS) else "shard"
    return "image"


def _source_of(found: _Found, entries: Sequence[str], options: SourceOptions) -> Source:
    if found.image_folders and found.files:
        raise MixedKindsError(
            f"The paths mix the folder of images {found.image_folders[0].root} with files such as "
            f"{redact(found.files[0])}; give one kind."
        )
    if found.image_folders:
        return image_folders(found.image_folders)
    if not found.files:
        raise FileNotFoundError(f"There is no shard {next(iter(found.damage))}; check the path.")
    shards = [path for path in found.files if has_extension(path, SHARD_EXTENSIONS)]
    if not shards:
        kind = RemoteFileSource if any(map(is_url, found.files)) else FileSource
        return kind(PackedStrings.pack(found.files, os.getcwd()))
    tables = sum(has_extension(path, PARQUET_EXTENSIONS) for path in shards)
    if len(shards) < len(found.files) or 0 < tables < len(shards):
        kinds = "images with shards" if len(shards) < len(found.files) else "Parquet with shards"
        raise MixedKindsError(f"The paths mix {kinds} such as {redact(shards[0])}; give one kind.")
    if found.shard_folders or any("*" in entry for entry in entries):  # else they were chosen
        warn_of_missing_parts(shards)
    sharded = ParquetSource if tables else ShardSource
    return sharded(shards, options, found.shard_folders, found.damage)


@contextlib.contextmanager
def naming(url: str) -> Iterator[None]:
    try:
        yield
    except FatalReadError:
        raise
    except FileNotFoundError:
        raise FileNotFoundError(f"There is no object {redact(url)}; check the URL.") from None
    except OSError as error:
        raise UnreadableError(f"Cannot read {redact(url)}: {describe(error)}.") from None


def _is_one_image(entry: str) -> bool:
    return _is_plain_image(entry) or (
        has_extension(entry, EXTENSIONS) and _is_in_an_oddly_named_folder(entry)
    )


def _is_plain_image(entry: str) -> bool:
    return entry.lower().endswith(EXTENSIONS) and not ("://" in entry or patterns.is_pattern(entry))


def _is_in_an_oddly_named_folder(entry: str) -> bool:
    folder, name = os.path.split(entry)
    return not patterns.is_pattern(name) and _exists(folder)


def _exists(path: str) -> bool:
    return not is_url(path) and exists(path)


def _add(given: str, found: _Found, remote: Remote, among_others: bool) -> None:
    start, names = len(found.files), [given] if _exists(given) else patterns.expand_braces(given)
    if is_url(given):
        require_support(given)
    unmatched = []
    for name in names:
        path = name if is_url(name) else os.path.abspath(os.path.expanduser(name))
        if not (_add_url(path, found, remote) if is_url(path) else _add_local(name, path, found)):
            unmatched.append(path)
    if any(map(patterns.is_glob, names)) and not _exists(given):
        found.files[start:] = sorted(found.files[start:])
        warn_of_mixed_splits(found.files[start:] if _are_shards(found.files[start:]) else [])
    for path in unmatched:
        is_one_of_many = among_others or len(unmatched) < len(names)
        if is_one_of_many and has_extension(path, SHARD_EXTENSIONS):
            found.damage[redact(path)] = ABSENT
        elif is_one_of_many and "*" not in path and os.path.splitext(path)[1]:
            found.files.append(path)  # a missing image keeps its index, and is reported when read
        elif len(unmatched) == len(names) or not patterns.is_glob(path):
            raise FileNotFoundError(
                f"There is no folder or file {redact(path if is_one_of_many else given)}, and it "
                "matches no image or shard as a pattern; check the path."
            )


def _add_local(name: str, path: str, found: _Found) -> bool:
    if is_folder(path):
        _add_folder(search(path), found)
    elif exists(path):
        found.files.append(path)
    elif patterns.is_glob(name):
        # Rare formats too: those that Pillow lacks are then reported as bad samples.
        matches = [p for p in patterns.expand_glob(path) if has_extension(p, KNOWN_EXTENSIONS)]
        found.files += (kept := patterns.without_clutter(matches, patterns.fixed_folder(path)))
        return bool(kept)
    elif has_extension(path, EXTENSIONS) and found.files:
        found.files.append(path)
    else:
        return False
    return True


def _add_url(url: str, found: _Found, remote: Remote) -> bool:
    if not patterns.is_glob(url) and has_extension(url, KNOWN_EXTENSIONS):
        found.files.append(url)
        return True
    base, query = split_query(url)
    fixed = patterns.fixed_folder(base) if patterns.is_glob(url) else base.rstrip("/") + "/"
    folder = fixed + query
    with naming(folder):
        paths = files_matching(remote, folder, base[len(fixed) :] or "**")
    if any("/_delta_log/" in path for path in paths):
        raise delta_table(redact(folder))
    paths = patterns.without_clutter(paths, folder)
    if patterns.is_glob(url):
        paths = [path for path in paths if has_extension(path, KNOWN_EXTENSIONS)]
    elif paths := _one_kind([p for p in paths if has_extension(p, SHARD_EXTENSIONS)], folder):
        warn_of_mixed_splits(paths)
        found.shard_folders.append(folder)
    else:
        raise FileNotFoundError(
            f"There are no shards or Parquet files under {redact(folder)}; check the URL. For "
            "single images, give a list file or a pattern such as '*.jpg'."
        )
    found.files += paths
    return bool(paths)


def _add_folder(listing: Listing, found: _Found) -> None:
    shards = _one_kind(listing.shards, listing.root)
    if listing.image_count:  # as the datasets library saves labels beside images
        shards = [path for path in shards if os.path.basename(path) != "metadata.parquet"]
    if not listing.image_count and not shards:
        raise InputError(_why_empty(listing))
    use_images = listing.image_count >= len(shards)
    if listing.image_count and shards:
        warnings.warn(
            f"{listing.root} holds {listing.image_count} image(s) and {len(shards)} shard(s), and "
            f"only the {'images' if use_images else 'shards'} are used; give a pattern such as "
            "'*.tar' or a list to choose.",
            stacklevel=2,
        )
    if use_images:
        tops = sorted({folder.partition("/")[0] for folder in listing.images} - {""})
        # Among many classes, "train" and "test tube" are just two more.
        warn_of_mixed_splits([os.path.join(listing.root, top, "") for top in tops if len(tops) < 7])
        found.image_folders.append(listing)
    else:
        warn_of_mixed_splits(shards)
        found.files += shards
        found.shard_folders.append(listing.root)
        found.damage |= listing.damage


def _one_kind(shards: list[str], folder: str) -> list[str]:
    """img2dataset writes a Parquet file of captions beside each tar."""
    tables = [path for path in shards if has_extension(path, PARQUET_EXTENSIONS)]
    tables = patterns.without_clutter(tables, folder)
    others = [path for path in shards if not has_extension(path, PARQUET_EXTENSIONS)]
    has_tars = any(has_extension(path, (".tar", ".tar.gz", ".tgz")) for path in others)
    return others if has_tars or len(others) >= len(tables) else tables


def _are_shards(paths: list[str]) -> bool:
    return bool(paths) and has_extension(paths[0], SHARD_EXTENSIONS)


def _why_empty(listing: Listing) -> str:
    text = (
        f"There are no images or shards in {listing.root}; looked in all its subfolders for "
        f"{' '.join(EXTENSIONS + SHARD_EXTENSIONS)}."
    )
    if unread := listing.unsupported:
        return (
            f"{text} Pillow cannot read {len(unread)} file(s), such as {min(unread)}; convert them."
        )
    for path in listing.others.values():
        with contextlib.suppress(OSError, ValueError):
            if foreign := foreign_format(read_extent(path, 0, min(512, os.path.getsize(path)))):
                return f"{text} It holds {path}, and {foreign}."
    return text
