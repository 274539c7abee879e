"""The DALI backend as the loader sees it."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator
from concurrent.futures import Future, wait

from ..backend import BackendConfig, Batch
from ..concurrency.threads import ReadingPool
from ..schedule import Job
from . import native_graph
from .adapter import Output, PipelineRunner
from .budget import accepted_by_dali
from .fallback_graph import FallbackGraph
from .graph import Graph, for_card, take_device
from .options import DecoderOptions
from .resizer import JpegResizer
from .user_code import process_count


class DaliBackend:
    """A thread of its own drives the pipeline, one batch ahead, since DALI's iterator takes about a
    millisecond a batch that the training thread needs for launching its step. Only where the
    user's code has no workers is all driven from the caller's thread, whose generators it seeds."""

    def __init__(
        self,
        config: BackendConfig,
        tiler: str,
        options: DecoderOptions,
        pixels: native_graph.PixelRoute | None = None,
    ) -> None:
        device = config.device
        common = config.cuts, device, for_card(options, device)
        regions = device.type in native_graph.DECODES_REGIONS
        self._graph: Graph = (
            native_graph.NativeGraph(*common, regions, pixels or native_graph.pixel_route(config))
            if tiler == "native"
            else FallbackGraph(*common, config.planner.repeats)
        )
        self._resizer = JpegResizer(config.batch_size, config.workers, device)
        accepts = accepted_by_dali(config.batch_size, device, options.prefetch, config.workers)
        if tiler == "native":
            accepts = dataclasses.replace(accepts, pngs=True, resize_jpegs=self._resizer.resize)
        stage = config.image_stage(accepts)
        with without_false_warnings():
            self.runner = PipelineRunner(config, self._graph, stage, options.prefetch)
        self._thread = ReadingPool(1, "pipeline")
        self._thread.submit(take_device, device).result()
        self._coming: Future[Output] = Future()
        self._is_inline = config.source.runs_user_code and process_count(config) == 0
        self._must_fork = config.source.runs_user_code
        self._has_warned = False
        self._worker_options = config.worker_options

    def start(self, jobs: Iterator[Job]) -> None:
        if self._is_inline:
            self.runner.start(jobs)
        elif self._must_fork:  # on the caller's thread, to which a SQLite dataset is tied
            self._must_fork = False
            self.runner.start(jobs)
            self._coming = self._thread.submit(self.runner.next)
        else:
            self._coming.cancel()
            self._coming = self._thread.submit(_first_output, self.runner, jobs)

    def next(self) -> Batch:
        prepared, outputs = self.runner.next() if self._is_inline else self._from_the_thread()
        if self.runner.first_failure and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"DALI failed on a batch ({self.runner.first_failure}), so its pipeline was "
                "rebuilt and Pillow decoded what DALI could not. Each such failure costs time.",
                stacklevel=2,
            )
        with prepared.samples.report.timing("finish"):
            tiles = self._graph.tiles(outputs, prepared.plans)
        return Batch(prepared.request.job, prepared.plans, tiles, prepared.samples.report)

    def _from_the_thread(self) -> Output:
        timeout = self._worker_options.timeout
        if timeout and wait([self._coming], timeout).not_done:
            raise self._worker_options.timed_out()
        output, self._coming = self._coming.result(), self._thread.submit(self.runner.next)
        return output

    def close(self) -> None:
        self._thread.shutdown(wait=False)
        self.runner.interrupt()
        self._thread.shutdown()
        self._coming = Future()
        self.runner.close()
        self._resizer.close()

    def disown(self) -> None:
        self._parents_executors = self.runner.disown(), self._resizer.disown()


@contextlib.contextmanager
def without_false_warnings() -> Iterator[None]:
    """A process's first GPU pipeline warns that cuFFT and NPP are missing. We use neither."""
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", r".* shipped with CUDA runtime.* (cuFFT|NPP) is typically"
        )
        yield


def _first_output(runner: PipelineRunner, jobs: Iterator[Job]) -> Output:
    runner.start(jobs)
    return runner.next()
