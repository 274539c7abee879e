"""Which rank this is, and which device and how many cores are its own."""

from __future__ import annotations

import os
import time
import warnings

import torch
import torch.distributed as dist

from .._system.machine import usable_cores
from ..native import driver

_MOST_DEFAULT_WORKERS = {"dali": 32, "torch": 16}  # each torch worker holds two batches
_SECONDS_FOR_OTHER_RANKS = 10.0


def in_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def resolve_ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if world_size == 1 and rank is None:
        return 0, 1
    if in_group():
        found = dist.get_rank(), dist.get_world_size()
    else:
        found = _from_environment("RANK", 0), _from_environment("WORLD_SIZE", 1)
    world_size = found[1] if world_size is None else world_size
    rank = found[0] if rank is None else rank
    if not 0 <= rank < world_size:
        raise ValueError(f"rank={rank} does not exist in world_size={world_size}; pass both.")
    return rank, world_size


def parse_device(device: torch.device | str | int | None) -> torch.device | None:
    try:
        if isinstance(device, int):
            return torch.device("cuda", device)
        return None if device is None else torch.device(device)
    except (RuntimeError, TypeError):
        raise ValueError(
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
            raise ValueError(f"This torch cannot use device={str(device)!r}; pass 'cpu'.") from None
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if count == 0 or (device.index or 0) >= count:
        raise ValueError(
            f"device={str(device)!r} was asked for, but torch sees {count} GPU(s); "
            "pass device='cpu', or see `dali-jigsaw doctor`."
        )
    if device.index is not None:
        return device
    # A device that the script has chosen wins; 0 is also what it is when nobody has.
    chosen = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    local_rank = _from_environment("LOCAL_RANK", _from_environment("SLURM_LOCALID", 0))
    return torch.device("cuda", chosen or local_rank % count)


def default_workers(backend: str) -> int:
    share = usable_cores() // max(1, _from_environment("LOCAL_WORLD_SIZE", 1))
    return min(max(1, share), _MOST_DEFAULT_WORKERS[backend])


def check_seeds_agree(rank: int, world_size: int, seed: int, kind: str) -> None:
    """Raise if another rank of the process group has another seed for its loader of this `kind`.

    Through the group's store and not a collective, which would hang if only some ranks iterate
    and would need a GPU under NCCL. A rank waits briefly for the others, and then goes on.
    """
    if world_size == 1 or not in_group() or (rank, world_size) != resolve_ranks(None, None):
        return
    store = dist.distributed_c10d._get_default_store()
    turn = store.add(f"dali_jigsaw/{kind}/turns/{rank}", 1)  # pairs up each rank's nth loader
    store.set(f"dali_jigsaw/{kind}/{turn}/{rank}", str(seed))
    deadline = time.monotonic() + _SECONDS_FOR_OTHER_RANKS
    for other in range(world_size) if rank == 0 else [0]:
        key = f"dali_jigsaw/{kind}/{turn}/{other}"
        while not (there := store.check([key])) and time.monotonic() < deadline:
            time.sleep(0.01)
        if there and (theirs := int(store.get(key))) != seed:
            raise ValueError(
                f"Rank {rank} has seed={seed}, but rank {other} has seed={theirs}, so they would "
                "repeat some samples and miss others; give every rank the same seed (each "
                "already gets its own puzzles)."
            )


def _from_environment(name: str, default: int) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else default
