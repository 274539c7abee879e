"""`train --config`: a run's settings.json, or the same keys in TOML."""

from __future__ import annotations

import argparse
import dataclasses
import difflib
import json
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from .._system.text import encoding_of
from ..options.training import SETTINGS_VERSION
from ..puzzle import Puzzle
from ..puzzle.overrides import SET_BY_IMAGE_SIZE

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_PUZZLE_KEYS = [*(field.name for field in dataclasses.fields(Puzzle)), "image_size"]
_KINDS: dict[Any, tuple[tuple[type, ...], str]] = {  # by a flag's type
    int: ((int,), "a whole number"),
    float: ((int, float), "a number"),
    bool: ((bool,), "true or false"),
    None: ((str,), "text"),
}


def read_config(path: Path, flags: Mapping[str, argparse.Action]) -> dict[str, Any]:
    """`flags` are by key. A null means the default, as a missing key does."""
    data = path.read_bytes()
    text = data.decode(encoding_of(data)).lstrip("\ufeff")
    form = "JSON" if text.lstrip().startswith("{") or path.suffix == ".json" else "TOML"
    try:
        values = json.loads(text) if form == "JSON" else tomllib.loads(text)
    except ValueError as error:
        raise ValueError(f"{path} is not valid {form} ({error}); mend it.") from None
    if not isinstance(values, dict) or not isinstance(values.get("puzzle") or {}, dict):
        raise ValueError(f"{path} must have settings by name, and so must its puzzle.")
    if (version := values.pop("format_version", SETTINGS_VERSION)) != SETTINGS_VERSION:
        raise ValueError(
            f"{path} has format version {version!r}, and this release reads version "
            f"{SETTINGS_VERSION}; upgrade dali_jigsaw."
        )
    _require_known(path, values, [*flags, "puzzle"], "")
    _require_known(path, values.get("puzzle") or {}, _PUZZLE_KEYS, "puzzle.")
    values = {key: value for key, value in values.items() if value is not None}
    for key in values.keys() & flags.keys():
        values[key] = _checked(path, key, values[key], flags[key])
    return values


def overlaid(config: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that were given win, also over keys that say the same in another way."""
    lengths = {"epochs", "steps"} if {"epochs", "steps"} & given.keys() else ()
    sizes = SET_BY_IMAGE_SIZE if "image_size" in given["puzzle"] else ()
    puzzle = {key: value for key, value in config.get("puzzle", {}).items() if key not in sizes}
    kept = {key: value for key, value in config.items() if key not in lengths}
    return {**kept, **given, "puzzle": puzzle | given["puzzle"]}


def _require_known(path: Path, values: Mapping[str, Any], known: Collection[str], at: str) -> None:
    for key in (key for key in values if key not in known):
        near = difflib.get_close_matches(key.replace("-", "_"), known, 1)
        remedy = f"did you mean {near[0]!r}?" if near else f"the keys are {', '.join(known)}."
        if key in _PUZZLE_KEYS:
            remedy = "it belongs under puzzle."
        raise ValueError(f"{path} has the unknown key {at + key!r}; {remedy}")


def _checked(path: Path, key: str, value: Any, flag: argparse.Action) -> Any:
    if key == "permutations" and type(value) is int:
        return str(value)
    kind = bool if flag.nargs == 0 else None if flag.type is str else flag.type
    if kind in _KINDS and flag.nargs != "+":  # any other is checked by the option that takes it
        types, wanted = _KINDS[kind]
        if type(value) not in types:
            raise ValueError(f"{path}: {key} = {value!r} must be {wanted}.")
    if flag.choices and value not in flag.choices:
        raise ValueError(f"{path}: {key} = {value!r} must be one of {', '.join(flag.choices)}.")
    return value
