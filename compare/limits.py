"""Time and memory at the edges: long lists, huge and thin images, many epochs, slow storage."""

from __future__ import annotations

import multiprocessing
import os
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

from dali_jigsaw import JigsawLoader
from dali_jigsaw.comparison.timing import ratio
from dali_jigsaw.comparison.usage import tree_memory
from dali_jigsaw.operator.toolchain import find_cxx
from dali_jigsaw.pipeline import why_no_dali

from .bench import BATCH, THREADS, Bench, ours, rate
from .report import markdown

_BACKENDS = ("dali", "torch")


def limits(bench: Bench) -> str:
    rows = []

    def add(case: str, text: str, work: Callable[..., Any], *arguments: Any) -> None:
        found = [_watched(work, backend, *arguments) for backend in _BACKENDS]
        rows.append([case, *(text.format(result, peak / 1e6) for result, peak in found)])

    names = [path.name for path in bench.links("n01440764", 1000).iterdir()]
    for lines in (1_280_000, 12_800_000):
        listed = bench.scratch / "list.txt"
        with open(listed, "w") as file:
            file.writelines(f"n01440764/{names[n % 1000]} {n % 1000}\n" for n in range(lines))
        add(
            f"list of {lines:,} lines: first batch, memory",
            "{:.1f} s, {:,.0f} MB",
            _first_batch,
            listed,
        )

    large = bench.scratch / "large.jpg"
    photograph = np.asarray(Image.open(bench.paths[0]).convert("RGB"))
    Image.fromarray(np.tile(photograph, (20, 20, 1))[:3000, :4000]).save(large, quality=92)
    folder = bench.links("large", 768, [str(large)])
    case = f"12 megapixels ({large.stat().st_size / 1e6:.1f} MB each) at batch 256: memory"
    add(case, "{1:,.0f} MB", _first_batch, folder, 256, 2)
    add("memory after epochs 3 and 20", "{0[0]:,.0f} and {0[1]:,.0f} MB", _epochs, bench.data)

    strip = bench.scratch / "strip.jpg"
    Image.open(bench.paths[0]).convert("RGB").resize((4, 6000)).save(strip)
    strips = bench.links("strips", 256, [str(strip)])
    sources = {"strips": strips, "photographs": bench.data}
    timings = bench.race({f"{n} {b}": ours(s, b) for n, s in sources.items() for b in _BACKENDS})
    speeds = [ratio(timings[f"strips {b}"], timings[f"photographs {b}"]) for b in _BACKENDS]
    rows.append(["4×6000 strips: speed ÷ the photographs'", *(f"{x:.2f}×" for x in speeds)])

    shim = bench.scratch / "slow_open.so"
    source = Path(__file__).with_name("slow_open.cc")
    subprocess.run(
        [*find_cxx().command, "-shared", "-fPIC", source, "-o", shim, "-ldl"], check=True
    )
    with mock.patch.dict(os.environ, LD_PRELOAD=str(shim)):
        slow = bench.links("slow_storage", 500)
        sources = {"slow": slow, "quick": bench.data}
        timings = bench.race(
            {f"{n} {b}": ours(s, b) for n, s in sources.items() for b in _BACKENDS}
        )
    cells = [
        f"{rate(timings[f'slow {b}'])} against {rate(timings[f'quick {b}'])}" for b in _BACKENDS
    ]
    rows.append(["10 ms added to each `open`: images/s", *cells])
    return markdown(["", "DALI", "torch"], rows)


def _watched(work: Callable[..., Any], *arguments: Any) -> tuple[Any, int]:
    """The result of `work` in a fresh process, and the peak memory above that of its imports."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pid = pool.submit(_import_all).result()
        base = peak = tree_memory(pid)
        future = pool.submit(work, *arguments)
        while not future.done():
            peak = max(peak, tree_memory(pid))
            time.sleep(0.05)
        return future.result(), peak - base


def _import_all() -> int:
    multiprocessing.set_start_method(None, force=True)
    why_no_dali()
    return os.getpid()


def _first_batch(backend: Any, source: Path, batch_size: int = BATCH, batches: int = 1) -> float:
    start = time.perf_counter()
    with JigsawLoader(
        source, batch_size=batch_size, backend=backend, num_workers=THREADS, device="cpu"
    ) as loader:
        iterator = iter(loader)
        next(iterator)
        seconds = time.perf_counter() - start
        for _ in range(batches - 1):
            next(iterator)
    return seconds


def _epochs(backend: Any, source: Path) -> tuple[float, float]:
    memory = []
    with JigsawLoader(
        source, batch_size=BATCH, backend=backend, num_workers=THREADS, device="cpu"
    ) as loader:
        for _ in range(20):
            memory.append(max(tree_memory(os.getpid()) for _ in loader) / 1e6)
    return memory[2], memory[-1]
