"""Decode a whole data set, and report what it holds."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from .._system.progress import Progress
from ..errors import describe
from ..images.decode import open_header
from ..images.decoding import Decoding
from ..images.sample import Sample
from ..reading.sweep import sweep
from ..reading.upscaling import warn_if_scaled_up
from ..sources.options import SourceOptions
from ..sources.source import Source


def check(source: Source, threads: int, resize: int) -> dict[str, Any]:
    bad = dict(source.scan_report().damage)
    lossy: dict[str, str] = {}
    formats: Counter[str] = Counter()
    sizes = np.zeros((len(source), 2), np.int64)
    results = sweep(source, range(len(source)), _inspect, threads)
    for index, result in Progress(results, "Checking", len(source), unit="image", leave=False):
        if isinstance(result, Exception):
            bad[source.name(index)] = describe(result)
        else:
            formats[result[0]] += 1
            sizes[index] = result[1]
            if result[2]:
                lossy[source.name(index)] = "; and ".join(result[2])
    targets = source.class_table_if_clear().targets
    good = np.flatnonzero(sizes[:, 0])
    warn_if_scaled_up(sizes[good].min(axis=1).tolist(), resize)
    by_area = good[np.argsort(sizes[good].prod(axis=1), kind="stable")].tolist()
    picks = zip(("smallest", "median", "largest"), (0, len(good) // 2, -1), strict=True)
    return {
        "format_version": 1,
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
        "lossy": lossy,
        "unsupported": sorted(source.scan_report().unsupported),
    }


def _inspect(
    sample: Sample, options: SourceOptions, warnings: list[str]
) -> tuple[str, tuple[int, int], list[str]]:
    """The notes go in the report, which lists them all, and so are not warned of."""
    kind, notes = "pixels", list[str]()
    if isinstance(sample, bytes):
        header = open_header(sample)
        kind = f"{header.format} {header.mode}"
    with Decoding.of(options).open(sample, notes) as image:
        return kind, image.size, notes
