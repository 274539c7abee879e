"""The folder of `cache="disk"`, and how much it holds.

cache_dir/images-v2/3f/3f09…   one file for each image, named by its key
cache_dir/images-v2/bytes      the room that they take, so that opening need not count them
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .._system.locks import locked
from .._system.storage import PathLike, cache_folder, refuse_inside
from .cache_entry import VERSION

_BLOCK = 4096  # the least room that a file takes
_FLAGS = os.O_WRONLY | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)


def room_for(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def path_of(name: str) -> str:
    return f"{name[:2]}/{name}"


class CacheFolder:
    def __init__(self, cache_dir: PathLike | None) -> None:
        refuse_inside(cache_dir or "", ())  # a URL
        self.root = Path(cache_dir or cache_folder())
        self.images = self.root / f"images-v{VERSION}"

    def reserve(self, sizes: list[int], budget: int | None) -> int:
        """Set room aside for as many of these files as fit, and return how many do."""
        with self._locked():
            used = self._used()
            if budget is None:
                budget = (shutil.disk_usage(self.images).free + used) // 2
            totals = used + np.cumsum([0, *map(room_for, sizes)], dtype=np.int64)
            count = int(np.count_nonzero(totals[1:] <= budget))
            self._set_used(int(totals[count]))
        return count

    def release(self, room: int) -> None:
        with self._locked():
            self._set_used(max(0, self._used() - room))

    def write(self, name: str, parts: tuple[bytes, memoryview]) -> int:
        """Over any file that is there, whole or not. Returns the room that it took before."""
        path = os.path.join(self.images, path_of(name))
        with contextlib.suppress(FileExistsError):
            os.mkdir(os.path.dirname(path))
        with open(os.open(path, _FLAGS, 0o666), "wb") as file:
            before = os.fstat(file.fileno()).st_size
            file.writelines(parts)
            if before > sum(map(len, parts)):
                file.truncate()
        return room_for(before)

    def count(self) -> tuple[int, int]:
        """The images of this version, and their room. This also corrects the stored total."""
        sizes = self._sizes()
        if self.images.is_dir():
            with contextlib.suppress(OSError), self._locked():
                self._set_used(int(sizes.sum()))
        return len(sizes), int(sizes.sum())

    def clear(self) -> int:
        """Remove the images of every version, and nothing else. Returns how many there were."""
        removed = 0
        for version in self.root.glob("images-v[0-9]*"):
            for entry in _entries(version):
                Path(entry.path).unlink(missing_ok=True)
                removed += 1
            (version / "bytes").unlink(missing_ok=True)
        return removed

    def _sizes(self) -> np.ndarray:
        rooms = (room_for(entry.stat().st_size) for entry in _entries(self.images))
        return np.fromiter(rooms, np.int64)

    def _used(self) -> int:
        try:
            return int((self.images / "bytes").read_bytes())
        except (FileNotFoundError, ValueError):
            return int(self._sizes().sum())

    def _set_used(self, used: int) -> None:
        with open(os.open(self.images / "bytes", _FLAGS, 0o666), "wb") as file:
            file.write(b"%20d" % used)  # in place: ext4 flushes a file that is emptied first
            file.truncate()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self.images.mkdir(parents=True, exist_ok=True)
        with locked(
            self.images / "bytes.lock", 10
        ):  # without the lock, the total may be a little off
            yield


def _entries(images: Path) -> Iterator[os.DirEntry[str]]:
    for folder in images.glob("[0-9a-f][0-9a-f]/"):
        with os.scandir(folder) as entries:
            name = re.compile(folder.name + "[0-9a-f]{30}")
            yield from (each for each in entries if name.fullmatch(each.name) and each.is_file())
