"""Files whose values Pillow does not give as they are stored, read by tifffile and imagecodecs.

Those are TIFFs other than the usual 8-bit kinds, PNG and PPM with 16-bit colour, and JPEG 2000
that is deep or has bands besides colour and alpha.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..errors import InputError, OptionNeededError
from .depth import Conversion, Ranges, on_white, select_bands, to_8_bits, usual_top
from .sample import MAX_FILE_BYTES, check_size

_PNG, _JP2, _CODESTREAM = b"\x89PNG\r\n\x1a\n", b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51"
_PPM = re.compile(rb"P6(?:\s|#.*\n)+(\d+)(?:\s|#.*\n)+(\d+)(?:\s|#.*\n)+(\d+)\s")


@dataclass(frozen=True)
class DeepFile:
    """A header, with the `format`, `mode` and `size` that a Pillow image has too.

    Attributes:
        read: Gives the stored values, as [H, W, bands].
        colours: How many of the bands the format declares to be grey or RGB; 0 if it does not say.
        alpha: Whether the band after those is transparency, and of which kind.
        top: The format's own greatest value, where that is not its dtype's.
        orientation: None where it is in EXIF, which Pillow reads.
        stack: Why it is no single image, unless `bands` says that its slices are bands.
    """

    format: str
    size: tuple[int, int]
    bands: int
    dtype: np.dtype[Any]
    read: Callable[[], np.ndarray]
    colours: int = 0
    alpha: Literal["straight", "premultiplied"] | None = None
    top: int | None = None
    orientation: int | None = 1
    white_is_zero: bool = False
    no_data: float | None = None
    stack: str = ""

    @property
    def mode(self) -> str:
        return f"{self.bands}×{self.dtype.name}"

    def levels(self, conversion: Conversion, ranges: Ranges) -> np.ndarray:
        """uint8 [H, W, 1 or 3]."""
        if self.stack and not conversion.bands:
            raise OptionNeededError(self.stack)
        check_size(*self.size[::-1])
        if self.size[0] * self.size[1] * self.bands * self.dtype.itemsize > MAX_FILE_BYTES:
            raise InputError(f"its {self.mode} values pass the limit of {MAX_FILE_BYTES:,} bytes")
        stored = self.read()
        values, missing = select_bands(stored, conversion.bands, self.colours), None
        if self.no_data is not None:
            # GDAL writes the tag of a float with six digits.
            closeness = 1e-5 if values.dtype.kind == "f" else 0
            missing = np.isclose(values.astype(np.float64), self.no_data, closeness, 0, True)
            # Any value that the image does have keeps these out of its range.
            values = np.where(missing, values.flat[missing.argmin()], values)
        levels = values if values.dtype == np.uint8 else self._to_8_bits(values, conversion, ranges)
        levels = 255 - levels if self.white_is_zero else levels
        levels = levels if missing is None else levels * ~missing
        if not self.alpha or conversion.bands or stored.shape[2] == self.colours:
            return levels
        opaque = self.top or (1 if stored.dtype.kind in "fb" else np.iinfo(stored.dtype).max)
        opacity = (stored[:, :, self.colours, None] / opaque).clip(0, 1)
        if self.format == "TIFF" and 0 < opacity.max() < 0.5:  # tifffile calls any fourth one alpha
            raise OptionNeededError(
                "its last band is declared as alpha but is nowhere near opaque, so it may be a "
                "measured one; choose three with open_source(..., bands=) or --bands"
            )
        return on_white(levels, opacity, self.alpha == "premultiplied")

    def _to_8_bits(self, values: np.ndarray, conversion: Conversion, ranges: Ranges) -> np.ndarray:
        value_range = None if values.dtype == bool else conversion.value_range
        is_grey = self.bands == 1 or (self.format == "TIFF" and values.shape[2] == 1)
        is_colour = not (is_grey or conversion.bands)
        if self.top:
            from_zero = values.astype(np.int64) + (self.top + 1) // 2 * (self.dtype.kind == "i")
            if self.format == "PPM":
                usual = (from_zero * 255 / self.top).clip(0, 255).round()
            else:
                wide = from_zero * 2**16 // (self.top + 1)
                usual = (wide.clip(0, 65407) + 128) >> 8 if is_colour else (wide + 128) // 257
            top = np.inf if self.dtype.kind == "i" else self.top
            return to_8_bits(values, top, value_range, ranges, usual.astype(np.uint8))
        if is_colour and values.dtype == np.uint16:  # as Pillow has it: the high byte
            return to_8_bits(values, 65535, value_range, ranges, (values >> 8).astype(np.uint8))
        return to_8_bits(values, usual_top(values), value_range, ranges)


def open_deep(data: bytes) -> DeepFile | None:
    """None for a file that is Pillow's to read, or a TIFF."""
    if data.startswith(_PNG) and data[24:26] in (b"\x10\x02", b"\x10\x04", b"\x10\x06"):
        size, bands = (_number(data, 16), _number(data, 20)), {2: 3, 4: 2, 6: 4}[data[25]]
        read, colours = _decoder("png_decode", data), 1 if bands == 2 else 3
        return DeepFile(
            "PNG", size, bands, np.dtype("u2"), read, colours, "straight", orientation=None
        )
    if (ppm := _PPM.match(data)) and int(ppm[3]) > 255:
        width, height, top = map(int, ppm.groups())

        def read_ppm() -> np.ndarray:
            return np.frombuffer(data, ">u2", 3 * width * height, ppm.end()).reshape(-1, width, 3)

        return DeepFile("PPM", (width, height), 3, np.dtype("u2"), read_ppm, top=top)
    if (
        data.startswith((_JP2, _CODESTREAM))
        and 0 <= (at := data.find(_CODESTREAM)) < len(data) - 42
    ):
        return _open_jpeg_2000(data, data[at : at + 43], b"cdef" in data[:at])
    return None


def _open_jpeg_2000(data: bytes, header: bytes, declares_channels: bool) -> DeepFile | None:
    bands, bits, is_signed = _number(header, 40, 2), (header[42] & 127) + 1, header[42] > 127
    has_alpha = declares_channels and bands in (2, 4)
    if bits <= 8 and (bands in (1, 3) or has_alpha):
        return None
    size = _number(header, 8) - _number(header, 16), _number(header, 12) - _number(header, 20)
    dtype = np.dtype(f"{'i' if is_signed else 'u'}{1 if bits <= 8 else 2 if bits <= 16 else 4}")
    read = _decoder("jpeg2k_decode", data, planar=False)
    file = DeepFile("JPEG2000", size, bands, dtype, read, top=2**bits - 1)
    return dataclasses.replace(file, colours=bands - 1, alpha="straight") if has_alpha else file


def _decoder(name: str, data: bytes, **options: Any) -> Callable[[], np.ndarray]:
    def read() -> np.ndarray:
        import imagecodecs

        return np.atleast_3d(getattr(imagecodecs, name)(data, **options))

    return read


def _number(data: bytes, at: int, length: int = 4) -> int:
    return int.from_bytes(data[at : at + length], "big")
