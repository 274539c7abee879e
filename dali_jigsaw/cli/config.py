"""`train --config`: a run's settings.json, or the same keys in TOML."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..storage.text import encoding_of, parse_nested
from ..training.keys import checked_settings

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def read_config(path: Path) -> dict[str, Any]:
    data = path.read_bytes()
    try:
        text = data.decode(encoding_of(data)).lstrip("\ufeff")
    except UnicodeError:
        raise InputError(f"{path} is no text, or mixes encodings; save it as UTF-8.") from None
    form = "JSON" if text.lstrip().startswith("{") or path.suffix == ".json" else "TOML"
    try:
        values = parse_nested(json.loads if form == "JSON" else tomllib.loads, text)
    except ValueError as error:
        raise InputError(f"{path} is not valid {form} ({error}); mend it.") from None
    return checked_settings(path, values)
