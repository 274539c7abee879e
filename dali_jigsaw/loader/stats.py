"""`loader.stats()`: where the time went, and which way the samples came."""

from __future__ import annotations

import time
from typing import Any

from ..reading.samples import ROUTES, STAGES, ReadReport


class Stats:
    def __init__(self) -> None:
        self._since: float | None = None  # until the first batch is asked for
        self._reset()

    def add(self, report: ReadReport, asked: float, received: float) -> None:
        """For a batch that is now delivered. The times are those of `time.perf_counter`."""
        self._since = asked if self._since is None else self._since
        self._batches += 1
        for stage, seconds in report.seconds.items():
            self._seconds[stage] += seconds
        self._seconds["wait"] += received - asked - report.seconds.get("finish", 0)
        self._seconds["finish"] += time.perf_counter() - received
        for route, count in report.samples.items():
            self._samples[route] += count

    def take(self) -> dict[str, Any]:
        share = 0.0
        if self._since is not None:
            began, self._since = self._since, time.perf_counter()
            waited = self._seconds["wait"] + self._seconds["finish"]
            share = waited and min(1.0, waited / (self._since - began))
        stats = {
            "batches": self._batches,
            "wait_share": share,
            "seconds": self._seconds,
            "samples": self._samples,
        }
        self._reset()
        return stats

    def _reset(self) -> None:
        self._batches = 0
        self._seconds, self._samples = dict.fromkeys(STAGES, 0.0), dict.fromkeys(ROUTES, 0)
