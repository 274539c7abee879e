"""Which file names count as images."""

from __future__ import annotations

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

_CLUTTER = ("__MACOSX", "lost+found", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


def readable_extensions() -> tuple[str, ...]:
    registered = Image.registered_extensions()
    return EXTENSIONS + tuple(name for name in RARE_EXTENSIONS if name in registered)


def is_hidden(name: str) -> bool:
    """Whether a file or folder is hidden, or is what a desktop or a NAS leaves lying about."""
    return name.startswith(".") or name in _CLUTTER
