"""Text and JSON for the user."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from .._system.storage import write_atomically


def printable(text: str) -> str:
    """One line, in which a file's name cannot steer the terminal."""
    return "".join(c if c.isprintable() else " " if c == "\n" else ascii(c)[1:-1] for c in text)


def write_json(path: Path, content: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as file:
        file.write(json.dumps(content, indent=1).encode() + b"\n")


def table(rows: list[list[str]]) -> str:
    """The first column to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
