"""The adapter around DALIGenericIterator.

The pipeline never sees an epoch end: it is fed without end, and the loader counts the batches.
"""

from __future__ import annotations

import functools
import re
import time
import traceback
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from nvidia.dali.plugin.pytorch import DALIGenericIterator

from ..backend import BackendConfig
from ..errors import FatalReadError, WorkerError
from ..reading.stage import ImageStage
from ..schedule import Job
from .graph import Graph, cause_of, disown_pipeline
from .prefetcher import Prefetcher, Prepared

_MOST_UNEXPLAINED = 3

Output = tuple[Prepared, list[torch.Tensor]]


class PipelineRunner:
    """For one thread at a time."""

    def __init__(
        self, config: BackendConfig, graph: Graph, stage: ImageStage, prefetch: int
    ) -> None:
        self._config, self._graph, self._stage, self._prefetch = config, graph, stage, prefetch
        self._prefetcher = Prefetcher(config, stage, graph)
        self._in_flight: deque[Prepared] = deque()  # fed to the pipeline, and not yet out
        self._again: deque[Prepared] = deque()  # were in flight when the pipeline failed
        self._stale = 0  # how many of those in flight belong to work that was dropped
        self._iterator: Any = self._build()
        self._unexplained = 0  # batches in a row that failed with no file to blame
        self.first_failure: str | None = None

    def start(self, jobs: Iterator[Job]) -> None:
        self._prefetcher.start(jobs)
        self._again.clear()
        self._stale = len(self._in_flight)

    def next(self) -> Output:
        failures = 0  # of the batch that is wanted
        start = self._clock()
        while True:
            if self._iterator is None:
                self._iterator = self._build()
            try:
                outputs = list(next(self._iterator)[0].values())
            except Exception as error:
                traceback.clear_frames(error.__traceback__)  # they would keep the pipeline alive
                wanted, was_stale = list(self._in_flight)[self._stale :], self._stale > 0
                self._drop_pipeline()  # DALI loses a prefetch slot on each error
                is_dalis = isinstance(error, RuntimeError) and not isinstance(error, WorkerError)
                if failures == 2 or not is_dalis or not (wanted or was_stale):
                    raise
                self.first_failure = self.first_failure or cause_of(error)
                if not was_stale:
                    failures += 1
                    wanted[0] = self._prepare_again(wanted[0], error, is_first=failures == 1)
                self._again.extendleft(reversed(wanted))
                continue
            prepared = self._in_flight.popleft()
            if prepared.samples.file_bytes.any():  # the decoder works
                self._unexplained = 0
            if self._stale == 0:
                seconds = prepared.samples.report.seconds
                seconds["dali"] = seconds.get("dali", 0) + self._clock() - start
                return prepared, outputs
            self._stale -= 1

    def interrupt(self) -> None:
        """From any thread: make `next` raise, also where it waits for a read that has stalled."""
        self._prefetcher.interrupt()

    def disown(self) -> Any:
        if self._prefetcher.user_code:
            self._prefetcher.user_code.disown()
        return disown_pipeline(self._pipeline())

    def close(self) -> None:
        self._drop_pipeline()
        self._prefetcher.close()
        self._again.clear()

    def _clock(self) -> float:
        """It stands still while DALI waits for its inputs."""
        return time.perf_counter() - self._prefetcher.seconds_waited

    def _build(self) -> Any:
        # The callback must not refer to this object, or the pipeline would keep itself alive.
        inputs = functools.partial(_next_inputs, self._prefetcher, self._again, self._in_flight)
        pipeline = self._graph.pipeline(
            inputs,
            batch_size=self._config.batch_size,
            num_threads=max(1, self._config.workers),
            device_id=self._config.device.index,  # None on a CPU
            seed=0,  # unused, but DALI would otherwise draw one
            prefetch_queue_depth=self._prefetch,
        )
        self._pipeline = weakref.ref(pipeline)
        names = [f"output{at}" for at in range(self._graph.output_count)]
        return DALIGenericIterator(pipeline, names, prepare_first_batch=False)

    def _prepare_again(self, failed: Prepared, error: Exception, is_first: bool) -> Prepared:
        """Pillow reads the file that DALI names, or says what is wrong with it.

        A broken decoder names a file too. So DALI gets the rest of the batch once more, and if it
        fails again, Pillow takes it all. No file is to blame if Pillow then finds nothing wrong.
        """
        indices = failed.request.job.indices
        jpeg_rows = np.flatnonzero(failed.samples.file_bytes)  # DALI's message counts these alone
        named = jpeg_rows[list(map(int, re.findall(r"decode sample #(\d+)", str(error))))]
        self._stage.refused.update(indices[named].tolist())
        if is_first and 0 < len(named) < len(jpeg_rows):
            return self._prefetcher.prepare(failed.request, failed.plans)
        redone = self._prefetcher.prepare(failed.request, failed.plans, pillow_only=True)
        broken = [row for row in jpeg_rows if row in redone.samples.report.failures]
        self._stage.refused.update(indices[broken].tolist())
        self._unexplained += 0 if broken else 1
        if self._unexplained == _MOST_UNEXPLAINED:
            raise FatalReadError(
                f"DALI has failed on {_MOST_UNEXPLAINED} batches in a row whose files are sound "
                f"({cause_of(error)}). On a GPU, try a lower batch_size if memory is short, or "
                "DecoderOptions(hw_decoder_load=0) (--hw-decoder-load 0); `dali-jigsaw doctor` "
                'checks the installation, and backend="torch" (--loader torch) needs no DALI.'
            )
        return redone

    def _drop_pipeline(self) -> None:
        """A pipeline stops with its last reference. Should another remain, its callback keeps the
        batches in flight, whose memory its threads may still read."""
        self._iterator = None
        if self._pipeline() is None:
            self._in_flight.clear()
        self._in_flight, self._stale = deque(), 0


def _next_inputs(
    prefetcher: Prefetcher, again: deque[Prepared], in_flight: deque[Prepared]
) -> Sequence[Any]:
    in_flight.append(again.popleft() if again else prefetcher.next())
    return in_flight[-1].inputs
