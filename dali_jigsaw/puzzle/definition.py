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
from .fields import NORMALIZATIONS, ORIGINAL, Jitter, Normalization, Range, Resize

_RATIO, _SIGMA = (3 / 4, 4 / 3), (0.1, 2.0)
_MODES = ("random", "center", "stretch")
_PAIR, _FOUR = ("LEAST", "MOST"), ("BRIGHTNESS", "CONTRAST", "SATURATION", "HUE")
_ALWAYS_STORED = 8  # the fields that version 1 of a state or a checkpoint must have


def _chance(default: float, of_what: str) -> Any:
    flag = Flag(f"the probability {of_what}", float, metavar="P")
    return option(default, fields.probability, flag)


@dataclass(frozen=True)
class Puzzle(CheckedOptions):
    """How a photograph becomes tiles. The defaults are those of the paper's authors.

    The short side is resized to `resize`, a random `crop`×`crop` window is divided into
    `grid`×`grid` cells, and each cell gives one `tile`×`tile` window at a random offset.

    Attributes:
        resize: With `scale` it may be "original", which crops the decoded image itself.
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
    """

    grid: int = option(3, int_in_range(2, 16), Flag("cells along a side", int))
    resize: Resize = option(
        256,
        fields.short_side,
        Flag("the short side after resizing, or original", fields.number_or_original, metavar="N"),
    )
    crop: int = option(255, int_in_range(1, 8192), Flag("the side of the random crop", int))
    tile: int = option(64, int_in_range(1, 4096), Flag("the side of a tile", int))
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

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_crop(self)
        if self.resize != ORIGINAL and self.crop > self.resize and not resizes_crop(self):
            raise InputError(
                f"crop={self.crop} does not fit in an image whose short side is "
                f"resize={self.resize}; raise resize to {self.crop}, or lower crop"
                f"{_suggestion(self.resize, self.grid)}."
            )
        if (needed := self.tile + self.channel_shift) > self.cell:
            crop = needed * self.grid
            fits = resizes_crop(self) or crop <= int(self.resize)
            resize = "" if fits else f" with resize={crop}"
            raise InputError(
                f"tile={self.tile} with channel_shift={self.channel_shift} does not fit in a "
                f"{self.cell}-pixel cell (crop={self.crop} over grid={self.grid}); raise crop to "
                f"{crop}{resize}, or lower one of them{_suggestion(self.crop, self.grid)}."
            )

    @classmethod
    def for_size(cls, side: int, grid: int = 3, **fields: Any) -> Puzzle:
        """The default puzzle in proportion, for images whose short side is `side`, which are then
        not scaled. `fields` override any of it."""
        grid = whole_number("grid", grid, 2, 16)
        side = whole_number("the image size", side, grid, 8192)
        if fields.setdefault("resize", side) != side:
            raise InputError(f"The image size {side} sets resize; leave resize out.")
        crop = whole_number("crop", fields.get("crop", side), grid)
        geometry = _geometry(crop, grid, fields.get("tile"), fields.get("channel_shift"))
        return cls(grid, **{**geometry, **fields})

    @property
    def cell(self) -> int:
        """The side of a cell, in pixels."""
        return self.crop // self.grid

    @property
    def slots(self) -> int:
        """The number of tiles in a puzzle."""
        return self.grid**2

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
class View(CheckedOptions):
    """One uncut `size`×`size` picture from the same decode as the puzzle.

    It is taken as a puzzle's crop is, with draws of its own. Other fields mean what Puzzle's do.

    Attributes:
        mode: "random"; "center", as CenterCrop(size); or "stretch", as Resize((size, size)).
        resize: The short side of the image that it is taken from, by default the puzzle's.
    """

    size: int = dataclasses.field(metadata={"check": int_in_range(1, 4096)})
    _: KW_ONLY
    scale: Range | None = option(None, fields.area_range)
    ratio: Range = option(_RATIO, fields.ratio_range)
    flip: float = option(0.0, fields.probability)
    grayscale: float = option(0.0, fields.probability)
    color_jitter: Jitter | None = option(None, fields.jitter)
    normalize: Normalization = option("imagenet", fields.normalization)
    mode: str = option("random", choice(_MODES))
    resize: Resize | None = option(None, fields.short_side)
    jitter_probability: float = option(1.0, fields.probability)
    vertical_flip: float = option(0.0, fields.probability)
    blur: float = option(0.0, fields.probability)
    blur_sigma: Range = option(_SIGMA, fields.sigma_range)
    solarize: float = option(0.0, fields.probability)

    # It is planned and cut as a puzzle of one tile, which fills its crop.
    grid: ClassVar[int] = 1
    slots: ClassVar[int] = 1
    channel_shift: ClassVar[int] = 0
    tile_color_jitter: ClassVar[None] = None
    tile_grayscale: ClassVar[float] = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_crop(self)
        if isinstance(self.resize, int) and self.size > self.resize and not resizes_crop(self):
            raise InputError(
                f"A view of size={self.size} does not fit in an image whose short side is "
                f"resize={self.resize}; lower its size to {self.resize}, raise resize to "
                f"{self.size}, or give the view a scale."
            )

    @property
    def crop(self) -> int:
        return self.size

    @property
    def tile(self) -> int:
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


def _geometry(side: int, grid: int, tile: Any = None, shift: Any = None) -> dict[str, int]:
    """The paper's 64-pixel tile in an 85-pixel cell, in proportion."""
    cell = side // grid
    if tile is None:
        room = cell - whole_number("channel_shift", shift or 0, 0)
        tile = max(1, min(round(cell * 64 / 85), room, 4096))
    shift = min(2, math.ceil(cell * 2 / 85), max(0, cell - whole_number("tile", tile, 1)))
    return {"crop": cell * grid, "tile": tile, "channel_shift": shift}


def _suggestion(side: int, grid: int) -> str:
    values = ", ".join(f"{name}={value}" for name, value in _geometry(side, grid).items())
    return f": {values} would fit" if side >= grid else ""
