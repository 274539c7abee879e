"""This checkout's speed against that at an earlier commit, on each way of opening data."""

from __future__ import annotations

import dataclasses
import importlib
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from dali_jigsaw import open_source
from dali_jigsaw.comparison.contenders import endless
from dali_jigsaw.comparison.timing import Batches, ratio
from dali_jigsaw.preparation.options import PackOptions
from dali_jigsaw.preparation.pack import pack

from .bench import OURS, THREADS, Bench, ours, rate
from .report import markdown
from .shards import write_shards

_LINES = 1_280_000
_LISTS = {"list.txt": "n01440764/{} {}\n", "list.csv": "n01440764/{},{}\n"}


def against_commit(bench: Bench, commit: str) -> str:
    (old := bench.scratch / "old").mkdir()
    archive = subprocess.check_output(["git", "archive", "--", commit], cwd=bench.docs.parent)
    subprocess.run(["tar", "-x"], input=archive, cwd=old, check=True)
    checkouts, rows = (bench.docs.parent, old), []
    tars, small = bench.scratch / "tars", bench.scratch / "small"
    pack(open_source(bench.data), tars, PackOptions(shard_size=100), "raise", THREADS)
    pack(open_source(bench.data), small, PackOptions(resize=32, format="png"), "raise", THREADS)
    tiny = {"puzzle": {"resize": 32, "crop": 30, "tile": 2}}
    cases: dict[str, tuple[Any, dict[str, Any]]] = {
        "a folder": (bench.data, {}),
        "a folder, on the torch backend": (bench.data, {"backend": "torch"}),
        "a warm memory cache, at batch 50": (bench.data, {"cache": "memory", "batch_size": 50}),
        "tars": (tars, {}),
        "a folder and tars, mixed": ([bench.data, tars], {}),
        "32-pixel PNGs in a tar": (small, tiny),
        "compressed tensor shards": (write_shards(bench), {}),
    }
    for name, (data, options) in cases.items():
        makers = {str(at): partial(_batches, at, data, options) for at in checkouts}
        ours_here = ours(data, **options)
        contenders = {at: dataclasses.replace(ours_here, make=m) for at, m in makers.items()}
        now, before = bench.race(contenders).values()
        rows.append([f"{name}, images/s", rate(now), rate(before), f"{ratio(now, before):.2f}×"])
    new_s, old_s = (_in_a_process(_first_compile, at, bench.data) for at in checkouts)
    rows.append(["the first compile, s", f"{new_s:.1f}", f"{old_s:.1f}", f"{old_s / new_s:.2f}×"])
    names = [path.name for path in bench.links("n01440764", 1000).iterdir()]
    for name, line in _LISTS.items():
        with open(listed := bench.scratch / name, "w") as file:
            file.writelines(line.format(names[n % 1000], n % 1000) for n in range(_LINES))
        turns = [[_in_a_process(_first_batch, at, listed) for at in checkouts] for _ in range(5)]
        new_s, old_s = map(statistics.median, zip(*turns, strict=True))
        case = f"first batch of a {name} of {_LINES:,} lines, s"
        rows.append([case, f"{new_s:.2f}", f"{old_s:.2f}", f"{old_s / new_s:.2f}×"])
    return markdown(["on DALI, unless it says otherwise", "now", f"at {commit}", "speed"], rows)


def _in_a_process(work: Callable[..., float], *arguments: Any) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def _package_in(checkout: Path) -> ModuleType:
    """Each measurement has a process of its own, in which the package can be swapped."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "dali_jigsaw"]:
        del sys.modules[name]
    sys.path.insert(0, str(checkout))
    return importlib.import_module("dali_jigsaw")


def _batches(checkout: Path, data: Any, options: dict[str, Any]) -> Batches:
    with _package_in(checkout).JigsawLoader(data, **OURS | options) as loader:
        yield from endless(loader)


def _first_compile(checkout: Path, data: Path) -> float:
    """Up to the first batch, with an empty cache folder."""
    make_loader = _package_in(checkout).JigsawLoader
    with tempfile.TemporaryDirectory() as empty:
        os.environ["XDG_CACHE_HOME"], start = empty, time.perf_counter()
        with make_loader(data, **OURS) as loader:
            loader.peek()
            return time.perf_counter() - start


def _first_batch(checkout: Path, listed: Path) -> float:
    make_loader = _package_in(checkout).JigsawLoader
    with make_loader(listed.with_name("n01440764"), **OURS) as warm_up:
        warm_up.peek()
    start = time.perf_counter()
    with make_loader(listed, **OURS) as loader:
        loader.peek()
        return time.perf_counter() - start
