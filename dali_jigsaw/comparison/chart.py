"""A bar chart of loaders' speeds."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..display.charts import new_figure, save_figure


def times(ratio: float) -> str:
    """A small ratio keeps two digits."""
    return f"{ratio:.{1 if ratio >= 1 else 1 - math.floor(math.log10(ratio))}f}×"


def draw_chart(
    rows: Mapping[str, Mapping[str, Any]],
    title: str,
    path: Path,
    caption: Sequence[str] = (),
    unit: str = "images",
    unequal: Collection[str] = (),
) -> None:
    """`rows` are Timing summaries by name. Each bar also shows its ratio to the first, with a
    mark if one of the two does `unequal` work."""
    timed = {name: row for name, row in rows.items() if "error" not in row}
    if unequal:
        caption = ["* The work is not equal: the two deliver other shapes or dtypes.", *caption]
    lines = [
        line for text in caption for line in textwrap.wrap(text, 125, subsequent_indent="    ")
    ]
    below = 0.15 * len(lines)
    height = 1.1 + 0.38 * len(timed) + below
    if (figure := new_figure(8, height)) is None:
        return
    figure.set_layout_engine("constrained", rect=(0, below / height, 1, 1 - below / height))
    axes, speeds = figure.add_subplot(), [row[f"{unit}_per_s"] for row in timed.values()]
    for at, ((name, row), speed) in enumerate(zip(timed.items(), speeds, strict=True)):
        rounds = [rate * speed / row["images_per_s"] for rate in row["images_per_s_rounds"]]
        axes.barh(at, speed, 0.68, color="#4c9a2a" if row.get("tiler") == "native" else "#8a94a0")
        axes.plot([min(rounds), max(rounds)], [at, at], color="#222222", linewidth=1)
        text = f"{speed:,.0f}"
        if at > 0:
            warning = " *" if name in unequal or next(iter(timed)) in unequal else ""
            text += f"  ({times(speed / speeds[0])}{warning})"
        axes.annotate(text, (max(rounds), at), (5, 0), textcoords="offset points", va="center")
    names = [name if len(name) <= 45 else f"{name[:10]}…{name[-34:]}" for name in timed]
    axes.set_yticks(range(len(timed)), names, parse_math=False)
    axes.invert_yaxis()
    axes.margins(x=0.35)
    axes.set_xlabel(f"{unit}/s (the mean, with the range over the turns)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(title, fontsize=10, parse_math=False)
    figure.text(0.01, 0.01, "\n".join(lines), fontsize=7.5, color="#444444", parse_math=False)
    save_figure(figure, path)
