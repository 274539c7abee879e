"""The commands take several DATA, and train takes a part of them."""

import json

import pytest

from dali_jigsaw import open_source
from dali_jigsaw.cli import main

from ..support import TINY, metrics, write_photos

DATA = ["photos", "more"]
TRAIN = ["train", *DATA, "--out", "run", "--batch-size", "4", "--device", "cpu", *TINY]


@pytest.fixture(autouse=True)
def more_photos(workplace):
    write_photos(workplace / "more" / "dog", 20, first=11)


@pytest.mark.heavy
def test_train_holds_out_takes_a_share_and_balances(workplace, capsys):
    flags = ["--val-fraction", "0.2", "--fraction", "0.5", "--balance"]
    assert main([*TRAIN, *flags, "--steps", "2"]) == 0
    # Of 11 and 20, 2 and 4 are held out. Half of the rest is 5 and 8, and balanced, 8 and 8.
    assert "Training on 16 images" in capsys.readouterr().out
    assert metrics(workplace / "run")[-1]["val_samples"] == 6
    saved = json.loads((workplace / "run" / "settings.json").read_text())
    assert saved["data"] == [str(workplace / name) for name in DATA] and saved["balance"]
    assert main(["train", "--out", "run", "--resume", "--steps", "3"]) == 0
    assert main(["train", "--out", "run", "--resume", "--fraction", "0.4"]) == 1
    assert "fraction was 0.5, is now 0.4" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--val", "more", "--val-fraction", "0.1"], "give one"),
        (["--permutations", "random"], "classif"),
    ],
)
def test_train_refuses(flags, message, capsys):
    assert main([*TRAIN, *flags]) == 1
    assert message in capsys.readouterr().err


def test_the_other_commands(workplace, capsys):
    assert main(["check", *DATA]) == 0
    assert "31" in capsys.readouterr().out
    assert main(["pack", *DATA, "packed"]) == 0
    assert list(open_source("packed").targets) == [0] * 11 + [1] * 20
    assert main(["cache", *DATA, "--cache-dir", "cache", "--resize", "40"]) == 0
    assert len(list((workplace / "cache").glob("*/??/*"))) == 31
    assert main(["preview", *DATA, "--indices", "30", "--out", "a.png"]) == 0
    assert "030.jpg" in capsys.readouterr().out


@pytest.mark.parametrize("data", [["cat", "../more"], ["a.txt", "b.txt"]])
@pytest.mark.heavy
def test_several_data_with_a_root_resume_from_another_folder(workplace, monkeypatch, data):
    for number, name in enumerate(["a.txt", "b.txt"]):
        (workplace / name).write_text(f"cat/00{number}.jpg\n")
    assert main(["train", *data, "--root", "photos", "--out", "run", "--steps", "1", *TINY]) == 0
    monkeypatch.chdir("run")
    assert main(["train", "--out", ".", "--resume", "--steps", "2"]) == 0
