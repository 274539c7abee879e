"""Filling the caches, reading them, and what colour jitter costs once decode is out of the way."""

from __future__ import annotations

import itertools
import os
import shutil
import statistics
import textwrap
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dali_jigsaw import JigsawLoader, Puzzle
from dali_jigsaw.comparison.timing import Batches, Contender, Taken, ratio
from dali_jigsaw.machine.resources import processor_name

from .bench import OURS, THREADS, Bench, ours, rate
from .floors import decode_alone
from .report import fill, markdown

JITTERED = Puzzle(tile_color_jitter=(0.4, 0.4, 0.4, 0.2))
_IMAGES, _READERS, _WARM_BATCH = 1000, 16, 50
_SECOND_RUN = "a second run's first epoch ÷ DALI's decode alone"

_Row = tuple[str, str, str, float]  # what is compared, the two speeds, and their ratio


def caches(bench: Bench) -> str:
    rows = [*_single_epochs(bench), *_warm(bench)]
    gain = next(row[3] for row in rows if row[0] == _SECOND_RUN)
    summary = (
        'With [`cache="disk"`](docs/data.md#the-cache), which outlives the run, the next '
        f"run's first epoch is **{gain:.1f}× as fast as JPEG decode alone**, start-up included, "
        f"from the page cache on {processor_name()}."
    )
    fill(bench.docs.parent / "README.md", "disk", textwrap.fill(summary, 100))
    table = [[*row[:3], f"{row[3]:.2f}×"] for row in rows]
    return markdown(["", "images/s", "against", "ratio"], table)


def _warm(bench: Bench) -> list[_Row]:
    warm = partial(ours, bench.data, batch_size=_WARM_BATCH)
    timings = bench.race(
        {
            "memory": warm(cache="memory"),
            "disk": warm(cache="disk", cache_dir=bench.scratch / "warm"),
            "jitter": warm(cache="memory", puzzle=JITTERED),
            "fill_": Contender(_filling_tiles),
        }
    )
    pairs = {
        "a warm disk cache, in the page cache ÷ a warm memory cache": ("disk", "memory"),
        "a warm memory cache with `tile_color_jitter` ÷ without": ("jitter", "memory"),
        "a warm memory cache ÷ `fill_` of the same tiles": ("memory", "fill_"),
    }
    return [
        (name, rate(timings[top]), rate(timings[bottom]), ratio(timings[top], timings[bottom]))
        for name, (top, bottom) in pairs.items()
    ]


def _filling_tiles() -> Batches:
    """Of as many batches in turn as the loader has under way."""
    torch.set_num_threads(THREADS)
    for tiles in itertools.cycle(torch.empty(4, _WARM_BATCH, 9, 3, 64, 64)):
        yield Taken(len(tiles.fill_(1.5)))


def _single_epochs(bench: Bench) -> list[_Row]:
    """They take turns. A first epoch is timed from the making of its loader."""
    data, cache_dir = bench.scratch / "copies", bench.scratch / "cache"
    data.mkdir()  # links to one file would share an entry
    for number, path in zip(range(_IMAGES), itertools.cycle(bench.paths)):
        shutil.copy(path, data / f"{number}.jpg")
    on_disk = partial(_epoch, data, cache="disk", cache_dir=cache_dir)
    decodes = decode_alone(bench.paths, _WARM_BATCH, THREADS)
    next(decodes)
    found: dict[str, list[float]] = {}

    def time_it(name: str, work: Callable[[], float]) -> None:
        found.setdefault(name, []).append(_IMAGES / work())

    for _ in range(bench.rounds):
        shutil.rmtree(cache_dir, ignore_errors=True)
        time_it("decode", partial(_seconds, itertools.islice(decodes, _IMAGES // _WARM_BATCH)))
        time_it("memory", partial(_epoch, data, cache="memory"))
        time_it("disk", on_disk)
        time_it("again", on_disk)
        entries = list(cache_dir.glob("*/??/*"))
        time_it("cold", partial(_cold_epoch, data, cache_dir, entries))
        _drop_pages(entries)
        time_it("pread", partial(_read_plainly, entries))
    pairs = {
        "the memory cache's first epoch ÷ DALI's decode alone": ("memory", "decode"),
        "the disk cache's first epoch ÷ DALI's decode alone": ("disk", "decode"),
        _SECOND_RUN: ("again", "decode"),
        f"a disk cache with its pages dropped ÷ `pread` of its files on {_READERS} threads": (
            "cold",
            "pread",
        ),
    }
    speeds = {name: statistics.median(rates) for name, rates in found.items()}
    return [
        (name, f"{speeds[top]:,.0f}", f"{speeds[bottom]:,.0f}", speeds[top] / speeds[bottom])
        for name, (top, bottom) in pairs.items()
    ]


def _epoch(data: Path, **options: Any) -> float:
    start = time.perf_counter()
    with JigsawLoader(data, **{**OURS, "batch_size": _WARM_BATCH}, **options) as loader:
        _seconds(loader)
        return time.perf_counter() - start


def _cold_epoch(data: Path, cache_dir: Path, entries: list[Path]) -> float:
    """Of a loader that is running. Its jump to another epoch drops what it had prefetched."""
    options = {**OURS, "batch_size": _WARM_BATCH, "cache": "disk", "cache_dir": cache_dir}
    with JigsawLoader(data, **options) as loader:
        _seconds(loader)
        time.sleep(0.2)
        _drop_pages(entries)
        loader.set_epoch(5)
        return _seconds(loader)


def _seconds(steps: Any) -> float:
    start = time.perf_counter()
    for _ in steps:
        pass
    return time.perf_counter() - start


def _drop_pages(files: list[Path]) -> None:
    os.sync()
    for path in files:
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _read_plainly(files: list[Path]) -> float:
    def read(share: list[Path]) -> None:
        room = np.empty(2**20, np.uint8)
        for path in share:
            with open(path, "rb", buffering=0) as file:
                os.preadv(file.fileno(), [room.data], 0)

    start = time.perf_counter()
    with ThreadPoolExecutor(_READERS) as pool:
        list(pool.map(read, (files[first::_READERS] for first in range(_READERS))))
    return time.perf_counter() - start
