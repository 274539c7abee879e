"""Drop damaged metadata, which stops Pillow although libjpeg and libpng read past it."""

from __future__ import annotations

_PNG = b"\x89PNG\r\n\x1a\n"


def without_metadata(data: bytes) -> tuple[bytes, bytes]:
    """A JPEG or PNG stripped of all metadata, and its EXIF block."""
    if not data.startswith((_PNG, b"\xff\xd8")):
        return data, b""
    return _strip_png(data) if data.startswith(_PNG) else _strip_jpeg(data)


def _strip_jpeg(data: bytes) -> tuple[bytes, bytes]:
    parts, exif, at = [data[:2]], b"", 2
    while 0 <= (at := data.find(b"\xff", at)) < len(data) - 3 and data[at + 1] != 0xDA:
        marker = data[at + 1]
        if marker in (0x00, 0x01, 0xFF) or 0xD0 <= marker <= 0xD8:  # these have no length
            at += 1
            continue
        segment = data[at : at + 2 + max(2, int.from_bytes(data[at + 2 : at + 4], "big"))]
        is_metadata = 0xE0 <= marker <= 0xEF or marker == 0xFE
        names_colours = segment[4:9] in (b"JFIF\0", b"Adobe") and len(segment) >= 16
        if not is_metadata or names_colours:
            parts.append(segment)
        elif marker == 0xE1 and segment[4:10] == b"Exif\0\0":
            exif = exif or segment[4:]
        at += len(segment)
    return b"".join(parts) + data[at:], exif


def _strip_png(data: bytes) -> tuple[bytes, bytes]:
    parts, exif, at = [_PNG], b"", len(_PNG)
    while at + 8 <= len(data):
        chunk = data[at : at + 12 + int.from_bytes(data[at : at + 4], "big")]
        if chunk[4:5].isupper():
            parts.append(chunk)
        elif chunk[4:8] == b"eXIf":
            exif = chunk[8:-4]
        at += len(chunk)
    return b"".join(parts), exif
