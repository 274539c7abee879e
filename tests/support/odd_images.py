"""Image files that are unusual or damaged."""

import struct
import zlib

import numpy as np
from PIL import ExifTags, Image

from . import encode, picture

IMAGE = picture(1)


def oriented(kind, value, **tags):
    exif = Image.Exif()
    exif.update({0x112: value} | {ExifTags.Base[name]: text for name, text in tags.items()})
    return encode(IMAGE, kind, exif=exif)


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def odd_files():
    jpeg, png = encode(IMAGE), encode(IMAGE, "PNG")
    grey = np.asarray(IMAGE.convert("L"))
    files = {f"{k}{v}": oriented(k, v) for k in ("JPEG", "PNG", "WEBP", "TIFF") for v in range(9)}
    return files | {
        "camera": oriented("JPEG", 6, Make="A maker", Model="A model"),
        "xmp": encode(IMAGE, xmp=b'<x tiff:Orientation="6"/>'),
        "upright xmp": encode(IMAGE, xmp=b"<tiff:Orientation>1</tiff:Orientation>"),
        "stored as rgb": encode(IMAGE, keep_rgb=True, subsampling=0),
        "cmyk": encode(IMAGE.convert("CMYK")),
        "palette": encode(IMAGE.quantize(), "PNG", transparency=bytes(range(256))),
        "alpha": encode(Image.merge("RGBA", [*IMAGE.split(), IMAGE.getchannel(0)]), "PNG"),
        "bilevel": encode(IMAGE.convert("1"), "PNG"),
        "16 bits": encode(Image.fromarray(grey.astype(np.uint16) * 257), "PNG"),
        "floats": encode(Image.fromarray(grey / np.float32(255)), "TIFF"),
        "gif": encode(IMAGE, "GIF", save_all=True, append_images=[picture(2)]),
        "bmp": encode(IMAGE, "BMP"),
        "one pixel": encode(IMAGE.resize((1, 1))),
        "tall strip": encode(IMAGE.resize((4, 6000))),
        "wide strip": encode(IMAGE.resize((3000, 70))),
        "large png": encode(IMAGE.resize((700, 600)), "PNG"),
        "trailer": jpeg + b"camera notes",
        "restarts": encode(IMAGE, restart_marker_blocks=2),
        "junk between markers": jpeg[:20] + b"\0\0junk" + jpeg[20:],
        "short jfif": jpeg[:2] + b"\xff\xe0\x00\x07JFIF\0" + jpeg[20:],
        "damaged exif": encode(IMAGE, exif=b"Exif\0\0MM\0*\xff\xff\xff\xff"),
        "bad checksum": png[:33] + png_chunk(b"tEXt", b"a\0b")[:-1] + b"?" + png[33:],
    }


def png_16(values):
    """Pillow writes no colour in 16 bits."""
    kind = {2: 4, 3: 2, 4: 6}[values.shape[2]]
    header = struct.pack(">IIBBBBB", values.shape[1], len(values), 16, kind, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = (b"IHDR", header), (b"IDAT", rows), (b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks)


def spoil_tables(data):
    """The markers stay in order, so only a decoder finds the fault."""
    at = data.index(b"\xff\xc4") + 5
    return data[:at] + b"\xff" * 16 + data[at + 16 :]
