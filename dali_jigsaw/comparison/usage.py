"""What a process and its children are using."""

from __future__ import annotations

import contextlib
import time

import psutil
import torch


def tree_memory(pid: int) -> int:
    """Bytes held by a process and its children. What they share counts once; mapped libraries,
    which every contender shares with the others, do not count."""
    total = 0
    for process in _tree(pid):
        with contextlib.suppress(psutil.Error):
            try:
                with open(f"/proc/{process.pid}/smaps_rollup") as lines:
                    total += sum(
                        1024 * int(x.split()[1])
                        for x in lines
                        if x.startswith(("Pss_Anon", "Pss_Shmem"))
                    )
            except OSError:
                total += process.memory_info().rss
    return total


def _tree(pid: int | None) -> list[psutil.Process]:
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return []


def tree_cpu(pid: int | None = None) -> float:
    """Children that have ended count too, as a DataLoader's workers do after each epoch."""
    total = 0.0
    for process in _tree(pid):
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def wait_until_idle(pid: int) -> None:
    """A loader goes on prefetching after its turn, which would slow the next contender's."""
    before = -1.0
    for _ in range(1200):
        if (now := tree_cpu(pid)) - before < 0.015:
            return
        before = now
        time.sleep(0.1)


def gpu_memory_in_use() -> int | None:
    """Of the whole current card, since DALI's memory is not torch's. Neither gives any back."""
    if not torch.cuda.is_initialized():
        return None
    free, total = torch.cuda.mem_get_info()
    return total - free
