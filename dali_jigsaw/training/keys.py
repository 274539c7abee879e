"""Check settings that come by name: from a config file, or as `train`'s keywords."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Collection, Mapping
from typing import Any

from ..errors import InputError, require_version
from ..puzzle import Puzzle
from ..sources.options import with_groups_of_0_2
from .settings import FLAGS, SETTINGS_VERSION

_PUZZLE_KEYS = [*(field.name for field in dataclasses.fields(Puzzle)), "image_size"]
_KEYS_OF_ARGUMENTS = {field.name: key for key, field in FLAGS.items()}  # as num_workers: workers


def checked_settings(where: object, given: Any) -> dict[str, Any]:
    """None means the default, as a missing key does."""
    puzzle = given.get("puzzle") or {} if isinstance(given, Mapping) else None
    if isinstance(puzzle, Puzzle):  # in which no scale is the default, and so is no choice
        puzzle = {name: value for name, value in vars(puzzle).items() if name != "scale" or value}
    if not isinstance(puzzle, Mapping):
        raise InputError(f"{where} must have settings by name, and so must its puzzle.")
    values = {**given, "puzzle": dict(puzzle)}
    if (version := values.pop("format_version", SETTINGS_VERSION)) == 1:
        values, version = with_groups_of_0_2(values), SETTINGS_VERSION
    require_version(where, version, SETTINGS_VERSION)
    _require_known(where, values, [*FLAGS, "puzzle"], "")
    _require_known(where, puzzle, _PUZZLE_KEYS, "puzzle.")
    values = {key: value for key, value in values.items() if value is not None}
    try:
        for key in values.keys() & FLAGS.keys():
            if check := FLAGS[key].metadata["check"]:
                check(key, values[key])
    except (TypeError, InputError) as error:
        raise InputError(f"{where}: {error}") from None
    return values


def _require_known(
    where: object, values: Mapping[str, Any], known: Collection[str], at: str
) -> None:
    for key in (key for key in values if key not in known):
        meant = _KEYS_OF_ARGUMENTS.get(key, key).replace("-", "_")
        near = difflib.get_close_matches(meant, known, 1)
        remedy = f"did you mean {near[0]!r}?" if near else f"the keys are {', '.join(known)}."
        if key in _PUZZLE_KEYS:
            remedy = "it belongs under puzzle."
        raise InputError(f"{where} has the unknown key {at + key!r}; {remedy}")
