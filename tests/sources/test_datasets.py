import struct

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset, TensorDataset
from torchvision.datasets import MNIST

from dali_jigsaw import UnreadableError

from ..support import assert_same, picture, puzzles

IMAGES = [np.array(picture(seed, 32, 30)) for seed in range(7)]
FORMS = {
    "PIL": Image.fromarray,
    "HWC with a target": lambda a: (a, 3),
    "CHW": lambda a: torch.from_numpy(a).permute(2, 0, 1),
    "floats": lambda a: torch.from_numpy(a).permute(2, 0, 1) / 255,
    "16 bits": lambda a: a.astype(np.uint16) * 257,
    "opaque": lambda a: np.dstack([a, np.full_like(a[..., 0], 255)]),
    "mapping": lambda a: {"image": a, "label": 1},
}


def test_any_form_of_an_image_gives_its_files_puzzle(make_loader, way, tmp_path):
    for number, image in enumerate(IMAGES):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    mixed = [form(image) for form, image in zip(FORMS.values(), IMAGES, strict=True)]
    loader = make_loader(mixed, **way)
    assert_same(puzzles(loader), puzzles(make_loader(tmp_path)), loader)


def test_torchvisions_mnist(make_loader, way, tmp_path):
    digits, raw = np.stack(IMAGES)[:, :28, :28, 0], tmp_path / "MNIST" / "raw"
    raw.mkdir(parents=True)
    for part in ("train", "t10k"):
        (raw / f"{part}-images-idx3-ubyte").write_bytes(
            struct.pack(">4i", 2051, 7, 28, 28) + digits.tobytes()
        )
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2i", 2049, 7) + bytes(range(7))
        )
    loader = make_loader(Subset(MNIST(tmp_path), [5, 1, 2]), **way)
    assert (loader.dataset.targets, len(loader.dataset.classes)) == ([5, 1, 2], 10)
    assert_same(puzzles(loader), puzzles(make_loader(digits[[5, 1, 2]])), loader)


def test_targets_come_from_the_items_where_the_dataset_lists_none(make_loader):
    dataset = TensorDataset(torch.rand(3, 1, 8, 8), torch.tensor([2, 0, 1]))
    assert make_loader(dataset).dataset.targets == [2, 0, 1]


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (torch.full((3, 8, 8), -2.0), "must lie in 0–1"),
        (np.zeros((9, 9, 9)), "channels"),
        (5, "gave a int"),
    ],
)
def test_an_item_that_is_no_image_is_named(make_loader, item, message):
    with pytest.raises(UnreadableError, match=rf"list\[1\]: .*{message}"):
        list(make_loader([IMAGES[0], item]))
