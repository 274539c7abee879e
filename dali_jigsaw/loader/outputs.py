"""From a backend's batch to the tuple that the caller asked for."""

from __future__ import annotations

import functools
import warnings

import numpy as np
import torch

from .._system.devices import copy_rows, send
from ..backends import Batch, Cut
from ..errors import one_of
from ..puzzle.colour import has_jitter
from ..puzzle.finish import Random, Transform, finish, mosaic, transform_random
from ..puzzle.plan import TILES, Planner
from ..puzzle.tiler import check_dtype
from ..sources import Source
from .options import OUTPUTS, LoaderOptions


class Outputs:
    """`names` is what a batch holds, in order, and `cuts` what a backend must make for that."""

    def __init__(
        self, options: LoaderOptions, dtype: torch.dtype, planner: Planner, source: Source
    ) -> None:
        self._planner, self._source = planner, source
        self._dtype, self._transform = dtype, options.transform
        self.names = tuple(options.outputs or (TILES, "labels", *planner.views))
        if options.return_indices and "indices" not in self.names:
            self.names += ("indices",)
        for name in self.names:
            one_of("outputs", name, [*OUTPUTS, *planner.views])

        asked = [TILES if name == "mosaic" else name for name in self.names]
        self._pictures = [name for name in (TILES, *planner.views) if name in asked]
        self.cuts = {name: self._cut(name) for name in self._pictures}
        if not self.cuts:  # images are still decoded, so that the same bad ones are left out
            self.cuts[TILES] = Cut(planner.puzzle, "none", torch.uint8)
        self._targets: np.ndarray | None = None

    def read_targets(self) -> None:
        """Before a backend starts, since a dataset may have to be called for them."""
        if "targets" in self.names and self._targets is None:
            self._targets = np.array(self._source.targets, np.int64)
            if (self._targets < 0).all():
                warnings.warn(
                    'outputs has "targets", but the data has no classes, so each is -1. Classes '
                    "come from subfolders, a list file's labels, .cls members or a dataset.",
                    stacklevel=2,
                )

    def make(self, batch: Batch, device: torch.device, copy: bool) -> tuple[torch.Tensor, ...]:
        """Without the bad images' rows. With `copy`, the batch itself is left for another time."""
        planner, epoch, indices = self._planner, batch.job.epoch, batch.job.indices
        rows: slice | np.ndarray = slice(None)
        if batch.report.failures or copy:
            good = np.delete(np.arange(len(indices)), list(batch.report.failures))
            rows, indices = planner.rows_of(good, len(indices)), indices[good]

        made = {}
        for name in self._pictures:
            tiles, cut = batch.tiles[name], self.cuts[name].definition
            tiles = tiles if isinstance(rows, slice) else copy_rows(tiles, rows)
            if self._is_finished_here(name):
                transform = None
                if name == TILES and self._transform:
                    random = transform_random(planner, epoch, indices, tiles.device)
                    transform = functools.partial(_call, self._transform, random)
                colour = torch.from_numpy(batch.plans[name].colour[rows])
                tiles = finish(tiles, colour, cut, self._dtype, transform)
            made[name] = tiles if name == TILES else tiles[:, 0]
        if "mosaic" in self.names:
            made["mosaic"] = mosaic(made[TILES], planner.puzzle.grid)
        if "labels" in self.names:
            plan = batch.plans.get(TILES)
            labels = plan.labels[rows] if plan else planner.draw_labels(epoch, indices)
            made["labels"] = torch.from_numpy(labels)
        if "indices" in self.names:
            made["indices"] = torch.from_numpy(np.tile(indices, planner.repeats).astype(np.int64))
        if self._targets is not None:
            made["targets"] = torch.from_numpy(np.tile(self._targets[indices], planner.repeats))
        return tuple(send(made[name], device) for name in self.names)

    def _is_finished_here(self, name: str) -> bool:
        transformed = name == TILES and self._transform is not None
        return transformed or has_jitter(self._planner.definition(name))

    def _cut(self, name: str) -> Cut:
        cut = self._planner.definition(name)
        whose = "the puzzle" if name == TILES else f"the view {name!r}"
        check_dtype(self._dtype, cut.normalize, whose)
        if self._is_finished_here(name):
            return Cut(cut, "none", torch.uint8)
        return Cut(cut, cut.normalize, self._dtype)


def _call(transform: Transform, random: Random, tiles: torch.Tensor) -> object:
    return transform(tiles, random)
