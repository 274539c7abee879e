"""What a loader tells of itself. All of it is read from its frozen setup, and none can be set."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, cast

import torch

from ..puzzle import Puzzle, View
from ..sources.refreshing import lengths_have_changed
from ..sources.source import Source
from .backend_choice import graph_for, may_fall_back
from .options import LoaderOptions, OutputShape
from .placement import RankAndDevice
from .setup import Resolved, Setup, worker_count


class LoaderAttributes:
    def __init__(self, setup: Setup, rank_and_device: RankAndDevice) -> None:
        self._setup, self._rank_and_device = setup, rank_and_device
        self._last_resolved: Resolved | None = None
        self._is_frozen = False  # while persistent workers have their copy of the dataset

    @property
    def dataset(self) -> Source:
        return self._up_to_date(thoroughly=False).source

    @property
    def batch_size(self) -> int:
        return self._setup.options.batch_size

    @property
    def shuffle(self) -> bool:
        return self._setup.options.shuffle

    @property
    def drop_last(self) -> bool:
        return self._setup.options.drop_last

    @property
    def fixed(self) -> bool:
        return self._setup.options.fixed

    @property
    def return_indices(self) -> bool:
        return self._setup.options.return_indices

    @property
    def dtype(self) -> torch.dtype:
        return cast(torch.dtype, self._setup.options.dtype)

    @property
    def seed(self) -> int:
        return self._setup.planner.seed

    @property
    def puzzle(self) -> Puzzle:
        return self._setup.planner.puzzle

    @property
    def views(self) -> dict[str, View]:
        return dict(self._setup.planner.views)

    @property
    def repeats(self) -> int:
        return self._setup.planner.repeats

    @property
    def permutations(self) -> Any:
        """A Permutations, or None where they are random."""
        return self._setup.permutations

    @property
    def outputs(self) -> OutputShape:
        return self._setup.outputs.shape

    @property
    def rank(self) -> int:
        return self._rank_and_device.ranks[0]

    @property
    def world_size(self) -> int:
        return self._rank_and_device.ranks[1]

    @property
    def device(self) -> torch.device:
        return self._rank_and_device.device

    @property
    def backend(self) -> str:
        """The one in use. On a GPU, asking runs DALI's self-check where that decides it."""
        is_open = self._setup.backend == "dali" and may_fall_back(self._setup.options, self.device)
        return (self._resolved() if is_open else self._last_resolved or self._setup).backend

    @property
    def tiler(self) -> str | None:
        """The one in use, or None on the torch backend. Asking may compile the operator."""
        graph = self._resolved().graph
        return None if graph is None else graph.tiler

    @property
    def num_workers(self) -> int:
        return worker_count(self._setup.options, self._setup.source, self.backend)

    def _up_to_date(self, thoroughly: bool) -> Setup:
        """With the script's changes to its dataset: all of them, or at least those of length."""
        if not self._is_frozen and (thoroughly or lengths_have_changed(self._setup.source)):
            self._setup = self._setup.refreshed()
        return self._setup

    def _resolved(self) -> Resolved:
        """Anew in another process, and after a process group has appeared."""
        here, last = (self._rank_and_device.ranks, self.device, os.getpid()), self._last_resolved
        if last is None or (last.ranks, last.device, last.process) != here:
            is_dali = self._setup.backend == "dali"
            graph = graph_for(self._setup.options, self.device) if is_dali else None
            last = self._last_resolved = Resolved(*here, graph)
        return last

    def _arguments(self) -> str:
        """It reads nothing and starts nothing, so it leaves out what is not resolved yet."""
        options, backend = self._setup.options, (self._last_resolved or self._setup).backend
        given = {"batch_size": self.batch_size, "backend": backend}
        given |= {"seed": self.seed, "outputs": self.outputs}
        for name in ("device", "fixed", "shuffle", "drop_last", "repeats", "cache", "on_error"):
            if (value := getattr(options, name)) != getattr(LoaderOptions, name):
                given[name] = value
        default = Puzzle()
        fields = {k: v for k, v in vars(self.puzzle).items() if v != getattr(default, k)}
        permutations = "random" if self.permutations is None else len(self.permutations)
        return (
            f"{self._setup.source!r}, {_as_arguments(given)}, "
            f"puzzle=Puzzle({_as_arguments(fields)}), permutations={permutations!r}"
        )


def _as_arguments(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())
