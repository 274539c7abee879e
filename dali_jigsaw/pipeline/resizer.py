"""Decode and resize whole files for a cache: always on the CPU, whose bits are Pillow's."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, types

from ..machine.devices import take_device
from ..operator import layout
from ..puzzle.sizes import Resizing, resized_sizes
from ..reading.samples import Samples
from .graph import abandon_pipeline, cause_of, external_sources


class JpegResizer:
    """Threads take turns with its pipeline, which is built at first use."""

    def __init__(self, batch_size: int, threads: int, device: torch.device) -> None:
        self._device = device
        self._batch_size, self._threads = batch_size, max(1, threads)
        self._lock = threading.Lock()
        self._pipeline: Any = None

    def resize(self, samples: Samples, rows: np.ndarray, resize: Resizing | None) -> None:
        """Replace these rows' files with pixels. A RuntimeError leaves them all as they were."""
        table = np.zeros((1, len(rows), layout.IMAGE_COLUMNS), np.int64)
        table[..., layout.ADDRESS] = samples.addresses[rows]
        table[..., layout.JPEG_BYTES] = samples.file_bytes[rows]
        sizes = resized_sizes(samples.sizes[rows], resize.size) if resize else samples.sizes[rows]
        is_bicubic = np.full(len(rows), bool(resize and resize.interpolation == "bicubic"))
        wanted = np.column_stack([sizes, samples.orientations[rows], is_bicubic]).astype(np.int32)[
            None
        ]
        take_device(self._device)
        with self._lock:
            pipeline, self._pipeline = self._pipeline or self._build(), None
            try:
                (images,) = pipeline.run(input0=table, input1=wanted)
            except RuntimeError as error:  # a pipeline that has failed is not used again
                raise RuntimeError(cause_of(error)) from None
            self._pipeline = pipeline
        samples.put_images(rows, images, images.data_ptr(), sizes)  # the batch is contiguous

    def close(self) -> None:
        with self._lock:
            self._pipeline = None

    def abandon_after_fork(self) -> Any:
        return abandon_pipeline(self._pipeline)

    def _build(self) -> Any:
        pipeline = Pipeline(self._batch_size, self._threads, None, seed=0, prefetch_queue_depth=1)
        with pipeline:
            table, wanted = external_sources(None, [(types.INT64, 2), (types.INT32, 2)])
            jpegs, _, _ = fn.dali_jigsaw.gather_jpegs(table)
            images = fn.decoders.image(jpegs, device="cpu", adjust_orientation=False)
            pipeline.set_outputs(fn.dali_jigsaw.resize(images, wanted))
        return pipeline
