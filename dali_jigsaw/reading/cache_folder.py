"""The folder of `cache="disk"`, and how much it holds.

cache_dir/images-v3-UID/3f/3f09…   one file for each image, in a folder that only its user can open
cache_dir/images-v3-UID/total      their room and their number, so that opening need not count them
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..storage.locks import locked
from ..storage.writing import PathLike, cache_folder, refuse_inside
from .cache_entry import VERSION

_BLOCK = 4096  # the least room that a file takes
_MOST_WRITERS = 256  # batches that threads and ranks may be writing at once
_USER = os.getuid() if hasattr(os, "getuid") else 0


def room_for(size: Any) -> Any:
    return -(-size // _BLOCK) * _BLOCK


class CacheFolder:
    def __init__(self, cache_dir: PathLike | None) -> None:
        refuse_inside(cache_dir or "", ())  # a URL
        self.root = Path(cache_dir or cache_folder())
        self.images = self.root / f"images-v{VERSION}-{_USER}"

    def make_private(self) -> None:
        """Raises OSError unless the folder is this user's, and closed to all others."""
        self.images.mkdir(0o700, parents=True, exist_ok=True)
        if os.name == "nt":  # where a user's folders are private anyway
            return
        if self.images.lstat().st_uid == _USER and self.images.stat().st_mode & 0o077:
            self.images.chmod(0o700)
        if self.images.lstat().st_uid != _USER or self.images.stat().st_mode & 0o077:
            raise PermissionError(f"{self.images.name} is another user's, or is open to others")

    def add(
        self, costs: np.ndarray, budget: int | None, write: Callable[[np.ndarray], np.ndarray]
    ) -> bool:
        """Call `write` with a mask of the files that fit, and return whether all did.

        `costs` has the room and the inodes that each would add. `write` returns which it wrote.
        They are counted afterwards, so a writer that is killed keeps no room reserved.
        """
        is_new = costs[:, 1] > 0  # an entry that is there can always be mended
        with self._locked():
            total = self._total()
            if (total + costs.sum(axis=0) > self._limits(total, budget)).any():
                total = self._recounted(total)
            left = self._limits(total, budget) - total
            fits = ~is_new | (np.cumsum(costs, axis=0) <= left).all(axis=1)
            if (_MOST_WRITERS * costs.sum(axis=0) > left).any():  # so near the limit, take turns
                self._set_total(total + costs[write(fits)].sum(axis=0))
                return bool(fits.all())
        written = write(fits)
        with self._locked():
            self._set_total(self._total() + costs[written].sum(axis=0))
        return bool(fits.all())

    def count(self) -> tuple[int, int]:
        """The images of this version, and their room. This also corrects the stored total."""
        total = _measure(self.images)
        with contextlib.suppress(OSError), self._locked():
            self._set_total(total)
        return int(total[1]), int(total[0])

    def count_older(self) -> tuple[int, int]:
        """The same for other versions, which are never read."""
        totals = [_measure(folder) for folder in self._versions() if folder != self.images]
        room, count = sum(totals, np.zeros(2, np.int64)).tolist()
        return count, room

    def clear(self) -> int:
        """Remove this user's images of every version, and nothing else. Returns their number."""
        removed = 0
        for version in self._versions():
            for entry in _entries(version):
                Path(entry.path).unlink(missing_ok=True)
                removed += 1
            for name in ("total", "bytes"):
                (version / name).unlink(missing_ok=True)
        return removed

    def _versions(self) -> list[Path]:
        own = re.compile(rf"images-v\d+(-{_USER})?")
        return [path for path in self.root.glob("images-v*") if own.fullmatch(path.name)]

    def _limits(self, total: np.ndarray, budget: int | None) -> np.ndarray:
        """Half of the free space and of the free inodes, counting the cache's own as free."""
        if budget is None:
            budget = (shutil.disk_usage(self.images).free + int(total[0])) // 2
        status = os.statvfs(self.images) if hasattr(os, "statvfs") else None
        files = (status.f_favail + int(total[1])) // 2 if status and status.f_files else 2**62
        return np.array([min(budget, 2**62), min(files, 2**62)])

    def _recounted(self, total: np.ndarray) -> np.ndarray:
        """A cluster may have purged the files. Counting is slow, so it is done once an hour."""
        mark = self.images / "counted"
        if mark.exists() and time.time() - mark.stat().st_mtime < 3600:
            return total
        mark.touch()
        self._set_total(total := _measure(self.images))
        return total

    def _total(self) -> np.ndarray:
        try:
            room, count = map(int, (self.images / "total").read_bytes().split())
            return np.array([room, count], np.int64)
        except (FileNotFoundError, ValueError):
            return _measure(self.images)

    def _set_total(self, total: np.ndarray) -> None:
        with open(os.open(self.images / "total", os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(b"%20d %20d" % tuple(total))  # in place: ext4 flushes a file that is emptied
            file.truncate()

    def _locked(self) -> contextlib.AbstractContextManager[bool]:
        return locked(self.images / "total.lock", 10)  # without it, the total may be a little off


def _measure(images: Path) -> np.ndarray:
    """The entries' room and their number."""
    room = count = 0
    for entry in _entries(images):
        with contextlib.suppress(FileNotFoundError):  # another process may be clearing
            room, count = room + room_for(entry.stat().st_size), count + 1
    return np.array([room, count], np.int64)


def _entries(images: Path) -> Iterator[os.DirEntry[str]]:
    for folder in images.glob("[0-9a-f][0-9a-f]/"):
        with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
            name = re.compile(folder.name + "[0-9a-f]{30}")
            yield from (each for each in entries if name.fullmatch(each.name) and each.is_file())
