"""PNGs and arrays reach the operator with no Python for each, and keep Pillow's bits."""

import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, PngImagePlugin
from torch.utils.data import TensorDataset
from torchvision import datasets

from dali_jigsaw import UnreadableError
from dali_jigsaw.reading.samples import Samples

from ..support import NEEDS_DALI, WAYS, assert_same, encode, picture, puzzles, write_tar
from ..support.disk_cache import write_parquet

pytestmark = NEEDS_DALI
NATIVE = WAYS["native"]


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def with_chunk(png, kind, body):
    return png[:33] + chunk(kind, body) + png[33:]


def plain_pngs():
    rgb, palette = encode(picture(0), "PNG"), picture(2).convert("P")
    palette.putpalette(np.random.default_rng(0).bytes(768))
    return [
        rgb,
        encode(picture(1, 131, 77).convert("L"), "PNG"),
        encode(palette, "PNG"),
        encode(picture(3, 600, 500), "PNG"),
        with_chunk(rgb, b"iCCP", b"odd\0\0" + zlib.compress(b"too short")),
        with_chunk(rgb, b"gAMA", struct.pack(">I", 20000)),
        rgb + b"a trailer",
    ]


def other_pngs():
    exif, xmp = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x112] = 6
    xmp.add_itxt("XML:com.adobe.xmp", '<x tiff:Orientation="3"/>', zip=True)
    clear = picture(4).convert("RGBA")
    clear.putalpha(picture(5).convert("L"))
    return [
        encode(picture(6), "PNG", exif=exif),
        encode(picture(7), "PNG", pnginfo=xmp),
        encode(clear, "PNG"),
        encode(picture(8).convert("L"), "PNG", transparency=128),
        encode(picture(9).convert("1"), "PNG"),
        encode(picture(10).quantize(100), "PNG"),
    ]


@pytest.fixture
def forbid_python(monkeypatch):
    return lambda: monkeypatch.setattr(Samples, "put_pixels", None)


@pytest.mark.parametrize("cache", [None, "memory"])
@pytest.mark.parametrize("container", ["files", "tar", "parquet"])
def test_plain_pngs_go_through_dali_in_silence(
    make_loader, tmp_path, forbid_python, capfd, container, cache
):
    members = {f"{at:02}.png": file for at, file in enumerate(plain_pngs() * 2)}
    if container == "files":
        for name, file in members.items():
            (tmp_path / name).write_bytes(file)
    elif container == "tar":
        write_tar(tmp_path / "a.tar", members)
    else:
        write_parquet(list(members.values()), tmp_path)
    expected = puzzles(make_loader(tmp_path))
    forbid_python()
    assert_same(puzzles(make_loader(tmp_path, cache=cache, **NATIVE)), expected)
    assert "libpng" not in capfd.readouterr().err


def test_other_pngs_are_left_to_pillow(make_loader):
    files = other_pngs()
    assert_same(puzzles(make_loader(files, **NATIVE)), puzzles(make_loader(files)))


@pytest.mark.filterwarnings("ignore:Skipping")
@pytest.mark.heavy
def test_a_damaged_png_is_named_as_on_the_torch_backend(make_loader, capfd):
    sound, rng = plain_pngs()[0], np.random.default_rng(0)
    files = [sound, *(sound[:cut] for cut in (20, 40, len(sound) // 2, len(sound) - 5))]
    for at in [*range(8, 45), *rng.integers(0, len(sound), 20)]:
        files.append(sound[:at] + bytes([sound[at] ^ 0x10]) + sound[at + 1 :])
    skipping = {"on_error": "skip", "max_bad_share": 1}
    ours, reference = make_loader(files, **skipping, **NATIVE), make_loader(files, **skipping)
    assert_same(puzzles(ours), puzzles(reference))
    assert ours.skipped == reference.skipped and len(ours.skipped) > 30
    assert "libpng" not in capfd.readouterr().err
    with pytest.raises(UnreadableError, match=r"list\[1\]"):
        list(make_loader(files[:2], **NATIVE))


RGB = np.stack([picture(seed, 32, 30) for seed in range(11)])
NCHW = np.ascontiguousarray(RGB.transpose(0, 3, 1, 2))


def of_torchvision(kind, data):
    dataset = kind.__new__(kind)
    vars(dataset).update(data=data, transform=None, target_transform=None)
    dataset.targets = dataset.labels = np.zeros(len(data), int)
    return dataset


def mapped(folder):
    np.save(folder / "a.npy", RGB)
    return np.load(folder / "a.npy", mmap_mode="r")


def shard(folder):
    torch.save(torch.from_numpy(NCHW), folder / "a.pt")
    return folder / "a.pt"


ARRAYS = {
    "NHWC": lambda _: RGB,
    "NCHW": lambda _: torch.from_numpy(NCHW),
    "mapped": mapped,
    "a shard": shard,
    "TensorDataset": lambda _: TensorDataset(torch.from_numpy(NCHW), torch.zeros(11)),
    "CIFAR10": lambda _: of_torchvision(datasets.CIFAR10, RGB),
    "STL10": lambda _: of_torchvision(datasets.STL10, NCHW),
    "SVHN": lambda _: of_torchvision(datasets.SVHN, NCHW),
    "grey MNIST": lambda _: of_torchvision(datasets.MNIST, torch.from_numpy(NCHW[:, 0])),
    "grey N1HW": lambda _: NCHW[:, :1],
}


@pytest.mark.parametrize("name", ARRAYS)
def test_an_array_is_gathered_at_once(make_loader, tmp_path, forbid_python, name):
    images = [Image.fromarray(image[..., 0] if "grey" in name else image) for image in RGB]
    expected, data = puzzles(make_loader(images)), ARRAYS[name](tmp_path)
    forbid_python()
    assert_same(puzzles(make_loader(data, **NATIVE)), expected)
