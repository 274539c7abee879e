"""Write a data set as WebDataset tars."""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import os
import tarfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..display.progress import Progress
from ..errors import InputError, UnreadableError, describe
from ..images.decode import is_deep, open_header
from ..images.decoding import Decoding
from ..images.formats import EXTENSIONS
from ..images.resize import is_strip, resize_whole
from ..images.sample import Sample
from ..puzzle.sizes import Resizing
from ..reading.bulk import PythonBulkReader
from ..reading.sweep import sweep
from ..sources.files import read_extent
from ..sources.fingerprints import digest_of, from_version_1, same_data
from ..sources.labels import ClassTable
from ..sources.options import DEFAULT_SHARD_BYTES, SourceOptions
from ..sources.read_only import refuse_outputs
from ..sources.shards.manifest import NAME as MANIFEST
from ..sources.shards.manifest import (
    index_record,
    read_manifest,
    recorded_index,
    scan_tar,
    write_manifest,
)
from ..sources.source import Source
from ..storage.writing import only_writer, write_atomically
from .options import PackOptions

_SHARD = "shard-{:06d}.tar"
_Encoded = tuple[str, bytes]  # extension, content


def pack(
    source: Source, out: Path, options: PackOptions, on_error: str, threads: int
) -> tuple[int, int]:
    """Write the shards that `out` lacks, or whose files or labels have changed. Returns how many
    that was, and how many it has in all.

    Samples keep their order, and so their indices and their puzzles, unless some are skipped.
    """
    refuse_outputs(source, out / MANIFEST, out / _SHARD.format(0))
    for shard, failure in source.scan_report().damage.items():
        _report(shard, failure.cause, on_error)
    if len(source) == 0:
        raise InputError("The source holds no images, so there is nothing to pack.")
    if not read_manifest(out) and any(not path.name.startswith(".") for path in out.glob("*")):
        raise FileExistsError(f"{out} is not empty and holds no pack; choose an empty folder.")
    table, size = source.class_table_if_clear(), options.shard_size
    described = _describe(source, table, options)
    starts = enumerate(range(0, len(source), size))
    runs = {_SHARD.format(number): range(len(source))[at : at + size] for number, at in starts}
    digests = _digests(source, runs)
    encode = functools.partial(_encode, options=options)
    with only_writer(out):
        earlier = _continued_pack(out, described)
        sizes, indexes = earlier.get("shards", {}), earlier.get("indexes", {})

        def is_current(name: str) -> bool:
            path, run = out / name, runs[name]
            if not path.exists() or sizes.get(name) not in (None, path.stat().st_size):
                return False
            if earlier.get("digests", {}).get(name) != digests[name]:
                return False
            packed = _packed_targets(path, earlier)
            if any(table.targets[index] != target for index, target in packed.items()):
                return False
            retried = sweep(source, sorted(set(run) - set(packed)), encode, threads)
            return all(isinstance(result, Exception) for _, result in retried)

        missing = {name: run for name, run in runs.items() if not is_current(name)}
        sizes, indexes = ({n: d[n] for n in d if n not in missing} for d in (sizes, indexes))
        # An outdated shard has no digest until it is replaced, in case this run is cut short.
        so_far = {n: digests[n] for n in runs if not (n in missing and (out / n).exists())}
        described |= {"shards": sizes, "indexes": indexes}
        write_manifest(out, {**described, "digests": so_far, "complete": not missing})
        indices = [index for run in missing.values() for index in run]
        with contextlib.closing(sweep(source, indices, encode, threads)) as results:
            progress = iter(Progress(results, "Packing", len(indices), unit="image"))
            for name, run in missing.items():
                own = itertools.islice(progress, len(run))
                _write_shard(out / name, source, table.targets, own, on_error)
            next(progress, None)  # lets the bar finish
        sizes = {name: (out / name).stat().st_size for name in runs}
        for name in runs:
            # A larger shard could not be read from a URL without raising max_shard_bytes.
            if name not in indexes and sizes[name] <= DEFAULT_SHARD_BYTES:
                indexes[name] = index_record(out / name)
        write_manifest(out, {**described, "shards": sizes, "digests": digests, "complete": True})
    return len(missing), len(runs)


def _describe(source: Source, table: ClassTable, options: PackOptions) -> dict[str, Any]:
    described: dict[str, Any] = {
        "source": {"samples": len(source), **source.fingerprint()},
        "options": options.as_dict() | source.pixel_options,
        "source_version": 2,
        "classes": table.names if isinstance(table.names, list) else [],  # too many, only numbers
        "numbered_classes": table.numbered,
    }
    if ((groups := source.groups()) != np.arange(len(source))).any():
        described["groups"] = " ".join(map(str, groups.tolist()))  # one line, however many
    return described


