"""Pixels are what a viewer shows: grey stays grey, and transparency is white."""

import dataclasses
import io
import logging

import numpy as np
import pytest
import torch
from PIL import Image

from dali_jigsaw import UnreadableError, open_source
from dali_jigsaw.cli import main
from dali_jigsaw.images.decoding import Decoding

from ..support import AUGMENTED, SMALL, assert_same, encode, picture, puzzles
from ..support.odd_images import png_16

COLOUR = np.asarray(picture(0, 48, 64))
GREY = picture(1).convert("L")
ALPHA = np.tile(np.linspace(0, 255, 64).round().astype(np.uint8), (48, 1))


def pixels(sample, **options):
    with Decoding(**options).open(sample) as image:
        return np.asarray(image).astype(int)


def tiff(values, **options):
    pytest.importorskip("tifffile").imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


@pytest.mark.parametrize("cache", [None, "memory", "disk"])
def test_a_grey_file_gets_the_puzzle_of_grayscale_1(make_loader, way, tmp_path, cache):
    (folder := tmp_path / "data").mkdir()
    deep = Image.fromarray(np.asarray(GREY) * np.uint16(257))
    for name, image in {"0.jpg": GREY, "1.png": GREY, "2.png": deep, "3.jpg": picture(2)}.items():
        image.save(folder / name)
    in_colour = [Image.open(folder / name).convert("RGB") for name in ("0.jpg", "1.png", "1.png")]
    puzzle = dataclasses.replace(AUGMENTED, grayscale=0)
    expected = make_loader(in_colour, puzzle=dataclasses.replace(puzzle, grayscale=1))
    colour = make_loader([Image.open(folder / "3.jpg")] * 4, puzzle=puzzle)
    options = {"cache": cache, "cache_dir": tmp_path / "cache" if cache == "disk" else None}
    loader = make_loader(folder, puzzle=puzzle, **options, **way)
    for _ in range(4):  # past what was read before the cache was filled
        found = puzzles(loader)
        assert_same(found, puzzles(expected) | {3: puzzles(colour)[3]}, loader)
        assert all(found[n][0].diff(dim=1).abs().max() == 0 for n in range(3))


def test_grey_arrays_repeats_previews_and_packs_stay_grey(make_loader, tmp_path):
    (folder := tmp_path / "data").mkdir()
    picture(1, 200, 300).convert("L").save(folder / "0.jpg")
    assert main(["pack", str(folder), str(tmp_path / "pack"), "--resize", "52"]) == 0
    puzzle, array = dataclasses.replace(SMALL, grayscale=0), np.asarray(GREY)
    arrays = [array, torch.tensor(array)[None] / 255, GREY.convert("LA")]
    for source in (arrays, tmp_path / "pack", open_source(folder, draft=True)):
        loader = make_loader(source, puzzle=puzzle, repeats=3)
        assert loader.peek()[0].diff(dim=2).abs().max() == 0
    assert loader.preview().mode == "RGB"


def test_check_says_when_colour_files_are_really_grey(tmp_path, capsys):
    GREY.convert("RGB").save(tmp_path / "0.jpg")
    assert main(["check", str(tmp_path)]) == 0
    assert "really grey; to spare them coloured fringes, train with --grayscale 1" in (
        capsys.readouterr().out
    )
    picture(0).save(tmp_path / "0.jpg")
    assert main(["check", str(tmp_path)]) == 0
    assert "grey" not in capsys.readouterr().out


RGBA, OPACITY = np.dstack([COLOUR, ALPHA]), ALPHA[..., None] / 255
PREMULTIPLIED = np.dstack([COLOUR * OPACITY, ALPHA]) * 257
TRANSPARENT = {
    "PNG": lambda: encode(Image.fromarray(RGBA), "PNG"),
    "a PIL image": lambda: Image.fromarray(RGBA),
    "WebP": lambda: encode(Image.fromarray(RGBA), "WEBP", lossless=True, exact=True),
    "JPEG 2000": lambda: encode(Image.fromarray(RGBA), "JPEG2000"),
    "TIFF": lambda: encode(Image.fromarray(RGBA), "TIFF"),
    "16-bit PNG": lambda: png_16(RGBA * np.uint16(257)),
    "float TIFF": lambda: tiff((RGBA / 255).astype("f4"), photometric="rgb", extrasamples=[2]),
    "premultiplied": lambda: tiff(PREMULTIPLIED.astype("u2"), photometric="rgb", extrasamples=[1]),
}


