"""Draw a run's loss and held-out accuracy."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from .._system.charts import new_figure, save_figure


def draw_curves(metrics: list[dict[str, Any]], labels: int, path: Path) -> None:
    panels = [("loss", "Training loss", 1, math.log(labels))]
    if any("val_accuracy" in line for line in metrics):
        panels.append(("val_accuracy", "Held-out accuracy (%)", 100, 100 / labels))
    if (figure := new_figure(5 * len(panels), 3.4)) is None:
        return
    for number, (key, title, scale, chance) in enumerate(panels, 1):
        axes = figure.add_subplot(1, len(panels), number)
        lines = [line for line in metrics if key in line]
        steps, values = [line["step"] for line in lines], [line[key] * scale for line in lines]
        axes.plot(steps, values, marker="." if len(lines) < 60 else None)
        axes.axhline(chance, color="grey", linestyle=":", label="chance")
        axes.set(title=title, xlabel="step", xlim=(0, None), ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    save_figure(figure, path)
