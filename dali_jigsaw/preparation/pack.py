"""Write a data set as WebDataset tars."""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import tarfile
import warnings
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from .._system.progress import Progress
from .._system.storage import only_writer, refuse_inside, write_atomically
from ..errors import InputError, UnreadableError, describe
from ..images.decode import is_deep, open_header
from ..images.decoding import Decoding
from ..images.formats import EXTENSIONS
from ..images.resize import is_strip, resize_whole
from ..images.sample import Sample
from ..reading.sweep import sweep
from ..sources.fingerprints import from_version_1, same_data
from ..sources.options import DEFAULT_SHARD_BYTES, SourceOptions
from ..sources.shards.manifest import index_record, read_manifest, write_manifest
from ..sources.source import Source
from .options import PackOptions

_Encoded = tuple[str, bytes]  # extension, content


def pack(
    source: Source, out: Path, options: PackOptions, on_error: str, threads: int
) -> tuple[int, int]:
    """Write the shards that `out` lacks. Returns how many that was, and how many it has in all.

    Samples keep their order, and so their indices and their puzzles, unless some are skipped.
    """
    refuse_inside(out, source.scan_report().folders)
    for shard, cause in source.scan_report().damage.items():
        _report(shard, cause, on_error)
    if len(source) == 0:
        raise InputError("The source holds no images, so there is nothing to pack.")
    table = source.class_table_if_clear()
    classes = table.names if isinstance(table.names, list) else []  # too many, and only numbers
    described: dict[str, Any] = {
        "source": {"samples": len(source), **source.fingerprint()},
        "options": asdict(options) | source.pixel_options,
        "source_version": 2,
        "classes": classes,
        "numbered_classes": table.numbered,
    }
    if ((groups := source.groups()) != np.arange(len(source))).any():
        described["groups"] = " ".join(map(str, groups.tolist()))  # one line, however many
    earlier = read_manifest(out)
    if earlier and "source_version" not in earlier:
        earlier["source"] = from_version_1(earlier["source"], described["source"])
    if (
        earlier is None
        and out.is_dir()
        and any(not path.name.startswith(".") for path in out.iterdir())
    ):
        raise FileExistsError(f"{out} is not empty and holds no pack; choose an empty folder.")
    if earlier and not (
        same_data(earlier["source"], described["source"]) and earlier["classes"] == classes
    ):
        raise FileExistsError(
            f"{out} holds a pack of other data, or files have since been added or removed; delete "
            "it, or choose another folder."
        )
    if earlier and earlier["options"] != described["options"]:
        raise FileExistsError(
            f"{out} holds a pack with other options ({earlier['options']}); repeat those to "
            "continue it, or choose another folder."
        )

    runs = [
        range(len(source))[at : at + options.shard_size]
        for at in range(0, len(source), options.shard_size)
    ]
    shards = {out / f"shard-{number:06d}.tar": run for number, run in enumerate(runs)}
    with only_writer(out):
        sizes = earlier["shards"] if earlier else {}
        missing = {
            path: run
            for path, run in shards.items()
            if not path.exists() or sizes.get(path.name) not in (None, path.stat().st_size)
        }
        indexes = earlier.get("indexes", {}) if earlier else {}
        indexes = {name: record for name, record in indexes.items() if out / name not in missing}
        described |= {"shards": sizes, "indexes": indexes}
        write_manifest(out, {**described, "complete": not missing})
        indices = [index for run in missing.values() for index in run]
        encode = functools.partial(_encode, options=options)
        with contextlib.closing(sweep(source, indices, encode, threads)) as results:
            progress = iter(Progress(results, "Packing", len(indices), unit="image"))
            for path, run in missing.items():
                _write_shard(
                    path, source, table.targets, itertools.islice(progress, len(run)), on_error
                )
            next(progress, None)  # lets the bar finish
        sizes = {path.name: path.stat().st_size for path in shards}
        for path in shards:
            # A larger shard could not be read from a URL without raising max_shard_bytes.
            if path.name not in indexes and sizes[path.name] <= DEFAULT_SHARD_BYTES:
                indexes[path.name] = index_record(path)
        write_manifest(out, {**described, "shards": sizes, "complete": True})
    return len(missing), len(shards)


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
                _report(source.name(index), describe(result), on_error)
                continue
            label = [(".cls", b"%d" % targets[index])] if targets[index] >= 0 else []
            for extension, content in [result, *label]:
                member = tarfile.TarInfo(f"{index:09d}{extension}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def _report(name: str, cause: str, on_error: str) -> None:
    if on_error == "raise":
        raise UnreadableError(
            f"Cannot read {name}: {cause}. Mend it or pass --on-error skip, and the pack "
            "continues where it stopped; removing the file means starting again."
        )
    warnings.warn(f"Skipping {name}: {cause}.", stacklevel=2)


def _encode(sample: Sample, reading: SourceOptions, options: PackOptions) -> _Encoded:
    decoding = Decoding.of(reading, options.resize)
    original, kind, side = sample if isinstance(sample, bytes) else None, "", options.resize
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
        shrink = side is not None and min(size) > side and not is_strip(size)
        if original is not None and not shrink and kind in EXTENSIONS:
            return ".jpg" if kind in (".jpeg", ".mpo") else kind, original
        if side and shrink:
            image = Image.fromarray(resize_whole(image, side)).convert(image.mode)  # grey stays so
        file = io.BytesIO()
        if shrink and options.format == "jpeg":
            # No chroma subsampling: its grid would be a shortcut for the network.
            image.save(file, "JPEG", quality=options.quality, subsampling=0)
            return ".jpg", file.getvalue()
        image.save(file, "PNG", compress_level=1, exif=b"", icc_profile=None)
        return ".png", file.getvalue()
