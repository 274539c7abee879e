"""From a backend's batch to the tuples or dicts that the caller asked for."""

from __future__ import annotations

import copy
import warnings
from typing import Any, cast

import numpy as np
import torch

from ..backend import Batch
from ..errors import InputError, one_of
from ..machine.devices import free_memory_on, send
from ..puzzle.finish import Cut, Labels, Transform, apply_transform, mosaic
from ..puzzle.plan import BOXES, TILES, UNCUT, Planner
from ..puzzle.repeats import Repeats
from ..puzzle.sizes import Resizing, area
from ..puzzle.tiler import check_dtype, normalize
from ..sources.batch_targets import BatchTargets
from ..sources.generators import Generators
from ..sources.source import Source
from .options import OUTPUTS, LoaderOptions

_MOST_TILES = 2**21  # planning takes about 300 bytes for each, however small they are
_GLOBAL_DRAWS = (
    "The transform draws from a global generator, so it will not replay, and one draw may serve "
    "the whole batch. Take its numbers from random(n), or for a function of one image, such as "
    "torchvision's, use open_source(data).map(function)."
)


class Outputs:
    """`shape` is a batch with names in place of its tensors. A backend must make `cuts` for it."""

    def __init__(
        self, options: LoaderOptions, dtype: torch.dtype, planner: Planner, source: Source
    ) -> None:
        self._planner, self._source = planner, source
        self._dtype = dtype
        self.transforms = cast(dict[str, Transform], options.transform or {})
        answer = "order" if planner.permutations is None else "labels"
        self.shape = options.outputs or (TILES, answer, *planner.views)
        if options.return_indices and "indices" not in _names_in(self.shape):
            shape, more = self.shape, {"indices": "indices"}
            if isinstance(shape, dict) and "indices" in shape:
                raise InputError('return_indices needs the key "indices"; rename that output.')
            self.shape = shape | more if isinstance(shape, dict) else (*shape, "indices")
        self.names = _names_in(self.shape)
        self._pins = options.pin_memory
        self._own_names = list(dict.fromkeys([*OUTPUTS, UNCUT, BOXES, *planner.views]))
        for name in () if self.transforms else self.names:  # a transform's labels show only later
            one_of("outputs", name, self._own_names)
        if "labels" in self.names and planner.permutations is None:
            raise InputError('permutations="random" has no "labels"; ask for the output "order".')

        asked = [TILES if name == "mosaic" else name for name in self.names]
        if set(asked) - set(self._own_names):
            asked += self.transforms
        self._asked_cuts = [name for name in planner.cut_names if name in asked]
        self.cuts = {name: self._for_the_backend(name) for name in self._asked_cuts}
        if not self.cuts:  # images are still decoded, so that the same bad ones are left out
            self.cuts[TILES] = Cut(planner.puzzle, "none", torch.uint8)
        self._targets: BatchTargets | None = None
        self._has_warned_of_draws = self._has_room = False
        for name in self.transforms:
            one_of("transform's key", name, planner.cut_names)
            if name not in self._asked_cuts:
                warnings.warn(
                    f"The transform of {name!r} is never called, since that is not among the "
                    'outputs. A view takes its own, as in transform={"image": function}.',
                    stacklevel=4,
                )

    def of_source(self, source: Source) -> Outputs:
        outputs = copy.copy(self)
        outputs._source, outputs._targets = source, None
        return outputs

    def shared_resize(self, drafts: bool) -> Resizing | None:
        """That of the one image that all cuts are taken from, unless it is the original."""
        resize = self._planner.shared_resize(self.cuts)
        if drafts and resize is None:
            definitions = {name: cut.definition for name, cut in self.cuts.items()}
            ways = {name: (each.resize, each.interpolation) for name, each in definitions.items()}
            raise InputError(
                "draft gives one resized image for each sample, so all outputs must share one size "
                f"as their resize, and one interpolation, but they have {ways}; give them one, or "
                "do without it."
            )
        return resize

    def require_room(self, images: int, device: torch.device, batches: int) -> None:
        """For this many batches of this many images. Only the first call looks, since a loader's
        own earlier batches leave a card's memory looking taken."""
        if self._has_room:
            return
        rows = images * self._planner.repeats
        definitions = [cut.definition for cut in self.cuts.values()]
        tiles = rows * sum(each.slots for each in definitions)
        if tiles > _MOST_TILES:
            raise InputError(
                f"A batch would have {tiles:,} tiles, past the limit of {_MOST_TILES:,}; lower "
                "batch_size, repeats or grid."
            )
        values = rows * sum(3 * each.slots * area(each.tile) for each in definitions)
        size, free = values * self._dtype.itemsize, free_memory_on(device)
        if free is not None and batches * size > free:
            held = f", and prefetching holds {batches} of them" if batches > 1 else ""
            raise InputError(
                f"A batch would have {tiles:,} tiles in {size:,} bytes{held}, but {free:,} bytes "
                f"are free on {device}; lower batch_size or repeats, or use a smaller dtype."
            )
        self._has_room = True

    def read_targets(self) -> None:
        """Before a backend starts, since a dataset may have to be called for them."""
        if "targets" in self.names and self._targets is None:
            self._targets = BatchTargets(self._source)

    def make(self, batch: Batch, device: torch.device, keeps: bool) -> Any:
        """Without the bad images' rows. If it `keeps`, the batch itself is left for later."""
        if batch.report.failures or keeps:
            batch = batch.without_failures()
        planner, epoch, indices = self._planner, batch.job.epoch, batch.job.indices
        for_each_row = Repeats(planner.repeats).for_each_row
        made: dict[str, torch.Tensor] = {}
        for name in self._asked_cuts:
            made[name], labels_of_the_transform = self._finished(name, batch)
            if taken := [
                key for key in labels_of_the_transform if key in (*self._own_names, *made)
            ]:
                raise InputError(
                    f"The transform gives a label {taken[0]!r}, which is the name of another "
                    "output; rename it."
                )
            made |= labels_of_the_transform
        if "mosaic" in self.names:
            is_made = self.cuts[TILES].as_mosaic
            made["mosaic"] = (
                made[TILES][:, 0] if is_made else mosaic(made[TILES], planner.puzzle.grid)
            )
        if "labels" in self.names or "order" in self.names:
            plan = batch.plans.get(TILES)
            labels, order = (
                (plan.labels, plan.order) if plan else planner.draw_shuffles(epoch, batch.job.keys)
            )
            made |= {"labels": torch.from_numpy(labels), "order": torch.from_numpy(order)}
        if BOXES in self.names and BOXES not in planner.views:
            plan = batch.plans.get(TILES) or planner.draw(epoch, batch.job.keys)
            made[BOXES] = torch.from_numpy(plan.boxes)
        if "domains" in self.names:
            made["domains"] = torch.from_numpy(for_each_row(self._source.domains(indices)))
        if "indices" in self.names:
            made["indices"] = torch.from_numpy(for_each_row(indices).astype(np.int64))
        if self._targets is not None:
            targets = self._targets.of(indices, batch.report.labels)
            made["targets"] = torch.from_numpy(for_each_row(targets))
        for name in set(self.names) - made.keys():
            one_of("outputs", name, list(dict.fromkeys([*self._own_names, *made])))
        made = {name: send(made[name], device) for name in self.names}
        if self._pins and device.type == "cpu" and torch.cuda.is_available():
            made = {name: tensor.pin_memory() for name, tensor in made.items()}
        return _filled(self.shape, made)

    def _finished(self, name: str, batch: Batch) -> tuple[torch.Tensor, Labels]:
        tiles, plan, job = batch.tiles[name], batch.plans[name], batch.job
        labels: Labels = {}
        if name in self.transforms:
            before = self._generator_states(tiles.device)
            tiles, labels = apply_transform(
                self.transforms[name], tiles, self._planner, name, job.epoch, job.keys
            )
            if before != self._generator_states(tiles.device):
                self._has_warned_of_draws = True
                warnings.warn(_GLOBAL_DRAWS, stacklevel=2)
            tiles = normalize(tiles, plan.definition.normalize, self._dtype)
        return tiles if name == TILES else tiles[:, 0], labels

    def _generator_states(self, device: torch.device) -> object:
        if self._has_warned_of_draws:
            return None
        of_the_card = torch.cuda.get_rng_state(device).tolist() if device.type == "cuda" else None
        return Generators().states(), of_the_card

    def _for_the_backend(self, name: str) -> Cut:
        definition = self._planner.definition(name)
        whose = f"the view {name!r}" if name in self._planner.views else "the puzzle"
        check_dtype(self._dtype, definition.normalize, whose)
        if name in self.transforms:
            return Cut(definition, "none", torch.uint8)
        as_mosaic = name == TILES and TILES not in self.names
        return Cut(definition, definition.normalize, self._dtype, as_mosaic)


def _names_in(shape: Any) -> list[str]:
    if isinstance(shape, str):
        return [shape]
    parts = shape.values() if isinstance(shape, dict) else shape
    return [name for part in parts for name in _names_in(part)]


def _filled(shape: Any, tensors: dict[str, torch.Tensor]) -> Any:
    if isinstance(shape, str):
        return tensors[shape]
    if isinstance(shape, dict):
        return {key: _filled(part, tensors) for key, part in shape.items()}
    return tuple(_filled(part, tensors) for part in shape)
