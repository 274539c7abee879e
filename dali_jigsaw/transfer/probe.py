"""Score a frozen trunk's features on labelled images."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from .._system.progress import Progress
from ..loader import JigsawLoader
from ..model.trunks import count_features, make_trunk
from ..puzzle import Normalization, View
from ..sources import Source
from ..sources.derived import SubsetSource
from ..sources.subsets import occurring_classes, renumbered
from .classifiers import linear_fit
from .export import normalization_of

_BATCH = 32
_POOLED = 3  # a feature map is averaged down to this side
_CALIBRATION_IMAGES = 2048


class Probe:
    """Centre crops of labelled images: some to fit a classifier on, and some held out.

    Every use reads the same ones in the same order. `options` are JigsawLoader's.
    """

    def __init__(
        self, train: Source, held_out: Source, size: int, normalize: Normalization, **options: Any
    ) -> None:
        view = View(size, resize=size, mode="center", normalize=normalize)
        options |= {"views": {"image": view}, "outputs": ("image", "targets"), "fixed": True}
        options |= {"batch_size": _BATCH, "max_bad_share": 1, "rank": 0, "world_size": 1}
        self._train, self._held_out = (JigsawLoader(part, **options) for part in (train, held_out))
        self.counts: dict[str, Any] = {"classes": len(train.classes)}

    def accuracy(self, trunk: nn.Module) -> float:
        """This moves the trunk to the device, and replaces its batch norm statistics."""
        _calibrate(trunk.to(self._train.device), self._train)
        (train_x, train_y), (val_x, val_y) = (
            _features(trunk, loader) for loader in (self._train, self._held_out)
        )
        self.counts |= {
            "train_images": len(train_y),
            "val_images": len(val_y),
            "commonest_class": torch.bincount(val_y).max().item() / len(val_y),
        }
        predicted = linear_fit(train_x, train_y, val_x, self.counts["classes"])
        return (predicted == val_y).double().mean().item()

    def close(self) -> None:
        self._train.close()
        self._held_out.close()


def probe(
    export: dict[str, Any],
    data: Source,
    val: Source | None,
    *,
    size: int,
    seed: int,
    **options: Any,
) -> dict[str, Any]:
    """The held-out accuracy of the pretrained trunk, and of the same network at random."""
    torch.manual_seed(seed)
    trunks = {
        name: make_trunk(export["backbone"], export["arguments"])
        for name in ("pretrained", "random")
    }
    trunks["pretrained"].load_state_dict(export["state_dict"])
    tile = export["arguments"].get("tile")
    count_features(
        trunks["random"], size, f"pass --size {tile}" if tile else "pass a larger --size"
    )
    images = Probe(*labelled_parts(data, val), size, normalization_of(export), **options)
    result: dict[str, Any] = {"format_version": 1}
    for name, trunk in trunks.items():
        accuracy = images.accuracy(trunk)
        error = math.sqrt(accuracy * (1 - accuracy) / images.counts["val_images"])
        result[name] = {"accuracy": accuracy, "standard_error": error}
    images.close()
    return result | images.counts


def labelled_parts(data: Source, val: Source | None) -> tuple[Source, Source]:
    """(train, held out), with classes numbered alike. With no `val`, every fifth is held out."""
    classes = occurring_classes(data)
    for source, least in ((data, 2), (val, 1)):
        if source is not None and (count := len(occurring_classes(source))) < least:
            raise ValueError(
                f"The data that holds {source.name(0)} has {count} classes; a probe needs two or "
                "more, as subfolders or as labels in a list file."
            )
    labelled = renumbered(data, classes)
    if val is not None:
        if unknown := sorted(set(occurring_classes(val)) - set(classes)):
            raise ValueError(
                f"The held-out class {unknown[0]!r} is not in the training data; "
                "give both the same classes."
            )
        return labelled, renumbered(val, classes)
    if len(labelled) < 5:
        raise ValueError(f"{len(labelled)} labelled images are too few to hold a fifth out.")
    indices = np.arange(len(labelled))
    return SubsetSource(labelled, indices[indices % 5 != 4]), SubsetSource(labelled, indices[4::5])


@torch.no_grad()
def _calibrate(trunk: nn.Module, batches: Iterable[tuple[torch.Tensor, ...]]) -> None:
    """A pretrained trunk's statistics are of tiles at another stride, and a random one has none."""
    norms = [layer for layer in trunk.eval().modules() if isinstance(layer, nn.BatchNorm2d)]
    for layer in norms:
        layer.train().reset_running_stats()
        layer.momentum = None  # a plain average
    for images, _ in itertools.islice(batches, _CALIBRATION_IMAGES // _BATCH if norms else 0):
        if len(images) > 1:
            trunk(images)
    trunk.eval()


@torch.no_grad()
def _features(trunk: nn.Module, loader: JigsawLoader) -> tuple[torch.Tensor, torch.Tensor]:
    features, targets = [], []
    for images, labels in Progress(loader, "Features", leave=False):
        maps = trunk(images)
        features.append(F.adaptive_avg_pool2d(maps, _POOLED).flatten(1) if maps.ndim == 4 else maps)
        targets.append(labels)
    return torch.cat(features), torch.cat(targets)
