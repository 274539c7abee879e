"""Launch the CUDA kernels on torch tensors, with no DALI and no C++ compiler.

plugins/launch.h does the same inside the DALI operator, and plugins/kernel_arguments.h declares
what both of them pack.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from dali_jigsaw.errors import InputError
from dali_jigsaw.machine.devices import send
from dali_jigsaw.operator import driver, kernels, layout
from dali_jigsaw.puzzle import Definition
from dali_jigsaw.puzzle.effects import effect_columns
from dali_jigsaw.puzzle.finish import Cut

BLOCK_SIZE, _BAND_PIXELS = 256, 8192
_CUT_PASS, _PUZZLE_JITTER_PASS, _TILE_JITTER_PASS, _ACROSS_PASS, _DOWN_PASS, _WRITE_PASS = range(6)
_PATCH = np.dtype([("data", "u8"), ("origin", "i4", 2), ("size", "i4", 2), ("strides", "i8", 2)])


class CutArguments(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("plans", "sources", "scratch")),
        *((name, ctypes.c_void_p) for name in ("levels", "across", "moments", "out")),
        ("scratch_words", ctypes.c_int64),
        *((name, ctypes.c_int32) for name in ("current_pass", "slots")),
        *((name, ctypes.c_int32 * 2) for name in ("crop", "window", "tile", "mosaic")),
        *((name, ctypes.c_int32) for name in ("bicubic", "puzzle_jitter", "tile_jitter")),
        *((name, ctypes.c_int32) for name in ("effect_columns", "by_tile")),
        ("affine", ctypes.c_float * 6),
    )


@dataclass(frozen=True)
class Launch:
    """A launch that is ready to run. `buffers` is all that its arguments point to."""

    arguments: CutArguments
    passes: list[int]
    blocks: int
    tiles: torch.Tensor
    buffers: tuple[torch.Tensor, ...]

    def run(self) -> torch.Tensor:
        """Queue the kernel on torch's current stream, and return the tiles that it fills."""
        device = self.tiles.device
        stream = torch.cuda.current_stream(device).cuda_stream
        function = kernels.kernel(device, self.tiles.dtype)
        for each_pass in self.passes:
            self.arguments.current_pass = each_pass
            launch(device.index, function, self.blocks, BLOCK_SIZE, stream, self.arguments)
        return self.tiles


def pack_launch(images: Sequence[torch.Tensor], plans: np.ndarray, cut: Cut) -> Launch:
    """`images` are whole, upright uint8 [H, W, 3] on one device; `plans` are layout.plan_rows."""
    puzzle, geometry = cut.definition, layout.geometry(cut)
    _check(images, plans, puzzle)
    device, blocks = images[0].device, len(plans) * puzzle.slots * _band_count(puzzle)
    patches = np.zeros(len(images), _PATCH)
    patches["data"] = [image.data_ptr() for image in images]
    patches["size"] = [image.shape[:2] for image in images]
    patches["strides"] = [(3 * image.shape[1], 3) for image in images]
    table = patches[plans[:, layout.IMAGE].repeat(puzzle.slots)].view(np.uint8)
    words = _scratch_words(plans, puzzle)
    rows, sources = (send(torch.tensor(array), device) for array in (plans, table))
    (down, across), (height, width) = geometry["mosaic"], puzzle.tile_shape
    shape = len(plans), puzzle.slots // (down * across), 3, down * height, across * width
    tiles = torch.empty(shape, dtype=cut.dtype, device=device)
    scratch = torch.empty(blocks * words, dtype=torch.int32, device=device)
    levels, blurred = (torch.empty(shape, dtype=torch.uint8, device=device) for _ in range(2))
    moments = torch.empty((blocks, _WRITE_PASS, 6), dtype=torch.int32, device=device)
    unwritten = scratch, levels, blurred, moments
    pointers = (buffer.data_ptr() for buffer in (rows, sources, *unwritten, tiles))
    needed = {
        _PUZZLE_JITTER_PASS: puzzle.color_jitter,
        _TILE_JITTER_PASS: puzzle.tile_color_jitter,
        _ACROSS_PASS: geometry["effect_columns"],
        _DOWN_PASS: geometry["effect_columns"],
    }
    passes = [_CUT_PASS, *(each for each, why in needed.items() if why), _WRITE_PASS]
    buffers = tiles, *unwritten, rows, sources, *images
    return Launch(CutArguments(*pointers, words, **geometry), passes, blocks, tiles, buffers)


