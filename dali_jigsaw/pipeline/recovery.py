"""What becomes of a batch on which DALI's decoder has failed."""

from __future__ import annotations

import re

import numpy as np

from ..errors import FatalReadError
from .graph import cause_of
from .prefetcher import Prefetcher, Prepared

_MOST_UNEXPLAINED = 3


class Recovery:
    def __init__(self, prefetcher: Prefetcher) -> None:
        self._prefetcher = prefetcher
        self._unexplained = 0  # batches in a row that failed with no file to blame

    def note_success(self, prepared: Prepared) -> None:
        if prepared.samples.file_bytes.any():  # the decoder works
            self._unexplained = 0

    def prepare_again(self, failed: Prepared, error: Exception, is_first: bool) -> Prepared:
        """Pillow reads the file that DALI names, or says what is wrong with it.

        A broken decoder names a file too. So DALI gets the rest of the batch once more, and if it
        fails again, Pillow takes it all. No file is to blame if Pillow then finds nothing wrong.
        """
        indices, refused = failed.request.job.indices, self._prefetcher.stage.refused
        jpeg_rows = np.flatnonzero(failed.samples.file_bytes)  # DALI's message counts these alone
        named = jpeg_rows[list(map(int, re.findall(r"decode sample #(\d+)", str(error))))]
        refused.update(indices[named].tolist())
        if is_first and 0 < len(named) < len(jpeg_rows):
            return self._prefetcher.prepare(failed.request, failed.plans)
        redone = self._prefetcher.prepare(failed.request, failed.plans, pillow_only=True)
        broken = [row for row in jpeg_rows if row in redone.samples.report.failures]
        refused.update(indices[broken].tolist())
        self._unexplained += 0 if broken else 1
        if self._unexplained == _MOST_UNEXPLAINED:
            raise FatalReadError(
                f"DALI has failed on {_MOST_UNEXPLAINED} batches in a row whose files are sound "
                f"({cause_of(error)}). On a GPU, try a lower batch_size if memory is short, or "
                "DecoderOptions(hw_decoder_load=0) (--hw-decoder-load 0); `dali-jigsaw doctor` "
                'checks the installation, and backend="torch" (--loader torch) needs no DALI.'
            )
        return redone
