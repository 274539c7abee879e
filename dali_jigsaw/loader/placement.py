"""Which rank this is, and which device and how many cores are its own."""

from __future__ import annotations

import functools
import os
import warnings
from typing import Any

import torch
import torch.distributed as dist

from ..errors import InputError
from ..machine import slurm
from ..machine.resources import number_from_environment, usable_cores
from ..operator import driver

_MOST_THREADS, _MOST_PROCESSES = 32, 16  # by default; each process holds two batches


class RankAndDevice:
    """A loader's ranks and device. They settle at its first batch, and then change only in another
    process, or when a process group appears: Lightning forms one long after a script's `peek()`."""

    def __init__(self, rank: int | None, world_size: int | None, device: torch.device | None):
        self._given = rank, world_size, device
        self._process, self._group = os.getpid(), _group_identity()
        self._ranks: tuple[int, int] | None = None
        self._device: torch.device | None = None
        if rank is not None and world_size is not None:
            resolve_ranks(rank, world_size)

    @property
    def ranks(self) -> tuple[int, int]:
        self._follow()
        return self._ranks or resolve_ranks(*self._given[:2])

    @property
    def device(self) -> torch.device:
        self._follow()
        self._device = self._device or resolve_device(self._given[2])
        return self._device

    def settle(self) -> bool:
        """Returns whether the ranks were not settled yet."""
        self._follow()
        if self._ranks:
            return False
        self._ranks = self.ranks
        if self._given[1] is None and self._ranks[1] == 1 and slurm.task_count() > 1:
            _warn_of_independent_tasks()
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        return RankAndDevice, self._given

    def _follow(self) -> None:
        process, group = os.getpid(), _group_identity()
        if process != self._process or group not in (None, self._group):
            self._process, self._group, self._ranks, self._device = process, group, None, None


def in_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def in_own_group() -> bool:
    """Not in one that was inherited by a fork, whose connections are the parent's."""
    return in_group() and _group_identity() not in _inherited_groups


def resolve_ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if world_size == 1 and rank is None:
        return 0, 1
    if in_group():
        found = dist.get_rank(), dist.get_world_size()
    else:
        size = number_from_environment("WORLD_SIZE", default=1)
        # Lightning's launcher sets no RANK, but only these two.
        node, local = (number_from_environment(n, default=0) for n in ("NODE_RANK", "LOCAL_RANK"))
        launched = node * ranks_on_this_host() + local if size > 1 else 0
        found = number_from_environment("RANK", default=launched), size
    world_size = found[1] if world_size is None else world_size
    rank = found[0] if rank is None else rank
    if not 0 <= rank < world_size:
        raise InputError(f"rank={rank} does not exist in world_size={world_size}; pass both.")
    return rank, world_size


def ranks_on_this_host() -> int:
    """torchrun sets LOCAL_WORLD_SIZE. Other launchers set only LOCAL_RANK, so we take a count
    that fits it: one rank for each GPU, or else the most that this host can have."""
    if "LOCAL_WORLD_SIZE" in os.environ or "LOCAL_RANK" not in os.environ:
        return max(1, number_from_environment("LOCAL_WORLD_SIZE", default=1))
    size = dist.get_world_size() if in_group() else number_from_environment("WORLD_SIZE", default=1)
    node, local = (number_from_environment(n, default=0) for n in ("NODE_RANK", "LOCAL_RANK"))
    fitting = [n for n in range(local + 1, size // (node + 1) + 1) if size % n == 0]
    if in_group():
        fitting = [n for n in fitting if dist.get_rank() % n == local]
    return next((n for n in fitting if n == torch.cuda.device_count()), max(fitting, default=1))


def parse_device(device: torch.device | str | int | None) -> torch.device | None:
    try:
        if isinstance(device, int):
            return torch.device("cuda", device)
        return None if device is None else torch.device(device)
    except (RuntimeError, TypeError):
        raise InputError(
            f"device={device!r} is no device; use 'cpu', 'cuda' or 'cuda:N'."
        ) from None


def resolve_device(device: torch.device | None) -> torch.device:
    if device is None:
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        if device.type == "cpu" and driver.card_count():
            warnings.warn(
                f"This machine has a GPU, but {driver.why_torch_has_no_gpu()}. Running on the "
                "CPU; pass device='cpu' to silence this.",
                stacklevel=2,
            )
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda":
        try:
            return torch.empty(0, device=device).device
        except (RuntimeError, AssertionError, ImportError):
            raise InputError(f"This torch cannot use device={str(device)!r}; pass 'cpu'.") from None
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if count == 0 or (device.index or 0) >= count:
        raise InputError(
            f"device={str(device)!r} was asked for, but torch sees {count} GPU(s); "
            "pass device='cpu', or see `dali-jigsaw doctor`."
        )
    if device.index is not None:
        return device
    # A device that the script has chosen wins; 0 is also what it is when nobody has.
    chosen = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    local_rank = number_from_environment("LOCAL_RANK", "SLURM_LOCALID", default=0)
    return torch.device("cuda", chosen or local_rank % count)


def default_workers(are_processes: bool) -> int:
    share = usable_cores() // ranks_on_this_host()
    if "LOCAL_WORLD_SIZE" not in os.environ and (cores := slurm.cores_of_this_task()):
        share = min(usable_cores(), cores)
    return min(max(1, share), _MOST_PROCESSES if are_processes else _MOST_THREADS)


def _group_identity() -> tuple[int, ...] | None:
    return (id(dist.group.WORLD), dist.get_rank(), dist.get_world_size()) if in_group() else None


_inherited_groups: list[tuple[int, ...] | None] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _inherited_groups.append(_group_identity()))


@functools.cache
def _warn_of_independent_tasks() -> None:
    warnings.warn(
        f"This is one of {slurm.task_count()} SLURM tasks, but there is no process group, so each "
        "task loads the whole epoch by itself. To divide it, pass `train --slurm`, or call "
        "torch.distributed.init_process_group; if they are meant to be independent, pass "
        "world_size=1.",
        stacklevel=2,
    )
