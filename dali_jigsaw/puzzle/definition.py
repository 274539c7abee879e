"""The geometry and augmentation of a puzzle, and of a whole view beside it."""

from __future__ import annotations

import dataclasses
import json
import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from ..errors import InputError, whole_number
from ..options import CheckedOptions, Flag, choice, int_in_range, option
from . import fields
from .fields import (
    MAX_CROP,
    MAX_GRID,
    MAX_TILE,
    NORMALIZATIONS,
    ORIGINAL,
    Jitter,
    Normalization,
    Range,
    Resize,
)
from .sizes import (
    INTERPOLATIONS,
    Pair,
    Size,
    area,
    fits_in,
    pair,
    simplest,
    size_from_text,
    size_in_range,
    spelled,
)

_RATIO, _SIGMA = (3 / 4, 4 / 3), (0.1, 2.0)
_MODES = ("random", "center", "stretch")
_PAIR, _FOUR = ("LEAST", "MOST"), ("BRIGHTNESS", "CONTRAST", "SATURATION", "HUE")
_ALWAYS_STORED = 8  # the fields that version 1 of a state or a checkpoint must have


def _chance(default: float, of_what: str) -> Any:
    flag = Flag(f"the probability {of_what}", float, metavar="P")
    return option(default, fields.probability, flag)


def _size(default: int | None, most: int, of_what: str) -> Any:
    return option(default, size_in_range(1, most), Flag(of_what, size_from_text, metavar="N|HxW"))


