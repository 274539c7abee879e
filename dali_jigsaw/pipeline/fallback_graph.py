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

from ..machine.devices import join_rows
from ..puzzle import Definition, tiler
from ..puzzle.crops import CropBoxes, enclose, place_batch
from ..puzzle.definition import resizes_crop
from ..puzzle.finish import Cut, augmented
from ..puzzle.plan import Plans
from ..puzzle.repeats import Repeats
from ..reading.samples import Samples
from .graph import NextInputs, Node, decode_whole, external_sources
from .options import DecoderOptions
from .orientation import is_transposed, mirrored

_INPUTS = [(types.BOOL, 0), (types.BOOL, 0), (types.UINT8, 1), (types.UINT8, 3)]
_BOX = [(types.FLOAT, 1)] * 3


@dataclass(frozen=True)
class FallbackGraph:
    """It has an output for each repeat of each cut."""

    cuts: dict[str, Cut]
    device: torch.device
    options: DecoderOptions
    repeats: int

    @property
    def output_count(self) -> int:
        return len(self.cuts) * self.repeats

    def pipeline(self, next_inputs: NextInputs, **arguments: Any) -> Any:
        return _crops(next_inputs, self, **arguments)

    def inputs(self, plans: Plans, samples: Samples) -> list[Any]:
        """A row's unused input is empty."""
        is_jpeg, count = samples.file_bytes > 0, len(samples.sizes)
        boxes_by_cut = list(place_batch(plans, samples.sizes, samples.is_cropped).values())
        repeats = Repeats(self.repeats)
        arrays = [samples.view(row) for row in range(count)]
        # Of pixels that are resized already, only the part under the crops is uploaded.
        start, end = enclose([(p.corners, p.corners + p.extents) for p in boxes_by_cut], repeats)
        trimmed = ~is_jpeg
        for crop_boxes in boxes_by_cut:
            trimmed &= (samples.sizes == repeats.split(crop_boxes.resized)[0]).all(axis=1)
        for row in np.flatnonzero(trimmed).tolist():
            arrays[row] = np.ascontiguousarray(arrays[row][tuple(map(slice, start[row], end[row]))])
        samples.pixel_memory.append([array for array in arrays if array.base is None])  # the copies
        boxes: list[np.ndarray] = []
        for crop_boxes in boxes_by_cut:
            for parts in zip(*map(repeats.split, crop_boxes), strict=True):
                repeat = CropBoxes(*parts)
                repeat.sizes[trimmed] = repeat.resized[trimmed] = (end - start)[trimmed]
                repeat.corners[trimmed] -= start[trimmed]
                boxes += resize_arguments(repeat, samples.orientations)
        no_jpeg = TensorCPU(np.empty(0, np.uint8))
        no_pixels = TensorCPU(np.empty((0, 0, 3), np.uint8), "HWC")
        jpegs = [TensorCPU(array) if array.ndim == 1 else no_jpeg for array in arrays]
        pixels = [TensorCPU(array, "HWC") if array.ndim == 3 else no_pixels for array in arrays]
        return [
            is_jpeg,
            is_transposed(samples.orientations),
            TensorListCPU(jpegs, contiguous=False),
            TensorListCPU(pixels, "HWC", contiguous=False),
            *boxes,
        ]

    def tiles(self, outputs: list[torch.Tensor], plans: Plans) -> dict[str, torch.Tensor]:
        tiles = {}
        for at, (name, cut) in enumerate(self.cuts.items()):
            crops = join_rows(outputs[at * self.repeats : (at + 1) * self.repeats])
            levels = tiler.cut_by_plan(crops, plans[name])
            tiles[name] = cut.finish(augmented(levels, plans[name]))
        return tiles


@pipeline_def(enable_conditionals=True)
def _crops(next_inputs: NextInputs, graph: FallbackGraph) -> tuple[Node, ...]:
    described = _INPUTS + _BOX * graph.output_count
    is_jpeg, transposed, jpegs, pixels, *boxes = do_not_convert(external_sources)(
        next_inputs, described
    )
    if is_jpeg:  # DALI splits the batch here, and skips a branch that gets no sample
        images = decode_whole(jpegs, graph.device, graph.options)
        if transposed:
            images = fn.transpose(images, perm=[1, 0, 2], transpose_layout=False)
    else:
        images = pixels.gpu() if graph.device.type == "cuda" else pixels
    return _each_crop(images, boxes, graph)


@do_not_convert
def _each_crop(images: Node, boxes: list[Node], graph: FallbackGraph) -> tuple[Node, ...]:
    definitions = [cut.definition for cut in graph.cuts.values() for _ in range(graph.repeats)]
    return tuple(
        resize(images, definition, *boxes[3 * at : 3 * at + 3])
        for at, definition in enumerate(definitions)
    )


def resize(images: Node, definition: Definition, start: Node, end: Node, size: Node) -> Node:
    kind = types.INTERP_CUBIC if definition.interpolation == "bicubic" else types.INTERP_LINEAR
    how = {"interp_type": kind, "antialias": True}
    boxes = fn.resize(images, roi_start=start, roi_end=end, size=size, **how)
    if not resizes_crop(definition):
        return boxes
    return fn.resize(boxes, size=list(map(float, definition.crop_shape)), **how)


def resize_arguments(crop_boxes: CropBoxes, orientations: np.ndarray) -> list[np.ndarray]:
    """roi_start, roi_end and size, with which fn.resize gives the crop's box. It mirrors the box
    along an axis where the start is past the end."""
    sizes, resized, corners, extents = crop_boxes
    scale = sizes / resized
    start, end = corners * scale, np.minimum((corners + extents) * scale, sizes)
    start, end = mirrored(np.stack([start, end]), sizes, orientations)
    return [part.astype(np.float32) for part in (start, end, extents)]
