"""The `dali-jigsaw` command. Each subcommand's module has `add_arguments` and `run`.

What needs torch is imported inside `run`, so that --help and a mistyped flag are answered at once.
"""

from .main import main

__all__ = ["main"]
