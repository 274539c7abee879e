"""The geometry and augmentation of a puzzle."""

from __future__ import annotations

import numbers
from dataclasses import dataclass

from ..errors import one_of, whole_number

NORMALIZATIONS = ("tile", "imagenet", "none")
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Puzzle:
    """How a photograph becomes tiles. The defaults are those of the paper's authors.

    The short side is resized to `resize`, a random `crop`×`crop` window is divided into
    `grid`×`grid` cells, and each cell gives one `tile`×`tile` window at a random offset.

    Attributes:
        channel_shift: In a colour puzzle, how many pixels further each channel's window may move.
        grayscale: The probability that a puzzle is grey.
        flip: The probability that the crop is mirrored.
        normalize: "tile" (each tile and channel by its own mean and deviation), "imagenet", or
            "none" (values from 0 to 255).
    """

    grid: int = 3
    resize: int = 256
    crop: int = 255
    tile: int = 64
    channel_shift: int = 2
    grayscale: float = 0.3
    flip: float = 0.0
    normalize: str = "tile"

    def __post_init__(self) -> None:
        limits = {
            "grid": (2, 16),
            "resize": (1, 8192),
            "crop": (1, 8192),
            "tile": (1, 4096),
            "channel_shift": (0, 4096),
        }
        # Plain ints and floats, so that a puzzle made from NumPy values can be saved as JSON.
        for name, (least, most) in limits.items():
            object.__setattr__(self, name, whole_number(name, getattr(self, name), least, most))
        for name in ("grayscale", "flip"):
            value = getattr(self, name)
            if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
                raise ValueError(f"{name}={value!r} must be a probability from 0 to 1.")
            object.__setattr__(self, name, float(value))
        one_of("normalize", self.normalize, NORMALIZATIONS)
        if self.crop > self.resize:
            raise ValueError(
                f"crop={self.crop} does not fit in an image whose short side is "
                f"resize={self.resize}; lower crop or raise resize."
            )
        if self.tile + self.channel_shift > self.cell:
            raise ValueError(
                f"tile={self.tile} with channel_shift={self.channel_shift} does not fit in a "
                f"{self.cell}-pixel cell (crop={self.crop} over grid={self.grid}); "
                "lower one of them or raise crop."
            )

    @property
    def cell(self) -> int:
        """The side of a cell, in pixels."""
        return self.crop // self.grid

    @property
    def slots(self) -> int:
        """The number of tiles in a puzzle."""
        return self.grid**2
