"""The processes that train together: one, or those that torchrun or srun started."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from ..errors import InputError, describe
from ..loader.placement import in_group, parse_device, resolve_device
from ..machine import slurm

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class DistContext:
    device: torch.device
    rank: int = 0
    world_size: int = 1
    host_group: Any = None  # a gloo group, so that agreeing on a number never waits for a GPU
    device_group: Any = None  # for gradients and buffers. None is the default group, for either
    owns_group: bool = False

    def on_device(self, name: torch.device | str | int | None) -> DistContext:
        device, group = resolve_device(parse_device(name)), None
        if device.type == "cuda":
            torch.cuda.set_device(device)
            if self.owns_group:
                self._require_a_card_each(device)
                group = dist.new_group(backend="nccl")
        return dataclasses.replace(self, device=device, device_group=group)

    def _require_a_card_each(self, device: torch.device) -> None:
        """By the card's UUID, since under SLURM each task may see its own card as number 0."""
        cards: list[Any] = [None] * self.world_size
        own = socket.gethostname(), str(torch.cuda.get_device_properties(device).uuid)
        dist.all_gather_object(cards, own, group=self.host_group)
        for rank, card in enumerate(cards):
            if (first := cards.index(card)) != rank:
                raise InputError(
                    f"Ranks {first} and {rank} would share one GPU of {card[0]}, which NCCL "
                    "refuses. Start at most one rank for each GPU, and give --device no number."
                )

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def all_reduce_sum(self, *values: float) -> list[float]:
        """Each value summed over the ranks."""
        sums = torch.tensor(values, dtype=torch.float64)
        if self.world_size > 1:
            dist.all_reduce(sums, group=self.host_group)
        return sums.tolist()

    def broadcast_from_main(self, get: Callable[[], _Value]) -> _Value:
        """What `get` returns or raises on the main rank, so that hosts need share no folder."""
        if self.world_size == 1:
            return get()
        box: list[Any] = [None]
        try:
            box[0] = get() if self.is_main else None
        except (OSError, ValueError) as error:
            box[0] = error
        dist.broadcast_object_list(box, src=0, group=self.host_group)
        if isinstance(box[0], Exception):
            raise box[0]
        return box[0]

    def broadcast_buffers(self, model: torch.nn.Module) -> None:
        """Give every rank the main rank's batch norm statistics, which are the ones saved."""
        if self.world_size > 1:
            for buffer in model.buffers():
                dist.broadcast(buffer, src=0, group=self.device_group)

    def say(self, message: str) -> None:
        if self.is_main:
            print(message, flush=True)


@contextlib.contextmanager
def distributed_context(from_slurm: bool) -> Iterator[DistContext]:
    """On the CPU as yet: a resumed run's device is in its checkpoint, which is sent first."""
    cpu = torch.device("cpu")
    if from_slurm and "RANK" not in os.environ:  # torchrun inside srun has formed the job already
        os.environ.update(slurm.job_variables())
    if not in_group() and ("RANK" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1"):
        yield DistContext(cpu)
        return
    ours = not in_group()
    try:
        if ours:
            dist.init_process_group("gloo")
        host_group = None if ours else dist.new_group(backend="gloo")
    except RuntimeError as error:
        place = f"{os.environ.get('MASTER_ADDR')}:{os.environ.get('MASTER_PORT')}"
        raise ConnectionError(
            f"The ranks cannot connect ({describe(error)[:300]}). Every host must reach {place}; "
            "and across hosts gloo often takes the wrong network, so set GLOO_SOCKET_IFNAME to the "
            "interface that joins them (`ip addr` lists them)."
        ) from error
    yield DistContext(cpu, dist.get_rank(), dist.get_world_size(), host_group, owns_group=ours)
    if ours:  # not after an error, when it could wait for ranks that are stuck in a collective
        dist.destroy_process_group()