def _scratch_words(plans: np.ndarray, puzzle: Definition) -> int:
    """No fewer than ScratchWords in plugins/kernel_arguments.h."""
    sizes, resized, extents = (
        plans[:, None, part].astype(np.int64)
        for part in (layout.SIZE, layout.RESIZED, layout.EXTENT)
    )
    crop, window, tile = np.array([puzzle.crop_shape, puzzle.window_shape, puzzle.tile_shape])
    support = 2 if puzzle.interpolation == "bicubic" else 1

    def words(before: np.ndarray, after: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        filter_pitches = 3 + 2 * support * -(-before // after)
        needed = (boxes * filter_pitches).sum(-1) + (3 * boxes.prod(-1) + 3) // 4
        return needed * (before != after).any(-1)

    def under(before: np.ndarray, after: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        reach = 2 * support * -(-before // after)
        needed = np.minimum(before, boxes * before // after + reach + 2)
        return np.where((before != after).any(-1, keepdims=True), needed, boxes)

    band = np.array([-(-tile[0] // _band_count(puzzle)), tile[1]])
    in_crop = np.ptp(_corners(plans, puzzle), axis=2) + under(window, tile, band)
    of_the_image = words(sizes, resized, under(extents, crop, in_crop))
    return int((of_the_image + words(extents, crop, in_crop) + words(window, tile, band)).max())


def _band_count(puzzle: Definition) -> int:
    height, width = puzzle.tile_shape
    return -(-height // (_BAND_PIXELS // width))


def _corners(plans: np.ndarray, puzzle: Definition) -> np.ndarray:
    """[rows, slots, 3, 2], in the crop."""
    slots = layout.slot_columns(plans, puzzle.slots)
    return slots[..., layout.CORNERS].reshape(len(plans), -1, 3, 2).astype(np.int64)


def _check(images: Sequence[torch.Tensor], plans: np.ndarray, puzzle: Definition) -> None:
    """The kernel checks nothing, so a wrong plan would read other memory."""
    for image in images:
        is_rgb = image.dtype == torch.uint8 and image.ndim == 3 and image.shape[2] == 3
        if not (is_rgb and image.is_contiguous() and image.device == images[0].device):
            raise InputError("Images must be contiguous uint8 [H, W, 3], all on one device.")
    matrices = bool(puzzle.color_jitter) + bool(puzzle.tile_color_jitter) * puzzle.slots
    length = layout.FIRST_SLOT + layout.SLOT_COLUMNS * puzzle.slots + 12 * matrices
    length += effect_columns(puzzle)
    if plans.dtype != np.int32 or plans.shape[1:] != (length,):
        raise InputError("The plans are not rows of int32 for this puzzle.")
    numbers, sizes = plans[:, layout.IMAGE], np.array([image.shape[:2] for image in images])
    corners = _corners(plans, puzzle)
    crops, extents = (plans[:, part].astype(np.int64) for part in (layout.CROP, layout.EXTENT))
    if not (
        np.isin(numbers, range(len(images))).all()
        and (sizes[numbers] == plans[:, layout.SIZE]).all()
        and sizes.min() > 0
        and (plans[:, layout.ORIENTATION] == 1).all()
        and min(crops.min(), corners.min(), extents.min() - 1) >= 0
        and (crops + extents <= plans[:, layout.RESIZED]).all()
        and (corners + puzzle.window_shape <= puzzle.crop_shape).all()
    ):
        raise InputError("A plan points outside its image.")


def launch(
    card: int, function: int, blocks: int, threads: int, stream: int, argument: ctypes.Structure
) -> None:
    """Launch a kernel that takes one argument, on a one-dimensional grid."""
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(argument))
    shape = blocks, 1, 1, threads, 1, 1
    with driver.primary_context(card):
        driver.call(
            "cuLaunchKernel",
            ctypes.c_void_p(function),
            *shape,
            0,
            ctypes.c_void_p(stream),
            parameters,
            None,
        )
