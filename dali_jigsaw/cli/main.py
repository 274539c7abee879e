"""Parse the command line, and turn a user's mistake into one line."""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from .. import __version__
from ..display.terminal import printable
from ..errors import DivergedError, InputError, OperatorError, WorkerError
from . import cache, check, compare, doctor, export, pack, permutations, preview, probe, train
from .output import filtered_output

_COMMANDS = (train, compare, preview, permutations, check, cache, pack, export, probe, doctor)
# Any other exception is a bug of ours, and keeps its traceback.
_USERS_TO_FIX = (
    InputError,
    OSError,
    ImportError,
    DivergedError,
    MemoryError,
    OperatorError,
    WorkerError,
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(re.sub(r"\{\s*\".*", "{...}", message, flags=re.DOTALL))  # storage options


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="dali-jigsaw",
        description="Jigsaw-puzzle pretraining with a fast, exactly reproducible loader.",
        epilog="Set DALI_JIGSAW_TRACEBACK=1 to see the traceback of an error.",
    )
    parser.add_argument("--version", action="version", version=f"dali-jigsaw {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for module in _COMMANDS:
        name, about = module.__name__.split(".")[2], module.__doc__ or ""
        # No abbreviations: a flag added later would break the scripts that use them.
        command = commands.add_parser(
            name, help=about.splitlines()[0], description=about, allow_abbrev=False
        )
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may not have every letter
    with filtered_output():
        return _run(make_parser().parse_args(arguments))


def _run(options: argparse.Namespace) -> int:
    import torch

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _report(f"warning: {message}")
            return int(options.run(options))
    except KeyboardInterrupt:
        _report("interrupted")
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as under `| head`
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (*_USERS_TO_FIX, torch.OutOfMemoryError) as error:
        if os.environ.get("DALI_JIGSAW_TRACEBACK"):
            raise
        message = str(error) or type(error).__name__
        if isinstance(error, OSError) and error.filename and error.strerror:
            message = f"{error.filename}: {error.strerror}"
        _report(f"error: {message}")
        return 1


def _report(message: str) -> None:
    print(f"dali-jigsaw: {printable(message)}", file=sys.stderr, flush=True)
