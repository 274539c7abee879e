"""A user's dataset, and the processes that run it."""

import contextlib

import psutil


class Calling:
    def __init__(self, function, size=23):
        self.function, self.size = function, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.function(index)


def worker_processes():
    """The ids of this process's living children, but for multiprocessing's own."""
    found = set()
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.NoSuchProcess):
            is_alive = child.status() != psutil.STATUS_ZOMBIE
            if is_alive and "resource_tracker" not in " ".join(child.cmdline()):
                found.add(child.pid)
    return found
