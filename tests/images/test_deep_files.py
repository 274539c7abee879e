"""Scientific images, against the values that were written."""

import io
import struct
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

from dali_jigsaw import UnreadableError, open_source
from dali_jigsaw.cli import main
from dali_jigsaw.images.decoding import Decoding

from ..support import assert_same, encode, picture, puzzles, python

tifffile, imagecodecs = map(pytest.importorskip, ("tifffile", "imagecodecs"))

LEVELS = np.asarray(picture(0, 48, 64)).copy()
LEVELS[0, :2] = [[0], [255]]
BANDS = np.dstack([np.asarray(picture(seed, 48, 64)) for seed in range(5)])[..., :13]


def tiff(values, by_band=False, **options):
    values = np.moveaxis(values, 2, 0) if by_band else values
    planar = {"planarconfig": "separate" if by_band else "contig"} if values.ndim == 3 else {}
    tifffile.imwrite(file := io.BytesIO(), values, **planar, **options)
    return file.getvalue()


def pixels(sample, **options):
    with Decoding(**options).open(sample) as image:
        return np.asarray(image.convert("RGB"))


@pytest.mark.parametrize("compression", [None, "zlib", "lzw"])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("dtype", ["i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"])
def test_every_tiff_gives_the_values_written(dtype, order, compression):
    low = 0 if dtype[0] == "u" else -128
    values, options = (LEVELS.astype(int) + low).astype(dtype), {"byteorder": order}
    options["compression"] = compression
    grey = LEVELS[..., [0, 0, 0]]
    for file, expected in [
        (tiff(values[..., 0], **options), grey),
        (tiff(values[..., 0], photometric="miniswhite", **options), 255 - grey),
        (tiff(values, photometric="rgb", tile=(16, 16), **options), LEVELS),
        (tiff(values, by_band=True, photometric="rgb", **options), LEVELS),
        (tiff(values, by_band=True, photometric="minisblack", **options), LEVELS),
    ]:
        assert np.array_equal(pixels(file, value_range=(low, low + 255)), expected)


@pytest.mark.parametrize(
    "file",
    [
        tiff(LEVELS.astype(np.uint16) * 251, photometric="rgb"),
        tiff(LEVELS, by_band=True, photometric="rgb"),
        tiff(LEVELS[..., 0], photometric="miniswhite"),
        tiff(LEVELS.astype(np.uint16) * 251, photometric="rgb", extratags=[(274, "H", 1, 6)]),
        imagecodecs.png_encode(LEVELS.astype(np.uint16) * 251),
        imagecodecs.jpeg2k_encode(LEVELS.astype(np.uint16) * 251, reversible=True),
    ],
    ids=range(6),
)
def test_files_that_pillow_reads_correctly_keep_its_bits(file):
    assert np.array_equal(pixels(file), Image.open(io.BytesIO(file)).convert("RGB"))


@pytest.mark.parametrize("form", ["j2k", "jp2"])
@pytest.mark.parametrize("values", [LEVELS[..., 0], LEVELS], ids=["grey", "colour"])
def test_jpeg_2000_of_12_bits_has_its_own_values(values, form):
    options = {"bitspersample": 12, "reversible": True, "codecformat": form}
    file = imagecodecs.jpeg2k_encode(values.astype(np.uint16) * 16, **options)
    expected = np.broadcast_to(np.atleast_3d(values), LEVELS.shape)
    assert np.array_equal(pixels(file, value_range=(0, 4080)), expected)
    assert np.abs(pixels(file) - expected.astype(int)).max() <= 1


@pytest.mark.parametrize(
    ("dtype", "mark"), [("f4", "-9999"), ("f4", "-3.4028235e+38"), ("u2", "65535")]
)
def test_no_data_is_black_and_outside_the_range(dtype, mark):
    values, expected = LEVELS[..., 0].astype(dtype) + 300, LEVELS[..., 0].copy()
    values[5:9], expected[5:9] = float(mark), 0
    file = tiff(values, extratags=[(42113, "s", 0, mark)])
    assert np.array_equal(pixels(file, value_range="image")[..., 0], expected)


