"""Figures, where matplotlib is installed."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

from ..storage.writing import write_atomically


def new_figure(width: float, height: float) -> Any:
    """None where matplotlib is missing, which should cost a chart and not a run."""
    try:
        from matplotlib.figure import Figure  # here, since importing it takes a while
    except ImportError as error:
        warnings.warn(
            f"No chart is drawn, since matplotlib does not import ({error}).", stacklevel=1
        )
        return None
    return Figure(figsize=(width, height), layout="constrained")


def save_figure(figure: Any, path: Path) -> None:
    with write_atomically(path) as file:
        figure.savefig(file, format="png", dpi=110)
