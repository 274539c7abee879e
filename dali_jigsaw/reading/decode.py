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
from ..sources.sample import Sample, check_size
from .repair import without_metadata

_HUGE_PIXELS = 40_000_000  # a process decodes such images one at a time
_UNSAFE_FORMATS = ("EPS", "WMF")  # Pillow hands these to other programs
_TURNS = {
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
def decoded(sample: Sample) -> Iterator[Image.Image]:
    """Yield the sample as upright RGB. Reduce it inside the block, which bounds memory."""
    if isinstance(sample, np.ndarray):
        yield Image.fromarray(sample)
        return
    image = sample if isinstance(sample, Image.Image) else open_image(bytes(sample))
    check_size(image.height, image.width)
    with (
        _room_for_huge() if image.height * image.width > _HUGE_PIXELS else contextlib.nullcontext()
    ):
        yield _upright_rgb(image)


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
        return int(value) if value in _TURNS else 1
    except Exception as error:
        if is_shortage(error):
            raise
        return 1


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


def _upright_rgb(image: Image.Image) -> Image.Image:
    image.load()  # first, since loading a TIFF turns it and clears the tag
    turn = _TURNS.get(orientation(image))
    if image.mode.startswith("I"):  # 16 bits, which convert() would clip
        levels = np.asarray(image).clip(0, 65535).astype(np.uint32)
        image = Image.fromarray(((levels + 128) // 257).astype(np.uint8))
    elif image.mode == "F":
        levels = np.nan_to_num(np.asarray(image))
        levels = levels * 255 if levels.max() <= 1 else levels
        image = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
    elif image.mode == "La":
        image = image.convert("LA")
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")  # straight to RGB, Pillow warns
    if image.mode != "RGB":
        image = image.convert("RGB")
    return image if turn is None else image.transpose(turn)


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
    return f"it is in no image format that Pillow reads (it starts with {data[:12]!r})"


def _renew_lock() -> None:
    global _huge_image
    _huge_image = threading.RLock()


if hasattr(os, "register_at_fork"):
    # A worker may be forked while another loader's thread holds the lock.
    os.register_at_fork(after_in_child=_renew_lock)
