"""Decode any sample to an upright 8-bit image: grey if it is stored so, and otherwise RGB."""

from __future__ import annotations

import contextlib
import io
import threading
from collections.abc import Iterator
from typing import Any, TypeGuard

import numpy as np
from PIL import Image, UnidentifiedImageError

from ..concurrency.per_process import PerProcess
from ..errors import InputError
from ..storage.retries import is_shortage
from .deep import DeepFile, open_deep
from .depth import (
    Conversion,
    Ranges,
    array_levels,
    as_rgb,
    on_white,
    select_bands,
    to_8_bits,
    usual_top,
)
from .formats import foreign_format, text_in_place_of_an_image
from .repair import without_metadata
from .sample import Sample, check_size
from .tiff import TIFF_STARTS, open_tiff

_HUGE_PIXELS = 40_000_000  # a process decodes such images one at a time
_UNSAFE_FORMATS = ("EPS", "WMF")  # Pillow hands these to other programs
# Not a progressive frame's, since a header does not show whether the file has all its scans.
_USUAL_SEGMENTS = {0xC0, 0xC1, 0xC4, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)}
_HARMLESS_INFO = {"jfif", "jfif_version", "jfif_unit", "jfif_density", "dpi"}
_GREY_MODES = ("1", "L", "LA", "La")
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_huge_image = PerProcess(threading.RLock)


@contextlib.contextmanager
def decoded(sample: Sample, conversion: Conversion, ranges: Ranges) -> Iterator[Image.Image]:
    """For `Decoding.open`, where the whole image is decoded."""
    if isinstance(sample, np.ndarray):
        yield _image_of(array_levels(sample, conversion, ranges))
        return
    data = b"" if isinstance(sample, Image.Image) else bytes(sample)
    file = sample if isinstance(sample, Image.Image) else open_header(data)
    with room_for(file.size):
        if isinstance(file, DeepFile):
            image = _image_of(file.levels(conversion, ranges))
            turn = TURNS.get(file.orientation or orientation(open_image(data)))
        else:
            image = _to_8_bits(file, conversion, ranges)
            turn = TURNS.get(orientation(file))  # only now, since loading a TIFF turns it
        yield image if turn is None else image.transpose(turn)


def is_plain_rgb(sample: Sample) -> TypeGuard[Image.Image]:
    """Whether `decoded` would give it back as it is: it has no file, metadata or transparency."""
    if type(sample) is not Image.Image or sample.mode != "RGB" or 0 in sample.size:
        return False
    return sample.info.keys() <= _HARMLESS_INFO and not getattr(sample, "_exif", None)


def room_for(size: tuple[int, int]) -> contextlib.AbstractContextManager[None]:
    """Refuse an image past the limit, and decode huge ones one at a time."""
    check_size(*size[::-1])
    return _room_for_huge() if size[0] * size[1] > _HUGE_PIXELS else contextlib.nullcontext()


def open_header(data: bytes) -> DeepFile | Image.Image:
    """The content decides the format; the name plays no part."""
    header = open_tiff(data) if data.startswith(TIFF_STARTS) else open_deep(data)
    return header or open_image(data)


def is_deep(header: DeepFile | Image.Image) -> bool:
    """Whether `value_range` acts on it."""
    return isinstance(header, DeepFile) or header.mode[0] in "IF" or _netpbm_top(header) > 255


def open_image(data: bytes) -> Image.Image:
    """Read the header alone, with Pillow."""
    try:
        return _open(data)
    except Exception as error:
        with contextlib.suppress(Exception):
            stripped, exif = without_metadata(data)
            image = _open(stripped)
            image.info["exif"] = exif  # whose orientation may be sound though another tag is not
            return image
        if isinstance(error, UnidentifiedImageError):
            raise InputError(_what_it_is(data)) from None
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


def plain_jpeg_header(data: bytes) -> tuple[int, ...] | None:
    """What plugins/jpeg_header.h finds, for machines with no compiler."""
    if data.startswith(b"\xff\xd8") and data.endswith(b"\xff\xd9") and _is_tidy(data):
        with contextlib.suppress(Exception):
            image = open_image(data)
            if image.mode in ("L", "RGB"):
                turn = orientation(image)
                height, width = image.size if turn >= 5 else image.size[::-1]
                return height, width, turn, image.mode == "L", 0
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
    with _huge_image.get():
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _to_8_bits(image: Image.Image, conversion: Conversion, ranges: Ranges) -> Image.Image:
    """Transparency is composited on white, unless `bands` asks for the stored values."""
    netpbm_top, is_grey = _netpbm_top(image), image.mode in _GREY_MODES or image.mode[0] in "IF"
    image.load()
    if image.mode[0] in "IF":  # which convert() would clip
        values = np.asarray(image)[:, :, None]
        if netpbm_top > 255 and conversion.value_range:  # Pillow has stretched it to 65535
            values = (values * (netpbm_top / 65535)).round()
        top, is_from_a_file = usual_top(values), bool(image.format)
        if top == 1 and not is_from_a_file and values.min() >= 0:
            levels = array_levels(values, conversion, ranges)
        else:
            levels = to_8_bits(values, top, conversion.value_range, ranges)
        if "transparency" in image.info:
            levels = on_white(levels, values != image.info["transparency"])
        image = _image_of(levels)
    elif image.mode in ("La", "RGBa"):
        image = image.convert(image.mode.upper())
    elif "transparency" in image.info or image.mode == "PA":
        image = image.convert("LA" if is_grey else "RGBA")
    if conversion.bands:
        stored = image if image.mode in ("L", "LA", "RGBA", "CMYK") else image.convert("RGB")
        return _image_of(select_bands(np.atleast_3d(np.asarray(stored)), conversion.bands))
    mode = "L" if is_grey else "RGB"
    if image.mode in ("LA", "RGBA"):
        white = Image.new(mode, image.size, "white")
        white.paste(image.convert(mode), mask=image.getchannel("A"))
        return white
    return image if image.mode == mode else image.convert(mode)


def _image_of(levels: np.ndarray) -> Image.Image:
    return Image.fromarray(levels[:, :, 0] if levels.shape[2] == 1 else as_rgb(levels))


def _netpbm_top(image: Image.Image) -> int:
    """The maxval of a PGM or PPM file that Pillow will rescale, or else 0. Ask before loading."""
    tiles: Any = getattr(image, "tile", None) or ()
    is_scaled = image.mode != "1" and any(tile[0] in ("ppm", "ppm_plain") for tile in tiles)
    return int(tiles[0][3][-1]) if is_scaled else 0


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
    if data.startswith(TIFF_STARTS):
        return "it is a damaged TIFF, or one in a colour space that is not read"
    if foreign := foreign_format(data) or text_in_place_of_an_image(data):
        return foreign
    return f"it is in no image format that Pillow reads (it starts with {data[:12]!r})"
