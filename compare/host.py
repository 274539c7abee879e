"""What the loader costs the host, which is all that it costs once a GPU decodes and cuts."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Callable
from functools import partial

from dali_jigsaw import Puzzle
from dali_jigsaw.comparison.timing import Batches, Contender
from dali_jigsaw.pipeline import native_graph

from .baselines import BLURRED
from .bench import BATCH, THREADS, Bench, ours
from .caches import JITTERED
from .floors import decode_alone
from .report import markdown

_BATCH = 250


def host(bench: Bench) -> str:
    cases = {
        "all CPU time, with a warm cache and `Puzzle(tile=2)`": (
            "cpu_ms",
            ours(bench.data, batch_size=_BATCH, cache="memory", puzzle=Puzzle(tile=2)),
        ),
        "CPU time on the caller's thread, from JPEGs": (
            "caller_ms",
            ours(bench.data, batch_size=_BATCH),
        ),
        "the same with `tile_color_jitter`": (
            "caller_ms",
            ours(bench.data, batch_size=_BATCH, puzzle=JITTERED),
        ),
        "the same with `blur=0.5, solarize=0.2`": (
            "caller_ms",
            ours(bench.data, batch_size=_BATCH, puzzle=BLURRED),
        ),
    }
    contenders = {"decode": Contender(partial(decode_alone, bench.paths, BATCH, THREADS))}
    for name, (_, contender) in cases.items():
        contenders[f"cpu {name}"] = contender
        as_on_a_gpu = partial(_with_the_gpus_graph, contender.make)
        contenders[f"gpu {name}"] = dataclasses.replace(contender, make=as_on_a_gpu)
    timings = bench.race(contenders)
    decode = timings["decode"].cpu_ms

    def cell(costs: list[float]) -> str:
        share = statistics.median(whole / cost for whole, cost in zip(decode, costs, strict=True))
        return f"{1000 * statistics.median(costs):.1f} µs, 1/{share:.0f} of a decode"

    rows = [
        [name, *(cell(getattr(timings[f"{graph} {name}"], measure)) for graph in ("cpu", "gpu"))]
        for name, (measure, _) in cases.items()
    ]
    heading = [f"an image, at batch {_BATCH}", "the CPU's graph", "the GPU's graph, run on the CPU"]
    return markdown(heading, rows)


def _with_the_gpus_graph(make: Callable[[], Batches]) -> Batches:
    native_graph.DECODES_REGIONS = ()  # each contender has a process of its own
    native_graph.GATHERS_PIXELS = ("cpu",)
    return make()
