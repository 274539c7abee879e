"""`train --config`, --help, and what a notebook shows."""

import json

import numpy as np
import pytest
import torch

from dali_jigsaw import Puzzle, View

from ..support import ROOT, TINY, order, python, write_tar
from ..support.runs import run

TOML = """
data = "photos"
steps = 3
batch_size = 4
width = 0.03
lr = 1
loader = "torch"
workers = 0
permutations = 10
preallocate = [3, 4]

[puzzle]
resize = 52
crop = 49
tile = 12
scale = [0.5, 1]
"""


def same_weights(folder, *names):
    one, other = (
        torch.load(folder / name / "last.pt", weights_only=True)["model"] for name in names
    )
    return all(torch.equal(one[name], other[name]) for name in one)


def saved(folder):
    return json.loads((folder / "settings.json").read_text())


@pytest.mark.heavy
def test_the_same_file_gives_the_same_weights(workplace, monkeypatch):
    (workplace / "a.toml").write_text(TOML.replace("lr = 1", "lr = 0.01"), "utf-8-sig")
    assert run("train", "--config", "a.toml", "--out", "a", "--device", "cpu") == 0
    monkeypatch.chdir(workplace / "a")
    assert run("train", "--config", "settings.json", "--out", "../b") == 0
    assert run("train", "--config", "settings.json", "--out", "../c", "--seed", 1) == 0
    assert same_weights(workplace, "a", "b") and not same_weights(workplace, "a", "c")
    assert saved(workplace / "a") == saved(workplace / "b")
    assert run("train", "--config", "settings.json", "--out", ".", "--resume", "--steps", 4) == 0


@pytest.mark.heavy
def test_flags_override_it(workplace):
    (workplace / "a.toml").write_text(TOML)
    flags = "--epochs", 1, "--lr", 0.002, "--image-size", 40, "--flip", 0.5
    assert run("train", "--config", "a.toml", "--out", "a", *flags) == 0
    found = saved(workplace / "a")
    assert (found["steps"], found["epochs"], found["lr"], found["batch_size"]) == (
        None,
        1,
        0.002,
        4,
    )
    assert Puzzle(**found["puzzle"]) == Puzzle.for_size(40, flip=0.5, scale=(0.5, 1))


def test_a_flag_turns_off_whatever_the_file_turns_on(workplace):
    on = 'draft = true\ndrop_last = true\ncompile = true\ncache = "memory"\nval = "photos"\n'
    (workplace / "a.toml").write_text(f'value_range = "image"\n{on}{TOML}')
    off = "draft", "drop-last", "compile", "cache", "val", "value-range", "scale"
    assert run("train", "--config", "a.toml", "--out", "a", *(f"--no-{x}" for x in off)) == 0
    found = saved(workplace / "a")
    assert [found[name.replace("-", "_")] for name in off[:-1]] == [False] * 3 + [None] * 3
    assert not found["puzzle"].get("scale")


@pytest.mark.heavy
def test_a_released_runs_settings_are_taken(workplace):
    settings = torch.load(ROOT / "tests/stored/v1/last.pt", weights_only=True)["settings"]
    (workplace / "settings.json").write_text(json.dumps(settings | {"val": None}))
    assert run("train", "photos", "--config", "settings.json", "--steps", 1, "--out", "a") == 0
    assert saved(workplace / "a")["puzzle"] == settings["puzzle"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("batch-size = 4", "unknown key 'batch-size'; did you mean 'batch_size'"),
        ("tile = 4", "unknown key 'tile'; it belongs under puzzle"),
        ("[puzzle]\ntiles = 4", "unknown key 'puzzle.tiles'"),
        ('lr = "fast"', "lr='fast' must be a number"),
        ('drop_last = "no"', "must be true or false"),
        ('loader = "jax"', "must be one of 'auto', 'dali', 'torch'"),
        ('{"format_version": 3}', "format version 3"),
        ("steps: 4", "not valid TOML"),
    ],
)
def test_a_faulty_file_is_named_with_its_key(workplace, capsys, text, message):
    (workplace / "a.toml").write_text(text)
    assert run("train", "photos", "--config", "a.toml", *TINY) == 1
    error = capsys.readouterr().err
    assert "a.toml" in error and message in error
    assert not (workplace / "runs").exists()


@pytest.mark.heavy
def test_help_imports_no_torch():
    code = """
        import contextlib, sys
        from dali_jigsaw.cli import main
        for words in (["--help"], ["train", "--help"], ["compare", "--help"], ["--version"]):
            with contextlib.suppress(SystemExit):
                main(words)
        assert "torch" not in sys.modules
        import dali_jigsaw
        assert "CFN" in dir(dali_jigsaw)
    """
    assert "--config" in python(code).stdout


def test_repr_says_what_it_is_and_counts_no_shard(make_loader, photos, tmp_path):
    text = repr(make_loader(shuffle=False))
    assert all(part in text for part in ("23 samples", str(photos), "batch_size=5", "tile=12"))
    assert "shuffle=False" in text and "epoch 0" in text and "grid" not in text
    loader = make_loader(write_tar(tmp_path / "a.tar", {"0.jpg": b"x"}))
    (tmp_path / "a.tar").unlink()
    assert "1 shard file" in repr(loader)


def test_preview_shows_the_next_puzzles_and_advances_nothing(make_loader):
    def red_to_zero(tiles, random):
        return tiles * torch.tensor([0, 1, 1], dtype=torch.uint8).view(3, 1, 1)

    loader = make_loader(
        transform=red_to_zero, views={"image": View(32)}, outputs=("tiles", "labels")
    )
    one, three = loader.preview(1), loader.preview(3)
    assert one._repr_png_().startswith(b"\x89PNG") and three.height > 2.5 * one.height
    tiles = loader.peek()[0]
    board = np.asarray(one)[40:296, -544:-288]  # the panel before the view's
    middles = board[41::86, 41::86].reshape(9, 3).astype(float)
    assert np.abs(middles - tiles[0, :, :, 5:7, 5:7].mean((2, 3)).numpy()).max() < 12
    assert order(loader) == order(make_loader())


def test_preview_gives_a_transform_its_tiles_on_the_loaders_device(make_loader):
    def transform(tiles, random):
        raise LookupError(f"{tiles.device.type} and {random(1).device.type}")

    with pytest.raises(LookupError, match="meta and meta"):
        make_loader(transform=transform, device="meta").preview(1)
