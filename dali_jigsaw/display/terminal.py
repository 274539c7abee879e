"""Text for a terminal."""

from ..storage.urls import without_credentials


def printable(text: str) -> str:
    """One line, with no credentials and no control characters."""
    text = without_credentials(text)
    return "".join(c if c.isprintable() else " " if c == "\n" else ascii(c)[1:-1] for c in text)


def table(rows: list[list[str]]) -> str:
    """The first column to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
