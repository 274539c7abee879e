"""Pretraining."""

from ..options.training import Settings
from .loop import train

__all__ = ["Settings", "train"]
