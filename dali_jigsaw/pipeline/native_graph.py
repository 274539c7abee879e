"""The graph of the native operator.

image table ─► gather_jpegs ─► decoder ─┐
      └──────► gather_images ───────────┼─► cut ─► tiles
plans ──────────────────────────────────┘

The puzzle and each view have their own plans and cut, and share the rest. Where it is less to
upload, each cut has a gather_patches in place of gather_images.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, types

from ..backend import BackendConfig
from ..operator import kernels, layout
from ..puzzle.crops import enclose, place_batch
from ..puzzle.definition import resizes_crop
from ..puzzle.finish import Cut
from ..puzzle.plan import Plans
from ..puzzle.sizes import area
from ..puzzle.tiler import dtype_name
from ..reading.samples import Samples
from .graph import NextInputs, Node, decode_whole, external_sources
from .options import DecoderOptions
from .orientation import stored_box

# Where only the region under the tiles is decoded. On a GPU that has crashed on some cards.
DECODES_REGIONS: tuple[str, ...] = ("cpu",)

# How the images that are pixels already, as cached ones are, reach the cuts.
PixelRoute = Literal["in place", "whole", "patches"]
GATHERS_PIXELS: tuple[str, ...] = ("cuda",)


def pixel_route(config: BackendConfig) -> PixelRoute:
    """A GPU gets patches, unless a cached 4:3 image's would be larger than it is."""
    if config.device.type not in GATHERS_PIXELS:
        return "in place"
    if not (config.cache and config.resize):
        return "patches"
    image, patches = config.resize.typical_pixels, 0.0
    for definition in (cut.definition for cut in config.cuts.values()):
        share = sum(definition.scale) / 2 if definition.scale else 1
        crop = image * share if resizes_crop(definition) else area(definition.crop)
        height, width = (side + definition.channel_shift for side in definition.window_shape)
        share_of_a_patch = height * width / area(definition.crop)
        patches += config.planner.repeats * definition.slots * crop * share_of_a_patch
    return "whole" if patches > image else "patches"


@dataclass(frozen=True)
class NativeGraph:
    cuts: dict[str, Cut]
    device: torch.device
    options: DecoderOptions
    decodes_regions: bool
    pixels: PixelRoute

    @property
    def output_count(self) -> int:
        return len(self.cuts)

    def pipeline(self, next_inputs: NextInputs, **arguments: Any) -> Any:
        pipeline, outputs = Pipeline(**arguments), []
        with pipeline:
            described = [(types.INT64, 2), *[(types.INT32, 2)] * len(self.cuts)]
            table, *all_plans = external_sources(next_inputs, described)
            jpegs, start, end = fn.dali_jigsaw.gather_jpegs(table)
            if self.decodes_regions:
                images = fn.decoders.image_slice(
                    jpegs, start=start, end=end, axes=[0, 1], adjust_orientation=False
                )
            else:
                images = decode_whole(jpegs, self.device, self.options)
            as_patches = self.pixels == "patches"
            if not as_patches:
                others = fn.dali_jigsaw.gather_images(table, copy=self.pixels == "whole")
                others = others.gpu() if self.device.type == "cuda" else others
            for cut, plans in zip(self.cuts.values(), all_plans, strict=True):
                if as_patches:
                    others = fn.dali_jigsaw.gather_patches(plans, table, **layout.geometry(cut))
                outputs.append(cut_tiles([plans, images, others], cut, self.device, as_patches))
            # Labels and indices stay out of the graph, where a GPU pipeline would pin them.
            pipeline.set_outputs(*outputs)
        return pipeline

    def inputs(self, plans: Plans, samples: Samples) -> list[np.ndarray]:
        """Each table is a batch of one sample."""
        is_jpeg = samples.file_bytes > 0
        jpegs_first = np.argsort(~is_jpeg, kind="stable")
        boxes_by_cut = place_batch(plans, samples.sizes, samples.is_cropped)
        table = np.zeros((len(is_jpeg), layout.IMAGE_COLUMNS), np.int64)
        table[:, layout.ADDRESS] = samples.addresses
        table[:, layout.JPEG_BYTES] = samples.file_bytes
        table[:, layout.REGION_END] = samples.sizes
        origins = np.zeros_like(samples.sizes)
        if self.decodes_regions and is_jpeg.any():
            regions = [layout.decode_regions(plans[name], boxes_by_cut[name]) for name in plans]
            start, end = enclose(regions, next(iter(plans.values())).repeats)
            stored = stored_box(start, end, samples.sizes, samples.orientations)[:, is_jpeg]
            table[is_jpeg, layout.REGION_START], table[is_jpeg, layout.REGION_END] = stored
            origins[is_jpeg] = start[is_jpeg]
        images = np.argsort(jpegs_first), origins, samples.orientations
        rows = [layout.plan_rows(plans[name], boxes_by_cut[name], *images) for name in self.cuts]
        return [table[None, jpegs_first], *(part[None] for part in rows)]

    def tiles(self, outputs: list[torch.Tensor], plans: Plans) -> dict[str, torch.Tensor]:
        # No copy is needed on a GPU: DALI frees an exported batch only after it has synchronised
        # the device (DLTensorGraveyard), and so after the kernels that torch has queued on it.
        return {
            name: output[0].view(cut.dtype)
            for (name, cut), output in zip(self.cuts.items(), outputs, strict=True)
        }


def cut_tiles(inputs: list[Node], cut: Cut, device: torch.device, patches: bool = False) -> Node:
    """DALI has no bfloat16, so such tiles come out as int16, to be viewed as what they are."""
    on_gpu = device.type == "cuda"
    return fn.dali_jigsaw.cut(
        *inputs,
        device="gpu" if on_gpu else "cpu",
        **layout.geometry(cut),
        patches=patches,
        element=dtype_name(cut.dtype),
        kernel=kernels.kernel(device, cut.dtype) if on_gpu else 0,
    )