def test_bands_are_chosen_from_files_and_arrays(make_loader, way, tmp_path):
    deep, jpeg = BANDS.astype("u2"), encode(picture(0))
    samples = [
        tiff(deep, photometric="minisblack"),
        tiff(BANDS, by_band=True, photometric="minisblack"),
        imagecodecs.jpeg2k_encode(deep, reversible=True, planar=False),
        deep,
        torch.from_numpy(BANDS).permute(2, 0, 1),
    ]
    for given, bands, expected in [
        (samples, (11, 2, 2), [BANDS[..., [11, 2, 2]]] * 5),
        ([jpeg], (2, 1, 0), [np.asarray(Image.open(io.BytesIO(jpeg)))[..., ::-1]]),
    ]:
        loader = make_loader(open_source(given, bands=bands, value_range=(0, 255)), **way)
        assert_same(puzzles(loader), puzzles(make_loader(expected)), loader)


def test_bands_reach_the_state_the_cache_and_the_commands(make_loader, tmp_path):
    (folder := tmp_path / "data").mkdir()
    (folder / "a.tif").write_bytes(tiff(BANDS, photometric="minisblack"))
    loaders = [make_loader(open_source(folder, bands=(n, 0, 1)), cache="memory") for n in (5, 6)]
    for band, loader in zip((5, 6), loaders, strict=True):
        assert_same(puzzles(loader), puzzles(make_loader([BANDS[..., [band, 0, 1]]])))
    with pytest.raises(ValueError, match="bands"):
        loaders[0].load_state_dict(loaders[1].state_dict())
    flags = ["--bands", "5", "0", "1"]
    assert (main(["check", str(folder)]), main(["check", str(folder), *flags])) == (1, 0)
    assert main(["pack", str(folder), str(tmp_path / "pack"), *flags]) == 0
    assert_same(
        puzzles(make_loader(tmp_path / "pack")), puzzles(make_loader([BANDS[..., [5, 0, 1]]]))
    )


@pytest.mark.parametrize(
    ("sample", "bands", "message"),
    [
        (tiff(BANDS, photometric="minisblack"), (13, 0, 0), "it has 13 band.* does not fit"),
        (np.zeros((200, 64, 80), "u1"), (0, 1, 2), "which axis"),
        (tiff(LEVELS.astype("u2"), photometric="rgb", compression="lzw")[:-99], None, "truncated"),
    ],
    ids=range(3),
)
def test_what_cannot_be_right_is_named(make_loader, sample, bands, message):
    with pytest.raises(UnreadableError, match=message):
        list(make_loader(open_source([sample], bands=bands)))


def test_a_jpeg_with_a_mistyped_exif_tag_is_turned_on_every_path(make_loader, way):
    tags = [(0x112, 3, 1, 6), (0x11A, 7, 1, 72), (0x128, 3, 1, 2)]
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 3)
    exif += b"".join(struct.pack("<HHII", *tag) for tag in tags) + bytes(4)
    upright = np.rot90(np.asarray(Image.open(io.BytesIO(encode(picture(0))))), -1)
    loader = make_loader([encode(picture(0), exif=exif)], **way)
    assert_same(puzzles(loader), puzzles(make_loader([upright])), loader)


@pytest.mark.heavy
def test_the_libraries_are_imported_only_for_such_files(photos):
    code = """
        import sys
        from dali_jigsaw import JigsawLoader
        list(JigsawLoader(sys.argv[1], batch_size=23, backend="torch", num_workers=0))
        assert not {"tifffile", "imagecodecs", "chardet"} & sys.modules.keys()
    """
    python(code, photos)


def test_pillow_takes_a_tiff_that_an_older_tifffile_refuses(make_loader, monkeypatch):
    """Before 2025.9.20 its error was no ValueError."""
    file, old_error = encode(picture(0), "TIFF"), type("TiffFileError", (Exception,), {})
    monkeypatch.setattr(tifffile, "TiffFileError", old_error)
    monkeypatch.setattr(tifffile, "TiffFile", mock.Mock(side_effect=old_error))
    assert_same(puzzles(make_loader([file])), puzzles(make_loader([picture(0)])))
