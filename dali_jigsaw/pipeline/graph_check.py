"""Run the real graph against the reference, on generated files."""

from __future__ import annotations

import dataclasses
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..backend import BackendConfig, Batch
from ..errors import OperatorError
from ..permutations import Permutations
from ..puzzle import Puzzle, View
from ..puzzle.finish import Cut
from ..puzzle.plan import TILES, Planner
from ..puzzle.tiler import TILE_DTYPES
from ..schedule import Job
from ..sources.opening import open_source
from ..storage.writing import temporary_folder
from ..torch_backend.backend import reference_batch
from .backend import DaliBackend
from .native_graph import PixelRoute
from .options import DecoderOptions
from .tolerance import DECODED_ON_A_GPU, EXACT, Tolerance, gaps_between

_JITTER = 0.1, 0.1, 0.1, 0.05  # mild, since it multiplies what a GPU's decoder is off by
_EFFECTS: dict[str, Any] = {"flip": 0.5, "vertical_flip": 0.5, "blur": 0.3, "solarize": 0.2}
_PUZZLE = Puzzle(3, 131, 125, 37, tile_color_jitter=_JITTER, tile_grayscale=0.3, **_EFFECTS)
_VIEW = View(95, scale=(0.1, 1), color_jitter=_JITTER, **_EFFECTS)
_OBLONG = Puzzle(
    (2, 3),
    (120, 141),
    (110, 135),
    (33, 50),
    0,
    interpolation="bicubic",
    window=(60, 40),
    **_EFFECTS,
)
_FORMS = list(zip(("none", "tile", "imagenet", "none"), TILE_DTYPES.values(), strict=True))

_ODD_SIZES = [(131, 150), (50, 41), (333, 500), (700, 523), (131, 131), (9, 300)]
_USUAL_SIZES = [(375, 500), (500, 375), (333, 500), (480, 640), (500, 500)]
_BATCH = 64  # from 13 JPEGs on, the hardware decoder has a path for mixed subsampling, and another

# The files, by index. PNGs for DALI's decoder and BMPs for Pillow's come first, and the native
# operator must match those exactly. Then come JPEGs.
_LOSSLESS, _ODD_JPEGS, _MIXED, _ALIKE = np.split(np.arange(12 + 2 * _BATCH), [6, 12, 12 + _BATCH])
_SMALL_BATCHES = [np.stack([_LOSSLESS, _ODD_JPEGS], axis=1).ravel(), _LOSSLESS, _ODD_JPEGS[:4]]

_LEVELS_IN_A_NORMALISED_UNIT = 20  # at least, in these files


def compare_with_reference(device: torch.device, tiler: str, options: DecoderOptions) -> None:
    """Raise unless the tiler's graph makes the reference's puzzles, each and every one."""
    # These come first, since the first batch fixes the hardware decoder's share. DALI's buffers are
    # used again in them, and no image keeps its place, so one that is left stale is a wrong one.
    turns = range(min(options.prefetch, 4) + 3)
    full = [np.roll(jpegs, turn) for jpegs in (_MIXED, _ALIKE) for turn in turns]
    tolerance = DECODED_ON_A_GPU[options.fancy_upsampling]
    card = device if device.type == "cuda" else -1  # which selects none
    with temporary_folder(_write_files) as folder, torch.cuda.device(card):
        source = open_source(folder)
        for at, (how, dtype) in enumerate(_FORMS):
            batches = full + _SMALL_BATCHES if at == 0 else _SMALL_BATCHES
            jobs = [Job(0, 0, 0, False, indices) for indices in batches]
            puzzle = _OBLONG if at >= 2 else _PUZZLE
            table = np.asarray(Permutations.generate(8, puzzle.slots))
            planner = Planner(puzzle, table, 0, {"view": _VIEW}, repeats=2)
            cuts = {
                TILES: Cut(puzzle, how, dtype, as_mosaic=at == 2),
                "view": Cut(planner.definition("view"), how, dtype),
            }
            config = BackendConfig(
                source, planner.shared_resize(cuts), planner, cuts, _BATCH, device, workers=2
            )
            on_cpu = dataclasses.replace(config, device=torch.device("cpu"))
            levels = 1 if how == "none" else _LEVELS_IN_A_NORMALISED_UNIT
            route: PixelRoute | None = "whole" if at == 1 else None  # as with a cache and repeats
            backend = DaliBackend(config, lambda: None, tiler, options, route)
            try:
                for job, finish in zip(jobs, backend.batches(iter(jobs)), strict=True):
                    found = finish()
                    if cause := backend.runner.first_failure:  # Pillow has covered for the graph
                        raise OperatorError(f"DALI failed on sound files: {cause}")
                    _compare(found, reference_batch(on_cpu, job), levels, tolerance, tiler)
            finally:
                backend.stop_reading()
                backend.close()


def _compare(
    found: Batch, expected: Batch, levels: float, tolerance: Tolerance, tiler: str
) -> None:
    for name, tiles in found.tiles.items():
        is_lossless = found.plans[name].repeats.for_each_row(np.isin(found.job.indices, _LOSSLESS))
        gaps = gaps_between(tiles, expected.tiles[name]) * levels
        wrong = tolerance.exceeded_by(gaps) | (
            is_lossless & (tiler == "native") & EXACT.exceeded_by(gaps)
        )
        if found.report.failures or wrong.any():
            advice = (
                "" if is_lossless[wrong].any() else "; they are JPEGs, so try hw_decoder_load=0"
            )
            rows = f"{wrong.sum()} of {len(wrong)} rows of {tiles.dtype}"
            raise OperatorError(f"{rows} are not the reference's{advice}")


def _write_files(folder: Path) -> None:
    random = np.random.default_rng(0)
    for number, size in enumerate(_ODD_SIZES):
        noise = Image.fromarray(random.integers(0, 256, (*size, 3), np.uint8))
        noise.save(folder / f"{number:03}.{'png' if number % 2 else 'bmp'}")
    sizes = [(height + 40, width + 40) for height, width in _ODD_SIZES]
    sizes += itertools.islice(itertools.cycle(_USUAL_SIZES), 2 * _BATCH)
    for number, (height, width) in enumerate(sizes):
        blobs = Image.fromarray(random.integers(0, 256, (12, 12, 3), np.uint8))
        kind = 2 if len(_LOSSLESS) + number in _ALIKE else number  # baseline 4:2:0, as in most sets
        blobs = blobs.resize((width, height)).convert("L" if kind % 32 == 4 else "RGB")
        exif = Image.Exif()
        exif[0x112] = {1: 6, 2: 3, 3: 8}.get(number, 1)
        options = {"quality": 95, "subsampling": kind % 3, "progressive": kind % 32 == 3}
        blobs.save(folder / f"{len(_LOSSLESS) + number:03}.jpg", "JPEG", exif=exif, **options)
