"""Which file names count as images, and what to say of other files."""

from __future__ import annotations

import re

from PIL import Image

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".jfi", ".pjpeg", ".pjp", ".mpo"),
    *(".png", ".apng", ".webp", ".gif", ".bmp", ".dib", ".tif", ".tiff", ".tga"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".jpx", ".jpf"),
)

# Pillow reads these only in some builds or with a plugin, if at all.
RARE_EXTENSIONS = (
    *(".avif", ".heic", ".heif", ".hif", ".jxl", ".jxr", ".exr", ".hdr", ".dcm", ".svg"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef", ".raw"),
    *(".psd", ".pcx", ".qoi", ".sgi", ".ras"),
)

_UNPACK = "unpack it, and give the folder or file"
_OWN_DATASET = "read it in a dataset of your own, whose __getitem__ gives an image"
LFS_POINTER = b"version https://git-lfs"
_BASE64 = re.compile(rb"data:[\w/+-]*;base64,|(b')?(/9j/|iVBORw0KGg|R0lGOD|UklGR)[\w+/=\r\n-]{40}")
_FOREIGN = (  # where a file has which bytes, its format, and the way out
    (0, LFS_POINTER, "a Git LFS pointer, and not the file itself", "run `git lfs pull`"),
    (0, b"PK\x03\x04", "a zip archive (as .npz and .xlsx are too)", _UNPACK),
    (0, b"7z\xbc\xaf", "a 7z archive", _UNPACK),
    (0, b"Rar!\x1a", "a RAR archive", _UNPACK),
    (0, b"\x1f\x8b", "gzip", _UNPACK),
    (0, b"\xfd7zXZ", "xz", _UNPACK),
    (0, b"\x28\xb5\x2f\xfd", "Zstandard", _UNPACK),
    (257, b"ustar", "a tar", "give it a name that ends in .tar"),
    (0, b"PAR1\x15", "Parquet", "give it a name that ends in .parquet"),
    (0, b"\xd0\xcf\x11\xe0", "an Excel workbook", "save it as CSV"),
    (0, b"\x89HDF", "HDF5", _OWN_DATASET),
    (0, b"MATLAB 5", "a MATLAB file", _OWN_DATASET),
    (0, b"SQLite format", "an SQLite database", _OWN_DATASET),
    (16, b"\xde\xc0\xef\xbe", "an LMDB database", _OWN_DATASET),
    (0, b"\x0a\x23\xd7\xce", "MXNet RecordIO", _OWN_DATASET),
    (128, b"DICM", "DICOM", _OWN_DATASET),
    (344, b"n+1\0", "NIfTI", _OWN_DATASET),
    (0, b"\x76\x2f\x31\x01", "OpenEXR", _OWN_DATASET),
    (0, b"\x93NUMPY", "a NumPy array", _OWN_DATASET),
    (0, b"ARROW1\0", "Arrow", "open it with the datasets library, and give the Dataset"),
    (0, b"\xff\xff\xff\xff", "Arrow", "open it with the datasets library, and give the Dataset"),
    *((0, bytes([0x80, n]), "a pickle, which could run code", _OWN_DATASET) for n in (2, 3, 4, 5)),
)


def readable_extensions() -> tuple[str, ...]:
    registered = Image.registered_extensions()
    return EXTENSIONS + tuple(name for name in RARE_EXTENSIONS if name in registered)


def foreign_format(data: bytes) -> str | None:
    """What a file that we do not read is, and what to do about it, if its first bytes tell."""
    for at, mark, name, remedy in _FOREIGN:
        if data.startswith(mark, at):
            return f"it is {name}; {remedy}"
    return None


def text_in_place_of_an_image(cell: bytes) -> str | None:
    if re.match(rb"\w\w+://", cell):
        return "it holds a URL, and not an image; give the URLs as a list file, or download them"
    if _BASE64.match(cell):
        return f"it holds an image as base64 text; {_OWN_DATASET}"
    return None