class _Shapes:
    """Each size as (height, width). A view is planned and cut as a puzzle of one tile."""

    grid: Any
    crop: Any
    tile: Any
    window: Any

    @property
    def slots(self) -> int:
        """The number of tiles in a puzzle."""
        return area(self.grid)

    @property
    def crop_shape(self) -> Pair:
        return pair(self.crop)

    @property
    def tile_shape(self) -> Pair:
        return pair(self.tile)

    @property
    def window_shape(self) -> Pair:
        return pair(self.window or self.tile)

    @property
    def cell(self) -> Size:
        """The size of a cell, in pixels."""
        (height, width), (rows, columns) = self.crop_shape, pair(self.grid)
        return simplest(height // rows, width // columns)


@dataclass(frozen=True)
class Puzzle(CheckedOptions, _Shapes):
    """How a photograph becomes tiles. The defaults follow Noroozi and Favaro's paper.

    The short side is resized to `resize`, a random `crop`×`crop` window is divided into
    `grid`×`grid` cells, and each cell gives one `tile`×`tile` window at a random offset. Each
    of those may also be a pair of (height, width).

    Attributes:
        resize: A pair is the exact size. With `scale` or "stretch" it may be "original", which
            crops the decoded image itself.
        channel_shift: In a colour tile, how many pixels further each channel's window may move.
        grayscale: The probability that a puzzle is grey.
        flip, vertical_flip: The probabilities that the crop is mirrored, and turned upside down.
        normalize: "tile" (each tile and channel by its own mean and deviation), "imagenet",
            "none" (values from 0 to 255), or (mean, std) for pixels from 0 to 1.
        scale, ratio: As in RandomResizedCrop. With `scale`, the crop is such a box of the resized
            image, resized in turn to `crop`×`crop`.
        color_jitter, tile_color_jitter: ColorJitter's (brightness, contrast, saturation, hue),
            drawn once for the puzzle or once for each tile.
        tile_grayscale: The probability that a tile is grey, for each tile.
        unshuffled: The probability that the label is the identity's, and not drawn.
        jitter_probability: That of each colour jitter: of the puzzle's, and of each tile's.
        mode: "random"; "center", as CenterCrop(crop); or "stretch", as Resize((crop, crop)).
        blur, solarize: Probabilities for the whole puzzle. After the colour jitter each tile is
            blurred, by a sigma from `blur_sigma`, and then levels from 128 up are inverted.
        interpolation: "bilinear" or "bicubic", for every resampling, with Pillow's bits.
        window: What is cut for each tile and then resized to `tile`. Windows that are larger than
            their cells overlap, and are spread evenly over the crop.
        max_offset: How far a window may move from the middle of its cell. None is anywhere in it.
    """

    grid: Size = _size(3, MAX_GRID, "cells along a side, or rows x columns")
    resize: Resize = option(
        256,
        fields.resize,
        Flag(
            "the short side after resizing, the exact size, or original",
            fields.size_or_original,
            metavar="N|HxW",
        ),
    )
    crop: Size = _size(255, MAX_CROP, "the size of the random crop")
    tile: Size = _size(64, MAX_TILE, "the size of a tile")
    channel_shift: int = option(
        2, int_in_range(0, 4096), Flag("how far each channel may move", int)
    )
    grayscale: float = _chance(0.3, "of a grey puzzle")
    flip: float = _chance(0.0, "of mirroring")
    normalize: Normalization = option(
        "tile", fields.normalization, Flag("how tiles are normalised", choices=NORMALIZATIONS)
    )
    scale: Range | None = option(
        None,
        fields.area_range,
        Flag("take a random resized crop, of these shares of the area", float, metavar=_PAIR),
    )
    ratio: Range = option(
        _RATIO,
        fields.ratio_range,
        Flag("that crop's width over its height (default 3/4 to 4/3)", float, metavar=_PAIR),
    )
    color_jitter: Jitter | None = option(
        None, fields.jitter, Flag("as ColorJitter, once for a puzzle", float, metavar=_FOUR)
    )
    tile_color_jitter: Jitter | None = option(
        None, fields.jitter, Flag("as ColorJitter, for each tile", float, metavar=_FOUR)
    )
    tile_grayscale: float = _chance(0.0, "that a tile is grey")
    unshuffled: float = _chance(0.0, "of tiles in order; a set without the identity gains it")
    jitter_probability: float = _chance(1.0, "of each colour jitter")

    mode: str = option("random", flag=Flag("how the crop is taken", choices=_MODES))
    vertical_flip: float = _chance(0.0, "of mirroring top to bottom")
    blur: float = _chance(0.0, "of a Gaussian blur")
    blur_sigma: Range = option(
        _SIGMA, fields.sigma_range, Flag("its sigma, in pixels", float, metavar=_PAIR)
    )
    solarize: float = _chance(0.0, "of inverting the levels from 128 up")

    interpolation: str = option(
        "bilinear", flag=Flag("for every resampling", choices=INTERPOLATIONS)
    )
    window: Size | None = _size(None, MAX_TILE, "cut this size, and resize it to the tile's")
    max_offset: int | None = option(
        None,
        int_in_range(0, MAX_CROP),
        Flag("how far a window may move from its cell's middle; 0 gives fixed gaps", int),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_crop(self)
        if self.resize != ORIGINAL and not (resizes_crop(self) or fits_in(self.crop, self.resize)):
            needed = self.crop if isinstance(self.resize, tuple) else max(self.crop_shape)
            raise InputError(
                f"crop={self.crop} does not fit in an image {_at(self.resize)}; raise resize to "
                f"{needed}, or lower crop{_suggestion(self.resize, self.grid)}."
            )
        if self.window is None:
            _check_tile(self)
        else:
            _check_window(self, self.window)

    @classmethod
    def for_size(cls, side: int, grid: Size = 3, **fields: Any) -> Puzzle:
        """The default puzzle in proportion, for images whose short side is `side`, which are then
        not scaled. `fields` override any of it."""
        grid = size_in_range(1, MAX_GRID)("grid", grid)
        side = whole_number("the image size", side, max(pair(grid)), MAX_CROP)
        if fields.setdefault("resize", side) != side:
            raise InputError(f"The image size {side} sets resize; leave resize out.")
        crop = size_in_range(1, MAX_CROP)("crop", fields.get("crop", side))
        if fields.get("window") is not None:
            fields = {"tile": fields["window"], "channel_shift": 0, **fields}
        geometry = _geometry(crop, grid, fields.get("tile"), fields.get("channel_shift"))
        return cls(grid, **{**geometry, **fields})

    def uncut(self) -> View:
        """The view that is this puzzle's crop, with all that is drawn once for a puzzle."""
        shared = (field.name for field in dataclasses.fields(View) if field.name != "size")
        return View(self.crop, **{name: getattr(self, name) for name in shared})

    def as_dict(self) -> dict[str, Any]:
        """As states and checkpoints store it: JSON, in which a missing field means its default."""
        stored = {
            field.name: getattr(self, field.name)
            for at, field in enumerate(dataclasses.fields(self))
            if at < _ALWAYS_STORED or getattr(self, field.name) != field.default
        }
        return json.loads(json.dumps(stored))


@dataclass(frozen=True)
class View(CheckedOptions, _Shapes):
    """One uncut picture from the same decode as the puzzle. `size` is a side, or (height, width).

    It is taken as a puzzle's crop is, with draws of its own. Other fields mean what Puzzle's do.

    Attributes:
        mode: "random"; "center", as CenterCrop(size); or "stretch", as Resize((size, size)).
        resize, interpolation: By default the puzzle's.
    """

    size: Size = dataclasses.field(metadata={"check": size_in_range(1, MAX_TILE)})
    _: KW_ONLY
    scale: Range | None = option(None, fields.area_range)
    ratio: Range = option(_RATIO, fields.ratio_range)
    flip: float = option(0.0, fields.probability)
    grayscale: float = option(0.0, fields.probability)
    color_jitter: Jitter | None = option(None, fields.jitter)
    normalize: Normalization = option("imagenet", fields.normalization)
    mode: str = option("random", choice(_MODES))
    resize: Resize | None = option(None, fields.resize)
    jitter_probability: float = option(1.0, fields.probability)
    vertical_flip: float = option(0.0, fields.probability)
    blur: float = option(0.0, fields.probability)
    blur_sigma: Range = option(_SIGMA, fields.sigma_range)
    solarize: float = option(0.0, fields.probability)
    interpolation: str | None = option(None, choice(INTERPOLATIONS))

    grid: ClassVar[int] = 1  # type: ignore[misc]
    window: ClassVar[None] = None  # type: ignore[misc]
    max_offset: ClassVar[None] = None
    channel_shift: ClassVar[int] = 0
    tile_color_jitter: ClassVar[None] = None
    tile_grayscale: ClassVar[float] = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_crop(self)
        resize = self.resize
        if resize and resize != ORIGINAL and not (resizes_crop(self) or fits_in(self.size, resize)):
            needed = self.size if isinstance(resize, tuple) else max(self.crop_shape)
            raise InputError(
                f"A view of size={self.size} does not fit in an image {_at(resize)}; lower its "
                f"size to {resize}, raise resize to {needed}, or give the view a scale."
            )

    @property
    def crop(self) -> Size:
        return self.size

    @property
    def tile(self) -> Size:
        return self.size


Definition = Puzzle | View


def resizes_crop(definition: Definition) -> bool:
    """Whether its box has any size, and is then resized to the crop's."""
    return definition.scale is not None or definition.mode == "stretch"


def _check_crop(definition: Definition) -> None:
    if definition.scale and definition.mode != "random":
        raise InputError(
            f"mode={definition.mode!r} draws no box, so it takes no scale; leave one out."
        )
    if definition.resize == ORIGINAL and not resizes_crop(definition):
        raise InputError(
            f'resize="{ORIGINAL}" needs a scale or mode="stretch", since a crop of a fixed size '
            "may not fit in every image; or give resize a number."
        )


def _at(resize: Size) -> str:
    return f"{'whose short side is' if isinstance(resize, int) else 'of'} resize={resize}"


def _check_tile(puzzle: Puzzle) -> None:
    height, width = (side + puzzle.channel_shift for side in puzzle.tile_shape)
    if fits_in((height, width), puzzle.cell):
        return
    rows, columns = pair(puzzle.grid)
    crop, resize = simplest(height * rows, width * columns), puzzle.resize
    fits = resizes_crop(puzzle) or resize == ORIGINAL or fits_in(crop, resize)
    cell = puzzle.cell if isinstance(puzzle.cell, int) else spelled(puzzle.cell)
    raise InputError(
        f"tile={puzzle.tile} with channel_shift={puzzle.channel_shift} does not fit in a "
        f"{cell}-pixel cell (crop={puzzle.crop} over grid={puzzle.grid}); raise crop to "
        f"{crop}{'' if fits else f' with resize={crop}'}, give window for tiles that overlap, or "
        f"lower one of them{_suggestion(puzzle.crop, puzzle.grid)}."
    )


def _check_window(puzzle: Puzzle, window: Size) -> None:
    if puzzle.channel_shift:
        raise InputError(
            f"window={window} is resized as one picture, so its channels cannot be shifted; pass "
            "channel_shift=0 (--channel-shift 0)."
        )
    for name, size in (("window", window), ("grid", puzzle.grid)):
        if not fits_in(size, puzzle.crop):
            raise InputError(f"{name}={size} does not fit in crop={puzzle.crop}; lower it.")


def _geometry(crop: Size, grid: Size, tile: Any = None, shift: Any = None) -> dict[str, Size]:
    """The paper's 64-pixel tile in an 85-pixel cell, in proportion."""
    cells = [side // count for side, count in zip(pair(crop), pair(grid), strict=True)]
    if tile is None:
        spare = whole_number("channel_shift", shift or 0, 0)
        tile = [max(1, min(round(cell * 64 / 85), cell - spare, MAX_TILE)) for cell in cells]
    tile = size_in_range(1, MAX_TILE)("tile", tile)
    room = min(cell - side for cell, side in zip(cells, pair(tile), strict=True))
    shift = min(2, math.ceil(min(cells) * 2 / 85), max(0, room))
    height, width = (max(1, cell) * count for cell, count in zip(cells, pair(grid), strict=True))
    return {"crop": simplest(height, width), "tile": tile, "channel_shift": shift}


def _suggestion(crop: Size, grid: Size) -> str:
    values = ", ".join(f"{name}={value}" for name, value in _geometry(crop, grid).items())
    return f": {values} would fit" if fits_in(grid, crop) else ""
