"""pack.json, which `dali-jigsaw pack` writes beside its shards, with class names and counts."""

from __future__ import annotations

import base64
import contextlib
import io
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import (
    Failure,
    FatalReadError,
    InputError,
    UnreadableError,
    describe,
    require_version,
)
from ...storage.local_files import is_file
from ...storage.remote import Remote
from ...storage.retries import retrying
from ...storage.text import parse_nested
from ...storage.urls import is_url, join, parent, redact
from ...storage.writing import write_atomically
from ..options import SourceOptions
from .file import ShardFile
from .index import ShardIndex
from .tar import TarFormat

FORMAT_VERSION = 1
_RECORD_VERSION = 3  # of a shard's entry in "indexes"
NAME = "pack.json"
_FORMAT = "dali_jigsaw.pack"
_FIELDS = {"complete": bool, "shards": dict, "classes": list, "source": dict, "options": dict}


def write_manifest(folder: Path, fields: dict[str, Any]) -> None:
    manifest = {"format": _FORMAT, "format_version": FORMAT_VERSION, **fields}
    with write_atomically(folder / NAME) as file:
        file.write(json.dumps(manifest, indent=1).encode())


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """None where the folder is no pack of ours."""
    path = folder / NAME
    return _parsed(retrying(path.read_bytes), str(path)) if is_file(path) else None


def read_remote_manifest(remote: Remote, folder: str) -> dict[str, Any] | None:
    url = join(folder, NAME)
    try:
        data = remote.read(url)
    except (FileNotFoundError, FatalReadError):  # a signed URL opens only its own object
        return None
    except OSError as error:
        raise UnreadableError(f"Cannot read from {redact(folder)}: {describe(error)}.") from None
    return _parsed(data, redact(url)) if data.lstrip().startswith(b"{") else None


def manifest_beside(shard: str, remote: Remote) -> dict[str, Any] | None:
    home = parent(shard)
    manifest = read_remote_manifest(remote, home) if is_url(home) else read_manifest(Path(home))
    if manifest and not manifest["complete"]:
        raise InputError(
            f"The pack in {redact(home)} is unfinished, so samples would be missing; "
            "run the same `dali-jigsaw pack` command again to complete it."
        )
    return manifest


def missing_from_pack(
    manifest: dict[str, Any], folder: str, shards: set[str]
) -> dict[str, Failure]:
    expected = {join(folder, name) for name in manifest["shards"]}
    return dict.fromkeys(sorted(expected - shards), Failure("it is missing from the pack"))


def scan_tar(tar: Path) -> ShardIndex:
    stored = np.asarray(np.memmap(tar, np.uint8, "r"))
    stamp = np.array([len(stored), 0, 0])
    return TarFormat().scan(ShardFile(tar.name, stamp, SourceOptions(), Remote(None), stored))


def index_record(tar: Path) -> dict[str, Any]:
    """For "indexes", which spares a loader from downloading each shard just to count it."""
    index = scan_tar(tar)
    np.savez_compressed(file := io.BytesIO(), **index.arrays())  # type: ignore[arg-type]
    arrays = base64.b64encode(file.getvalue()).decode()
    return {"samples": len(index.offsets), "version": _RECORD_VERSION, "arrays": arrays}


def recorded_index(manifest: dict[str, Any] | None, shard: str) -> ShardIndex | None:
    """None where the shard has to be counted after all."""
    with contextlib.suppress(Exception):
        record = (manifest or {})["indexes"][os.path.basename(shard)]
        if record["version"] == _RECORD_VERSION:
            with np.load(io.BytesIO(base64.b64decode(record["arrays"]))) as arrays:
                return ShardIndex(**{**arrays, "groups": np.array([record["samples"]])})
    return None


def _parsed(data: bytes, path: str) -> dict[str, Any] | None:
    try:
        manifest = parse_nested(json.loads, data)
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}); restore it, or delete it.") from None
    if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
        return None
    require_version(path, manifest.get("format_version"), FORMAT_VERSION)
    for name, kind in _FIELDS.items():
        if not isinstance(manifest.get(name), kind):
            raise InputError(f"{path} is damaged (it lacks {name!r}); restore it, or delete it.")
    return manifest
