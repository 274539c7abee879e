"""Draw a run's loss and accuracies."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from .._system.charts import new_figure, save_figure


def draw_curves(metrics: list[dict[str, Any]], labels: int, path: Path) -> None:
    logged = {key for line in metrics for key in line} | {"loss"}
    panels = [
        panel
        for panel in (
            ("loss", "Training loss", 1, math.log(labels)),
            ("val_accuracy", "Held-out accuracy (%)", 100, 100 / labels),
            ("knn_accuracy", "Nearest-neighbour accuracy (%)", 100, None),
        )
        if panel[0] in logged
    ]
    if (figure := new_figure(5 * len(panels), 3.4)) is None:
        return
    for number, (key, title, scale, chance) in enumerate(panels, 1):
        axes = figure.add_subplot(1, len(panels), number)
        lines = [line for line in metrics if key in line]
        steps, values = [line["step"] for line in lines], [line[key] * scale for line in lines]
        axes.plot(steps, values, marker="." if len(lines) < 60 else None)
        level, name = (values[0], f"at step {steps[0]}") if chance is None else (chance, "chance")
        axes.axhline(level, color="grey", linestyle=":", label=name)
        axes.set(title=title, xlabel="step", xlim=(0, None), ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    save_figure(figure, path)
