"""export, probe and preview."""

import json

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch.nn import functional as F

from dali_jigsaw import load_trunk
from dali_jigsaw.cli import main
from dali_jigsaw.model.trunks import make_trunk
from dali_jigsaw.transfer.classifiers import nearest_neighbours
from dali_jigsaw.transfer.features import features_of, stages_of

from ..support import TINY, picture, write_photos, write_stripes


def train(photos, out, *more):
    flags = ["--steps", "2", "--batch-size", "3", "--device", "cpu", *TINY, *more]
    assert main(["train", str(photos), "--out", str(out), *flags]) == 0
    return torch.load(out / "last.pt", weights_only=True)["model"]


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    train(photos, out, "--width", "0.1")
    return out


@pytest.mark.heavy
def test_a_resnet_loads_straight_into_torchvisions(photos, tmp_path):
    weights = train(photos, tmp_path, "--backbone", "resnet18")
    assert main(["export", str(tmp_path)]) == 0
    export, model = (
        torch.load(tmp_path / "trunk.pt", weights_only=True),
        torchvision.models.resnet18(),
    )
    outcome = model.load_state_dict(export["state_dict"], strict=False)
    assert (outcome.missing_keys, outcome.unexpected_keys) == (["fc.weight", "fc.bias"], [])
    assert torch.equal(model.layer4[1].conv2.weight, weights["trunk.layer4.1.conv2.weight"])
    assert export["normalization"]["mode"] == "tile"


def test_the_alexnet_runs_on_whole_images_at_stride_four(run, tmp_path):
    assert main(["export", str(run / "last.pt"), "--out", str(tmp_path / "trunk.pt")]) == 0
    trunk, weights = (
        load_trunk(tmp_path / "trunk.pt"),
        torch.load(run / "last.pt", weights_only=True)["model"],
    )
    assert trunk.layers.conv1.stride == (4, 4)
    assert torch.equal(trunk.layers.conv3.weight, weights["trunk.layers.conv3.weight"])
    assert trunk(torch.randn(2, 3, 227, 227)).shape == (2, 26, 7, 7)
    assert main(["export", str(run), "--out", str(run / "last.pt")]) == 1


@pytest.mark.parametrize("labels_mean_something", [True, False])
@pytest.mark.heavy
def test_the_probe_finds_a_signal_only_where_there_is_one(run, tmp_path, labels_mean_something):
    for number in range(100):
        stripes = np.asarray(picture(number, 64, 64)) // 4 + (
            np.arange(64)[:, None, None] // 8 % 2 * 150
        ).astype(np.uint8)
        kind = number % 2
        folder = tmp_path / "data" / str(kind if labels_mean_something else number // 50)
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.rot90(stripes, kind)).save(folder / f"{number}.png")
    result = tmp_path / "probe.json"
    assert (
        main(["probe", str(run), str(tmp_path / "data"), "--size", "64", "--json", str(result)])
        == 0
    )
    found = json.loads(result.read_text())
    assert (found["train_images"], found["val_images"], found["commonest_class"]) == (80, 20, 0.5)
    assert [found[name]["accuracy"] > 0.9 for name in ("pretrained", "random")] == [
        labels_mean_something
    ] * 2


def test_the_probe_uses_the_checkpoints_weights(run, tmp_path):
    """A trunk whose first layer is zero sees nothing, where the random one still does."""
    write_stripes(tmp_path / "data", 40)
    checkpoint = torch.load(run / "last.pt", weights_only=True)
    checkpoint["model"]["trunk.layers.conv1.weight"].zero_()
    torch.save(checkpoint, tmp_path / "last.pt")
    words = ["probe", tmp_path, tmp_path / "data", "--size", 64, "--json", tmp_path / "probe.json"]
    assert main(list(map(str, words))) == 0
    found = json.loads((tmp_path / "probe.json").read_text())
    assert (found["pretrained"]["accuracy"], found["random"]["accuracy"]) == (0.5, 1.0)


