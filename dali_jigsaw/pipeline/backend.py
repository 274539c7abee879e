"""The DALI backend as the loader sees it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterator

from ..backend import BackendConfig, Batch, Unfinished
from ..schedule import Job
from . import native_graph
from .adapter import Output, PipelineRunner
from .budget import accepted_by_dali
from .fallback_graph import FallbackGraph
from .graph import Graph, for_card
from .options import DecoderOptions
from .prefetcher import Prefetcher
from .recovery import Recovery
from .resizer import JpegResizer


class DaliBackend:
    def __init__(
        self,
        config: BackendConfig,
        on_progress: Callable[[], None],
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
        self._prefetcher = Prefetcher(config, accepts, self._graph, on_progress)
        recovery = Recovery(self._prefetcher)
        with without_false_warnings():
            self.runner = PipelineRunner(
                config, self._graph, options.prefetch, recovery, on_progress
            )
        self.needs_callers_thread = config.source.runs_user_code and not config.worker_options.count
        self._has_warned = False

    def batches(self, jobs: Iterator[Job]) -> Iterator[Unfinished]:
        outputs = self.runner.outputs(self._prefetcher.prepared(jobs))
        return (functools.partial(self._finish, output) for output in outputs)

    def end_epoch(self) -> None:
        self._prefetcher.end_epoch()

    def stop_reading(self) -> None:
        self._prefetcher.close()

    def close(self) -> None:
        self.runner.close()
        self._resizer.close()

    def abandon_after_fork(self) -> None:
        self._prefetcher.abandon_after_fork()
        self._parents_executors = [
            self.runner.abandon_after_fork(),
            self._resizer.abandon_after_fork(),
        ]

    def _finish(self, output: Output) -> Batch:
        prepared, tensors = output
        if self.runner.first_failure and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"DALI failed on a batch ({self.runner.first_failure}), so its pipeline was "
                "rebuilt and Pillow decoded what DALI could not. Each such failure costs time.",
                stacklevel=2,
            )
        with prepared.samples.report.timing("finish"):
            tiles = self._graph.tiles(tensors, prepared.plans)
        return Batch(prepared.request.job, prepared.plans, tiles, prepared.samples.report)


@contextlib.contextmanager
def without_false_warnings() -> Iterator[None]:
    """A process's first GPU pipeline warns that cuFFT and NPP are missing. We use neither."""
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", r".* shipped with CUDA runtime.* (cuFFT|NPP) is typically"
        )
        yield
