"""The two DALI graphs.

windowed   window decode ► native operator, which resizes            the CPU's fast path
whole      whole decode ► fn.resize ► native operator or python tiler   either device
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, types
from nvidia.dali.plugin.pytorch import fn as torch_fn

from ...puzzle import Puzzle, tiler
from ..base import DecoderOptions
from . import layout

Node = Any  # DALI's DataNode
Inputs = Callable[[], Sequence[Any]] | None


def windowed_graph(inputs: Inputs, puzzle: Puzzle, dtype: torch.dtype) -> Node:
    jpegs, pixels, plans, start, end = _sources(inputs, [types.INT32] * 2)
    # Files that need turning never get here: Pillow, which defines the puzzle, turns them.
    images = fn.decoders.image_slice(
        jpegs, start=start, end=end, axes=[0, 1], device="cpu", adjust_orientation=False
    )
    return cut_natively(images, pixels, plans, puzzle, dtype)


def whole_graph(
    inputs: Inputs,
    puzzle: Puzzle,
    dtype: torch.dtype,
    *,
    gpu: bool,
    native: bool,
    options: DecoderOptions,
) -> Node:
    """A GPU decodes whole images, because window decoding has crashed on some cards."""
    jpegs, pixels, plans, *boxes = _sources(inputs, [types.FLOAT] * 6)
    images = fn.decoders.image(jpegs, adjust_orientation=False, **decoder_arguments(gpu, options))
    images = resize(images, *boxes[:3])
    pixels = resize(pixels.gpu() if gpu else pixels, *boxes[3:])
    return (cut_natively if native else cut_in_python)(images, pixels, plans, puzzle, dtype)


def decoder_arguments(gpu: bool, options: DecoderOptions) -> dict[str, Any]:
    if not gpu:
        return {"device": "cpu"}
    return {
        "device": "mixed",
        "jpeg_fancy_upsampling": True,  # as the CPU does it
        "affine": False,  # pinning threads to cores misfires in containers
        "hw_decoder_load": float(options.hw_decoder_load),
        "preallocate_height_hint": options.preallocate[0],
        "preallocate_width_hint": options.preallocate[1],
        "device_memory_padding": options.device_memory_padding,
        "host_memory_padding": options.host_memory_padding,
    }


def resize(images: Node, start: Node, end: Node, size: Node) -> Node:
    return fn.resize(
        images,
        roi_start=start,
        roi_end=end,
        size=size,
        interp_type=types.INTERP_LINEAR,
        antialias=True,
    )


def cut_natively(
    images: Node, pixels: Node, plans: Node, puzzle: Puzzle, dtype: torch.dtype
) -> Node:
    """DALI has no bfloat16, so such tiles come out as int16, to be viewed as what they are."""
    operator = getattr(fn.dali_jigsaw, f"cut_{images.device}")
    return operator(
        images,
        pixels,
        plans,
        device=images.device,
        slots=puzzle.slots,
        tile=puzzle.tile,
        normalize=puzzle.normalize,
        element=tiler.dtype_name(dtype),
    )


def cut_in_python(
    images: Node, pixels: Node, plans: Node, puzzle: Puzzle, dtype: torch.dtype
) -> Node:
    # On a GPU python_function needs CuPy; on a CPU torch_python_function needs a driver.
    on_gpu = images.device == "gpu"
    operator = torch_fn.torch_python_function if on_gpu else fn.python_function
    return operator(
        images,
        pixels,
        plans.gpu() if on_gpu else plans,
        function=functools.partial(_cut_tensors if on_gpu else _cut_arrays, puzzle, dtype),
        device=images.device,
        batch_processing=True,
        output_layouts="FCHW",
    )


def _cut_tensors(
    puzzle: Puzzle,
    dtype: torch.dtype,
    images: list[torch.Tensor],
    pixels: list[torch.Tensor],
    plans: list[torch.Tensor],
) -> list[torch.Tensor]:
    # Told by shape, which the host knows; the plans may be on the GPU.
    crops = [a if len(a) == puzzle.crop else b for a, b in zip(images, pixels, strict=True)]
    rows = torch.stack(plans)
    tile_corners = rows[:, layout.WINDOWS].reshape(len(rows), puzzle.slots, 3, 2)
    flip, grey = rows[:, layout.FLIP], rows[:, layout.GREY]
    tiles = tiler.cut(torch.stack(crops), tile_corners, flip, grey, puzzle.tile)
    tiles = tiler.normalize(tiles, puzzle.normalize, dtype)
    return list(tiles.view(torch.int16) if dtype == torch.bfloat16 else tiles)


def _cut_arrays(puzzle: Puzzle, dtype: torch.dtype, *inputs: list[np.ndarray]) -> list[np.ndarray]:
    images, pixels, plans = ([torch.from_numpy(array) for array in batch] for batch in inputs)
    return [tiles.numpy() for tiles in _cut_tensors(puzzle, dtype, images, pixels, plans)]


def _sources(inputs: Inputs, argument_types: list[Any]) -> list[Node]:
    """JPEGs, pixels, plans and the arguments. With no `inputs`, the graph can be serialized."""
    described = {
        "dtype": [types.UINT8, types.UINT8, types.INT32, *argument_types],
        "ndim": [1, 3, 1] + [1] * len(argument_types),
        "layout": ["", "HWC", ""] + [""] * len(argument_types),
    }
    if inputs is not None:
        return fn.external_source(inputs, 3 + len(argument_types), no_copy=True, **described)
    return [
        fn.external_source(
            name=f"input{at}", no_copy=True, **{k: v[at] for k, v in described.items()}
        )
        for at in range(3 + len(argument_types))
    ]
