"""`train --config`: a run's settings.json, or the same keys in TOML."""

from __future__ import annotations

import dataclasses
import difflib
import json
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from .._system.text import encoding_of, parse_nested
from ..errors import require_version
from ..options.training import FLAGS, SETTINGS_VERSION
from ..puzzle import Puzzle

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_PUZZLE_KEYS = [*(field.name for field in dataclasses.fields(Puzzle)), "image_size"]


def read_config(path: Path) -> dict[str, Any]:
    """A null means the default, as a missing key does."""
    data = path.read_bytes()
    text = data.decode(encoding_of(data)).lstrip("\ufeff")
    form = "JSON" if text.lstrip().startswith("{") or path.suffix == ".json" else "TOML"
    try:
        values = parse_nested(json.loads if form == "JSON" else tomllib.loads, text)
    except ValueError as error:
        raise ValueError(f"{path} is not valid {form} ({error}); mend it.") from None
    if not isinstance(values, dict) or not isinstance(values.get("puzzle") or {}, dict):
        raise ValueError(f"{path} must have settings by name, and so must its puzzle.")
    require_version(path, values.pop("format_version", SETTINGS_VERSION), SETTINGS_VERSION)
    _require_known(path, values, [*FLAGS, "puzzle"], "")
    _require_known(path, values.get("puzzle") or {}, _PUZZLE_KEYS, "puzzle.")
    values = {key: value for key, value in values.items() if value is not None}
    try:
        for key in values.keys() & FLAGS.keys():
            if check := FLAGS[key].metadata["check"]:
                check(key, values[key])
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None
    return values


def _require_known(path: Path, values: Mapping[str, Any], known: Collection[str], at: str) -> None:
    for key in (key for key in values if key not in known):
        near = difflib.get_close_matches(key.replace("-", "_"), known, 1)
        remedy = f"did you mean {near[0]!r}?" if near else f"the keys are {', '.join(known)}."
        if key in _PUZZLE_KEYS:
            remedy = "it belongs under puzzle."
        raise ValueError(f"{path} has the unknown key {at + key!r}; {remedy}")
