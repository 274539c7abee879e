"""`value_range` and `draft`, and what becomes of deep images without them."""

import json
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from dali_jigsaw import UnreadableError, open_source
from dali_jigsaw.cli import main

from ..support import TINY, assert_same, encode, picture, puzzles, write_photos
from ..support.odd_images import png_16

COLOUR = np.asarray(picture(0))
FIELD = np.asarray(picture(0).convert("L"), float) / 255


def tiff(values, order="<", compress=False):
    height, width, bands = values.shape
    data = values.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if compress else data
    tags = {
        256: width,
        257: height,
        258: 16,
        259: 8 if compress else 1,
        262: 2 if bands == 3 else 1,
    }
    tags |= {273: 8, 277: bands, 278: height, 279: len(data)}
    entries = b"".join(struct.pack(f"{order}HHII", tag, 4, 1, value) for tag, value in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return start + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def deep_files():
    grey = {
        "mri.png": (FIELD * 215).astype(np.uint16),
        "xray.png": (FIELD * 4095).astype(np.uint16),
        "ct.tif": (FIELD * 2000 - 900).astype(np.int32),
        "metres.tif": (FIELD * 800 + 260).astype(np.float32),
        "reflectance.tif": (FIELD / FIELD.max() * 1.02).astype(np.float32),
    }
    files = {
        n: (encode(Image.fromarray(v), "PNG" if "png" in n else "TIFF"), v) for n, v in grey.items()
    }
    colour, xray = COLOUR.astype(np.uint16) * 13, grey["xray.png"]
    opaque = np.full_like(xray, 65535)
    return files | {
        "rgb.png": (png_16(colour), colour),
        "rgba.png": (png_16(np.dstack([colour, opaque])), colour),
        "la.png": (png_16(np.dstack([xray, opaque])), xray),
        "rgb.tif": (tiff(colour), colour),
        "rgb big-endian.tif": (tiff(colour, ">"), colour),
        "rgb deflated.tif": (tiff(colour, compress=True), colour),
    }


@pytest.fixture
def deep(tmp_path):
    (folder := tmp_path / "deep").mkdir()
    for name, (content, _) in deep_files().items():
        (folder / name).write_bytes(content)
    return folder


def stretched(value_range):
    arrays = [values.astype(float) for _, (_, values) in sorted(deep_files().items())]
    ranges = [(a.min(), a.max()) if value_range == "image" else value_range for a in arrays]
    return [
        np.interp(a, r, (0, 255)).round().astype(np.uint8)
        for a, r in zip(arrays, ranges, strict=True)
    ]


def assert_within_a_level(found, expected):
    assert found.keys() == expected.keys()
    for index, (tiles, label) in expected.items():
        gaps = (found[index][0] - tiles).abs()
        assert label == found[index][1] and gaps.max() <= 1 and gaps.mean() < 0.05


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value_range", ["image", (-100, 2001)])
def test_value_range_gives_full_contrast_to_files_arrays_and_shards(deep, make_loader, value_range):
    arrays = [values for _, (_, values) in sorted(deep_files().items())]
    torch.save(arrays, shard := deep.parent / "a.pt")
    expected = puzzles(make_loader(stretched(value_range)))
    for source in (deep, arrays, shard):
        found = puzzles(make_loader(open_source(source, value_range=value_range)))
        assert_within_a_level(found, expected)


def test_value_range_is_alike_on_every_backend_and_spares_8_bit_images(deep, make_loader, way):
    picture(1).save(deep / "z.jpg")
    loader = make_loader(open_source(deep, value_range=(0, 4095)), **way)
    found = puzzles(loader)
    assert_same(found, puzzles(make_loader(open_source(deep, value_range=(0, 4095)))), loader)
    assert_same(
        {11: found[11]},
        {11: puzzles(make_loader([picture(0)] * 11 + [deep / "z.jpg"]))[11]},
        loader,
    )


def test_a_12_bit_pgm_has_its_own_values(make_loader):
    values = (FIELD * 3000).astype(">u2")
    found = make_loader(open_source([b"P5 90 70 4095\n" + values.tobytes()], value_range=(0, 3000)))
    assert_within_a_level(
        puzzles(found), puzzles(make_loader([(values / 3000 * 255).round().astype("u1")]))
    )


@pytest.mark.filterwarnings("error")
def test_without_it_a_file_that_would_lose_its_contrast_has_its_own_range(deep, make_loader, way):
    loader = make_loader(deep, **way)
    assert_same(
        puzzles(loader), puzzles(make_loader(open_source(deep, value_range="image"))), loader
    )
    assert_within_a_level(puzzles(make_loader(deep)), puzzles(make_loader(stretched("image"))))


def test_deep_images_that_lose_no_contrast_keep_their_pixels(make_loader):
    dark, flat = COLOUR // 8, np.full((9, 9), 100, np.uint8)
    deep = [
        png_16(COLOUR * np.uint16(257)),
        dark / 255,
        dark * np.uint16(257),
        flat * np.uint16(257),
    ]
    assert_same(puzzles(make_loader(deep)), puzzles(make_loader([COLOUR, dark, dark, flat])))


def test_bands_that_would_be_dropped_must_be_chosen(make_loader):
    four = np.dstack([COLOUR, COLOUR[::-1, :, 0]])
    for sample, count in ((four, 4), (COLOUR[..., :2], 2), (tiff(np.zeros((8, 8, 13))), 13)):
        with pytest.raises(UnreadableError, match=rf"{count} bands.*bands=.*--bands"):
            list(make_loader([sample]))


def test_check_sums_deep_images_up_and_pack_keeps_what_is_gained(deep, capsys, make_loader):
    out, values = deep.parent / "pack", [values for _, values in deep_files().values()]
    low, high = min(v.min() for v in values), max(v.max() for v in values)
    assert main(["check", str(deep)]) == 0
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "stretched" in line)
    assert line.startswith("11 deep") and line.endswith(f"--value-range {low} {high}")
    assert main(["check", str(deep), *line.split()[-3:]]) == 0
    assert "stretched" not in capsys.readouterr().out
    assert main(["pack", str(deep), str(out), "--value-range", "image"]) == 0
    assert_within_a_level(puzzles(make_loader(out)), puzzles(make_loader(stretched("image"))))


