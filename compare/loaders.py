"""The loaders against the baselines and the floors, and over threads, batch size and image size."""

from __future__ import annotations

import dataclasses
import textwrap
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from dali_jigsaw.comparison.chart import draw_chart
from dali_jigsaw.comparison.timing import Contender, Timing, ratio
from dali_jigsaw.machine.resources import processor_name

from .baselines import stock_dali_batches, tile_by_tile, torchvision_batches
from .bench import BATCH, THREADS, Bench, ours, rate
from .floors import decode_alone, read_stage_alone
from .report import fill, markdown

NATIVE, DECODE = "DALI, native operator", "DALI's decode alone"
TORCH, TORCHVISION = "our torch backend", "torchvision, tile by tile"
STOCK, PYTHON = "DALI, stock operators only", "DALI, python tiler"
CACHE, READ, ONE = (
    "DALI, native, warm cache, batch 50",
    "the read stage alone",
    "DALI, native, one thread",
)

_RATIOS = (
    (NATIVE, TORCHVISION),
    (NATIVE, TORCH),
    (NATIVE, DECODE),
    (TORCH, DECODE),
    (CACHE, DECODE),
    (READ, DECODE),
    (NATIVE, ONE),
)


def headline(bench: Bench) -> str:
    bench = dataclasses.replace(bench, rounds=2 * bench.rounds)  # these figures are the most read
    data, paths = bench.data, bench.paths
    timings = bench.race(
        {
            CACHE: ours(data, cache="memory", batch_size=50),
            DECODE: Contender(partial(decode_alone, paths, BATCH, THREADS)),
            NATIVE: ours(data),
            ONE: ours(data, num_workers=1),
            TORCH: ours(data, "torch"),
            TORCHVISION: Contender(
                partial(torchvision_batches, tile_by_tile, paths, BATCH, THREADS),
                2 * THREADS,
                THREADS,
            ),
            PYTHON: ours(data, tiler="python"),
            STOCK: Contender(partial(stock_dali_batches, paths, BATCH, THREADS)),
            READ: Contender(partial(read_stage_alone, data, BATCH, THREADS)),
        }
    )
    rows = {name: timing.summary() for name, timing in timings.items()}
    drawn = TORCHVISION, STOCK, TORCH, PYTHON, NATIVE, DECODE
    hardware = f"{THREADS} cores of {processor_name()}, no GPU"
    title = f"Jigsaw puzzles from {len(paths)} photographs\n{hardware}"
    draw_chart({name: rows[name] for name in drawn}, title, bench.docs / "speed.png")
    speeds = [
        [
            name,
            rate(timings[name]),
            f"{min(timings[name].rates):,.0f}–{max(timings[name].rates):,.0f}",
            f"{row['cpu_ms_per_image']:.2f}",
            f"{row['peak_memory_mb']:,.0f}",
        ]
        for name, row in rows.items()
    ]
    fill(bench.docs.parent / "README.md", "summary", _summary(timings, hardware))
    ratios = [[f"{a} ÷ {b}", f"{ratio(timings[a], timings[b]):.2f}×"] for a, b in _RATIOS]
    return "\n\n".join(
        [
            markdown(["", "images/s", "range", "CPU ms an image", "memory, MB"], speeds),
            markdown(["ratio", "measured"], ratios),
        ]
    )


def _summary(timings: dict[str, Timing], hardware: str) -> str:
    def times(top: str, bottom: str, digits: int = 1) -> str:
        return f"{ratio(timings[top], timings[bottom]):.{digits}f}×"

    text = (
        f"On ImageNet photographs it loads **{times(NATIVE, TORCHVISION)} as fast as the usual "
        f"torchvision loader**, and at {times(NATIVE, DECODE, 2)} the speed of JPEG decode alone. "
        f"Measured on {hardware}: see [Performance](docs/performance.md)."
    )
    return textwrap.fill(text, 100)


def sweeps(bench: Bench) -> str:
    data = bench.data
    groups: list[dict[str, tuple[Path, dict[str, Any]]]] = [
        {f"{n} thread(s) or worker(s)": (data, {"num_workers": n}) for n in (1, 2, 4)},
        {f"batch size {size}": (data, {"batch_size": size}) for size in (16, 64, 256)},
        {f"short side {side}": (_rescaled(bench, side), {}) for side in (256, 512, 1024)},
        {f"{count:,} files": (bench.links(f"links{count}", count), {}) for count in (500, 5000)},
    ]
    rows = []
    for group in groups:
        timings = bench.race(
            {
                f"{name} {backend}": ours(source, backend, **options)
                for name, (source, options) in group.items()
                for backend in ("dali", "torch")
            }
        )
        for name in group:
            dali, torch = timings[f"{name} dali"], timings[f"{name} torch"]
            rows.append([name, rate(dali), rate(torch), f"{ratio(dali, torch):.1f}×"])
    return markdown(["", f"{NATIVE}, images/s", f"{TORCH}, images/s", "ratio"], rows)


def _rescaled(bench: Bench, side: int) -> Path:
    folder = bench.scratch / f"side{side}"
    folder.mkdir()
    for number, path in enumerate(bench.paths[:256]):
        image = Image.open(path).convert("RGB")
        size = [length * side // min(image.size) for length in image.size]
        image.resize((size[0], size[1])).save(folder / f"{number}.jpg", quality=90)
    return folder
