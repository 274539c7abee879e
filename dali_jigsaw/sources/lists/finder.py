"""Find the file that a list's entry means."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable

from ...errors import UnplacedError
from ...storage.local_files import is_file, is_folder
from ...storage.remote import RefusedError, Remote, require_support
from ...storage.retries import retrying
from ...storage.urls import has_extension, is_url, join, redact
from ..file_names import KNOWN_EXTENSIONS, SHARD_EXTENSIONS, names_a_file
from ..fingerprints import spread
from ..options import SourceOptions
from ..packed_strings import PackedStrings

_LOOKED_FOR = 20  # of a list's first paths, and again of all the others
_FOLDERS_SEARCHED = 200  # for a missing file, to say in the error where it does lie


class PathFinder:
    """Entries are relative to `root`. If the user gave it, so are those with a leading slash."""

    def __init__(self, root: str, is_given: bool) -> None:
        self.root, self._is_given = root, is_given
        self._extensions: dict[str, dict[str, str]] = {}  # by folder, and by the rest of the name

    def place(self, path: str) -> str:
        """The entry as the file system has it."""
        if self._is_given and path[:1] in "/\\" and not path.startswith(join(self.root, "")):
            path = path.lstrip("/\\")
        if "\\" in path and not os.path.lexists(join(self.root, path)):  # a list from Windows
            path = path.replace("\\", "/")
        return path if path.isascii() else os.fsdecode(path.encode(errors="surrogateescape"))

    def full(self, path: str) -> str:
        return join(self.root, self.place(path))

    def exists(self, path: str) -> bool:
        return bool(path) and not is_url(full := self.full(path)) and is_file(full)

    def completed(self, path: str) -> str | None:
        """For an entry with no extension, such as a Kaggle id: the one image with that stem."""
        if "\0" in path or "://" in path or "://" in self.root:
            return None
        folder, slash, stem = (placed := self.place(path)).rpartition("/")
        if (extensions := self._extensions.get(folder + slash)) is None:
            extensions = self._extensions[folder + slash] = self._list(folder + slash)
        if " " in (extension := extensions.get(stem, "")):
            raise UnplacedError(
                f"{path!r} has no extension, and there is a file for each of {extension}; "
                "write the extensions in the list"
            )
        return placed + extension if extension else None

    def path_tests(self) -> list[Callable[[str], object]]:
        """What shows a cell to be a path, the best evidence first. With a root, a URL is only where
        a file once came from."""
        if self._is_given:
            return [self._is_local_path, self.completed, names_a_file]
        return [self._is_local_path, names_a_file, self.completed]

    def require_some(self, place: str, paths: PackedStrings, options: SourceOptions) -> None:
        indices = dict.fromkeys(
            [*range(len(paths))[:_LOOKED_FOR], *spread(len(paths), _LOOKED_FOR)]
        )
        remote = Remote(options.storage_options)
        refusals: list[RefusedError] = []
        readings = (path for index in indices for path in paths.readings(index))
        if not any(_is_there(path, remote, refusals) for path in readings):
            if refusals:
                raise refusals[0]
            found = self._found_below_the_root(paths[0])
            hint = f"{found} has its name, so the paths may lack a folder. " if found else ""
            raise FileNotFoundError(
                f"None of the first {min(len(paths), _LOOKED_FOR)} path(s) in {place} exists: "
                f"there is no {redact(paths[0])}. {hint}{self.advice()}"
            )

    def advice(self) -> str:
        root = redact(self.root)
        if not self._is_given:
            return (
                f"Relative paths are looked for in {root}; if the files are under another folder, "
                "give it as open_source(..., root=) or --root (--val-root for held-out data)."
            )
        missing = "" if is_url(root) or is_folder(root) else ", which is no folder"
        return (
            f"Paths are looked for under root={root!r}{missing}; check it (--root, or --val-root "
            "for held-out data)."
        )

    def _is_local_path(self, cell: str) -> bool:
        return (names_a_file(cell) and "://" not in cell) or self.exists(cell)

    def _found_below_the_root(self, path: str) -> str | None:
        name = os.path.basename(path)
        for folder, _, names in itertools.islice(os.walk(self.root), _FOLDERS_SEARCHED):
            if name in names:
                return os.path.join(folder, name)
        return None

    def _list(self, folder: str) -> dict[str, str]:
        try:
            names = retrying(os.listdir, os.path.join(self.root, folder))
        except OSError as error:
            if error.errno is None:  # it outlasted the retries
                raise
            return {}
        found: dict[str, str] = {}
        shared: dict[str, str] = {}  # one string for each extension, and not one for each file
        for name in names:
            if name.lower().endswith(KNOWN_EXTENSIONS):
                stem, _, extension = name.rpartition(".")
                extension = f"{found[stem]} and .{extension}" if stem in found else f".{extension}"
                found[stem] = shared.setdefault(extension, extension)
        for name in found.keys() & names:  # a file that really has no extension
            if is_file(os.path.join(self.root, folder, name)):
                del found[name]
        return found


def _is_there(path: str, remote: Remote, refusals: list[RefusedError]) -> bool:
    if has_extension(path, SHARD_EXTENSIONS) and ("{" in path or "*" in path):
        return True  # a pattern, which is looked at when it is expanded
    if not is_url(path):
        return is_file(path)
    require_support(path)
    return remote.is_there(path, refusals)
