"""Our training step against a plain float32 loop that calls the trunk once for each tile."""

from __future__ import annotations

import itertools

import torch
from torch.nn import functional as F

from dali_jigsaw import CFN
from dali_jigsaw.comparison.timing import Batches, Contender, Taken, ratio
from dali_jigsaw.puzzle.tiler import dtype_name
from dali_jigsaw.training.distributed import DistContext
from dali_jigsaw.training.settings import Settings
from dali_jigsaw.training.step import Stepper, choose_precision
from dali_jigsaw.training.tuning import tune_process

from .bench import Bench
from .report import markdown

_BATCH = 32
_CPU = torch.device("cpu")


def step(bench: Bench) -> str:
    timings = bench.race({"plain": Contender(_plain, 0), "ours": Contender(_ours, 0)})
    names = {
        "plain": "float32, the trunk once a tile, the default AdamW",
        "ours": f"ours, in {dtype_name(choose_precision(Settings(), _CPU))} on this processor",
    }
    rows = [
        [names[key], f"{t.summary()['images_per_s']:.1f}", f"{ratio(t, timings['plain']):.2f}×"]
        for key, t in timings.items()
    ]
    return markdown([f"step at batch {_BATCH}", "images/s", "ratio"], rows)


def _batch() -> tuple[torch.Tensor, torch.Tensor]:
    return torch.randn(_BATCH, 9, 3, 64, 64), torch.randint(100, (_BATCH,))


def _plain() -> Batches:
    model, (tiles, labels) = CFN(100), _batch()
    optimizer = torch.optim.AdamW(model.parameters(), 2e-4)
    while True:
        features = [model.fc6(model.trunk(tiles[:, slot]).flatten(1)) for slot in range(9)]
        loss = F.cross_entropy(model.fc8(model.fc7(torch.cat(features, 1))), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield Taken(_BATCH)


def _ours() -> Batches:
    stepper = Stepper(CFN(100), Settings(), DistContext(_CPU), choose_precision(Settings(), _CPU))
    tiles, labels = _batch()
    tune_process(_CPU)
    for number in itertools.count():
        stepper.step(tiles.to(stepper.dtype), labels, number, number + 1)
        yield Taken(_BATCH)
