"""A bar chart of loaders' speeds."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._system.storage import write_atomically


def draw_chart(rows: Mapping[str, Mapping[str, Any]], title: str, path: Path) -> None:
    """`rows` are Timing summaries by name. Bars show the median, and whiskers the range."""
    from matplotlib.figure import Figure  # here, since importing it takes a while

    timed = {name: row for name, row in rows.items() if "error" not in row}
    figure = Figure(figsize=(8, 1.1 + 0.38 * len(timed)), layout="constrained")
    axes = figure.add_subplot()
    for at, (name, row) in enumerate(timed.items()):
        median, rounds = row["images_per_s"], row["images_per_s_rounds"]
        colour = "#4c9a2a" if "native" in name else "#8a94a0"
        axes.barh(at, median, 0.68, color=colour)
        axes.plot([min(rounds), max(rounds)], [at, at], color="#222222", linewidth=1)
        axes.annotate(
            f"{median:,.0f}", (max(rounds), at), (5, 0), textcoords="offset points", va="center"
        )
    axes.set_yticks(range(len(timed)), list(timed))
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel("images/s (median, with the range over the rounds)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(title, fontsize=10, parse_math=False)
    with write_atomically(path) as file:
        figure.savefig(file, format="png", dpi=110)
