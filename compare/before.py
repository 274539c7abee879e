"""The default puzzle's speed in this checkout, against that at an earlier commit."""

from __future__ import annotations

import dataclasses
import importlib
import subprocess
import sys
from functools import partial
from pathlib import Path

from dali_jigsaw.comparison.contenders import endless
from dali_jigsaw.comparison.timing import Batches, ratio

from .bench import BATCH, THREADS, Bench, ours, rate


def against_commit(bench: Bench, commit: str) -> str:
    archive = subprocess.check_output(["git", "archive", "--", commit], cwd=bench.docs.parent)
    subprocess.run(["tar", "-x"], input=archive, cwd=bench.scratch, check=True)
    now = ours(bench.data)
    before = dataclasses.replace(now, make=partial(_batches_of, bench.scratch, bench.data))
    timings = bench.race({"now": now, "before": before})
    return (
        f"{rate(timings['now'])} images/s, against {rate(timings['before'])} at {commit}: "
        f"{ratio(*timings.values()):.2f}×."
    )


def _batches_of(checkout: Path, data: Path) -> Batches:
    """Each contender has a process of its own, in which the package can be swapped."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "dali_jigsaw"]:
        del sys.modules[name]
    sys.path.insert(0, str(checkout))
    options = {"batch_size": BATCH, "num_workers": THREADS, "device": "cpu", "tiler": "native"}
    with importlib.import_module("dali_jigsaw").JigsawLoader(data, **options) as loader:
        yield from endless(loader)