@pytest.mark.heavy
def test_the_probe_scores_each_stage_and_its_seed_moves_only_the_random_trunks(
    run, photos, tmp_path, capsys
):
    listed = tmp_path / "list.txt"  # whose labels mean nothing, so that scores vary
    listed.write_text("".join(f"{photos}/{n:03d}.jpg {n % 3}\n" for n in range(23)))
    others, val = write_photos(tmp_path / "others", 23, 50), tmp_path / "val.txt"
    val.write_text("".join(f"{others}/{50 + n:03d}.jpg {n % 3}\n" for n in range(23)))

    def probe(*flags):
        words = ["probe", run, listed, "--val", val, "--size", 64, "--fraction", 0.5, *flags]
        assert main([*map(str, words), "--json", str(tmp_path / "probe.json")]) == 0
        return json.loads((tmp_path / "probe.json").read_text())

    every, one = probe("--layer", "all"), probe("--layer", "conv2", "--seed", 1)
    assert list(every["layers"]) == ["conv1", "conv2", "conv3", "conv4", "conv5", "output"]
    assert (every["train_images"], every["val_images"]) == (12, 23)
    before = every["layers"]["conv2"]
    assert one["pretrained"] == before["pretrained"]
    assert one["random"]["by_seed"][:2] == before["random"]["by_seed"][1:]
    assert one["random"]["accuracy"] == pytest.approx(np.mean(one["random"]["by_seed"]))
    assert main(["probe", str(run), str(listed), "--layer", "layer1"]) == 1
    assert "'conv1', 'conv2'" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["resnet18", "timm:test_resnet", "timm:test_vit"])
def test_a_stages_features_are_its_pooled_output(name):
    trunk, images = make_trunk(name, {"tile": 64}).eval(), torch.randn(3, 3, 64, 64)
    stages = list(stages_of(trunk))
    found, _ = features_of(trunk, stages, [(images, torch.zeros(3))])
    assert len(stages) > 4 and {rows.shape[:-1] for rows in found.values()} == {(3,)}
    if name == "resnet18":
        maps = torch.nn.Sequential(*list(trunk.children())[:5])(images)
        torch.testing.assert_close(found["layer1"], F.adaptive_avg_pool2d(maps, 3).flatten(1))


def test_nearer_neighbours_count_for_more():
    angles = torch.tensor([0.0, 0.9, 1.0, 0.1, 0.7])
    points = torch.stack([angles.cos(), angles.sin()], 1) * torch.tensor([[9], [1], [2], [1], [5]])
    assert nearest_neighbours(points[:3], torch.tensor([0, 1, 1]), points[3:], 2, 20).tolist() == [
        0,
        1,
    ]


def test_preview_draws_the_loaders_puzzle_and_the_models_answer(
    run, photos, tmp_path, make_loader, capsys
):
    from dali_jigsaw import Puzzle

    out = tmp_path / "preview.png"
    geometry = [
        "--grid",
        "2",
        "--resize",
        "252",
        "--crop",
        "252",
        "--tile",
        "126",
        "--channel-shift",
        "0",
    ]
    assert main(["preview", str(photos), "--indices", "2", "--out", str(out), *geometry]) == 0
    puzzle = Puzzle(2, 252, 252, 126, 0, normalize="none")
    tiles, labels, _ = make_loader(puzzle=puzzle, shuffle=False).peek()
    assert f"002.jpg: label {labels[2]}\n" in capsys.readouterr().out
    last_slot = np.asarray(Image.open(out))[40 + 130 :, 288 + 130 :][20:126, 20:126]
    assert np.array_equal(last_slot, tiles[2, 3, :, 20:, 20:].permute(1, 2, 0))
    assert main(["preview", str(photos), "--checkpoint", str(run), "--out", str(out)]) == 0
    assert capsys.readouterr().out.count("model says") == 4


def test_probe_takes_timms_published_weights_with_their_normalisation(workplace, monkeypatch):
    import timm

    from dali_jigsaw.transfer import probe

    made, create, seen, score = [], timm.create_model, [], probe.probe

    def offline(name, pretrained, **options):
        made.append((pretrained, create(name, **options)))
        return made[-1][1]

    monkeypatch.setattr(timm, "create_model", offline)
    monkeypatch.setattr(probe, "probe", lambda *a, **k: seen.append(a[0]) or score(*a, **k))
    write_stripes(workplace / "stripes", 10)
    assert main(["probe", "timm:test_resnet", "stripes", "--size", "32"]) == 0
    (pretrained, model), (export,) = made[0], seen
    assert pretrained and export["normalization"]["mean"] == list(model.pretrained_cfg["mean"])
    assert all(torch.equal(export["state_dict"][k], v) for k, v in model.state_dict().items())
