"""Check that the ranks of a process group deal out the same epoch, and all take their share."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from ..errors import InputError
from ..schedule import Schedule
from ..sources.fingerprints import digest_of, same_data
from ..sources.source import Source
from .placement import in_own_group, resolve_ranks
from .sharing import CHOOSE

_SECONDS_FOR_OTHER_RANKS = 10.0
_SECONDS_AFTER_AN_EPOCH = 60.0


def describe_for_ranks(source: Source, schedule: Schedule) -> dict[str, Any]:
    dealing = schedule.dealing
    # A dataset's samples may be slow to make, or random, so only its length is compared.
    data = {} if source.runs_user_code else source.fingerprint()
    return {
        "data": {"samples": len(source), **data},
        "settings": {
            "seed": schedule.seed,
            "batch_size": dealing.batch_size,
            "drop_last": dealing.drop_last,
            "reading": source.pixel_options,
        },
        "first": source.name(0),
        "damage": ", ".join(list(source.scan_report().damage)[:3]),
    }


def check_ranks_agree(
    ranks: tuple[int, int], kind: str, describe: Callable[[], dict[str, Any]]
) -> None:
    """Raise if another rank's loader of this `kind` is described otherwise.

    Through the group's store and not a collective, which would hang if only some ranks iterate
    and would need a GPU under NCCL. A rank waits briefly for the others, and then goes on: one that
    comes later still finds rank 0's description.
    """
    rank, world_size = ranks
    if (store := _store_of(ranks)) is None:
        return
    ours = describe()
    store.add(f"{_loader_key(kind, ours)}/begun/{rank}", 1)
    turn = store.add(f"dali_jigsaw/{kind}/turns/{rank}", 1)  # pairs up each rank's nth loader
    keys = [f"dali_jigsaw/{kind}/{turn}/{other}" for other in range(world_size)]
    store.set(keys[rank], json.dumps(ours))
    deadline = time.monotonic() + _SECONDS_FOR_OTHER_RANKS
    for other in range(1, world_size) if rank == 0 else [0]:
        while not (there := store.check([keys[other]])) and time.monotonic() < deadline:
            time.sleep(0.01)
        if there:
            _compare(rank, ours, other, json.loads(store.get(keys[other])))


def require_other_ranks(
    ranks: tuple[int, int], kind: str, describe: Callable[[], dict[str, Any]]
) -> None:
    """At the end of a loader's first epoch: raise if no other rank has begun one like it."""
    rank, world_size = ranks
    if (store := _store_of(ranks)) is None:
        return
    key = _loader_key(kind, describe())
    ended = store.add(f"{key}/ended/{rank}", 1)  # a script may make such a loader again and again
    others = [f"{key}/begun/{other}" for other in range(world_size) if other != rank]
    deadline = time.monotonic() + _SECONDS_AFTER_AN_EPOCH
    while not any(store.add(other, 0) >= ended for other in others):
        if time.monotonic() > deadline:
            raise InputError(
                f"Rank {rank} has come to the end of its share of an epoch, which is 1 in "
                f"{world_size} samples, and after {_SECONDS_AFTER_AN_EPOCH:g} seconds no other "
                f"rank has begun it. So a result from it would be partial. {CHOOSE}"
            )
        time.sleep(0.05)


def _store_of(ranks: tuple[int, int]) -> Any:
    """The process group's, if these are its ranks and there are several."""
    if ranks[1] == 1 or not in_own_group() or ranks != resolve_ranks(None, None):
        return None
    return dist.distributed_c10d._get_default_store()


def _loader_key(kind: str, described: dict[str, Any]) -> str:
    return f"dali_jigsaw/{kind}/{digest_of(described['data']['samples'], described['settings'])}"


def _compare(rank: int, ours: dict[str, Any], other: int, theirs: dict[str, Any]) -> None:
    outcome = "so they would repeat some samples and miss others"
    if not same_data(theirs["data"], ours["data"]):
        raise InputError(
            f"The ranks see different data, {outcome}: rank {rank} has {_data(ours)}, and rank "
            f"{other} has {_data(theirs)}. Give every host the same files, or pass world_size=1 "
            "to a loader that is one rank's own."
        )
    for name, value in ours["settings"].items():
        if theirs["settings"][name] != value:
            note = " (each already gets its own puzzles)" if name == "seed" else ""
            raise InputError(
                f"Rank {rank} has {name}={value}, but rank {other} has "
                f"{name}={theirs['settings'][name]}, {outcome}; give every rank the same{note}."
            )


def _data(described: dict[str, Any]) -> str:
    data, damage = described["data"], described["damage"]
    lost = f"; it could not read {damage}" if damage else ""
    return f"{data['samples']} samples (the first is {described['first']}{lost})"
