"""PIRL and JigenDG against torchvision, what a blur costs, and what `repeats` gains."""

from __future__ import annotations

import dataclasses
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset
from torchvision import transforms
from torchvision.transforms import functional as TF

from dali_jigsaw import Permutations, Puzzle, View
from dali_jigsaw.comparison.timing import Contender, ratio
from dali_jigsaw.puzzle import IMAGENET_MEAN, IMAGENET_STD

from .baselines import (
    BLURRED,
    CELL,
    CROP,
    GREY,
    GRID,
    SHIFT,
    TILE,
    tile_by_tile,
    torchvision_batches,
)
from .bench import BATCH, THREADS, Bench, ours, rate
from .report import markdown

JIGENDG: dict[str, Any] = {
    "batch_size": 128,
    "puzzle": Puzzle(
        resize=227,
        crop=222,
        tile=74,
        channel_shift=0,
        scale=(0.8, 1),
        flip=0.5,
        grayscale=0,
        color_jitter=(0.4, 0.4, 0.4, 0.4),
        tile_grayscale=0.1,
        unshuffled=0.7,
        normalize="imagenet",
    ),
    "outputs": ("mosaic", "labels", "targets"),
}
PIRL: dict[str, Any] = {
    "batch_size": 256,
    "puzzle": Puzzle(scale=(0.6, 1), tile_color_jitter=(0.4, 0.4, 0.4, 0.2), normalize="imagenet"),
    "views": {"image": View(224, scale=(0.08, 1), flip=0.5)},
    "outputs": ("tiles", "image", "indices"),
}


def _normalised(levels: torch.Tensor) -> torch.Tensor:
    mean, std = (255 * np.array(constants) for constants in (IMAGENET_MEAN, IMAGENET_STD))
    return TF.normalize(levels.float(), mean, std, inplace=True)


# Both baselines decode once, resize once for each picture and straight from the decoded image,
# and turn a whole picture into floats at a time.
class TorchvisionJigenDG(Dataset[tuple[torch.Tensor, int, int]]):
    def __init__(self, paths: list[str]) -> None:
        self.paths, self.table = paths, np.asarray(Permutations.generate(30).with_identity())
        self.whole = transforms.Compose(
            [
                transforms.RandomResizedCrop(222, (0.8, 1)),
                transforms.RandomHorizontalFlip(),
                transforms.ColorJitter(0.4, 0.4, 0.4, 0.4),
            ]
        )
        self.tile = transforms.RandomGrayscale(0.1)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int, int]:
        image = self.whole(Image.open(self.paths[index]).convert("RGB"))
        label = 0 if torch.rand(()) < 0.7 else int(torch.randint(len(self.table), ()))
        mosaic = Image.new("RGB", image.size)
        for slot, cell in enumerate(self.table[label].tolist()):
            tile = self.tile(TF.crop(image, cell // GRID * 74, cell % GRID * 74, 74, 74))
            mosaic.paste(tile, (slot % GRID * 74, slot // GRID * 74))
        return _normalised(TF.pil_to_tensor(mosaic)), label, -1


class TorchvisionPirl(Dataset[tuple[torch.Tensor, torch.Tensor, int]]):
    def __init__(self, paths: list[str]) -> None:
        self.paths, self.table = paths, np.asarray(Permutations.generate(100))
        self.whole = transforms.RandomResizedCrop(CROP, (0.6, 1))
        self.tile = transforms.Compose(
            [
                transforms.RandomCrop(TILE + SHIFT),
                transforms.ColorJitter(0.4, 0.4, 0.4, 0.2),
                transforms.PILToTensor(),
            ]
        )
        self.view = transforms.Compose(
            [
                transforms.RandomResizedCrop(224, (0.08, 1)),
                transforms.RandomHorizontalFlip(),
                transforms.PILToTensor(),
            ]
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor, int]:
        image = Image.open(self.paths[index]).convert("RGB")
        crop, grey, channels = self.whole(image), bool(torch.rand(()) < GREY), []
        crop = TF.to_grayscale(crop) if grey else crop  # one channel, which is quicker to jitter
        for cell in self.table[int(torch.randint(len(self.table), ()))]:
            tile = self.tile(TF.crop(crop, cell // GRID * CELL, cell % GRID * CELL, CELL, CELL))
            shifts = torch.randint(1 if grey else SHIFT + 1, (3, 2)).tolist()
            channels += [
                tile[0 if grey else c, y : y + TILE, x : x + TILE]
                for c, (y, x) in enumerate(shifts)
            ]
        tiles = torch.stack(channels).view(-1, 3, TILE, TILE)
        return _normalised(tiles), _normalised(self.view(image)), index


def methods(bench: Bench) -> str:
    bench = dataclasses.replace(bench, seconds=3 * bench.seconds)  # its batches are large
    with_identity = Permutations.generate(30).with_identity()
    rows = []
    for name, dataset, options in (
        ("PIRL", TorchvisionPirl, PIRL),
        ("JigenDG", TorchvisionJigenDG, {**JIGENDG, "permutations": with_identity}),
    ):
        usual = partial(torchvision_batches, dataset, bench.paths, options["batch_size"], THREADS)
        timings = bench.race(
            {
                "dali": ours(bench.data, **options),
                "torch": ours(bench.data, "torch", **options),
                "usual": Contender(usual, 2 * THREADS, THREADS),
            }
        )
        gain = ratio(timings["dali"], timings["usual"])
        rows.append([name, *map(rate, timings.values()), f"{gain:.2f}×"])
    heading = ["images/s", "DALI", "our torch backend", "torchvision", "DALI ÷ torchvision"]
    return markdown(heading, rows)


def blur(bench: Bench) -> str:
    dataset = partial(tile_by_tile, puzzle=BLURRED)
    usual = partial(torchvision_batches, dataset, bench.paths, BATCH, THREADS)
    timings = dataclasses.replace(bench, rounds=2 * bench.rounds).race(
        {
            "DALI, with them": ours(bench.data, puzzle=BLURRED),
            "DALI, without them": ours(bench.data),
            "our torch backend, with them": ours(bench.data, "torch", puzzle=BLURRED),
            "torchvision, with them": Contender(usual, 2 * THREADS, THREADS),
        }
    )
    first = timings["DALI, with them"]
    rows = [[name, rate(each), f"{ratio(first, each):.2f}×"] for name, each in timings.items()]
    return markdown(["`blur=0.5, solarize=0.2`", "images/s", "the first row ÷ this"], rows)


def repeats(bench: Bench) -> str:
    timings = bench.race({str(count): ours(bench.data, repeats=count) for count in (1, 2, 4, 8)})
    rows = [
        [
            count,
            rate(timing),
            f"{timing.summary(int(count))['puzzles_per_s']:,.0f}",
            f"{int(count) * ratio(timing, timings['1']):.2f}×",
        ]
        for count, timing in timings.items()
    ]
    return markdown(["`repeats`", "images/s", "puzzles/s", "gain in puzzles/s"], rows)
