"""Fit a linear classifier on a frozen trunk's features."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import nn
from torch.nn import functional as F

from .._system.machine import usable_cores
from .._system.progress import Progress
from ..errors import UnreadableError, describe
from ..images import Decoding
from ..images.sweep import sweep
from ..model.trunks import count_features, make_trunk
from ..puzzle import Normalization, tiler
from ..sources import Source, whole_shards
from ..sources.sample import Sample
from .export import normalization_of

_BATCH = 32
_POOLED = 3  # the AlexNet's feature map is averaged down to this side
_CALIBRATION_IMAGES = 2048
_PENALTY = 0.01  # L2, on standardised features; the same for both trunks, and not tuned


@dataclass(frozen=True)
class _Split:
    source: Source
    indices: list[int]
    classes: list[str]  # of the training data, whose numbers the targets take


def probe(
    export: dict[str, Any],
    data: Source,
    val: Source | None,
    *,
    size: int,
    device: torch.device,
    seed: int,
    on_error: str,
) -> dict[str, Any]:
    """The held-out accuracy of the pretrained trunk, and of the same network at random.

    With no `val`, every fifth labelled image is held out.
    """
    train, held_out = _splits(data, val)
    torch.manual_seed(seed)
    trunks = {
        name: make_trunk(export["backbone"], export["arguments"]).to(device)
        for name in ("pretrained", "random")
    }
    trunks["pretrained"].load_state_dict(export["state_dict"])
    tile = export["arguments"].get("tile")
    count_features(
        trunks["random"], size, f"pass --size {tile}" if tile else "pass a larger --size"
    )
    batches = functools.partial(
        _batches, size=size, how=normalization_of(export), device=device, on_error=on_error
    )

    # Both trunks get batch norm statistics from whole images: the pretrained one's are of tiles at
    # another stride, and the random one has none.
    shuffled = torch.randperm(len(train.indices))[:_CALIBRATION_IMAGES].tolist()
    some = _Split(train.source, [train.indices[at] for at in shuffled], train.classes)
    if whole_shards(train.source):
        some.indices.sort()
    _calibrate(list(trunks.values()), batches(some))
    (train_x, train_y), (val_x, val_y) = (_features(trunks, batches(s)) for s in (train, held_out))
    result: dict[str, Any] = {
        "format_version": 1,
        "classes": len(train.classes),
        "train_images": len(train_y),
        "val_images": len(val_y),
        "commonest_class": torch.bincount(val_y).max().item() / len(val_y),
    }
    for name in trunks:
        predicted = _fit_and_predict(train_x[name], train_y, val_x[name], len(train.classes))
        accuracy = (predicted == val_y).double().mean().item()
        error = math.sqrt(accuracy * (1 - accuracy) / len(val_y))
        result[name] = {"accuracy": accuracy, "standard_error": error}
    return result


def _splits(data: Source, val: Source | None) -> tuple[_Split, _Split]:
    classes = _occurring(data)
    for source, found, least in ((data, classes, 2), (val, val and _occurring(val), 1)):
        if source is not None and len(found or ()) < least:
            raise ValueError(
                f"The data that holds {source.name(0)} has {len(found or ())} classes; a probe "
                "needs two or more, as subfolders or as labels in a list file."
            )
    labelled = [index for index, target in enumerate(data.targets) if target >= 0]
    if val is None:
        if len(labelled) < 5:
            raise ValueError(
                f"{len(labelled)} labelled images are too few to hold a fifth out; give --val."
            )
        kept = [index for at, index in enumerate(labelled) if at % 5 != 4]
        return _Split(data, kept, classes), _Split(data, labelled[4::5], classes)
    if unknown := sorted(set(_occurring(val)) - set(classes)):
        raise ValueError(
            f"The held-out class {unknown[0]!r} is not in the training data; "
            "give both the same classes."
        )
    held_out = [index for index, target in enumerate(val.targets) if target >= 0]
    return _Split(data, labelled, classes), _Split(val, held_out, classes)


def _occurring(source: Source) -> list[str]:
    names = source.classes
    return [names[target] for target in sorted(set(source.targets)) if target >= 0]


def _batches(
    split: _Split, size: int, how: Normalization, device: torch.device, on_error: str
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    def centre(sample: Sample, notes: list[str]) -> np.ndarray:
        with Decoding.of(split.source.options, size).open(sample, notes) as image:
            return np.asarray(ImageOps.fit(image, (size, size), Image.Resampling.BILINEAR))

    def finish() -> tuple[torch.Tensor, torch.Tensor]:
        pixels = torch.from_numpy(np.stack(images)).to(device).permute(0, 3, 1, 2)[:, None]
        return tiler.normalize(pixels, how, torch.float32)[:, 0], torch.tensor(
            targets, device=device
        )

    source = split.source
    names, numbers = source.classes, {name: at for at, name in enumerate(split.classes)}
    images: list[np.ndarray] = []
    targets: list[int] = []
    results = sweep(source, split.indices, centre, usable_cores())
    for index, result in Progress(results, "Features", len(split.indices), leave=False):
        if isinstance(result, Exception):
            fault = f"{source.name(index)}: {describe(result)}."
            if on_error == "raise":
                raise UnreadableError(f"Cannot read {fault} Mend it, or pass --on-error skip.")
            warnings.warn(f"Skipping {fault}", stacklevel=1)
            continue
        images.append(result)
        targets.append(numbers[names[source.targets[index]]])
        if len(images) == _BATCH:
            yield finish()
            images, targets = [], []
    if images:
        yield finish()


@torch.no_grad()
def _calibrate(
    trunks: Sequence[nn.Module], batches: Iterator[tuple[torch.Tensor, torch.Tensor]]
) -> None:
    for trunk in trunks:
        for layer in trunk.train().modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.reset_running_stats()
                layer.momentum = None  # a plain average
    for images, _ in batches:
        for trunk in trunks:
            trunk(images)
    for trunk in trunks:
        trunk.eval()


@torch.no_grad()
def _features(
    trunks: dict[str, nn.Module], batches: Iterator[tuple[torch.Tensor, torch.Tensor]]
) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    features: dict[str, list[torch.Tensor]] = {name: [] for name in trunks}
    targets = []
    for images, labels in batches:
        targets.append(labels)
        for name, trunk in trunks.items():
            maps = trunk(images)
            features[name].append(
                F.adaptive_avg_pool2d(maps, _POOLED).flatten(1) if maps.ndim == 4 else maps
            )
    if not targets:
        raise UnreadableError("No labelled image could be read; see `dali-jigsaw check`.")
    return {name: torch.cat(parts) for name, parts in features.items()}, torch.cat(targets)


def _fit_and_predict(
    train: torch.Tensor, targets: torch.Tensor, val: torch.Tensor, classes: int
) -> torch.Tensor:
    mean, deviation = train.mean(0), train.std(0, correction=0).clamp(min=1e-6)
    train, val = (train - mean) / deviation, (val - mean) / deviation
    weight = torch.zeros(classes, train.shape[1], device=train.device, requires_grad=True)
    bias = torch.zeros(classes, device=train.device, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=200, line_search_fn="strong_wolfe")

    def objective() -> Any:
        optimizer.zero_grad()
        loss = (
            F.cross_entropy(F.linear(train, weight, bias), targets)
            + _PENALTY * weight.square().sum() / 2
        )
        loss.backward()
        return loss

    optimizer.step(objective)
    return F.linear(val, weight, bias).argmax(1)
