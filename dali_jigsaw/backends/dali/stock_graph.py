"""The python tiler's graph, which has DALI's stock operators alone and so needs no compiler.

JPEGs ► decoder, or else pixels ► fn.resize ► crops

The reference tiler then cuts the crops on the caller's own stream. Inside the graph it would hold
the GIL while DALI synchronised a stream, and the training thread could launch nothing meanwhile.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.pipeline import do_not_convert
from nvidia.dali.tensors import TensorCPU, TensorListCPU

from ...puzzle import Puzzle, tiler
from ...puzzle.plan import Placement, Plan, place_crops
from ...reading import Samples
from ..base import DecoderOptions
from .graph import NextInputs, Node, decode_whole, external_sources

_INPUTS = [(types.BOOL, 0), (types.UINT8, 1), (types.UINT8, 3), *[(types.FLOAT, 1)] * 3]


@dataclass(frozen=True)
class StockGraph:
    puzzle: Puzzle
    dtype: torch.dtype
    device: torch.device
    options: DecoderOptions

    def pipeline(self, next_inputs: NextInputs, **arguments: Any) -> Any:
        return _crops(next_inputs, self.device, self.options, **arguments)

    def inputs(self, plan: Plan, samples: Samples) -> tuple[Any, ...]:
        """A row's unused input is empty."""
        side, is_jpeg = self.puzzle.crop, samples.jpeg_bytes > 0
        placement = place_crops(self.puzzle, plan, samples.sizes, samples.is_crop)
        sizes, resized, corners = (part.copy() for part in placement)
        arrays = [samples.view(row) for row in range(len(is_jpeg))]
        # Of pixels that are resized already, only the crop is uploaded.
        for row in np.flatnonzero(~is_jpeg & (sizes == resized).all(axis=1)).tolist():
            y, x = corners[row]
            arrays[row] = np.ascontiguousarray(arrays[row][y : y + side, x : x + side])
            sizes[row], resized[row], corners[row] = side, side, 0
        no_jpeg = TensorCPU(np.empty(0, np.uint8))
        no_pixels = TensorCPU(np.empty((0, 0, 3), np.uint8), "HWC")
        samples.memory.append([array for array in arrays if array.base is None])  # the new crops
        jpegs = [TensorCPU(array) if array.ndim == 1 else no_jpeg for array in arrays]
        pixels = [TensorCPU(array, "HWC") if array.ndim == 3 else no_pixels for array in arrays]
        return (
            is_jpeg,
            TensorListCPU(jpegs, contiguous=False),
            TensorListCPU(pixels, "HWC", contiguous=False),
            *resize_arguments(self.puzzle, Placement(sizes, resized, corners)),
        )

    def tiles(self, output: torch.Tensor, plan: Plan) -> torch.Tensor:
        tiles = tiler.cut_by_plan(output, plan, self.puzzle.tile)
        return tiler.normalize(tiles, self.puzzle.normalize, self.dtype)


@pipeline_def(enable_conditionals=True)
def _crops(next_inputs: NextInputs, device: torch.device, options: DecoderOptions) -> Node:
    is_jpeg, jpegs, pixels, *box = do_not_convert(external_sources)(next_inputs, _INPUTS)
    if is_jpeg:  # DALI splits the batch here, and skips a branch that gets no sample
        images = decode_whole(jpegs, device, options)
    else:
        images = pixels.gpu() if device.type == "cuda" else pixels
    return resize(images, *box)


def resize(images: Node, start: Node, end: Node, size: Node) -> Node:
    return fn.resize(
        images,
        roi_start=start,
        roi_end=end,
        size=size,
        interp_type=types.INTERP_LINEAR,
        antialias=True,
    )


def resize_arguments(puzzle: Puzzle, placement: Placement) -> tuple[np.ndarray, ...]:
    """roi_start, roi_end and size, with which fn.resize gives the crop."""
    sizes, resized, corners = placement
    scale = sizes / resized
    start, end = corners * scale, np.minimum((corners + puzzle.crop) * scale, sizes)
    return tuple(a.astype(np.float32) for a in (start, end, np.full_like(sizes, puzzle.crop)))
