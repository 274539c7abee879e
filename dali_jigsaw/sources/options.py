"""How to read data. `open_source`'s arguments, the flags and saved settings come from here."""

from __future__ import annotations

import argparse
import json
import math
import numbers
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import InputError, whole_number
from ..images.depth import ValueRange
from ..options import CheckedOptions, Flag, absolute_path, int_in_range, option
from ..storage.text import parse_nested
from ..storage.urls import redact
from .splits import split_key

DEFAULT_SHARD_BYTES = 2**31


def _key(name: str, value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise InputError(f"{name}={value!r} must be the name of a column, key or extension.")
    return value


def split_name(name: str, value: Any) -> str:
    is_a_name = isinstance(value, str | numbers.Integral) and not isinstance(value, bool)
    if not is_a_name or not str(value).strip():
        raise InputError(
            f'{name}={value!r} must be a split as the data has it, such as "train" or 0, or "all".'
        )
    return split_key(str(value))


def _patterns(name: str, value: Any) -> tuple[str, ...] | None:
    patterns: Any = [value] if isinstance(value, str | os.PathLike) else value
    if not isinstance(patterns, Collection) or not all(
        isinstance(each, str | os.PathLike) and os.fspath(each) for each in patterns
    ):
        raise InputError(f'{name}={value!r} must be a pattern such as "*_mask*", or several.')
    return tuple(os.fspath(each) for each in patterns) or None


def _value_range(name: str, value: Any) -> ValueRange:
    try:
        words = " ".join([value] if isinstance(value, str) else [f"{part}" for part in value])
        if words == "image":
            return "image"
        low, high = map(float, words.replace(",", " ").split())
    except (TypeError, ValueError):
        low = high = 0
    if not -math.inf < low < high < math.inf:
        raise InputError(f'{name}={value!r} must be (low, high) with low below high, or "image".')
    return low, high


def _bands(name: str, value: Any) -> tuple[int, ...]:
    if isinstance(value, str) or not isinstance(value, Collection) or len(value) != 3:
        raise InputError(f"{name}={value!r} must be three band numbers from 0, such as (3, 2, 1).")
    return tuple(whole_number(name, band, 0) for band in value)


def _storage_options(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):  # the value may be a secret, so it is not shown
        raise TypeError(f"{name} must be a dict, as fsspec takes it.")
    return _with_dicts(value)


def _with_dicts(value: Mapping[str, Any]) -> dict[str, Any]:
    """At every level, since clients such as botocore refuse other mappings."""
    return {k: _with_dicts(v) if isinstance(v, Mapping) else v for k, v in value.items()}


def _json(text: str) -> Any:
    try:
        return dict(parse_nested(json.loads, text))
    except (TypeError, ValueError):
        raise argparse.ArgumentTypeError('it must be JSON, such as {"anon": true}') from None


@dataclass(frozen=True, kw_only=True)
class SourceOptions(CheckedOptions):
    """`open_source` describes each of these."""

    root: str | None = option(
        None, absolute_path, Flag("the folder that a list's paths are under", metavar="DIR")
    )
    image_key: str | None = option(
        None, _key, Flag("the images' column, key or tar member extension", metavar="NAME")
    )
    label_key: str | None = option(None, _key, Flag("the same for the labels", metavar="NAME"))
    split: str | None = option(
        None,
        split_name,
        Flag(
            "which to take of data that holds several, such as train or 0; or all", metavar="NAME"
        ),
    )
    exclude: tuple[str, ...] | None = option(
        None,
        _patterns,
        Flag("leave out the files that match; it may be repeated", metavar="PATTERN", repeats=True),
    )
    group_key: str | None = option(
        None,
        _key,
        Flag(
            "what a split keeps together, such as a patient: a column, folder or folder_path",
            metavar="NAME",
            fixed_on_resume=True,
        ),
    )
    value_range: ValueRange = option(
        None,
        _value_range,
        Flag(
            "for 16-bit, 32-bit and float images: LOW HIGH to map to 0-255, or the word image for "
            "each one's own range",
            metavar="X",
            several=True,
        ),
    )
    bands: tuple[int, ...] | None = option(
        None, _bands, Flag("the bands to use as RGB, from 0", int, metavar=("R", "G", "B"))
    )
    draft: bool = option(False, flag=Flag("decode large JPEGs at 1/2, 1/4 or 1/8 size", bool))
    storage_options: dict[str, Any] | None = option(
        None,
        _storage_options,
        Flag("for a URL, as fsspec takes them; never saved", _json, metavar="JSON"),
    )
    max_shard_bytes: int = option(
        DEFAULT_SHARD_BYTES,
        int_in_range(1),
        Flag("refuse a shard that takes more memory than this (default 2 GiB)", int),
    )
    # For a stored run, which keeps its samples: without the rules that 0.2.0 did not have.
    rules_of_0_2: bool = False

    def __repr__(self) -> str:
        public = vars(self) | {"root": self.root and redact(self.root), "storage_options": ...}
        return f"SourceOptions({', '.join(f'{k}={v!r}' for k, v in public.items())})"

    def of_pixels(self) -> dict[str, Any]:
        """Those that are set and that change pixels, as JSON has them."""
        chosen = {
            name: getattr(self, name) for name in ("image_key", "value_range", "bands", "draft")
        }
        return json.loads(json.dumps({name: value for name, value in chosen.items() if value}))


def with_groups_of_0_2(settings: dict[str, Any]) -> dict[str, Any]:
    """What 0.2.0 called "folder" is "folder_path"."""
    is_by_folder = settings.get("group_key") == "folder"
    return settings | {"group_key": "folder_path"} if is_by_folder else settings
