"""pack.json, which `dali-jigsaw pack` writes beside its shards to keep the class names."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ..._system.retries import is_file, retrying
from ..._system.storage import write_atomically

FORMAT_VERSION = 1
NAME = "pack.json"
_FORMAT = "dali_jigsaw.pack"


def write_manifest(folder: Path, fields: dict[str, Any]) -> None:
    manifest = {"format": _FORMAT, "format_version": FORMAT_VERSION, **fields}
    with write_atomically(folder / NAME) as file:
        file.write(json.dumps(manifest, indent=1).encode())


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """None where the folder is no pack of ours."""
    path = folder / NAME
    if not is_file(path):
        return None
    try:
        manifest = json.loads(retrying(path.read_bytes))
    except ValueError as error:
        raise ValueError(f"{path} is damaged ({error}); restore it, or delete it.") from None
    if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
        return None
    if manifest.get("format_version") != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {manifest.get('format_version')}, and this release reads "
            f"version {FORMAT_VERSION}; upgrade dali_jigsaw."
        )
    return manifest
