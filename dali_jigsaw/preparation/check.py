"""Decode a whole data set, and report what it holds."""

from __future__ import annotations

import hashlib
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..advice.small_images import Size, advise
from ..display.progress import Progress
from ..errors import describe
from ..images.decode import open_header
from ..images.decoding import Decoding
from ..images.depth import DeepRange
from ..images.sample import Sample
from ..puzzle import Puzzle
from ..reading.sweep import sweep
from ..sources.options import SourceOptions
from ..sources.source import Source

_MOST_TINT = 4  # levels, which JPEG may give a grey picture
_COPIES_SHOWN = 5


class _Inspected(NamedTuple):
    kind: str
    size: tuple[int, int]
    ranges: list[DeepRange]
    is_grey_in_colour: bool
    digest: bytes


def check(source: Source, threads: int, resize: int) -> dict[str, Any]:
    bad = {name: failure.cause for name, failure in source.scan_report().damage.items()}
    deep: list[DeepRange] = []
    grey_in_colour = 0
    first_with: dict[bytes, int] = {}
    copies: list[tuple[int, int]] = []
    formats: Counter[str] = Counter()
    sizes = np.zeros((len(source), 2), np.int64)
    is_jpeg = np.zeros(len(source), bool)
    results = sweep(source, range(len(source)), _inspect, threads)
    for index, result in Progress(results, "Checking", len(source), unit="image", leave=False):
        if isinstance(result, Exception):
            bad[source.name(index)] = describe(result)
        else:
            formats[result.kind] += 1
            sizes[index], is_jpeg[index] = result.size, result.kind.startswith(("JPEG ", "MPO "))
            deep += result.ranges
            grey_in_colour += result.is_grey_in_colour
            if (first := first_with.setdefault(result.digest, index)) != index:
                copies.append((first, index))
    targets = source.class_table_if_clear().targets
    good = np.flatnonzero(sizes[:, 0])
    short_sides = sizes[good].min(axis=1).tolist()
    advise(list(map(Size, short_sides, is_jpeg[good])), Puzzle.for_size(max(3, resize)))
    by_area = good[np.argsort(sizes[good].prod(axis=1), kind="stable")].tolist()
    picks = zip(("smallest", "median", "largest"), (0, len(good) // 2, -1), strict=True)
    return {
        "format_version": 2,
        "samples": len(source),
        "readable": len(good),
        "classes": len(np.unique(targets[targets >= 0])),
        "formats": dict(formats.most_common()),
        "sizes": {
            label: {
                "name": source.name(by_area[at]),
                "width": int(sizes[by_area[at], 0]),
                "height": int(sizes[by_area[at], 1]),
            }
            for label, at in picks
            if by_area
        },
        "bad": bad,
        "stretched": sum(each.is_stretched for each in deep),
        "deep_range": [min(r.low for r in deep), max(r.high for r in deep)] if deep else None,
        "grey_in_colour": grey_in_colour,
        "copies": len(copies),
        "some_copies": [list(map(source.name, pair)) for pair in copies[:_COPIES_SHOWN]],
    }


def _inspect(sample: Sample, options: SourceOptions) -> _Inspected:
    kind, ranges = "pixels", list[DeepRange]()
    if isinstance(sample, bytes):
        header = open_header(sample)
        kind = f"{header.format} {header.mode}"
    with Decoding.of(options).open(sample, ranges) as image:
        some = np.asarray(image.resize((64, 64), Image.Resampling.NEAREST))
        is_grey_in_colour = some.ndim == 3 and np.ptp(some, axis=2).max() <= _MOST_TINT
        digest = hashlib.sha256(sample if isinstance(sample, bytes) else image.tobytes()).digest()
        return _Inspected(kind, image.size, ranges, bool(is_grey_in_colour), digest[:16])
