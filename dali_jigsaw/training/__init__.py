"""Pretraining, and what is done with its result."""

from .loop import train
from .settings import Settings

__all__ = ["Settings", "train"]
