"""From a backend's batch to the tuple that the caller asked for."""

from __future__ import annotations

import warnings

import numpy as np
import torch

from .._system.devices import send
from .._system.machine import free_memory
from ..backends import Batch, Cut
from ..errors import one_of
from ..puzzle.finish import apply_transform, mosaic, transform_random
from ..puzzle.plan import TILES, Planner
from ..puzzle.repeats import Repeats
from ..puzzle.tiler import check_dtype, normalize
from ..sources import Source
from .options import OUTPUTS, LoaderOptions

_MOST_TILES = 2**21  # planning takes about 300 bytes for each, however small they are


class Outputs:
    """`names` is what a batch holds, in order, and `cuts` what a backend must make for that."""

    def __init__(
        self, options: LoaderOptions, dtype: torch.dtype, planner: Planner, source: Source
    ) -> None:
        self._planner, self._source = planner, source
        self._dtype = dtype
        self._transforms = {TILES: options.transform} if options.transform else {}
        self.names = tuple(options.outputs or (TILES, "labels", *planner.views))
        if options.return_indices and "indices" not in self.names:
            self.names += ("indices",)
        for name in self.names:
            one_of("outputs", name, [*OUTPUTS, *planner.views])

        asked = [TILES if name == "mosaic" else name for name in self.names]
        self._asked_cuts = [name for name in (TILES, *planner.views) if name in asked]
        self.cuts = {name: self._for_the_backend(name) for name in self._asked_cuts}
        if not self.cuts:  # images are still decoded, so that the same bad ones are left out
            self.cuts[TILES] = Cut(planner.puzzle, "none", torch.uint8)
        self._targets: np.ndarray | None = None

    def require_room(self, images: int, device: torch.device) -> None:
        """For a batch of this many images."""
        rows, definitions = (
            images * self._planner.repeats,
            [c.definition for c in self.cuts.values()],
        )
        tiles = rows * sum(each.slots for each in definitions)
        size = (
            rows * sum(3 * each.slots * each.tile**2 for each in definitions) * self._dtype.itemsize
        )
        if tiles > _MOST_TILES or (device.type == "cpu" and size > free_memory()):
            raise ValueError(
                f"A batch would have {tiles:,} tiles in {size:,} bytes, past the limit of "
                f"{_MOST_TILES:,} tiles or the {free_memory():,} bytes that are free; lower "
                "batch_size, repeats or grid."
            )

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
        if batch.report.failures or copy:
            batch = batch.without_failures()
        planner, epoch, indices = self._planner, batch.job.epoch, batch.job.indices
        for_each_row = Repeats(planner.repeats).for_each_row
        made = {name: self._finished(name, batch) for name in self._asked_cuts}
        if "mosaic" in self.names:
            is_made = self.cuts[TILES].as_mosaic
            made["mosaic"] = (
                made[TILES][:, 0] if is_made else mosaic(made[TILES], planner.puzzle.grid)
            )
        if "labels" in self.names:
            plan = batch.plans.get(TILES)
            labels = plan.labels if plan else planner.draw_labels(epoch, indices)
            made["labels"] = torch.from_numpy(labels)
        if "indices" in self.names:
            made["indices"] = torch.from_numpy(for_each_row(indices).astype(np.int64))
        if self._targets is not None:
            made["targets"] = torch.from_numpy(for_each_row(self._targets[indices]))
        return tuple(send(made[name], device) for name in self.names)

    def _finished(self, name: str, batch: Batch) -> torch.Tensor:
        tiles, plan, job = batch.tiles[name], batch.plans[name], batch.job
        if name in self._transforms:
            random = transform_random(self._planner, job.epoch, job.indices, tiles.device)
            tiles = apply_transform(tiles, self._transforms[name], random)
            tiles = normalize(tiles, plan.definition.normalize, self._dtype)
        return tiles if name == TILES else tiles[:, 0]

    def _for_the_backend(self, name: str) -> Cut:
        definition = self._planner.definition(name)
        whose = "the puzzle" if name == TILES else f"the view {name!r}"
        check_dtype(self._dtype, definition.normalize, whose)
        if name in self._transforms:
            return Cut(definition, "none", torch.uint8)
        as_mosaic = name == TILES and TILES not in self.names
        return Cut(definition, definition.normalize, self._dtype, as_mosaic)
