"""What happens to samples that cannot be read: `on_error`."""

from __future__ import annotations

import warnings

from ..backend import Batch
from ..errors import Failure, FatalReadError, Fault, UnreadableError
from ..schedule.dealing import Dealing
from ..sources.source import Source
from ..sources.store import ScanReport

DEFAULT_SHARE = 0.1
_FEW_SAMPLES, _FEW_SHARDS = 100, 3  # so that a few bad files do not stop a small data set

_FEW_WARNINGS = 10  # of rows with no image, which scraped data has by the million

_FAULT = (
    "That is too many to skip and looks like a storage fault; check the storage, or raise "
    "max_bad_share."
)
_IN_CODE = "That comes from your own __getitem__ or mapped function, so fix it there."
_HOW_TO_SKIP = (
    'pass on_error="skip" (--on-error skip) to leave such samples out; `dali-jigsaw check` lists '
    "them all."
)
_REMEDIES = {Fault.OPTION: "Or", Fault.NO_IMAGE: "Or", Fault.DATASET_CODE: f"{_IN_CODE} Or"}


class BadSamples:
    def __init__(self, source: Source, on_error: str, max_share: float | None) -> None:
        self._on_error, self._max_share = on_error, max_share
        self._epoch, self._in_epoch = -1, set[int]()
        self._empty_rows = set[int]()
        self.skipped: dict[str, str] = {}
        self._refuse_absent_shards(source.scan_report(count_shards=False))

    def check_shards(self, source: Source) -> None:
        scan, is_empty = source.scan_report(), len(source) == 0
        self._refuse_absent_shards(scan, is_empty)
        for shard, failure in scan.damage.items():
            self._report(shard, failure, "Skipping what cannot be read of")
        if is_empty:
            raise UnreadableError(
                "The shards hold no readable images; check that they are the right files."
            )
        lost, shards = scan.lost_shards, scan.shards
        if lost > self._allowed(shards, 1, _FEW_SHARDS):
            raise UnreadableError(f"{lost} of {shards} shards could not be read at all. {_FAULT}")

    def check(self, batch: Batch, source: Source, dealing: Dealing) -> None:
        """Raise, or note the batch's failures."""
        if batch.report.fatal:
            raise FatalReadError(batch.report.fatal)
        if batch.job.epoch != self._epoch:
            self._epoch, self._in_epoch = batch.job.epoch, set()
        size, world_size = dealing.size, dealing.world_size
        allowed = self._allowed(size, world_size, _FEW_SAMPLES)
        for row, failure in sorted(batch.report.failures.items()):
            index, (cause, fault, _) = int(batch.job.indices[row]), failure
            self._report(source.name(index), failure, "Skipping")
            (self._empty_rows if fault is Fault.NO_IMAGE else self._in_epoch).add(index)
            if len(self._empty_rows) + len(self._in_epoch) == size and self._empty_rows:
                raise UnreadableError("No row has a readable image; check image_key (--image-key).")
            if len(self._in_epoch) > allowed:
                advice = _IN_CODE if fault is Fault.DATASET_CODE else _FAULT
                raise UnreadableError(
                    f"{len(self._in_epoch)} of this epoch's {size // world_size} samples could "
                    f"not be read, the latest being {source.name(index)} ({cause}). {advice}"
                )

    def _refuse_absent_shards(self, scan: ScanReport, is_empty: bool = False) -> None:
        absent = [shard for shard, failure in scan.damage.items() if failure.fault is Fault.ABSENT]
        if absent and (is_empty or self._on_error == "raise"):
            skip = ', or pass on_error="skip" (--on-error skip) to go on without it'
            raise FileNotFoundError(
                f"There is no shard {absent[0]}; check the path{'' if is_empty else skip}."
            )

    def _allowed(self, count: int, world_size: int, few: int) -> float:
        if self._max_share is None:
            return max(DEFAULT_SHARE * count / world_size, min(few, count / 2))
        # Never all of them, since an epoch of nothing would loop for good.
        return min(self._max_share * count / world_size, max(0, count - 1))

    def _report(self, name: str, failure: Failure, action: str) -> None:
        cause, fault, trace = failure
        if self._on_error == "raise":
            remedy = _REMEDIES.get(fault, "Mend or remove it, or")
            message = f"Cannot read {name}: {cause}. {remedy} {_HOW_TO_SKIP}"
            raise UnreadableError(f"{message}\n\n{trace}".rstrip())
        if name not in self.skipped:
            self.skipped[name] = cause
            if fault is not Fault.NO_IMAGE or len(self._empty_rows) < _FEW_WARNINGS:
                warnings.warn(f"{action} {name}: {cause}.", stacklevel=2)