@pytest.mark.parametrize("make", TRANSPARENT.values(), ids=TRANSPARENT)
def test_transparency_is_composited_on_white(make):
    assert np.abs(pixels(make()) - (COLOUR * OPACITY + 255 * (1 - OPACITY))).max() <= 1.5


@pytest.mark.parametrize("mode", ["P", "L", "RGB", "I;16"])
def test_a_colour_that_is_declared_transparent_is_white(mode):
    image = Image.new(mode, (8, 8))
    file = encode(image, "PNG", transparency=(0, 0, 0) if mode == "RGB" else 0)
    assert (pixels(file) == 255).all() and (pixels(encode(image, "PNG")) == 0).all()


def test_bands_and_value_range_act_on_the_stored_values():
    assert np.array_equal(pixels(TRANSPARENT["PNG"](), bands=(0, 1, 3)), RGBA[..., [0, 1, 3]])
    dim = np.dstack([COLOUR.astype("u2") * 16, np.full_like(ALPHA, 65535, "u2")])
    file = tiff(dim, photometric="rgb", extrasamples=[1])
    assert np.array_equal(pixels(file, value_range=(0, 8160)), (COLOUR / 2).round())


def test_a_deep_colour_ppm_keeps_its_levels():
    file = b"P6 64 48 65535\n" + (COLOUR.astype("u2") * 16).astype(">u2").tobytes()
    assert np.array_equal(pixels(file, value_range=(0, 4080)), COLOUR)
    assert len(np.unique(pixels(file))) == len(np.unique(COLOUR))


FIVE = np.dstack([COLOUR, COLOUR[::-1, :, :2]])
FIRST = np.moveaxis(FIVE, 2, 0)
SERIES = {
    "OME": lambda: tiff(FIRST, ome=True, metadata={"axes": "CYX"}),
    "ImageJ": lambda: tiff(FIRST, imagej=True, metadata={"axes": "CYX"}),
    "bands last": lambda: tiff(FIVE),
    "bands first": lambda: tiff(FIRST),
}


@pytest.mark.parametrize("make", SERIES.values(), ids=SERIES)
def test_a_tiffs_bands_may_lie_on_several_pages(make):
    assert np.array_equal(pixels(make(), bands=(4, 0, 1)), FIVE[..., [4, 0, 1]])
    with pytest.raises(ValueError, match=r"5 bands|stack of shape \(5, 48, 64\).*give bands"):
        pixels(make())


def test_a_stack_of_slices_or_frames_is_an_error(make_loader):
    frames = encode(GREY, "TIFF", save_all=True, append_images=[GREY] * 4)
    slices = tiff(FIRST, imagej=True, metadata={"axes": "ZYX"})
    for source in ([frames], open_source([slices], bands=(0, 1, 2))):
        with pytest.raises(UnreadableError, match=r"stack of shape \(5, "):
            list(make_loader(source))


@pytest.mark.parametrize("compression", ["lerc", "webp", "jpeg2000", "jpegxl", "zstd"])
def test_a_tiff_of_any_compression_is_what_tifffile_reads(compression):
    file = tiff(COLOUR, photometric="rgb", compression=compression)
    assert np.array_equal(pixels(file), pytest.importorskip("tifffile").imread(io.BytesIO(file)))


def test_a_no_data_tag_that_gdal_has_rounded_is_matched_in_silence(caplog):
    heights = (COLOUR[..., 0] + 1000.0).astype("f4")
    heights[0, :3] = np.finfo("f4").min, 1000, 1255
    file = tiff(heights, extratags=[(42113, "s", 0, "-3.40282e+38", True)])
    with caplog.at_level(logging.DEBUG):
        assert np.array_equal(pixels(file)[1:], COLOUR[1:, :, 0])
    assert caplog.records == []


def test_a_tiffs_axis_of_one_is_no_stack_and_its_infrared_is_no_alpha(tmp_path):
    tifffile, values = pytest.importorskip("tifffile"), np.asarray(picture(0))
    tifffile.imwrite(tmp_path / "a.tif", values[None])
    with Decoding().open((tmp_path / "a.tif").read_bytes()) as image:
        assert np.array_equal(image, values)
    tifffile.imwrite(tmp_path / "b.tif", values[..., [0, 1, 2, 0]].astype(np.uint16) * 16)
    with pytest.raises(ValueError, match=r"nowhere near opaque.*--bands"):
        Decoding().open((tmp_path / "b.tif").read_bytes()).__enter__()