@pytest.fixture
def large(tmp_path):
    for number, size in enumerate([(901, 1203), (555, 431), (221, 300), (103, 140), (300, 2000)]):
        (exif := Image.Exif())[0x112] = (6, 1, 3, 1, 1)[number]
        picture(number, *size).save(tmp_path / f"{number}.jpg", exif=exif)
    return tmp_path


@pytest.mark.parametrize("cache", [None, "memory"])
def test_draft_keeps_labels_and_places_and_is_alike_on_every_backend(
    large, make_loader, way, cache
):
    loader = make_loader(open_source(large, draft=True), cache=cache, **way)
    drafts, exact = (
        puzzles(make_loader(open_source(large, draft=True))),
        puzzles(make_loader(large)),
    )
    assert_same(puzzles(loader), drafts, loader)
    gaps = [(drafts[index][0] - exact[index][0]).abs().mean() for index in range(5)]
    assert all(0 < gap < 3 for gap in gaps[:3]) and gaps[3:] == [0, 0]
    assert [drafts[index][1] for index in range(5)] == [exact[index][1] for index in range(5)]


@pytest.mark.parametrize("option", [{"draft": True}, {"value_range": (0, 9)}])
def test_they_are_part_of_the_state_and_of_the_caches_key(large, make_loader, option):
    Image.fromarray((FIELD * 65535).astype(np.uint16)).save(large / "5.png")
    plain, changed = make_loader(large, cache="memory"), open_source(large, **option)
    list(plain)
    assert_same(puzzles(make_loader(changed, cache="memory")), puzzles(make_loader(changed)))
    for one, other in ((plain, make_loader(changed)), (make_loader(changed), plain)):
        one.load_state_dict(json.loads(json.dumps(one.state_dict())))
        with pytest.raises(ValueError, match=next(iter(option))):
            one.load_state_dict(other.state_dict())


@pytest.mark.heavy
def test_the_flags_are_saved_with_a_run_and_reach_every_command(workplace):
    names = sorted(path.name for path in (workplace / "photos" / "cat").iterdir())
    (workplace / "train.txt").write_text(
        "".join(f"/cat/{n} {i % 2}\n" for i, n in enumerate(names))
    )
    (workplace / "val.txt").write_text("".join(f"0{number}.jpg 1\n" for number in range(50, 61)))
    how = ["--root", "photos", "--draft", "--value-range", "0", "4095"]
    held_out = ["--val", "val.txt", "--val-root", str(write_photos(workplace / "others", 11, 50))]
    assert main(["train", "train.txt", *how, *held_out, *TINY, "--steps", "1", "--out", "run"]) == 0
    assert main(["train", "--resume", "--steps", "2", "--out", "run"]) == 0
    saved = json.loads((workplace / "run" / "settings.json").read_text())
    assert (saved["root"], saved["draft"], saved["value_range"]) == (
        f"{workplace}/photos",
        True,
        [0, 4095],
    )
    assert (
        main(["train", "--resume", "--steps", "3", "--out", "run", "--value-range", "image"]) == 1
    )
    assert main(["probe", "run", "train.txt", *how, *held_out, "--size", "64"]) == 0
    assert main(["preview", "train.txt", *how]) == main(["pack", "train.txt", "out", *how]) == 0
    assert main(["check", "train.txt"]) == 1
