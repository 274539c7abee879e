"""Text and JSON for the user."""

from __future__ import annotations

import contextlib
import json
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO, cast

from ..display.terminal import printable
from ..storage.writing import write_atomically

_CURSOR_UP = "\x1b[A"  # which progress bars write by itself


class _FilteredStream:
    """It shows no credentials, and a file's name cannot steer the terminal through it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if text == _CURSOR_UP:
            return self._stream.write(text)
        rest = text.removeprefix("\r")  # as a progress bar starts each update
        lines = map(printable, rest.split("\n"))
        return self._stream.write(text[: len(text) - len(rest)] + "\n".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def filtered_output() -> Iterator[None]:
    """Around all that a command prints, the traceback that may end it included."""
    stdout, stderr = (cast(TextIO, _FilteredStream(stream)) for stream in (sys.stdout, sys.stderr))
    try:
        with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
            yield
    except Exception:
        sys.excepthook = lambda *error: traceback.print_exception(*error, file=stderr)
        raise


def write_json(path: Path, content: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as file:
        file.write(json.dumps(content, indent=1).encode() + b"\n")
