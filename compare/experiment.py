"""Subsets, mixtures and the views that evaluation needs."""

from __future__ import annotations

import time
from functools import partial
from typing import Any

import torch
from PIL import Image
from torch.utils.data import Dataset
from torchvision import transforms

from dali_jigsaw import View, open_source
from dali_jigsaw.comparison.timing import Contender, ratio
from dali_jigsaw.puzzle import IMAGENET_MEAN, IMAGENET_STD

from .baselines import torchvision_batches
from .bench import BATCH, THREADS, Bench, ours, rate
from .report import markdown

_LINES = 1_280_000


class Transformed(Dataset[tuple[torch.Tensor, int]]):
    """As ImageFolder reads, with these steps and then ToTensor and Normalize."""

    def __init__(self, steps: list[Any], paths: list[str]) -> None:
        last = transforms.ToTensor(), transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)
        self.paths, self.transform = paths, transforms.Compose([*steps, *last])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.open(self.paths[index]).convert("RGB")), -1


def experiment(bench: Bench) -> str:
    def our_view(view: View) -> Contender:
        return ours(bench.data, views={"image": view}, outputs=("image", "targets"))

    def usual(*steps: Any) -> Contender:
        kind = partial(Transformed, list(steps))
        make = partial(torchvision_batches, kind, bench.paths, BATCH, THREADS)
        return Contender(make, 2 * THREADS, THREADS)

    halves = open_source(bench.data).split(0.5)
    timings = bench.race(
        {
            "folder": ours(bench.data),
            "half": ours(halves[1]),
            "halves": ours(open_source(list(halves))),
            "centre": our_view(View(224, resize=256, mode="center")),
            "usual centre": usual(transforms.Resize(256), transforms.CenterCrop(224)),
            "crop": our_view(View(224, resize="original", scale=(0.08, 1), flip=0.5)),
            "usual crop": usual(
                transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()
            ),
        }
    )
    pairs = {
        "a random half ÷ the folder": ("half", "folder"),
        "two halves, concatenated ÷ the folder": ("halves", "folder"),
        "a centre view ÷ torchvision's `Resize`, `CenterCrop`": ("centre", "usual centre"),
        "a view from the original ÷ its `RandomResizedCrop`, flip": ("crop", "usual crop"),
    }
    rows = [
        [name, rate(timings[a]), rate(timings[b]), f"{ratio(timings[a], timings[b]):.2f}×"]
        for name, (a, b) in pairs.items()
    ]
    table = markdown(["DALI, native operator", "images/s", "against", "ratio"], rows)
    return f"{table}\n\n`split` of a list of {_LINES:,} takes {_seconds_to_split(bench):.1f} s."


def _seconds_to_split(bench: Bench) -> float:
    """The names must differ, since copies stay together. Only the first has to exist."""
    listed = bench.scratch / "list.txt"
    (bench.scratch / "00000000.jpg").symlink_to(bench.paths[0])
    listed.write_text("".join(f"{n:08}.jpg {n % 1000}\n" for n in range(_LINES)))
    source, start = open_source(listed), time.perf_counter()
    source.split(0.05)
    return time.perf_counter() - start
