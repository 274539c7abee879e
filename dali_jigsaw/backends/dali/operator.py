"""The jigsaw operator for a DALI pipeline of your own."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, types

from ..._system.storage import PathLike
from ...errors import one_of, whole_number
from ...permutations import Permutations, resolve_permutations
from ...puzzle import Puzzle
from ...puzzle.philox import MAX_EPOCH, MAX_SEED
from ...puzzle.plan import Planner, crop_corners, resized_sizes
from ...puzzle.tiler import DTYPES
from . import graph, layout
from .tiler_choice import choose_tiler


def jigsaw(
    images: Any,
    indices: Any,
    epoch: Any,
    seed: int = 0,
    *,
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
        dtype: DALI has no bfloat16, so those tiles come as int16: `.view(torch.bfloat16)` them.

    Returns:
        Nodes for the tiles, [slots, 3, tile, tile], and the int64 labels, on the images' device.
    """
    if Pipeline.current() is None:
        raise RuntimeError("jigsaw() adds operators to a graph; call it in a pipeline definition.")
    one_of("dtype", dtype, DTYPES.values())
    one_of("tiler", tiler, ("auto", "native", "python"))
    puzzle = puzzle or Puzzle()
    table = np.asarray(resolve_permutations(permutations, puzzle.grid))
    planner = Planner(puzzle, table, whole_number("seed", seed, 0, MAX_SEED))
    if not hasattr(epoch, "device") or isinstance(epoch, np.generic):
        number = np.array(whole_number("epoch", epoch, 0, MAX_EPOCH), np.int64)
        epoch = types.Constant(number, device="cpu")

    on_gpu = images.device == "gpu"
    device = torch.device("cpu")
    if on_gpu:
        index = Pipeline.current().device_id
        device = torch.device("cuda", torch.cuda.current_device() if index is None else index)
    native = choose_tiler(tiler, device) == "native"
    operator_resizes = native and not on_gpu
    labels, plans, *box = fn.python_function(
        images.shape(device="cpu"),
        indices,
        epoch,
        function=functools.partial(_plan_batch, planner, operator_resizes),
        num_outputs=2 if operator_resizes else 5,
        batch_processing=True,
    )
    if not operator_resizes:
        images = graph.resize(images, *box)
    tiles = (graph.cut_natively if native else graph.cut_in_python)(
        images, images, plans, puzzle, dtype
    )
    # A CPU node that feeds the GPU is pinned, and torch refuses pinned outputs.
    return tiles, labels.gpu() if on_gpu else labels


def _plan_batch(
    planner: Planner, operator_resizes: bool, *inputs: list[np.ndarray]
) -> tuple[list[np.ndarray], ...]:
    shapes, indices, epochs = (np.stack(batch) for batch in inputs)
    if shapes.shape[1] != 3 or (shapes[:, 2] != 3).any():
        raise ValueError(f"jigsaw() needs RGB images in HWC layout, but one has shape {shapes[0]}.")
    for name, values in (("indices", indices), ("epoch", epochs)):
        if values.size != len(shapes) or values.dtype.kind not in "iu" or values.min() < 0:
            raise ValueError(f"jigsaw() needs one whole number from 0 up a sample in `{name}`.")
    puzzle, sizes = planner.puzzle, shapes[:, :2]
    plan = planner.draw(epochs.reshape(-1, 1), indices.ravel())
    resized = resized_sizes(puzzle, sizes)
    corners = crop_corners(puzzle, plan.crop_random_bits, resized)
    rows = layout.rows_for_crops(puzzle, plan, np.zeros(len(sizes), bool))
    box: tuple[np.ndarray, ...] = ()
    if operator_resizes:
        layout.add_resize(rows, sizes, resized, corners)
    else:
        box = layout.resize_arguments(puzzle, sizes, resized, corners, np.ones(len(sizes), bool))
    return tuple([np.array(row) for row in output] for output in (plan.labels, rows, *box))
