"""The loader's saved state: a position, and what must be the same for it to mean anything."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Mapping
from typing import Any

from ..errors import InputError, require_version, whole_number
from ..processes.workers import call_in_a_fork
from ..puzzle import Puzzle
from ..puzzle.philox import MAX_EPOCH
from ..schedule import ListedSchedule, Schedule, WindowedSchedule
from ..sources.fingerprints import digest_of, from_version_1, is_of_one_store, same_data
from ..sources.snapshot import Snapshot
from ..sources.source import Source
from .setup import Setup

FORMAT_VERSION = 2
WINDOWED = "shard-windowed"


class FirstData:
    """The data as it was when the loader was made, which is how a resumed script has it again."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._snapshot = Snapshot([store.dataset for store in source.dataset_stores])

    @functools.cached_property
    def fingerprint(self) -> dict[str, Any]:
        def looking_back() -> dict[str, Any]:
            with self._snapshot.looking_back():
                return self.source.fingerprint()

        if not self._snapshot.has_changed:
            found = self.source.fingerprint()
        elif any(store.will_be_forked for store in self.source.dataset_stores):
            found = call_in_a_fork(looking_back)
        else:
            found = looking_back()
        return {"samples": len(self.source), **found}

    def describe_epoch(self, source: Source, schedule: Schedule, world_size: int) -> dict[str, Any]:
        """What an epoch has of its own. It is empty where that is just the first data."""
        if isinstance(schedule, ListedSchedule):
            listed = {"order": digest_of(schedule.indices), "rank": schedule.rank}
            return {"samples": schedule.dealing.size, **listed, "world_size": world_size}
        now, first = (_samples_of(each) for each in (source, self.source))
        return {} if now == first else now


def _samples_of(source: Source) -> dict[str, Any]:
    chosen = (step.indices for step in source.selections if step.chooser)
    return {"samples": len(source), "members": digest_of(*chosen)}


def require_same_epoch(before: Mapping[str, Any], now: Mapping[str, Any], first: int) -> None:
    """At the first resumed batch, of what `describe_epoch` gave. `first` counts the first data."""
    if "order" not in now and before != now:
        then, here = (side.get("samples", first) for side in (before, now))
        found = f"{then:,} samples, and it now has {here:,}"
        raise InputError(
            f"The state is from the middle of an epoch in which the dataset had "
            f"{'other samples than now' if then == here else found}. Before you iterate, bring "
            "the dataset to what it was in that epoch; or go on to the next with set_epoch."
        )
    if before.get("world_size") != now.get("world_size"):
        raise InputError(
            f"A sampler's epoch resumes only on the same ranks ({before.get('world_size')} in the "
            f"state, {now.get('world_size')} here); go on to the next epoch with set_epoch."
        )
    # A state holds the order of the rank that saved it, so that rank checks for all.
    if before.get("rank") == now.get("rank") and before != now:
        raise InputError(
            "The state is from the middle of an epoch, and the sampler now gives another order, so "
            "samples would be repeated and missed. Before you iterate, give the sampler the epoch "
            "and the generator's state that it had then; or go on to the next with set_epoch."
        )


def describe_run(setup: Setup, first: FirstData, schedule: Schedule) -> dict[str, Any]:
    source, planner = setup.source, setup.planner
    table = planner.permutations
    described = {
        "format_version": FORMAT_VERSION,
        "seed": planner.seed,
        "shuffle": schedule.shuffle,
        "puzzle": planner.puzzle.as_dict(),
        "permutations": "random"
        if table is None
        else {"count": len(table), "digest": digest_of(table)},
        "data": copy.deepcopy(first.fingerprint),
        "schedule": "global" if setup.options.sampler is None else "sampler",
    }
    if reading := source.pixel_options:
        described["reading"] = reading
    if isinstance(schedule, WindowedSchedule):
        described["schedule"] = WINDOWED
        described["shard_window"] = schedule.window
        described["world_size"] = schedule.dealing.world_size
        described["windows_all_shards"] = source.windows_plain_tars or not source.has_plain_tars
    return described


