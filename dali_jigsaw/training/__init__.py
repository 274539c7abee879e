"""Pretraining."""

from .loop import train
from .settings import Settings

__all__ = ["Settings", "train"]
