"""The jigsaw operator for a DALI pipeline of your own."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, ops, types
from torch.utils.dlpack import from_dlpack, to_dlpack

from ..errors import InputError, one_of, whole_number
from ..operator import layout
from ..options import instance_or_fields
from ..permutations import Permutations, means_random, resolve_permutations
from ..puzzle import Puzzle
from ..puzzle.colour import apply_jitter
from ..puzzle.crops import place_crops
from ..puzzle.effects import apply_effects
from ..puzzle.finish import Cut
from ..puzzle.philox import MAX_EPOCH, MAX_SEED
from ..puzzle.plan import TILES, Planner, with_grey_images
from ..puzzle.tiler import TILE_DTYPES, check_dtype, cut_batch
from ..storage.writing import PathLike
from . import fallback_graph, native_graph
from .tiler_choice import choose_graph


def jigsaw(
    images: Any,
    indices: Any,
    epoch: Any,
    seed: int = 0,
    *,
    channels: Any = 3,
    puzzle: Puzzle | None = None,
    permutations: int | PathLike | Permutations | None = None,
    dtype: torch.dtype = torch.float32,
    tiler: str = "auto",
) -> tuple[Any, Any]:
    """Make the puzzles that a JigsawLoader makes, inside a DALI pipeline definition.

    Args:
        images: Decoded uint8 RGB images in HWC layout, of any size, on either device.
        indices: A CPU node with each sample's index in its data set.
        epoch: A CPU node with each sample's epoch, or a number.
        channels: A CPU node with the number of channels that each sample is stored with. Those
            with one get grey puzzles, as in the loader.
        dtype: DALI has no bfloat16, so those tiles come as int16: `.view(torch.bfloat16)` them.

    Returns:
        Nodes for the tiles, [slots, 3, height, width], and the int64 labels, on the images' device.
        With permutations="random", each puzzle's order takes the place of its label.
    """
    if Pipeline.current() is None:
        raise RuntimeError("jigsaw() adds operators to a graph; call it in a pipeline definition.")
    one_of("dtype", dtype, TILE_DTYPES.values())
    one_of("tiler", tiler, ("auto", "native", "python"))
    puzzle = instance_or_fields(Puzzle)("puzzle", puzzle or Puzzle())
    check_dtype(dtype, puzzle.normalize, "the puzzle")
    table = (
        None
        if means_random(permutations)
        else np.asarray(resolve_permutations(permutations, puzzle.grid))
    )
    planner = Planner(puzzle, table, whole_number("seed", seed, 0, MAX_SEED))
    if not hasattr(epoch, "device") or isinstance(epoch, np.generic):
        number = np.array(whole_number("epoch", epoch, 0, MAX_EPOCH), np.int64)
        epoch = types.Constant(number, device="cpu")
    if isinstance(channels, int):
        channels = types.Constant(np.array(channels), device="cpu")

    on_gpu = images.device == "gpu"
    device = torch.device("cpu")
    if on_gpu:
        index = Pipeline.current().device_id
        device = torch.device("cuda", torch.cuda.current_device() if index is None else index)
    native = choose_graph(tiler, device, None).tiler == "native"
    labels, plans, *box = fn.python_function(
        images.shape(device="cpu"),
        indices,
        epoch,
        channels,
        function=functools.partial(_plan_batch, planner, native),
        num_outputs=2 if native else 5,
        batch_processing=True,
    )
    cut = Cut(puzzle, puzzle.normalize, dtype)
    if native:
        tiles = native_graph.cut_tiles([plans, images], cut, device)
    else:
        tiles = fn.dl_tensor_python_function(
            fallback_graph.resize(images, puzzle, *box),
            plans.gpu() if on_gpu else plans,
            function=functools.partial(_cut_crops, cut, device),
            device=images.device,
            synchronize_stream=False,  # it would wait with the GIL held
            batch_processing=True,
            output_layouts="FCHW",
        )
    # A CPU node that feeds the GPU is pinned, and torch refuses pinned outputs.
    return tiles, labels.gpu() if on_gpu else labels


def _cut_crops(cut: Cut, device: torch.device, *inputs: list[Any]) -> list[Any]:
    """Crops and plans in, as DLPack. On a GPU the work is queued on DALI's own stream."""
    stream = None
    if device.type == "cuda":
        stream = torch.cuda.ExternalStream(ops.PythonFunction.current_stream().ptr, device)
    with torch.cuda.stream(stream) if stream else contextlib.nullcontext():
        crops, rows = (torch.stack(list(map(from_dlpack, batch))) for batch in inputs)
        puzzle, flips = cut.definition, rows[:, layout.FLIPS].bool()
        slots = layout.slot_columns(rows, puzzle.slots)
        corners, grey = slots[..., layout.CORNERS].unflatten(2, (3, 2)), slots[..., layout.GREY]
        tiles = cut_batch(crops, corners, flips, grey.bool(), puzzle)
        tiles = apply_jitter(tiles, layout.colour_columns(rows.view(torch.float32), puzzle), puzzle)
        tiles = cut.finish(apply_effects(tiles, layout.effects_of(rows, puzzle)))
        as_dalis = tiles.view(torch.int16) if cut.dtype == torch.bfloat16 else tiles
        return list(map(to_dlpack, as_dalis))


def _plan_batch(
    planner: Planner, native: bool, *inputs: list[np.ndarray]
) -> tuple[list[np.ndarray], ...]:
    shapes, indices, epochs, channels = (np.stack(batch) for batch in inputs)
    if shapes.shape[1] != 3 or (shapes[:, 2] != 3).any():
        raise InputError(f"jigsaw() needs RGB images in HWC layout, but one has shape {shapes[0]}.")
    for name, values in (("indices", indices), ("epoch", epochs)):
        if values.size != len(shapes) or values.dtype.kind not in "iu" or values.min() < 0:
            raise InputError(f"jigsaw() needs one whole number from 0 up a sample in `{name}`.")
    plan = planner.draw(epochs.reshape(-1, 1), indices.ravel())
    plan = with_grey_images({TILES: plan}, channels.ravel() == 1)[TILES]
    crop_boxes = place_crops(plan, shapes[:, :2])
    rows = layout.plan_rows(plan, crop_boxes, np.arange(len(plan)))
    box = () if native else fallback_graph.resize_arguments(crop_boxes, np.ones(len(plan), int))
    answers = plan.order if planner.permutations is None else plan.labels
    return tuple([np.array(row) for row in output] for output in (answers, rows, *box))