def _continued_pack(out: Path, described: dict[str, Any]) -> dict[str, Any]:
    """The manifest that is there, which must be of the same data and options."""
    if (earlier := read_manifest(out)) is None:
        return {}
    if "source_version" not in earlier:
        earlier["source"] = from_version_1(earlier["source"], described["source"])
    if not same_data(earlier["source"], described["source"]):
        raise FileExistsError(
            f"{out} holds a pack of other data, or files have since been added or removed; delete "
            "it, or choose another folder."
        )
    if earlier["options"] != described["options"]:
        raise FileExistsError(
            f"{out} holds a pack with other options ({earlier['options']}); repeat those to "
            "continue it, or choose another folder."
        )
    return earlier


def _digests(source: Source, runs: dict[str, range]) -> dict[str, str]:
    """For each shard, what changes with any of its files."""
    with contextlib.closing(PythonBulkReader(0, None)) as files:

        def digest(run: range) -> str:
            origins = source.origins(np.array(run))
            return digest_of([p.store.identify(at, files.stat).digest() for p, _, at in origins])

        return {name: digest(run) for name, run in runs.items()}


def _packed_targets(shard: Path, manifest: dict[str, Any]) -> dict[int, int]:
    """By the index in the source, for each sample that the shard holds."""
    index = recorded_index(manifest, shard.name) or scan_tar(shard)
    targets = [int(label or -1) for label in index.label_names[index.label_codes]]
    return {int(name.partition(".")[0]): t for name, t in zip(index.names, targets, strict=True)}


def _write_shard(
    path: Path,
    source: Source,
    targets: np.ndarray,
    results: Iterator[tuple[int, _Encoded | Exception]],
    on_error: str,
) -> None:
    with write_atomically(path) as file, tarfile.open(fileobj=file, mode="w") as archive:
        for index, result in results:
            if isinstance(result, Exception):
                name, cause = source.name(index), describe(result)
                if (kept := _packed_copy(path, index)) is None:
                    _report(name, cause, on_error)
                    continue
                warnings.warn(
                    f"Keeping the pack's copy of {name}, which cannot be read: {cause}.",
                    stacklevel=2,
                )
                result = kept
            label = [(".cls", b"%d" % targets[index])] if targets[index] >= 0 else []
            for extension, content in [result, *label]:
                member = tarfile.TarInfo(f"{index:09d}{extension}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def _packed_copy(shard: Path, index: int) -> _Encoded | None:
    """From the shard that is being replaced, which may hold the only copy."""
    with contextlib.suppress(OSError, tarfile.TarError), tarfile.open(shard) as archive:
        for member in archive:
            number, extension = os.path.splitext(member.name)
            if int(number) == index and extension != ".cls":
                return extension, read_extent(str(shard), member.offset_data, member.size)
    return None


def _report(name: str, cause: str, on_error: str) -> None:
    if on_error == "raise":
        raise UnreadableError(
            f"Cannot read {name}: {cause}. Mend it or pass --on-error skip, and the pack "
            "continues where it stopped; removing the file means starting again."
        )
    warnings.warn(f"Skipping {name}: {cause}.", stacklevel=2)


def _encode(sample: Sample, reading: SourceOptions, options: PackOptions) -> _Encoded:
    side = options.resize
    resize = None if side is None else Resizing(side, options.interpolation)
    decoding = Decoding.of(reading, resize)
    original, kind = sample if isinstance(sample, bytes) else None, ""
    stored_size = None  # a drafted image comes smaller
    if original is not None:
        header = open_header(original)
        stored_size = header.size
        kind = f".{header.format}".lower().replace(".jpeg2000", ".jp2")
        if decoding.bands or (decoding.value_range and is_deep(header)):
            original = None
    # Even when copying, so that no broken file gets in.
    with decoding.open(sample) as image:
        size = stored_size or image.size
        shrink = isinstance(side, int) and min(size) > side and not is_strip(size)
        shrink |= isinstance(side, tuple) and (size, image.size) != (side[::-1],) * 2
        if original is not None and not shrink and kind in EXTENSIONS:
            return ".jpg" if kind in (".jpeg", ".mpo") else kind, original
        if resize and shrink:
            image = Image.fromarray(resize_whole(image, resize)).convert(image.mode)  # grey too
        file = io.BytesIO()
        if shrink and options.format == "jpeg":
            # No chroma subsampling: its grid would be a shortcut for the network.
            image.save(file, "JPEG", quality=options.quality, subsampling=0)
            return ".jpg", file.getvalue()
        image.save(file, "PNG", compress_level=1, exif=b"", icc_profile=None)
        return ".png", file.getvalue()
