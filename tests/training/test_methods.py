"""The commands with augmentation, repeats and other backbones."""

import json
import sys

import pytest
import torch
from PIL import Image
from torch import nn

from dali_jigsaw import CFN, Puzzle, load_trunk
from dali_jigsaw.cli import main

from ..support import TINY, copy_of, metrics, picture, write_photos
from ..support.runs import assert_same_run, load

AUGMENT = ["--scale", 0.5, 1, "--color-jitter", 0.4, 0.4, 0.4, 0.1, "--tile-grayscale", 0.1]
AUGMENT += ["--tile-color-jitter", 0.1, 0, 0, 0, "--unshuffled", 0.5, "--ratio", 0.5, 2]
AUGMENT += ["--mean", 0.5, 0.4, 0.3, "--std", 0.2, 0.25, 0.3]


def run(*words):
    return main(list(map(str, words)))


def train(data, out, steps, *more):
    common = "--batch-size", 4, "--log-every", 2, "--device", "cpu", "--precision", "float32"
    return run("train", data, "--out", out, "--steps", steps, "--resume", *common, *more)


@pytest.mark.heavy
def test_an_augmented_run_with_repeats_resumes_on_the_other_loader(photos, tmp_path):
    flags = *TINY, *AUGMENT, "--repeats", 3, "--val", copy_of(photos)
    assert train(photos, tmp_path / "whole", 8, *flags, "--loader", "torch") == 0
    assert train(photos, tmp_path / "parts", 6, *flags) == train(photos, tmp_path / "parts", 8) == 0
    assert_same_run(tmp_path / "parts", tmp_path / "whole")
    saved, (line, *_, scored) = load(tmp_path / "whole"), metrics(tmp_path / "whole")
    assert Puzzle(**saved["puzzle"]) == Puzzle(
        *(3, 52, 49, 12, 2, 0.3, 0, ((0.5, 0.4, 0.3), (0.2, 0.25, 0.3)), (0.5, 1), (0.5, 2)),
        *((0.4, 0.4, 0.4, 0.1), (0.1, 0, 0, 0), 0.1, 0.5),
    )
    assert list(range(9)) in saved["permutations"].tolist()
    assert line["puzzles_per_s"] == pytest.approx(3 * line["images_per_s"], abs=0.3)
    assert (saved["loader"]["position"], scored["val_samples"]) == (8, 23)
    assert train(photos, tmp_path / "whole", 9, "--scale", 0.6, 1) == 1
    assert run("export", tmp_path / "whole") == 0
    how = torch.load(tmp_path / "whole" / "trunk.pt", weights_only=True)["normalization"]
    assert (how["mean"], how["std"]) == ([0.5, 0.4, 0.3], [0.2, 0.25, 0.3])


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_efficientnet"])
@pytest.mark.heavy
def test_a_timm_backbone_trains_exports_and_is_probed(tmp_path, name):
    timm = pytest.importorskip("timm")
    for label in "ab":
        write_photos(tmp_path / "data" / label, 5, first=5 * ord(label))
    data, out = tmp_path / "data", tmp_path / "run"
    flags = "--backbone", f"timm:{name}", "--image-size", 128, "--width", 0.03, *AUGMENT[-8:]
    assert train(data, out, 2, *flags, "--workers", 1) == run("export", out) == 0
    weights = {k[6:]: v for k, v in load(out)["model"].items() if k.startswith("trunk.")}
    theirs = timm.create_model(name, num_classes=0, **{"img_size": 32} if "vit" in name else {})
    theirs.load_state_dict(weights)
    trunk, tiles = load_trunk(out / "trunk.pt"), torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(trunk(tiles), theirs.eval()(tiles))
    assert run("probe", out / "trunk.pt", data, "--size", 72, "--json", tmp_path / "p.json") == 0
    assert json.loads((tmp_path / "p.json").read_text())["val_images"] == 2


def test_a_timm_backbone_that_cannot_be_had_says_why(monkeypatch):
    pytest.importorskip("timm")
    for name, tile, message in [
        ("resnet18x", 64, "such as .* resnet18,"),
        ("hf-hub:timm/resnet18.a1_in1k", 64, "no model called"),
        ("test_vit", 12, "choose another tile"),
    ]:
        with pytest.raises(ValueError, match=message):
            CFN(5, tile=tile, backbone=f"timm:{name}")
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(ImportError, match="pip install timm"):
        CFN(5, backbone="timm:resnet18")


class OwnTrunk(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 5), nn.BatchNorm2d(4), nn.BatchNorm2d(4).eval())

    def forward(self, tiles):
        return self.layers(tiles).view(len(tiles), -1)


def test_any_module_is_a_backbone_and_is_left_as_it_was():
    trunk = OwnTrunk()
    model = CFN(7, 2, 12, backbone=trunk, width=0.05)
    assert model.trunk is trunk and trunk.layers[1].num_batches_tracked == 0
    assert [layer.training for layer in trunk.layers] == [True, True, False]
    scores = model(torch.randn(3, 4, 3, 12, 12))
    scores.square().sum().backward()
    assert scores.shape == (3, 7) and trunk.layers[0].weight.grad.abs().sum() > 0
    with pytest.raises(ValueError, match="cannot take 4×4"):
        CFN(7, 2, 4, backbone=trunk)


@pytest.mark.parametrize("command", ["train", "check", "preview"])
def test_small_images_are_pointed_out_until_the_size_is_given(tmp_path, capsys, command):
    (data := tmp_path / "data").mkdir()
    for number in range(5):
        picture(number, *(64, 80) if number else (300, 300)).save(data / f"{number}.png")
    for size, warned in ((96, True), (64, False)):
        more = {
            "train": ["--out", tmp_path / str(size), "--steps", 1, "--width", 0.03, "--workers", 1],
            "preview": ["--out", tmp_path / "preview.png"],
        }
        assert run(command, data, "--image-size", size, *more.get(command, [])) == 0
        assert ("scaled up" in (said := capsys.readouterr().err)) == warned
        assert ("--image-size 64" in said) == warned


def test_preview_shows_the_augmented_tiles_and_the_views(tmp_path):
    (data := tmp_path / "data").mkdir()
    Image.new("RGB", (300, 256), (200, 100, 50)).save(data / "a.png")
    views = {"dark": {"size": 99, "color_jitter": [[0.5, 0.5], 0, 0, 0]}}
    flags = "--tile-grayscale", 1, "--scale", 0.3, 1, "--views", json.dumps(views)
    assert run("preview", data, "--out", tmp_path / "p.png", *flags) == 0
    areas = {rgb: count for count, rgb in Image.open(tmp_path / "p.png").getcolors(2**20)}
    assert areas[100, 50, 25] == 256**2 and areas[124, 124, 124] > 9 * 75**2
