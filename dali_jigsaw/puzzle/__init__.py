"""What a puzzle is: its definition, its random choices, and the reference way of cutting it."""

from .definition import Definition, Puzzle, View
from .fields import IMAGENET_MEAN, IMAGENET_STD, NORMALIZATIONS, Normalization

__all__ = [
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "NORMALIZATIONS",
    "Definition",
    "Normalization",
    "Puzzle",
    "View",
]
