"""Our files in torch's format, checkpoints and exports: versioned, atomic, and never unpickled."""

from __future__ import annotations

import io
import zipfile
from typing import Any

import torch

from ..errors import InputError, require_version
from .local_files import is_file, open_retrying
from .retries import is_shortage
from .storage import PathLike, write_atomically
from .urls import redact

FORMAT_VERSIONS = {"checkpoint": 1, "export": 1}
_MADE_BY = {
    "checkpoint": "`dali-jigsaw train` writes as last.pt",
    "export": "`dali-jigsaw export` writes",
}


class DamagedFileError(InputError):
    pass


def write_torch_file(path: PathLike, kind: str, content: dict[str, Any]) -> None:
    header = {"format": f"dali_jigsaw.{kind}", "format_version": FORMAT_VERSIONS[kind]}
    with write_atomically(path) as file:
        try:
            torch.save({**header, **content}, file)
        except RuntimeError as error:  # torch hides a failed write behind an error of its own
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def read_torch_file(path: PathLike, *kinds: str) -> dict[str, Any]:
    """The content of a file that is one of `kinds`."""
    wanted = f"give the file that {' or that '.join(_MADE_BY[kind] for kind in kinds)}"
    if not is_file(path):
        raise FileNotFoundError(f"There is no file {redact(str(path))}; {wanted}.")
    with open_retrying(path) as stored:  # whole and first, so that a failed read is not "damage"
        file = io.BytesIO(b"".join(iter(lambda: stored.read(2**24), b"")))
    try:
        with zipfile.ZipFile(file) as archive:  # torch.load ignores the archive's checksums
            # They are all 0 if the saving process had turned them off.
            if any(record.CRC for record in archive.infolist()) and archive.testzip() is not None:
                raise InputError("a checksum is wrong")
        file.seek(0)
        content = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:
        if is_shortage(error):
            raise
        raise DamagedFileError(
            f"{path} is damaged, or holds more than tensors and plain values; {wanted}."
        ) from error
    found = str(content.get("format")) if isinstance(content, dict) else ""
    kind = found.removeprefix("dali_jigsaw.")
    if kind not in kinds:
        raise InputError(f"{path} is no dali_jigsaw {' or '.join(kinds)}; {wanted}.")
    require_version(path, content.get("format_version"), FORMAT_VERSIONS[kind])
    return content
