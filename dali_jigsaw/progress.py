"""A progress bar that leaves nothing behind."""

from __future__ import annotations

import threading
from typing import Any

from tqdm import tqdm


class Progress(tqdm):
    """tqdm without its monitor thread and its semaphore, and silent unless on a terminal."""

    monitor_interval = 0

    def __init__(self, *args: Any, disable: bool | None = None, **options: Any) -> None:
        super().__init__(*args, disable=disable, dynamic_ncols=True, **options)


Progress.set_lock(threading.RLock())
