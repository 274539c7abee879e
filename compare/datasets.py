"""A dataset of small images in memory, where the cost of each call is all that there is."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from dali_jigsaw import JigsawLoader, Puzzle, View
from dali_jigsaw.comparison.timing import Batches, Contender, Taken, ratio
from dali_jigsaw.puzzle.fields import IMAGENET_MEAN, IMAGENET_STD

from .bench import OURS, THREADS, Bench, rate
from .report import markdown

_IMAGES, _BATCH, _SIDE, _CROP = 10_000, 128, 32, 28
_OUTPUTS: dict[str, dict[str, Any]] = {
    "view": {
        "views": {"image": View(_CROP, resize=_SIDE, flip=0.5)},
        "outputs": ("image", "targets"),
    },
    "puzzle": {"puzzle": Puzzle.for_size(_SIDE, flip=0.5), "outputs": ("tiles", "labels")},
}


class Small(Dataset[Any]):
    """As torchvision's CIFAR10, which makes a PIL image of an array's row for each item."""

    def __init__(self, paths: list[str], augments: bool, finish: Callable[[Any], Any] | None):
        photographs = [Image.open(path).convert("RGB").resize((_SIDE, _SIDE)) for path in paths]
        self.images = np.array(photographs)[np.arange(_IMAGES) % len(paths)]
        self.augment, self.finish = _albumentations() if augments else None, finish

    def __len__(self) -> int:
        return _IMAGES

    def __getitem__(self, index: int) -> tuple[Any, int]:
        pixels = self.images[index]
        image = Image.fromarray(self.augment(image=pixels)["image"] if self.augment else pixels)
        return self.finish(image) if self.finish else image, index % 10


def datasets(bench: Bench) -> str:
    cases = [
        ("a crop, a flip and normalisation", False, "view"),
        ("ours gives a puzzle instead", False, "puzzle"),
        ("an albumentations pipeline first, in both", True, "view"),
    ]
    rows = []
    for name, augments, output in cases:
        makers = {
            "dali": partial(_ours, bench.paths, augments, "dali", output),
            "torch": partial(_ours, bench.paths, augments, "torch", output),
            "plain": partial(_plain, bench.paths, augments),
        }
        *ours, plain = bench.race(
            {k: Contender(v, prefetched=0) for k, v in makers.items()}
        ).values()
        rows.append([name, rate(plain), *(f"{rate(x)} ({ratio(x, plain):.2f}×)" for x in ours)])
    return markdown(["images/s", "DataLoader", "DALI", "our torch backend"], rows)


def _albumentations() -> Callable[..., Any]:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks the network
    import albumentations as A

    return A.Compose([A.Affine(rotate=(-15, 15)), A.RandomBrightnessContrast(), A.CoarseDropout()])


def _ours(paths: list[str], augments: bool, backend: Any, output: str) -> Batches:
    options = {**OURS, **_OUTPUTS[output], "batch_size": _BATCH}
    with JigsawLoader(Small(paths, augments, None), backend=backend, **options) as loader:
        yield from _whole_epochs(loader)


def _plain(paths: list[str], augments: bool) -> Batches:
    steps = [transforms.RandomCrop(_CROP), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    finish = transforms.Compose([*steps, transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)])
    dataset = Small(paths, augments, finish)
    return _whole_epochs(DataLoader(dataset, _BATCH, shuffle=True, num_workers=THREADS))


def _whole_epochs(loader: Any) -> Batches:
    """Each counts as one batch, so that starting and stopping the workers is always timed."""
    while True:
        yield Taken(sum(len(batch[0]) for batch in loader))
