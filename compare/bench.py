"""What every section of the suite is given."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dali_jigsaw import open_source
from dali_jigsaw.comparison.contenders import loader_contender
from dali_jigsaw.comparison.timing import Contender, Timing, race

THREADS, BATCH = 2, 64
OURS: dict[str, Any] = {
    "batch_size": BATCH,
    "num_workers": THREADS,
    "device": "cpu",
    "tiler": "native",
}


@dataclass(frozen=True)
class Bench:
    data: Path
    scratch: Path
    docs: Path
    rounds: int
    seconds: float

    @property
    def paths(self) -> list[str]:
        source = open_source(self.data)
        return [source.name(index) for index in range(len(source))]

    def race(self, contenders: Mapping[str, Contender]) -> dict[str, Timing]:
        timings = race(contenders, rounds=self.rounds, seconds=self.seconds)
        for name, timing in timings.items():
            if timing.error:
                raise RuntimeError(f"{name} failed: {timing.error}")
        return timings

    def links(self, name: str, count: int, paths: list[str] | None = None) -> Path:
        """A folder of `count` links to the photographs."""
        folder, paths = self.scratch / name, paths or self.paths
        folder.mkdir()
        for number in range(count):
            os.symlink(paths[number % len(paths)], folder / f"{number:07d}.jpg")
        return folder


def ours(source: Any, backend: str = "dali", **options: Any) -> Contender:
    return loader_contender(source, backend=backend, **{**OURS, **options})


def rate(timing: Timing) -> str:
    return f"{timing.summary()['images_per_s']:,.0f}"
