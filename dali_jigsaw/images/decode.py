"""Decode any file that Pillow reads to upright 8-bit RGB."""

from __future__ import annotations

import contextlib
import io
import os
import threading
from collections.abc import Iterator

import numpy as np
from PIL import Image, UnidentifiedImageError

from .._system.retries import is_shortage
from ..options.source import ValueRange
from ..sources.depth import FEW_LEVELS, array_to_rgb, note_lost_contrast, to_8_bits
from ..sources.formats import foreign_format
from ..sources.sample import Sample, check_size
from .repair import without_metadata
from .wide_colour import has_wide_colour, netpbm_maxval, with_low_bytes

_HUGE_PIXELS = 40_000_000  # a process decodes such images one at a time
_UNSAFE_FORMATS = ("EPS", "WMF")  # Pillow hands these to other programs
# Not a progressive frame's, since a header does not show whether the file has all its scans.
_USUAL_SEGMENTS = {0xC0, 0xC1, 0xC4, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)}
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_huge_image = threading.RLock()


@contextlib.contextmanager
def decoded(
    sample: Sample, value_range: ValueRange = None, notes: list[str] | None = None
) -> Iterator[Image.Image]:
    """For `Decoding.open`, where the whole image is decoded."""
    notes = [] if notes is None else notes
    if isinstance(sample, np.ndarray):
        yield Image.fromarray(array_to_rgb(sample, value_range, notes))
        return
    data = None if isinstance(sample, Image.Image) else bytes(sample)
    image = sample if isinstance(sample, Image.Image) else open_image(data or b"")
    with room_for(image):
        wide = data if has_wide_colour(image) else None
        maxval = netpbm_maxval(image) if value_range else 0
        image.load()  # first, since loading a TIFF turns it and clears the tag
        turn = TURNS.get(orientation(image))
        if maxval > 255:  # Pillow has stretched the file's values over the mode's whole range
            values = np.asarray(image) * (maxval / (255 if image.mode == "RGB" else 65535))
            image = Image.fromarray(to_8_bits(values.round(), maxval, value_range, notes))
        image = _to_rgb(image, wide, value_range, notes)
        yield image if turn is None else image.transpose(turn)


def room_for(image: Image.Image) -> contextlib.AbstractContextManager[None]:
    """Refuse an image past the limit, and decode huge ones one at a time."""
    check_size(image.height, image.width)
    huge = image.height * image.width > _HUGE_PIXELS
    return _room_for_huge() if huge else contextlib.nullcontext()


def open_image(data: bytes) -> Image.Image:
    """Read the header alone. The content decides the format; the name plays no part."""
    try:
        return _open(data)
    except Exception as error:
        for repaired in without_metadata(data):
            with contextlib.suppress(Exception):
                return _open(repaired)
        if isinstance(error, UnidentifiedImageError):
            raise ValueError(_what_it_is(data)) from None
        raise


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, from 1 (upright) to 8. A damaged tag counts as upright."""
    try:
        value = image.getexif().get(0x112)
        return int(value) if value in TURNS else 1
    except Exception as error:
        if is_shortage(error):
            raise
        return 1


def plain_jpeg_header(data: bytes) -> tuple[tuple[int, int], int] | None:
    """What plugins/jpeg_header.h finds, for machines with no compiler."""
    if data.startswith(b"\xff\xd8") and data.endswith(b"\xff\xd9") and _is_tidy(data):
        with contextlib.suppress(Exception):
            image = open_image(data)
            if image.mode in ("L", "RGB"):
                turn = orientation(image)
                return (image.size if turn >= 5 else image.size[::-1]), turn
    return None


def _is_tidy(jpeg: bytes) -> bool:
    """Whether usual segments alone lead to the scan. Pillow skips anything else, and DALI's
    parser throws, which in a large batch can crash the process."""
    at, frames = 2, 0
    while at + 4 < len(jpeg) and jpeg[at] == 0xFF and jpeg[at + 1] in _USUAL_SEGMENTS:
        frames += jpeg[at + 1] in (0xC0, 0xC1)
        at += 2 + int.from_bytes(jpeg[at + 2 : at + 4], "big")
    return frames == 1 and jpeg.startswith(b"\xff\xda", at)


def _open(data: bytes) -> Image.Image:
    if data.startswith(b"\xff\xd8\xff"):
        formats = ["JPEG"]
    else:
        Image.init()
        formats = [name for name in Image.ID if name not in _UNSAFE_FORMATS]
    try:
        return Image.open(io.BytesIO(data), formats=formats)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        with _room_for_huge():
            return Image.open(io.BytesIO(data), formats=formats)


@contextlib.contextmanager
def _room_for_huge() -> Iterator[None]:
    # Pillow's own limit refuses a 200-megapixel photograph, and is a global, so it is put back.
    with _huge_image:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _to_rgb(
    image: Image.Image, wide: bytes | None, value_range: ValueRange, notes: list[str]
) -> Image.Image:
    """`wide` is the file, if it has 16 bits a colour, of which Pillow has kept the high 8."""
    if image.mode.startswith("I") or image.mode == "F":  # which convert() would clip
        values = np.asarray(image)
        top = 65535 if image.mode != "F" else 1 if np.nan_to_num(values).max() <= 1 else 255
        image = Image.fromarray(to_8_bits(values, top, value_range, notes))
    elif wide:
        high = np.asarray(image)[:, :, :3]
        if value_range:
            values = with_low_bytes(high, open_image(wide))
            image = Image.fromarray(to_8_bits(values, 65535, value_range, notes))
        elif np.ptp(high) < FEW_LEVELS:
            note_lost_contrast(with_low_bytes(high, open_image(wide)), high, 65535, notes)
    elif image.mode == "La":
        image = image.convert("LA")
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")  # straight to RGB, Pillow warns
    return image if image.mode == "RGB" else image.convert("RGB")


def _what_it_is(data: bytes) -> str:
    start = data[:256].lstrip().lower()
    if not data:
        return "the file is empty"
    if start.startswith((b"<!doctype", b"<html", b"<?xml", b"<head", b"<body")):
        return "it holds an HTML or XML page, not an image"
    if data[4:8] == b"ftyp":
        return "it is a HEIC, AVIF or video file that this Pillow cannot read; convert it to JPEG"
    if data.startswith(b"\xff\xd8\xff"):
        return "it is a JPEG with a damaged header, or with more than 8 bits a channel"
    if data.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return (
            "it is a TIFF that Pillow cannot read, as are those with more than four bands or with "
            "float colour; read it in a dataset of your own, with tifffile or rasterio, and give "
            "one or three bands as an array"
        )
    if foreign := foreign_format(data):
        return foreign
    return f"it is in no image format that Pillow reads (it starts with {data[:12]!r})"


def _renew_lock() -> None:
    global _huge_image
    _huge_image = threading.RLock()


if hasattr(os, "register_at_fork"):
    # A worker may be forked while another loader's thread holds the lock.
    os.register_at_fork(after_in_child=_renew_lock)
