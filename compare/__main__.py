"""Run the suite on a folder of JPEG photographs, with nothing else running on the machine."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import torch

from dali_jigsaw import JigsawLoader
from dali_jigsaw.machine.resources import describe_hardware

from . import (
    caches,
    datasets,
    experiment,
    host,
    limits,
    loaders,
    methods,
    routes,
    shards,
    sources,
    step,
    stock,
)
from .before import against_commit
from .bench import Bench
from .report import fill

DOCS = Path(__file__).parents[1] / "docs"
SECTIONS = {
    "headline": loaders.headline,
    "stock": stock.stock,
    "bicubic": stock.bicubic,
    "caches": caches.caches,
    "host": host.host,
    "routes": routes.routes,
    "datasets": datasets.datasets,
    "host_by_route": routes.host_by_route,
    "methods": methods.methods,
    "blur": methods.blur,
    "repeats": methods.repeats,
    "experiment": experiment.experiment,
    "sources": sources.sources,
    "sweeps": loaders.sweeps,
    "compressed": shards.compressed,
    "packs": shards.packs,
    "limits": limits.limits,
    "step": step.step,
}
PRINTED_ONLY = ("experiment", "sweeps", "compressed", "step")  # the others are in the manual


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m compare", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="*", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.5)
    parser.add_argument("--before", metavar="COMMIT", help="also race this commit's loader")
    options = parser.parse_args()
    with JigsawLoader(
        options.data, batch_size=1, backend="dali", tiler="native", device="cpu"
    ) as loader:
        loader.peek()  # compiles now, and not inside a measurement
    for name in [*options.only, *["before"] * bool(options.before)]:
        with tempfile.TemporaryDirectory(prefix="dali_jigsaw-") as scratch:
            bench = Bench(
                options.data.resolve(), Path(scratch), DOCS, options.rounds, options.seconds
            )
            if name == "before":  # the manual holds no history
                print(f"\n{against_commit(bench, options.before)}")
                return
            text = SECTIONS[name](bench)
        hardware = describe_hardware(torch.device("cpu"))
        text += f"\n\nOn {hardware}."
        print(f"\n## {name}\n\n{text}", flush=True)
        if name not in PRINTED_ONLY:
            fill(DOCS / "performance.md", name, text)


if __name__ == "__main__":
    main()
