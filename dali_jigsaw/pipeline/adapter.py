"""The adapter around DALIGenericIterator: prepared batches go in, and come out with their tiles."""

from __future__ import annotations

import time
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from nvidia.dali.plugin.pytorch import DALIGenericIterator

from ..backend import BackendConfig
from .graph import Graph, abandon_pipeline, cause_of
from .prefetcher import Prepared
from .recovery import Recovery

Output = tuple[Prepared, list[torch.Tensor]]


class _Inputs:
    """The batches of one call of `PipelineRunner.outputs`.

    DALI loses its prefetched batches when its callback raises. So an error only ends the inputs,
    and is raised once the batches before it are out.
    """

    def __init__(self, batches: Iterator[Prepared]) -> None:
        self._batches: Iterator[Prepared] | None = batches
        self.again: deque[Prepared] = deque()  # were in flight when the pipeline failed
        self.error: Exception | None = None

    @property
    def have_ended(self) -> bool:
        return self._batches is None and not self.again

    def __next__(self) -> Prepared:
        if self.again:
            return self.again.popleft()
        try:
            return next(self._batches or iter(()))
        except Exception as error:
            if not isinstance(error, StopIteration):
                self.error = error
            self._batches = None
            raise StopIteration from None


class _Callback:
    """A pipeline's external source. It does not refer to the pipeline, which would then keep itself
    alive. It holds the batches in flight, whose memory the pipeline's threads read."""

    def __init__(self) -> None:
        self.inputs = _Inputs(iter(()))
        self.in_flight: deque[Prepared] = deque()
        self.seconds_waited = 0.0

    def __call__(self) -> Sequence[Any]:
        start = time.perf_counter()
        try:
            self.in_flight.append(next(self.inputs))
        finally:
            self.seconds_waited += time.perf_counter() - start
        return self.in_flight[-1].inputs


class PipelineRunner:
    """For one thread at a time. The pipeline is rebuilt only after it has failed."""

    def __init__(
        self,
        config: BackendConfig,
        graph: Graph,
        prefetch: int,
        recovery: Recovery,
        on_progress: Callable[[], None],
    ) -> None:
        self._config, self._graph, self._prefetch = config, graph, prefetch
        self._recovery, self._on_progress = recovery, on_progress
        self._callback = _Callback()
        self._iterator: Any = self._build()
        self.first_failure: str | None = None

    def outputs(self, batches: Iterator[Prepared]) -> Iterator[Output]:
        """What an earlier call has left in the pipeline is dropped."""
        inputs = _Inputs(batches)
        self._drop_in_flight()
        try:
            while output := self._next_output(inputs):
                yield output
                del output
            if inputs.error:
                raise inputs.error
        finally:
            inputs.error = None  # its traceback leads back to `inputs`, and holds batches

    def close(self) -> None:
        """A pipeline stops with its last reference. Should another remain, its callback keeps the
        batches in flight."""
        self._iterator = None
        self._callback.inputs = _Inputs(iter(()))
        if self._pipeline() is None:
            self._callback.in_flight.clear()
        self._callback = _Callback()

    def abandon_after_fork(self) -> Any:
        return abandon_pipeline(self._pipeline())

    def _drop_in_flight(self) -> None:
        self._callback.inputs = _Inputs(iter(()))
        while self._callback.in_flight:
            try:
                self._run()
            except Exception as error:
                self._note_failure(error)

    def _next_output(self, inputs: _Inputs) -> Output | None:
        failures = 0
        while self._callback.in_flight or not inputs.have_ended:
            if self._iterator is None:
                self._iterator = self._build()
            self._callback.inputs = inputs
            try:
                return self._run()
            except StopIteration:  # it has run dry, at the end of these inputs or of earlier ones
                if not inputs.have_ended:
                    self._iterator.reset()
            except Exception as error:
                in_flight, failures = list(self._callback.in_flight), failures + 1
                self._note_failure(error)
                if failures > 2 or not in_flight or not isinstance(error, RuntimeError):
                    raise
                in_flight[0] = self._recovery.prepare_again(in_flight[0], error, failures == 1)
                inputs.again.extendleft(reversed(in_flight))
        return None

    def _run(self) -> Output:
        start = self._clock()
        tensors = list(next(self._iterator)[0].values())
        prepared = self._callback.in_flight.popleft()
        seconds = prepared.samples.report.seconds
        seconds["dali"] = seconds.get("dali", 0) + self._clock() - start
        self._recovery.note_success(prepared)
        self._on_progress()
        return prepared, tensors

    def _note_failure(self, error: Exception) -> None:
        """DALI loses a prefetch slot on each error, so the pipeline is dropped."""
        traceback.clear_frames(error.__traceback__)  # they would keep the pipeline alive
        self.first_failure = self.first_failure or cause_of(error)
        self.close()

    def _clock(self) -> float:
        """It stands still while DALI waits for its inputs."""
        return time.perf_counter() - self._callback.seconds_waited

    def _build(self) -> Any:
        pipeline = self._graph.pipeline(
            self._callback,
            batch_size=self._config.batch_size,
            num_threads=max(1, self._config.workers),
            device_id=self._config.device.index,  # None on a CPU
            seed=0,  # unused, but DALI would otherwise draw one
            prefetch_queue_depth=self._prefetch,
        )
        self._pipeline = weakref.ref(pipeline)
        names = [f"output{at}" for at in range(self._graph.output_count)]
        return DALIGenericIterator(pipeline, names, prepare_first_batch=False)