def windows_plain_tars(state: Any, source: Source) -> bool:
    """Whether the state shuffled by shard windows even the tars that are read in place.

    A state saved from a URL keeps its windowed order on a local copy. Version 1 also windowed
    plain tars where a list of paths named shards that are read whole beside them.
    """
    if not isinstance(state, Mapping) or not (
        "format_version" in state and isinstance(state.get("data"), Mapping)
    ):
        raise InputError("This is no JigsawLoader state; pass what state_dict() returned.")
    if state.get("schedule") != WINDOWED or not source.has_plain_tars:
        return False
    return bool(state.get("windows_all_shards", is_of_one_store(state["data"])))


def read_position(state: Mapping[str, Any], own: Mapping[str, Any]) -> tuple[int, int]:
    """The state's (epoch, position), if it is from a loader like the one that `own` describes."""
    if state["format_version"] == 1:
        state = _from_version_1(state, own)
    require_version("The state", state["format_version"], FORMAT_VERSION)
    with contextlib.suppress(KeyError, TypeError, ValueError):  # then it is shown as it is
        state = {**state, "puzzle": Puzzle(**state["puzzle"]).as_dict()}
    differences = [
        _both_sides(key, state.get(key), own.get(key))
        for key in ("seed", "shuffle", "puzzle", "permutations", "schedule", "reading")
        if state.get(key) != own.get(key)
    ]
    if not same_data(state.get("data"), own["data"]):
        differences.append(f"data set: {_how_data_differs(state.get('data'), own['data'])}")
    if differences:
        raise InputError(
            f"The state is from another loader, so it cannot give the rest of that epoch "
            f"({'; '.join(differences)}). Use the data and settings that it had, or start "
            "afresh without it."
        )
    epoch = whole_number("the state's epoch", state.get("epoch"), 0, MAX_EPOCH)
    samples = this_epoch(state).get("samples", own["data"]["samples"])
    samples = whole_number("the state's number of samples", samples, 1)
    position = whole_number("the state's position", state.get("position"), 0, samples - 1)
    for key in ("world_size", "shard_window") if position else ():
        require_same(key, state.get(key), own.get(key))
    return epoch, position


def this_epoch(state: Mapping[str, Any]) -> dict[str, Any]:
    """What `describe_epoch` gave for the epoch that the state is in the middle of."""
    if not isinstance(described := state.get("this_epoch", {}), Mapping):
        raise InputError("This is no JigsawLoader state; pass what state_dict() returned.")
    return dict(described)


def _from_version_1(state: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    upgraded = {**state, "format_version": 2, "data": from_version_1(state["data"], own["data"])}
    if "probes" not in state["data"]:  # a mixture, whose pixel options were in its fingerprint
        upgraded["reading"] = own.get("reading")
    return upgraded


def require_same(key: str, before: Any, now: Any) -> None:
    """For what decides the order of shards that are read whole, in the middle of an epoch."""
    if before != now:
        raise InputError(
            f"Shards that are read whole cannot resume in the middle of an epoch with another "
            f"{key} ({before} in the state, {now} here), since it decides the order. Use "
            f"{key}={before} until this epoch ends, or a state from the end of one."
        )


def _how_data_differs(theirs: Any, ours: Mapping[str, Any]) -> str:
    if theirs.get("samples") != ours["samples"]:
        return f"{theirs.get('samples')} samples in the state, {ours['samples']} here"
    if same_data(theirs, {key: ours[key] for key in ours if not key.endswith("probes")}):
        return f"both have {ours['samples']} samples, but those that were read have other content"
    return (
        f"both have {ours['samples']} samples, but their names or their order differ, or they are "
        'other subsets or mixtures. What 0.2.0 split by group_key="folder" needs "folder_path"'
    )


def _both_sides(key: str, theirs: Any, ours: Any) -> str:
    if key == "permutations":
        theirs, ours = (s.get("count") if isinstance(s, Mapping) else s for s in (theirs, ours))
        if theirs == ours:
            return f"permutations: both sets have {ours}, but not the same ones in the same order"
    if key == "puzzle" and isinstance(theirs, Mapping):
        defaults = vars(Puzzle())
        names = [name for name in {**ours, **theirs} if theirs.get(name) != ours.get(name)]
        theirs, ours = {**defaults, **theirs}, {**defaults, **ours}
        theirs, ours = (", ".join(f"{n}={side.get(n)!r}" for n in names) for side in (theirs, ours))
    return f"{key}: {theirs} in the state, {ours} here"
