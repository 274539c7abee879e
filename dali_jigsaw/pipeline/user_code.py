"""On DALI the user's code runs in workers, which hand over each batch as one block of memory."""

from __future__ import annotations

import dataclasses
import functools
import multiprocessing

from ..backend import BackendConfig
from ..puzzle.plan import Plans
from ..reading.fetcher import ReadRequest
from ..reading.samples import Block
from ..reading.stage import BackendAccepts, ImageStage
from ..reading.workers import Workers, shared
from .budget import MOST_UNRESIZED_PIXELS


def process_count(config: BackendConfig) -> int:
    return 0 if multiprocessing.current_process().daemon else config.workers  # it has no children


class UserCode(Workers[tuple[Plans, Block]]):
    def __init__(self, config: BackendConfig, stage: ImageStage) -> None:
        own = config.image_stage(BackendAccepts(0, MOST_UNRESIZED_PIXELS, any_file=True))
        work = functools.partial(_make_block, config, own)
        super().__init__(work, stage, process_count(config), config.worker_options)
        self._own_stage = own

    def next_request(self) -> tuple[ReadRequest, Plans]:
        request, (plans, block) = self.next()
        return dataclasses.replace(request, made=block), plans

    def close(self) -> None:
        super().close()
        self._own_stage.close()


def _make_block(
    config: BackendConfig, stage: ImageStage, request: ReadRequest
) -> tuple[Plans, Block]:
    plans = config.draw(request.job.epoch, request.job.indices)
    return plans, Block.of(*stage.run_user_code(request, plans), shared)
