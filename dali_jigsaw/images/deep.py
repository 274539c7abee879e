"""Files whose values Pillow does not give as they are stored, read by tifffile and imagecodecs.

Those are TIFFs other than the usual 8-bit kinds, PNGs with 16-bit colour, and deep JPEG 2000.
"""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError
from .depth import Conversion, note_lost_contrast, select_bands, to_8_bits, usual_top
from .sample import MAX_FILE_BYTES, check_size

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG, _JP2, _CODESTREAM = b"\x89PNG\r\n\x1a\n", b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51"
_WHITE_IS_ZERO, _RGB = 0, 2  # TIFF's photometric interpretations
_ORIENTATION, _GDAL_NO_DATA = 274, 42113  # its tags


@dataclass(frozen=True)
class DeepFile:
    """A header, with the `format`, `mode` and `size` that a Pillow image has too.

    Attributes:
        read: Gives the stored values, as [H, W, bands].
        bits: Of JPEG 2000, whose values stand for shares of their own range, as PNG's do.
        orientation: None where it is in EXIF, which Pillow reads.
    """

    format: str
    size: tuple[int, int]
    bands: int
    dtype: np.dtype[Any]
    read: Callable[[], np.ndarray]
    has_alpha: bool
    bits: int | None = None
    orientation: int | None = None
    white_is_zero: bool = False
    no_data: float | None = None

    @property
    def mode(self) -> str:
        return f"{self.bands}×{self.dtype.name}"

    def levels(self, conversion: Conversion, notes: list[str]) -> np.ndarray:
        """uint8 [H, W, 1 or 3]."""
        check_size(*self.size[::-1])
        if self.size[0] * self.size[1] * self.bands * self.dtype.itemsize > MAX_FILE_BYTES:
            raise InputError(f"its {self.mode} values pass the limit of {MAX_FILE_BYTES:,} bytes")
        values = select_bands(self.read(), conversion.bands, notes, self.has_alpha)
        missing = None
        if self.no_data is not None:
            with np.errstate(over="ignore"):
                is_float = values.dtype.kind == "f"
                missing = values == (values.dtype.type(self.no_data) if is_float else self.no_data)
            # Any value that the image does have keeps these out of its range.
            values = np.where(missing, values.flat[missing.argmin()], values)
        levels = values if values.dtype == np.uint8 else self._to_8_bits(values, conversion, notes)
        levels = 255 - levels if self.white_is_zero else levels
        return levels if missing is None else levels * ~missing

    def _to_8_bits(
        self, values: np.ndarray, conversion: Conversion, notes: list[str]
    ) -> np.ndarray:
        if conversion.value_range:
            return to_8_bits(values, 0, conversion.value_range, notes)
        if self.bits:
            from_zero = values.astype(np.int64) + (
                2 ** (self.bits - 1) if self.dtype.kind == "i" else 0
            )
            values = (from_zero << 16 >> self.bits).astype(np.uint16)
        is_grey = self.bands == 1 or (self.format == "TIFF" and values.shape[2] == 1)
        if is_grey or values.dtype != np.uint16 or conversion.bands:
            return to_8_bits(values, usual_top(values), None, notes)
        # As Pillow has it for 16-bit colour: the high byte, which JPEG 2000 alone rounds.
        levels = ((values.clip(0, 65407) + 128 if self.bits else values) >> 8).astype(np.uint8)
        note_lost_contrast(values, levels, 65535, notes)
        return levels


def open_deep(data: bytes) -> DeepFile | None:
    """None for a file that is Pillow's to read."""
    if data.startswith(TIFF_STARTS):
        return _open_tiff(data)
    if data.startswith(_PNG) and data[24:26] in (b"\x10\x02", b"\x10\x04", b"\x10\x06"):
        size, bands = (_number(data, 16), _number(data, 20)), {2: 3, 4: 2, 6: 4}[data[25]]
        return DeepFile("PNG", size, bands, np.dtype("u2"), _decoder("png_decode", data), True)
    if (
        data.startswith((_JP2, _CODESTREAM))
        and 0 <= (at := data.find(_CODESTREAM)) < len(data) - 42
    ):
        return _open_jpeg_2000(data, data[at : at + 43])
    return None


def _open_jpeg_2000(data: bytes, header: bytes) -> DeepFile | None:
    bands, bits, is_signed = _number(header, 40, 2), (header[42] & 127) + 1, header[42] > 127
    if bits <= 8 and bands <= 4:
        return None
    size = _number(header, 8) - _number(header, 16), _number(header, 12) - _number(header, 20)
    dtype = np.dtype(f"{'i' if is_signed else 'u'}{1 if bits <= 8 else 2 if bits <= 16 else 4}")
    read = _decoder("jpeg2k_decode", data, planar=False)
    return DeepFile("JPEG2000", size, bands, dtype, read, False, bits, orientation=1)


def _open_tiff(data: bytes) -> DeepFile | None:
    import tifffile

    page: Any = None
    with contextlib.suppress(ValueError, IndexError, TypeError):  # Pillow then says what is wrong
        page = tifffile.TiffFile(io.BytesIO(data)).pages[0]
    if page is None or page.dtype is None or page.photometric > _RGB:  # palettes, CMYK and so on
        return None
    colours, has_alpha = 3 if page.photometric == _RGB else 1, page.extrasamples in ((1,), (2,))
    is_usual = page.samplesperpixel == colours + has_alpha and page.planarconfig == 1
    is_premultiplied = page.extrasamples == (1,) and colours == 3  # which Pillow undoes
    if (is_usual or is_premultiplied) and page.dtype in (np.uint8, np.bool_):
        return None
    if is_usual and is_premultiplied and page.dtype == np.uint16:
        return None

    def read() -> np.ndarray:
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > len(data):
            raise InputError("it is a truncated TIFF")
        by_band = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # of a volume, the first slice
        return np.moveaxis(by_band, 0, -2).reshape(page.imagelength, page.imagewidth, -1)

    no_data = page.tags.valueof(_GDAL_NO_DATA) if page.dtype != np.uint8 else None
    return DeepFile(
        "TIFF",
        (page.imagewidth, page.imagelength),
        page.samplesperpixel,
        page.dtype,
        read,
        has_alpha,
        orientation=page.tags.valueof(_ORIENTATION, 1),
        white_is_zero=page.photometric == _WHITE_IS_ZERO,
        no_data=None if no_data in (None, "") else float(str(no_data).replace(",", ".")),
    )


def _decoder(name: str, data: bytes, **options: Any) -> Callable[[], np.ndarray]:
    def read() -> np.ndarray:
        import imagecodecs

        return np.atleast_3d(getattr(imagecodecs, name)(data, **options))

    return read


def _number(data: bytes, at: int, length: int = 4) -> int:
    return int.from_bytes(data[at : at + length], "big")
