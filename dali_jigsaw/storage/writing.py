"""Where the package keeps what it derives, and how it writes a file safely."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from ..errors import InputError, describe
from .locks import locked
from .retries import PAUSES

PathLike = str | os.PathLike[str]


def cache_folder() -> Path:
    """The user's cache folder for this package. It may not exist, and may not be writable."""
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(base).absolute() / "dali_jigsaw"


@contextlib.contextmanager
def write_atomically(path: PathLike) -> Iterator[IO[bytes]]:
    """Yield a file that replaces `path` once it is whole and on disk, or else never does.

    It gets the permissions of the file that it replaces.
    """
    path = Path(path)
    partial = partial_of(path)
    try:
        with open(partial, "wb") as file:
            with contextlib.suppress(OSError):
                shutil.copymode(path, partial)
                if hasattr(os, "chown"):
                    os.chown(partial, -1, path.stat().st_gid)
            yield file
            file.flush()
            os.fsync(file.fileno())
        replace(partial, path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            raise type(error)(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def partial_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def replace(source: PathLike, target: PathLike) -> None:
    """Windows refuses while another program, such as a virus scanner, has the target open."""
    pauses = PAUSES if os.name == "nt" else ()
    for pause in pauses:
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(pause)
    os.replace(source, target)


@contextlib.contextmanager
def temporary_folder(fill: Callable[[Path], object] | None = None) -> Iterator[Path]:
    """A new folder, with whatever `fill` writes in it."""
    with contextlib.ExitStack() as stack:
        with explaining_temporary_files():
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dali_jigsaw-")))
            if fill:
                fill(folder)
        yield folder


@contextlib.contextmanager
def explaining_temporary_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(
            f"Cannot write in the temporary folder {tempfile.tempdir or ''} ({describe(error)}); "
            "make room there, or set TMPDIR to another folder."
        ) from error


@contextlib.contextmanager
def only_writer(folder: Path) -> Iterator[None]:
    """Make the folder, keep other writers out, and clear the half files that a killed one left."""
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / ".lock", 0) as is_ours:
        if not is_ours:
            raise FileExistsError(
                f"Another process is writing in {folder}; stop it, or choose another folder."
            )
        for partial in folder.glob(f".*.{'[0-9a-f]' * 8}.partial"):
            partial.unlink(missing_ok=True)
        yield


def refuse_inside(output: PathLike, data_folders: Iterable[str]) -> None:
    """Nothing may be written in a data set: it would be read as data from then on."""
    if re.match(r"(s3a?|gc?s|https?):/", os.fspath(output)):  # a Path has lost its second slash
        raise InputError("Output cannot be written to a URL; give a local path, and upload it.")
    for folder in data_folders:
        if Path(output).resolve().is_relative_to(Path(folder).resolve()):
            raise InputError(
                f"{output} lies inside the data set {folder}, where nothing may be written; "
                "choose a place outside it."
            )
