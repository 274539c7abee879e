"""Files of tensors. Ours are versioned and written atomically, and none can run code."""

from __future__ import annotations

import argparse
import io
import json
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch

from ..errors import InputError, require_version
from .local_files import is_file, open_retrying
from .retries import is_shortage
from .urls import redact
from .writing import PathLike, write_atomically

FORMAT_VERSIONS = {"checkpoint": 1, "export": 1}
_TEXT_KEYS = ("format", "backbone")  # in safetensors' metadata, where the other keys are JSON
_MADE_BY = {
    "checkpoint": "`dali-jigsaw train` writes as last.pt",
    "export": "`dali-jigsaw export` writes",
}


class DamagedFileError(InputError):
    pass


def write_torch_file(path: PathLike, kind: str, content: dict[str, Any]) -> None:
    header = {"format": f"dali_jigsaw.{kind}", "format_version": FORMAT_VERSIONS[kind]}
    with write_atomically(path) as file:
        if Path(path).suffix.lower() == ".safetensors":
            file.write(_as_safetensors({**header, **content}))
            return
        try:
            torch.save({**header, **content}, file)
        except RuntimeError as error:  # torch hides a failed write behind an error of its own
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def read_torch_file(path: PathLike, *kinds: str) -> dict[str, Any]:
    """The content of a file of ours that is one of `kinds`."""
    wanted = f"give the file that {' or that '.join(_MADE_BY[kind] for kind in kinds)}"
    content = read_tensors(path, wanted)
    if kind_of(path, content) not in kinds:
        raise InputError(f"{path} is no dali_jigsaw {' or '.join(kinds)}; {wanted}.")
    return content


def kind_of(path: PathLike, content: Any) -> str | None:
    """None for a file that is not ours."""
    for kind, version in FORMAT_VERSIONS.items():
        if isinstance(content, dict) and str(content.get("format")) == f"dali_jigsaw.{kind}":
            require_version(path, content.get("format_version"), version)
            return kind
    return None


def read_tensors(path: PathLike, wanted: str) -> Any:
    """Anyone's torch or safetensors file. `wanted` is the remedy if it is neither."""
    if not is_file(path):
        raise FileNotFoundError(f"There is no file {redact(str(path))}; {wanted}.")
    with open_retrying(path) as stored:  # whole and first, so that a failed read is not "damage"
        data = b"".join(iter(lambda: stored.read(2**24), b""))
    try:
        return _from_safetensors(data) if data[8:9] == b"{" else _from_torch(data)
    except Exception as error:
        if is_shortage(error) or isinstance(error, ImportError):
            raise
        raise DamagedFileError(
            f"{path} is damaged, or holds more than tensors and plain values; {wanted}."
        ) from error


class _Ignored:
    """Stands in for the other objects in a checkpoint, such as a training script's arguments."""

    def __new__(cls, *arguments: Any) -> Any:
        # Of all the objects that may take items, torch's unpickler fills only a few kinds of dict.
        return super().__new__(cls) if arguments else OrderedDict()

    def __setstate__(self, state: Any) -> None:
        pass


_STAND_INS: dict[str, Any] = {
    "collections.defaultdict": lambda *_: {},
    "collections.deque": lambda *_: [],
}


def _from_torch(data: bytes) -> Any:
    allowed: list[Any] = [argparse.Namespace]
    if data.startswith(b"PK"):  # else it has the format of torch before 1.6
        with zipfile.ZipFile(io.BytesIO(data)) as archive:  # torch.load ignores its checksums
            # They are all 0 if the saving process had turned them off.
            if any(record.CRC for record in archive.infolist()) and archive.testzip() is not None:
                raise InputError("a checksum is wrong")
        names = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data))
        allowed = [(_STAND_INS.get(name, _Ignored), name) for name in names]
    there = torch.serialization.get_safe_globals()
    with torch.serialization.safe_globals([each for each in allowed if each not in there]):
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def _as_safetensors(export: dict[str, Any]) -> bytes:
    from safetensors.torch import save

    tensors = {name: value.clone() for name, value in export.pop("state_dict").items()}
    return save(tensors, {k: v if k in _TEXT_KEYS else json.dumps(v) for k, v in export.items()})


def _from_safetensors(data: bytes) -> dict[str, Any]:
    from safetensors.torch import load

    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    metadata = header.get("__metadata__") or {}
    if metadata.get("format") != "dali_jigsaw.export":
        return load(data)
    export = {k: v if k in _TEXT_KEYS else json.loads(v) for k, v in metadata.items()}
    return {**export, "state_dict": load(data)}
