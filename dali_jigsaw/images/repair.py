"""Drop damaged metadata, which stops Pillow although libjpeg and libpng read past it."""

from __future__ import annotations

from collections.abc import Iterator

_PNG = b"\x89PNG\r\n\x1a\n"


def without_metadata(data: bytes) -> Iterator[bytes]:
    """Yield a JPEG or PNG stripped of all metadata but its EXIF block, then of that too."""
    for keep_exif in (True, False):
        if data.startswith(b"\xff\xd8"):
            yield _strip_jpeg(data, keep_exif)
        elif data.startswith(_PNG):
            yield _strip_png(data, keep_exif)


def _strip_jpeg(data: bytes, keep_exif: bool) -> bytes:
    parts, at = [data[:2]], 2
    while 0 <= (at := data.find(b"\xff", at)) < len(data) - 3 and data[at + 1] != 0xDA:
        marker = data[at + 1]
        if marker in (0x00, 0x01, 0xFF) or 0xD0 <= marker <= 0xD8:  # these have no length
            at += 1
            continue
        segment = data[at : at + 2 + max(2, int.from_bytes(data[at + 2 : at + 4], "big"))]
        is_metadata = 0xE0 <= marker <= 0xEF or marker == 0xFE
        names_colours = segment[4:9] in (b"JFIF\0", b"Adobe") and len(segment) >= 16
        if not is_metadata or names_colours or (keep_exif and segment[4:8] == b"Exif"):
            parts.append(segment)
        at += len(segment)
    return b"".join(parts) + data[at:]


def _strip_png(data: bytes, keep_exif: bool) -> bytes:
    parts, at = [_PNG], len(_PNG)
    while at + 8 <= len(data):
        chunk = data[at : at + 12 + int.from_bytes(data[at : at + 4], "big")]
        if chunk[4:5].isupper() or (keep_exif and chunk[4:8] == b"eXIf"):
            parts.append(chunk)
        at += len(chunk)
    return b"".join(parts)
