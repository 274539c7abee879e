"""What this process may use of the machine, container limits included."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import platform
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

if TYPE_CHECKING:
    import torch

if sys.platform != "win32":
    import resource

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4  # from malloc.h


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for folder in _cgroup_folders("cpu"):
        quota = _fields(folder / "cpu.max") or (
            _fields(folder / "cpu.cfs_quota_us") + _fields(folder / "cpu.cfs_period_us")
        )
        if len(quota) == 2 and quota[0].isdigit():
            limits.append(math.ceil(int(quota[0]) / int(quota[1])))
    return max(1, min(limits))


def free_memory() -> int:
    """Bytes that can be taken without swapping or meeting a container's limit or `ulimit -v`."""
    room = [psutil.virtual_memory().available]
    if sys.platform == "linux" and (cap := resource.getrlimit(resource.RLIMIT_AS)[0]) > 0:
        room.append(cap - psutil.Process().memory_info().vms)
    for folder in _cgroup_folders("memory"):
        limit = _fields(folder / "memory.max") or _fields(folder / "memory.limit_in_bytes")
        used = _fields(folder / "memory.current") or _fields(folder / "memory.usage_in_bytes")
        if limit and limit[0].isdigit() and used:
            fields = _fields(folder / "memory.stat")
            stat = dict(zip(fields[::2], fields[1::2], strict=False))
            # The page cache counts as used, but gives way.
            reclaimable = sum(int(stat.get(key, 0)) for key in ("active_file", "inactive_file"))
            room.append(int(limit[0]) - max(0, int(used[0]) - reclaimable))
    return max(0, min(room))


def set_allocator(reuse_large_blocks: bool) -> None:
    """Have glibc keep blocks of a megabyte or more on its heap, which saves page faults, or else
    map each by itself, which keeps the heap from fragmenting. Either undoes the other."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**20)
        mallopt(_M_MMAP_MAX, 0 if reuse_large_blocks else 65536)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1 if reuse_large_blocks else 2**25)


def processor_name() -> str:
    with contextlib.suppress(OSError, KeyError):
        first = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
        info = {k.strip(): v.strip() for k, _, v in (x.partition(":") for x in first.splitlines())}
        return f"{info['model name']} (family {info['cpu family']}, model {info['model']})"
    return platform.processor() or platform.machine()


def describe_hardware(device: torch.device) -> str:
    import torch

    card = f"{torch.cuda.get_device_name(device)}, " if device.type == "cuda" else ""
    return f"{card}{usable_cores()} cores of {processor_name()}"


def number_from_environment(*names: str, default: int) -> int:
    """The first of these variables that holds a whole number."""
    texts = (os.environ.get(name, "") for name in names)
    return next((int(text) for text in texts if text.isdecimal()), default)


def spare_descriptors() -> int:
    """How many more files this process may have open."""
    if sys.platform == "win32":
        return 512
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit == resource.RLIM_INFINITY:
        return sys.maxsize
    with contextlib.suppress(OSError):  # counting them takes one
        return limit - psutil.Process().num_fds()
    return 0


def _cgroup_folders(controller: str) -> list[Path]:
    """This process's group and those above it, for cgroups of either version."""
    folders = []
    for line in _fields(_MEMBERSHIP):
        _, _, rest = line.partition(":")
        controllers, _, name = rest.partition(":")
        if not controllers or controller in controllers.split(","):
            root = _CGROUPS / controller if controllers else _CGROUPS
            group = Path(name.lstrip("/"))
            folders += [root / level for level in (group, *group.parents)]
    return folders


def _fields(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
