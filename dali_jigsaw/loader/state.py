"""The loader's saved state: a position, and what must be the same for it to mean anything."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Mapping
from typing import Any

from ..errors import InputError, require_version, whole_number
from ..puzzle import Puzzle
from ..puzzle.philox import MAX_EPOCH
from ..puzzle.plan import Planner
from ..schedule import Schedule, WindowedSchedule
from ..sources.fingerprints import digest_of, from_version_1, is_of_one_store, same_data
from ..sources.source import Source

FORMAT_VERSION = 2
WINDOWED = "shard-windowed"


def describe_run(
    source: Source, fingerprint: Mapping[str, Any], planner: Planner, schedule: Schedule
) -> dict[str, Any]:
    table = planner.permutations
    described = {
        "format_version": FORMAT_VERSION,
        "seed": planner.seed,
        "shuffle": schedule.shuffle,
        "puzzle": planner.puzzle.as_dict(),
        "permutations": "random"
        if table is None
        else {"count": len(table), "digest": digest_of(table)},
        "data": {"samples": schedule.dealing.size, **copy.deepcopy(fingerprint)},
        "schedule": "global",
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
    position = whole_number(
        "the state's position", state.get("position"), 0, own["data"]["samples"] - 1
    )
    for key in ("world_size", "shard_window") if position else ():
        require_same(key, state.get(key), own.get(key))
    return epoch, position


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
        "other subsets or mixtures"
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
