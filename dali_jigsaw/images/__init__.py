"""The image stage, which owns the image that cuts are taken from: decoding, resizing, the cache."""

from .decoding import Decoding
from .stage import BackendAccepts, ImageStage

__all__ = ["BackendAccepts", "Decoding", "ImageStage"]
