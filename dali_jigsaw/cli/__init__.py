"""The `dali-jigsaw` command. Each subcommand's module has `add_arguments` and `run`."""

from .main import main

__all__ = ["main"]
