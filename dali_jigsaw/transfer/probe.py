"""Score a frozen trunk's features on labelled images."""

from __future__ import annotations

import contextlib
import hashlib
import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from ..display.progress import Progress
from ..errors import InputError, one_of
from ..loader.loader import JigsawLoader
from ..model.trunks import count_features, make_trunk, normalization_of, trunk_of
from ..puzzle import Normalization, View
from ..sources.held_out import share_of
from ..sources.leaks import refuse_shared_files
from ..sources.source import Source
from .classifiers import linear_fit, nearest_neighbours
from .features import OUTPUT, calibrate, features_of, stages_of
from .weights import fitting_weights

COPIES_LEFT_OUT = "{:,} held-out image(s) are identical to fitted ones, and are not scored."

_BATCH = 32
_RANDOM_TRUNKS = 3


class Probe:
    """Centre crops of labelled images: some to fit a classifier on, and some held out.

    Every use reads the same ones in the same order. `options` are JigsawLoader's.
    """

    def __init__(
        self, train: Source, held_out: Source, size: int, normalize: Normalization, **options: Any
    ) -> None:
        options |= {"batch_size": _BATCH, "max_bad_share": 1, "rank": 0, "world_size": 1}
        options |= {"fixed": True, "outputs": ("image", "targets")}
        copies = _copies(train, held_out, size, options)
        if len(copies) == len(held_out):
            raise InputError(
                f"Each of the {len(copies):,} held-out images is identical to a fitted one, such "
                f"as {held_out.name(0)}, so there is nothing to score; give other images."
            )
        if copies:
            held_out = held_out.take(np.delete(np.arange(len(held_out)), copies))
        options["views"] = {"image": View(size, resize=size, mode="center", normalize=normalize)}
        self._train, self._held_out = (JigsawLoader(part, **options) for part in (train, held_out))
        self._size = size
        self.counts: dict[str, Any] = {
            "classes": len(train.classes),
            "copies_left_out": len(copies),
        }

    def accuracies(
        self,
        trunk: nn.Module,
        layers: Sequence[str],
        neighbours: int | None,
        calibrates: bool = True,
    ) -> dict[str, float]:
        """For each layer, by nearest neighbours or else by a linear fit. This moves the trunk to
        the device, and if it `calibrates`, replaces its batch norm statistics."""
        count_features(trunk, self._size, "choose another --size, or in train --probe-size")
        trunk.to(self._train.device)
        if calibrates:
            calibrate(trunk, self._train)
        (train, train_targets), (val, val_targets) = (
            features_of(trunk, layers, loader) for loader in (self._train, self._held_out)
        )
        self.counts |= {
            "train_images": len(train_targets),
            "val_images": len(val_targets),
            "commonest_class": torch.bincount(val_targets).max().item() / len(val_targets),
        }
        accuracies = {}
        for name in layers:
            given = train[name], train_targets, val[name], self.counts["classes"]
            predicted = nearest_neighbours(*given, neighbours) if neighbours else linear_fit(*given)
            accuracies[name] = int((predicted == val_targets).sum()) / len(val_targets)
        return accuracies

    def close(self) -> None:
        self._train.close()
        self._held_out.close()


def _copies(train: Source, held_out: Source, size: int, options: dict[str, Any]) -> list[int]:
    """The held-out images whose crops are also fitted on, whatever their files' formats."""
    view = View(size, resize=size, mode="center", normalize="none")
    options = options | {"views": {"image": view}, "outputs": ("image", "indices")}
    options |= {"device": "cpu", "dtype": torch.uint8, "shuffle": False}

    def digests(source: Source) -> dict[int, bytes]:
        with JigsawLoader(source, **options) as loader:
            return {
                index: hashlib.sha256(image).digest()
                for images, indices in Progress(loader, "Looking for copies", leave=False)
                for image, index in zip(images.contiguous().numpy(), indices.tolist(), strict=True)
            }

    fitted = set(digests(train).values())
    return [index for index, digest in digests(held_out).items() if digest in fitted]


def probe(
    export: dict[str, Any],
    data: Source,
    val: Source | None,
    *,
    size: int,
    seed: int,
    layer: str = OUTPUT,
    neighbours: int | None = None,
    fraction: float | None = None,
    **options: Any,
) -> dict[str, Any]:
    """The held-out accuracy of the pretrained trunk, and of the same network at random.

    `seed` decides the random ones alone. The result repeats the last layer's scores at its top.
    """
    weights, misfits = fitting_weights(make_trunk(export["backbone"], export["arguments"]), export)
    if misfits:
        raise InputError(
            f"These are not the weights of a {export['backbone']}, since {misfits}. Check "
            "--backbone, and for a ViT --size."
        )
    trunk = trunk_of(export | {"state_dict": weights})
    saw_tiles = "step" in export or export["backbone"] == "alexnet"  # others' statistics are sound
    one_of("--layer", layer, [*stages_of(trunk), "all"])
    layers = list(stages_of(trunk)) if layer == "all" else [layer]
    if tile := export["arguments"].get("tile"):
        count_features(
            trunk, size, f"pass --size {max(tile) if isinstance(tile, Sequence) else tile}"
        )
    train, held_out = labelled_parts(data, val)
    images = Probe(share_of(train, fraction), held_out, size, normalization_of(export), **options)
    with contextlib.closing(images):
        pretrained, randoms = images.accuracies(trunk, layers, neighbours, saw_tiles), []
        for number in range(_RANDOM_TRUNKS):
            torch.manual_seed(seed + number)
            trunk = make_trunk(export["backbone"], export["arguments"])
            randoms.append(images.accuracies(trunk, layers, neighbours))

    def score(accuracy: float) -> dict[str, Any]:
        error = math.sqrt(accuracy * (1 - accuracy) / images.counts["val_images"])
        return {"accuracy": accuracy, "standard_error": error}

    by_layer = {}
    for name in layers:
        by_seed = [accuracies[name] for accuracies in randoms]
        random = score(statistics.fmean(by_seed)) | {"by_seed": by_seed}
        by_layer[name] = {"pretrained": score(pretrained[name]), "random": random}
    method = {"format_version": 1, "knn": neighbours}
    return method | by_layer[layers[-1]] | images.counts | {"layers": by_layer}


def labelled_parts(data: Source, val: Source | None) -> tuple[Source, Source]:
    """(train, held out), with classes numbered alike. With no `val`, a fifth is held out."""
    classes = data.class_table.occurring()
    for source, least in ((data, 2), (val, 1)):
        if source is not None and (count := len(source.class_table.occurring())) < least:
            raise InputError(
                f"The data that holds {source.name(0)} has {count} classes; a probe needs two or "
                "more, as subfolders or as labels in a list file."
            )
    are_apart = val is not None
    if val is None:
        data, val = data.split(0.2)  # with any unlabelled samples, as --val-fraction splits it
    elif unknown := sorted(set(val.class_table.occurring()) - set(classes)):
        raise InputError(
            f"The held-out class {unknown[0]!r} is not in the training data; "
            "give both the same classes."
        )
    fitted, held_out = data.renumbered(classes), val.renumbered(classes)
    remedy = "Give separate data, or leave --val out to split DATA."
    refuse_shared_files(fitted, held_out, remedy, looks_for_links=are_apart)
    return fitted, held_out
