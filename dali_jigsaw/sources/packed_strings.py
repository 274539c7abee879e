"""Many paths or member names, in two flat arrays."""

from __future__ import annotations

import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator

import numpy as np

from ..errors import InputError
from ..storage.urls import is_http, is_url, join, redact


class PackedStrings:
    """NUL-terminated names, relative to `root` unless absolute.

    A list of strings would be copied page by page into each forked worker, as reading a Python
    object writes its reference count. These arrays are never written.
    """

    def __init__(self, packed: np.ndarray, root: str = "") -> None:
        self.packed = packed
        self.root = root
        step = 2**24  # in pieces, so that no mask as large as the names is made
        ends = [
            np.flatnonzero(packed[at : at + step] == 0) + (at + 1)
            for at in range(0, len(packed), step)
        ]
        self.starts = np.concatenate([np.zeros(1, np.int64), *ends])

    @classmethod
    def pack(cls, names: Iterable[str], root: str = "") -> PackedStrings:
        packed, names = bytearray(), iter(names)
        while some := list(itertools.islice(names, 4096)):
            joined = "\0".join(some) + "\0"
            if joined.count("\0") > len(some):
                name = next(name for name in some if "\0" in name)
                raise InputError(f"The path {redact(name)[:80]!r} holds a NUL character; mend it.")
            packed += os.fsencode(joined)
        return cls(np.frombuffer(packed, np.uint8), root)

    @property
    def has_urls(self) -> bool:
        return re.search(b"://", self.packed.data) is not None

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: int) -> str:
        return join(self.root, self.stored(index))

    def readings(self, index: int) -> list[str]:
        """The paths that a name may mean, the likelier first. Under an HTTP root a name is literal,
        but one with a percent sign may also have been quoted already."""
        name = self.stored(index)
        is_unclear = "%" in name and is_http(self.root) and not is_url(name)
        literal = [join(self.root, name.replace("%", "%25"))] if is_unclear else []
        return [*literal, join(self.root, name)]

    def stored(self, index: int) -> str:
        index = range(len(self))[index]
        return os.fsdecode(self.packed[self.starts[index] : self.starts[index + 1] - 1].tobytes())

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))

    def full(self) -> list[str]:
        """As `list(self)`, and much quicker."""
        names = os.fsdecode(self.packed.tobytes()).split("\0")[:-1]
        if os.sep != "/" or is_url(self.root) or self.has_urls:
            return [join(self.root, name) for name in names]
        root = os.path.join(self.root, "")
        return [name if name[:1] == "/" else root + name for name in names]

    def digest(self) -> str:
        """Of the names without the folders that they all share, so that data can be moved."""
        first = self.packed[: self.starts[1]].tobytes()
        shared = 0
        while (
            shared < len(first) - 1
            and (self.packed[self.starts[:-1] + shared] == first[shared]).all()
        ):
            shared += 1
        prefix = b"\0" + first[: first[:shared].replace(b"\\", b"/").rfind(b"/") + 1]
        digest = hashlib.sha256()
        for at in range(0, len(self), 2**16):
            part = self.packed[self.starts[at] : self.starts[min(at + 2**16, len(self))]]
            digest.update((b"\0" + part.tobytes()).replace(prefix, b"\0").replace(b"\\", b"/"))
        return digest.hexdigest()[:16]
