"""A TIFF's image is its one series, which may lie on several pages and have smaller copies."""

from __future__ import annotations

import contextlib
import io
import logging
import math
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..errors import InputError
from .arrays import channels_first
from .deep import DeepFile

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _RGB, _YCBCR = 0, 2, 6  # photometric interpretations
_ORIENTATION, _GDAL_NO_DATA = 274, 42113  # tags
_ALPHAS: dict[Any, Any] = {(1,): "premultiplied", (2,): "straight"}  # by the first extra sample
# None, three kinds of fax, LZW, two of JPEG, zlib, PackBits, and zlib's older number.
_PILLOWS_COMPRESSIONS = {*range(1, 9), 32773, 32946}
_BESIDE_A_SLIDE = ("thumbnail", "label", "macro", "overview")
_CHANNEL_AXES, _UNNAMED_AXES = "SC", "QI"


def open_tiff(data: bytes) -> DeepFile | None:
    """None for one page of a usual 8-bit kind, or a damaged file. Pillow reads or reports those."""
    import tifffile

    try:
        with _quietly():
            all_series = tifffile.TiffFile(io.BytesIO(data)).series
            series = max(all_series, key=lambda each: each.keyframe.imagewidth)
    except (tifffile.TiffFileError, ValueError, IndexError, TypeError):
        return None
    page = series.keyframe
    images = [each for each in all_series if each is series or not _is_a_preview(each, page)]
    if len(images) > 1:
        shapes = ", ".join(str(each.shape) for each in images[:5])
        raise InputError(
            f"it holds {len(images)} images (series of shapes {shapes}), and a sample is one "
            "image; save each as a file"
        )
    axes = [(a, n) for a, n in zip(series.axes, series.shape, strict=True) if n > 1 or a in "YX"]
    names, shape = "".join(axis for axis, _ in axes), tuple(length for _, length in axes)
    others = [axis for axis in names if axis not in "YX"]
    stack = (
        f"it is a stack of shape {shape} (axes {names}), and a sample is one image; "
        "save each slice or frame as a file"
    )
    if len(others) > 1 or (others and others[0] not in _CHANNEL_AXES + _UNNAMED_AXES):
        raise InputError(stack)
    is_one_page = others in ([], ["S"])
    is_first = series is all_series[0]  # which is all that Pillow reads
    if is_one_page and is_first and (page.dtype is None or _is_pillows(page)):
        return None
    if page.photometric > _RGB and not is_one_page:
        raise InputError(stack)
    band_axis = names.index(others[0]) if others else None
    is_unnamed = bool(others) and others[0] in _UNNAMED_AXES
    if is_unnamed:  # as tifffile saves an array of [H, W, bands]
        with contextlib.suppress(InputError):
            band_axis = 0 if channels_first(shape, by_default=True) else 2
    height, width = (n for axis, n in enumerate(shape) if axis != band_axis)

    def read() -> np.ndarray:
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > len(data):
            raise InputError("it is a truncated TIFF")
        with _quietly():
            values = series.asarray(maxworkers=1).reshape(shape)
        return values[:, :, None] if band_axis is None else np.moveaxis(values, band_axis, 2)

    alpha = _ALPHAS.get(tuple(page.extrasamples[:1]))
    colours = 3 if page.photometric >= _RGB else 1 if alpha else 0
    no_data = page.tags.valueof(_GDAL_NO_DATA) if page.dtype != np.uint8 else None
    return DeepFile(
        "TIFF",
        (width, height),
        math.prod(shape) // max(1, height * width),
        series.dtype,
        read,
        colours,
        alpha,
        orientation=page.tags.valueof(_ORIENTATION, 1),
        white_is_zero=page.photometric == _WHITE_IS_ZERO,
        no_data=None if no_data in (None, "") else float(str(no_data).replace(",", ".")),
        stack=f"{stack}, or if they are bands, give bands" if is_unnamed and band_axis == 0 else "",
    )


def _is_a_preview(series: Any, main: Any) -> bool:
    """A thumbnail, a pyramid's level, a mask, or a slide's label: by its tags, or by its shape."""
    page = series.keyframe
    if page.is_reduced or page.is_mask or series.name.lower() in _BESIDE_A_SLIDE:
        return True
    scale = page.imagewidth / main.imagewidth
    is_half_at_most = 2 * page.imagewidth <= main.imagewidth + 1
    return is_half_at_most and abs(page.imagelength - scale * main.imagelength) <= 2


def _is_pillows(page: Any) -> bool:
    if page.compression not in _PILLOWS_COMPRESSIONS:
        return page.photometric > _RGB and page.photometric != _YCBCR
    if page.photometric > _RGB:  # palettes, CMYK and so on
        return True
    has_alpha = tuple(page.extrasamples) in _ALPHAS
    is_usual = page.samplesperpixel == (3 if page.photometric == _RGB else 1) + has_alpha
    return is_usual and page.planarconfig == 1 and page.dtype in (np.uint8, np.bool_)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """tifffile logs a line at each decode, for such things as a tag that GDAL has rounded."""
    logger, thread = logging.getLogger("tifffile"), threading.get_ident()

    def is_of_another_thread(record: logging.LogRecord) -> bool:
        return record.thread != thread

    logger.addFilter(is_of_another_thread)
    try:
        yield
    finally:
        logger.removeFilter(is_of_another_thread)
