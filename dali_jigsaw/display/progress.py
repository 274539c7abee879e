"""A progress bar that leaves nothing behind."""

from __future__ import annotations

import threading
from typing import Any

from tqdm import tqdm


class Progress(tqdm):
    """tqdm without its monitor thread and its semaphore, and silent unless on a terminal."""

    monitor_interval = 0

    def __init__(self, *args: Any, **options: Any) -> None:
        options = {"disable": None, "dynamic_ncols": True, **options}
        super().__init__(*args, **options)


Progress.set_lock(threading.RLock())
