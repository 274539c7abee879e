"""What a puzzle is: its definition, its random choices, and the reference way of cutting it."""

from .definition import IMAGENET_MEAN, IMAGENET_STD, NORMALIZATIONS, Puzzle

__all__ = ["IMAGENET_MEAN", "IMAGENET_STD", "NORMALIZATIONS", "Puzzle"]
