"""The adapter around DALIGenericIterator.

The pipeline never sees an epoch end: it is fed without end, and the loader counts the batches.
"""

from __future__ import annotations

import functools
import re
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from nvidia.dali import Pipeline
from nvidia.dali.plugin.pytorch import DALIGenericIterator

from ..base import BackendConfig, Batch, DecoderOptions, ReadRequest
from . import graph
from .feed import Feed, Prepared

_MOST_COPYING = 4  # how many batches the caller may run ahead of its GPU


class DaliBackend:
    """`whole` runs the GPU's graph on the CPU, where the native tiler has a quicker one."""

    def __init__(
        self, config: BackendConfig, tiler: str, options: DecoderOptions, whole: bool = False
    ) -> None:
        self._config, self._options, self._native = config, options, tiler == "native"
        self._windowed = self._native and config.device.type == "cpu" and not whole
        self._feed = Feed(config, operator_resizes=self._windowed)
        self._in_flight: deque[Prepared] = deque()  # fed to the pipeline, and not yet out
        self._again: deque[Prepared] = deque()  # were in flight when the pipeline failed
        self._stale = 0  # how many of those in flight belong to work that was dropped
        self._copying: deque[tuple[torch.Tensor, torch.cuda.Event]] = deque()
        self._pipeline: Any = None
        self._iterator: Any = None

    def start(self, work: Iterator[ReadRequest]) -> None:
        self._feed.start(work)
        self._again.clear()
        self._stale = len(self._in_flight)

    def next(self) -> Batch:
        retried = False
        while True:
            if self._iterator is None:
                self._build()
            try:
                tiles = next(self._iterator)[0]["tiles"]
            except RuntimeError as error:
                if retried or not self._in_flight:
                    raise
                retried = self._recover(error)
                continue
            prepared = self._in_flight.popleft()
            if self._stale == 0:
                labels = torch.from_numpy(prepared.labels)
                return Batch(prepared.work.job, self._adopt(tiles), labels, prepared.failures)
            self._stale -= 1

    def close(self) -> None:
        self._release_copied(keep=0)
        self._stop_pipeline()
        self._feed.close()
        self._in_flight.clear()
        self._again.clear()

    def _build(self) -> None:
        config, puzzle = self._config, self._config.planner.puzzle
        # The callback must not refer to this object, or the pipeline would keep itself alive.
        inputs = functools.partial(_next_inputs, self._feed, self._again, self._in_flight)
        pipeline = Pipeline(
            batch_size=config.batch_size,
            num_threads=max(1, config.workers),
            device_id=config.device.index,  # None on a CPU
            seed=0,  # unused, but DALI would otherwise draw one
            prefetch_queue_depth=self._options.prefetch,
        )
        with pipeline:
            if self._windowed:
                tiles = graph.windowed_graph(lambda: inputs(), puzzle, config.dtype)
            else:
                tiles = graph.whole_graph(
                    lambda: inputs(),
                    puzzle,
                    config.dtype,
                    gpu=config.device.type == "cuda",
                    native=self._native,
                    options=self._options,
                )
            # Labels and indices stay out of the graph, where a GPU pipeline would pin them.
            pipeline.set_outputs(tiles)
        self._pipeline = pipeline
        self._iterator = DALIGenericIterator(pipeline, ["tiles"], prepare_first_batch=False)

    def _adopt(self, tiles: torch.Tensor) -> torch.Tensor:
        """On a GPU, copy the tiles into torch's memory.

        DALI may reuse a batch as soon as its last holder lets go, and knows nothing of the kernels
        that torch has yet to run on it. So the batch is held until the copy has run.
        """
        if tiles.is_cuda:
            copy, done = tiles.clone(), torch.cuda.Event()
            done.record(torch.cuda.current_stream(tiles.device))
            self._copying.append((tiles, done))
            self._release_copied(keep=_MOST_COPYING)
            tiles = copy
        return tiles.view(self._config.dtype)

    def _release_copied(self, keep: int) -> None:
        while self._copying and (len(self._copying) > keep or self._copying[0][1].query()):
            self._copying[0][1].synchronize()
            self._copying.popleft()

    def _recover(self, error: RuntimeError) -> bool:
        """Redo the failed batch with Pillow, which reads what DALI refuses or names the file.

        DALI drops a prefetch slot on each error, so the pipeline is rebuilt. Returns whether the
        batch was one that is still wanted.
        """
        self._stop_pipeline()
        wanted = list(self._in_flight)[self._stale :]
        was_wanted, self._stale = self._stale == 0, 0
        self._in_flight.clear()
        if was_wanted:
            work = wanted[0].work
            wanted[0] = self._feed.prepare(work, pillow_only=True)
            blamed = map(int, re.findall(r"decode sample #(\d+)", str(error)))
            rows = [row for row in (*blamed, *wanted[0].failures) if row < len(work.job.indices)]
            self._feed.refused.update(work.job.indices[rows].tolist())
        self._again.extendleft(reversed(wanted))
        return was_wanted

    def _stop_pipeline(self) -> None:
        pipeline, self._pipeline, self._iterator = self._pipeline, None, None
        if pipeline is not None:
            # The graph refers to itself, so left alone its threads would wait for the collector,
            # and go on reading inputs that we have freed.
            pipeline._shutdown()


def _next_inputs(feed: Feed, again: deque[Prepared], in_flight: deque[Prepared]) -> Sequence[Any]:
    in_flight.append(again.popleft() if again else feed.next())
    return in_flight[-1].inputs
