"""Whatever Pillow can read gives the same upright RGB picture, on every backend."""

import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from dali_jigsaw import UnreadableError
from dali_jigsaw.images.decoding import Decoding

from ..support import assert_same, encode, picture, puzzles
from ..support.odd_images import IMAGE, odd_files, oriented


def pixels(data):
    with Decoding().open(data, []) as image:
        return np.asarray(image)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_orientation_is_applied_once_in_any_format(kind):
    plain = pixels(encode(IMAGE, kind))
    upright = [plain, plain, plain[:, ::-1], plain[::-1, ::-1], plain[::-1], plain.swapaxes(0, 1)]
    upright += [np.rot90(plain, -1), plain[::-1, ::-1].swapaxes(0, 1), np.rot90(plain)]
    for value, expected in enumerate(upright):
        assert np.array_equal(pixels(oriented(kind, value)), expected)


def test_depth_is_scaled_and_bad_metadata_is_passed_over():
    files, grey = odd_files(), np.asarray(IMAGE.convert("L"))
    expected = {"16 bits": grey, "floats": grey, "bad checksum": IMAGE}
    expected |= dict.fromkeys(["short jfif", "damaged exif", "trailer"], pixels(encode(IMAGE)))
    for name, image in expected.items():
        assert np.array_equal(pixels(files[name]), image), name


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.heavy
def test_every_backend_shows_the_same_whatever_the_extension(make_loader, way, tmp_path):
    for name, content in odd_files().items():
        (tmp_path / f"{name}.JPG").write_bytes(content)
    loader = make_loader(tmp_path, batch_size=16, **way)
    assert_same(puzzles(loader), puzzles(make_loader(tmp_path)), loader)


@pytest.mark.filterwarnings("ignore:Skipping")
@pytest.mark.heavy
def test_real_awkward_files(make_loader, way, real_data):
    loader = make_loader(real_data / "awkward", on_error="skip", **way)
    found = puzzles(loader)
    assert sorted(name.rpartition("/")[2] for name in loader.skipped) == [
        "precision_12bit.jpg",
        "truncated.jpg",
    ]
    plain = []
    for index in range(len(loader.dataset)):
        image = (
            ImageOps.exif_transpose(Image.open(loader.dataset.name(index)))
            if index in found
            else IMAGE
        )
        if image.mode == "I;16":
            image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
        on_white = Image.alpha_composite(
            Image.new("RGBA", image.size, "white"), image.convert("RGBA")
        )
        plain.append(np.asarray(on_white.convert("L" if image.mode == "L" else "RGB")))
    expected = {i: puzzle for i, puzzle in puzzles(make_loader(plain)).items() if i in found}
    assert_same(found, expected, loader)


def test_a_strip_is_within_one_level_of_the_whole_resize(make_loader):
    strips = [picture(3, 700, 9), picture(4, 80, 900)]
    whole = [strips[0].resize((52, 4044), 2), strips[1].resize((585, 52), 2)]
    found, expected = puzzles(make_loader(strips)), puzzles(make_loader(whole))
    assert all((found[i][0] - expected[i][0]).abs().max() <= 1 for i in (0, 1))


def test_an_image_past_the_pixel_limit_is_refused_by_name(make_loader, way, tmp_path):
    jpeg = encode(IMAGE)
    at = jpeg.index(b"\xff\xc0") + 5
    (tmp_path / "huge.jpg").write_bytes(
        jpeg[:at] + struct.pack(">HH", 60000, 60000) + jpeg[at + 4 :]
    )
    with pytest.raises(UnreadableError, match=r"huge\.jpg: it is 60000×60000.*250 megapixels"):
        list(make_loader(tmp_path, **way))
    assert Image.MAX_IMAGE_PIXELS is not None


def test_our_limit_holds_and_not_pillows(make_loader, monkeypatch):
    from dali_jigsaw.images import decode

    expected = puzzles(make_loader())
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10_000)
    monkeypatch.setattr(decode, "_HUGE_PIXELS", 10_000)
    assert_same(puzzles(make_loader()), expected)
