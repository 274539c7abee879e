"""Draw a run's losses and accuracies."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from ..display.charts import new_figure, save_figure


def draw_curves(metrics: list[dict[str, Any]], labels: int, path: Path) -> None:
    logged = {key for line in metrics for key in line} | {"loss"}
    panels = [
        panel
        for panel in (
            ("loss", "Loss", 1, math.log(labels)),
            ("accuracy", "Puzzles solved (%)", 100, 100 / labels),
            ("knn_accuracy", "Nearest-neighbour accuracy (%)", 100, None),
        )
        if logged & {panel[0], f"val_{panel[0]}"}
    ]
    if (figure := new_figure(5 * len(panels), 3.4)) is None:
        return
    for number, (name, title, scale, chance) in enumerate(panels, 1):
        axes, shown = figure.add_subplot(1, len(panels), number), list[float]()
        for key, label in ((name, chance and "training"), (f"val_{name}", "held out")):
            if points := {line["step"]: line[key] * scale for line in metrics if key in line}:
                marker = "." if len(points) < 60 else None
                axes.plot(list(points), list(points.values()), marker=marker, label=label)
                shown += points.values()
        level, label = (shown[0], "at the start") if chance is None else (chance, "chance")
        axes.axhline(level, color="grey", linestyle=":", label=label)
        top = 1.05 * max(value for value in (level, *shown) if math.isfinite(value)) or 1
        axes.set(title=title, xlabel="step", xlim=(0, None), ylim=(0, top))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    save_figure(figure, path)
