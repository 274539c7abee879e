"""Datasets, PNGs, arrays and the disk cache, each against what it should keep up with."""

from __future__ import annotations

import dataclasses
import itertools
import shutil
import statistics
import time
from functools import partial
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from dali_jigsaw import JigsawLoader, Puzzle, open_source
from dali_jigsaw.comparison.contenders import endless
from dali_jigsaw.comparison.timing import Batches, Contender, ratio

from .bench import BATCH, OURS, THREADS, Bench, ours, rate
from .floors import decode_alone
from .report import markdown

_WAITING_WORKERS, _WAITING_BATCH = 8, 16
_SMALL_IMAGES, _SMALL_BATCH = 20_000, 250
_TINY = Puzzle(resize=32, crop=30, tile=2)


class Waiting(Dataset[Any]):
    """As one that fetches each item from a database."""

    def __len__(self) -> int:
        return 10**5

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        time.sleep(0.01)
        return np.full((32, 32, 3), index % 256, np.uint8), 0


@dataclasses.dataclass
class Opening(Dataset[Any]):
    paths: list[str]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Image.Image:
        return Image.open(self.paths[index]).convert("RGB")


def routes(bench: Bench) -> str:
    waiting = partial(
        ours,
        open_source(Waiting()),
        num_workers=_WAITING_WORKERS,
        batch_size=_WAITING_BATCH,
        puzzle=_TINY,
    )
    opening, pngs = open_source(Opening(bench.paths * 2)), bench.scratch / "pngs"
    pngs.mkdir()
    for number, path in enumerate(bench.paths[: 4 * BATCH]):
        Image.open(path).convert("RGB").save(pngs / f"{number}.png", icc_profile=None)
    decode = partial(decode_alone, list(map(str, pngs.iterdir())), BATCH, THREADS)
    plain = Contender(_plain_loader, 2 * _WAITING_WORKERS, _WAITING_WORKERS)
    waits = f"a dataset that waits 10 ms an item, with {_WAITING_WORKERS} workers"
    pairs = {
        f"{waits}: DALI ÷ a DataLoader": (waiting(), plain),
        "the same on our torch backend": (waiting("torch"), plain),
        "a dataset that opens a photograph with Pillow: DALI ÷ our torch backend": (
            ours(opening),
            ours(opening, "torch"),
        ),
        "PNG photographs ÷ DALI's decode of them alone": (ours(pngs), Contender(decode)),
    }
    rows = []
    for name, (first, second) in pairs.items():
        pair = bench.race({"first": first, "second": second}).values()
        rows.append([name, *map(rate, pair), f"{ratio(*pair):.2f}×"])
    return markdown(["", "images/s", "against", "ratio"], rows)


def _plain_loader() -> Batches:
    options: dict[str, Any] = {"num_workers": _WAITING_WORKERS, "persistent_workers": True}
    return endless(DataLoader(Waiting(), _WAITING_BATCH, shuffle=True, **options))


def host_by_route(bench: Bench) -> str:
    """Whole first epochs, each of a new loader, in turns."""
    photographs = [Image.open(path).convert("RGB").resize((32, 32)) for path in bench.paths]
    images = list(itertools.islice(itertools.cycle(photographs), _SMALL_IMAGES))
    jpegs, pngs, cache_dir = (bench.scratch / name for name in ("jpg", "png", "cache"))
    for folder in (jpegs, pngs):
        folder.mkdir()
        for number, image in enumerate(images):
            image.save(folder / f"{number}.{folder.name}", icc_profile=None)
    on_disk = {"cache": "disk", "cache_dir": cache_dir}
    cases: dict[str, tuple[Any, dict[str, Any]]] = {
        "JPEG files": (open_source(jpegs), {}),
        "PNG files": (open_source(pngs), {}),
        "a NumPy array": (np.stack(list(map(np.asarray, images))), {}),
        "filling a disk cache": (open_source(jpegs), on_disk),
        "a full disk cache, in a run's first epoch": (open_source(jpegs), on_disk),
    }
    turns = []
    for _ in range(bench.rounds):
        shutil.rmtree(cache_dir, ignore_errors=True)
        turns.append([_first_epoch(source, **options) for source, options in cases.values()])
    costs = list(map(statistics.median, zip(*turns, strict=True)))
    rows = [
        [name, f"{1e6 * cost:.0f} µs", f"{cost / costs[0]:.2f}×"]
        for name, cost in zip(cases, costs, strict=True)
    ]
    return markdown(["route", "CPU time an image", "÷ JPEG files"], rows)


def _first_epoch(source: Any, **options: Any) -> float:
    """CPU seconds an image, with the loader's start."""
    start, options = time.process_time(), {**OURS, "batch_size": _SMALL_BATCH, **options}
    with JigsawLoader(source, puzzle=_TINY, **options) as loader:
        count = sum(len(labels) for _, labels in loader)
        return (time.process_time() - start) / count
