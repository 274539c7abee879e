"""Pretraining."""

from ..options.training import Settings
from .loop import run_training, train

__all__ = ["Settings", "run_training", "train"]
