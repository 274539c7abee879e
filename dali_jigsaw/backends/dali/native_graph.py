"""The graph of the native operator. Only the decoder differs between a CPU and a GPU.

image table ─► gather_jpegs ─► decoder ─┐
      └──────► gather_patches ──────────┼─► cut ─► tiles
plans ────────────────┴─────────────────┘
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, types

from ...native import launcher, layout
from ...puzzle import Puzzle
from ...puzzle.plan import Plan, place_crops
from ...puzzle.tiler import dtype_name
from ...reading import Samples
from ..base import DecoderOptions
from .graph import NextInputs, Node, decode_whole, external_sources

# Where only the region under the tiles is decoded. On a GPU that has crashed on some cards.
DECODES_REGIONS: tuple[str, ...] = ("cpu",)


@dataclass(frozen=True)
class NativeGraph:
    puzzle: Puzzle
    dtype: torch.dtype
    device: torch.device
    options: DecoderOptions
    decodes_regions: bool

    def pipeline(self, next_inputs: NextInputs, **arguments: Any) -> Any:
        pipeline, puzzle = Pipeline(**arguments), self.puzzle
        with pipeline:
            table, plans = external_sources(next_inputs, [(types.INT64, 2), (types.INT32, 2)])
            jpegs, start, end = fn.dali_jigsaw.gather_jpegs(table)
            if self.decodes_regions:
                images = fn.decoders.image_slice(
                    jpegs, start=start, end=end, axes=[0, 1], adjust_orientation=False
                )
            else:
                images = decode_whole(jpegs, self.device, self.options)
            patches = fn.dali_jigsaw.gather_patches(
                plans, table, slots=puzzle.slots, tile=puzzle.tile
            )
            # Labels and indices stay out of the graph, where a GPU pipeline would pin them.
            pipeline.set_outputs(cut([plans, images, patches], puzzle, self.dtype, self.device))
        return pipeline

    def inputs(self, plan: Plan, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
        """Each table is a batch of one sample."""
        is_jpeg = samples.jpeg_bytes > 0
        jpegs_first = np.argsort(~is_jpeg, kind="stable")
        placement = place_crops(self.puzzle, plan, samples.sizes, samples.is_crop)
        plans = layout.plan_rows(plan, placement, np.argsort(jpegs_first))
        table = np.zeros((len(is_jpeg), layout.IMAGE_COLUMNS), np.int64)
        table[:, layout.ADDRESS], table[:, layout.JPEG_BYTES] = (
            samples.addresses,
            samples.jpeg_bytes,
        )
        table[:, layout.REGION_END] = samples.sizes
        if self.decodes_regions and is_jpeg.any():
            start, end = (at[is_jpeg] for at in layout.decode_regions(self.puzzle, plan, placement))
            plans[is_jpeg, layout.ORIGIN] = table[is_jpeg, layout.REGION_START] = start
            table[is_jpeg, layout.REGION_END] = end
        return table[None, jpegs_first], plans[None]

    def tiles(self, output: torch.Tensor, plan: Plan) -> torch.Tensor:
        # No copy is needed on a GPU: DALI frees an exported batch only after it has synchronised
        # the device (DLTensorGraveyard), and so after the kernels that torch has queued on it.
        tiles = output[0]
        return tiles if tiles.dtype == self.dtype else tiles.view(self.dtype)


def cut(inputs: list[Node], puzzle: Puzzle, dtype: torch.dtype, device: torch.device) -> Node:
    """DALI has no bfloat16, so such tiles come out as int16, to be viewed as what they are."""
    on_gpu = device.type == "cuda"
    return fn.dali_jigsaw.cut(
        *inputs,
        device="gpu" if on_gpu else "cpu",
        slots=puzzle.slots,
        tile=puzzle.tile,
        normalize=puzzle.normalize,
        element=dtype_name(dtype),
        kernel=launcher.kernel(device, dtype) if on_gpu else 0,
    )
