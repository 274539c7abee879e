"""A shard's file, whether it is on disk or at a URL."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._system import stalls
from ..._system.local_files import open_retrying
from ..._system.remote import Remote
from ..._system.retries import retrying
from ..._system.urls import is_url
from ..files import stamp_of
from ..options import SourceOptions
from .inflate import check_size


class Store:
    def __init__(self, options: SourceOptions) -> None:
        self.remote = Remote(options.storage_options)

    def stamp(self, path: str) -> tuple[int, ...]:
        """The file's size, and then what changes when it is rewritten or replaced."""
        if is_url(path):
            return self.remote.stamp(path)
        with stalls.watching(path):
            return retrying(stamp_of, path)

    def open(self, path: str, size: int) -> Any:
        return self.remote.open(path, size) if is_url(path) else open_retrying(path)

    def download(self, url: str, size: int, limit: int) -> np.ndarray:
        with self.remote.open(url, size) as file:
            check_size(file.size, limit)
            content = np.empty(file.size, np.uint8)
            file.readinto(content.data)
        return content
