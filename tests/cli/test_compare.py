"""`dali-jigsaw compare`."""

import dataclasses
import json
import re

import numpy as np
import PIL
import pytest
import torch

from dali_jigsaw import Permutations, View, open_source
from dali_jigsaw.comparison import against, comparison, contenders, report, timing, usual

from ..support import AUGMENTED, NEEDS_DALI, SMALL
from ..support.runs import run

QUICK_RACE = [
    "--rounds",
    2,
    "--seconds",
    0.05,
    "--batch-size",
    4,
    "--workers",
    1,
    "--resize",
    52,
    "--crop",
    49,
    "--tile",
    12,
]
OWN = """
import os, torch

def make(data, batch_size, num_workers):
    assert len(os.listdir(data)) == 23 and num_workers == 1
    return ({"name": "x", "pixels": torch.zeros(batch_size, 3)} for _ in range(3))

def tiles(data, batch_size, num_workers):
    return [{"y": torch.full((batch_size,), 999), "x": torch.rand(batch_size, 9, 3, 12, 12)}]

def empty(data, batch_size, num_workers):
    return []
"""


@NEEDS_DALI
@pytest.mark.heavy
def test_compare_reports_speed_parity_conditions_and_advice(photos, tmp_path, capsys):
    (tmp_path / "own.py").write_text(OWN)
    flags = ["--prefetch", 3, "--fancy-upsampling", "off", "--device", "cpu", "--workers", 1]
    flags += ["--against", own := f"{tmp_path}/own.py:make"]
    assert run("compare", photos, "--out", tmp_path, *QUICK_RACE, *flags) == 0
    found = json.loads((tmp_path / "compare.json").read_text())
    assert len(found["loading"]) == 2
    assert list(found["knobs"]) == ["prefetch=3 fancy_upsampling=False"]
    assert list(found["baselines"]) == [f"yours ({own})", "torchvision, tile by tile"]
    for row in (found["loading"] | found["baselines"]).values():
        assert len(row["images_per_s_rounds"]) == 2
        assert min(row["images_per_s"], row["first_batch_s"], row["peak_memory_mb"]) > 0
        assert row["minutes_an_epoch"] * 60 * row["images_per_s"] == pytest.approx(23)
    assert found["parity"]["DALI, native operator"]["largest_gap"] == 0
    best = max(row["images_per_s"] for row in found["loading"].values())
    gain = best / found["baselines"]["torchvision, tile by tile"]["images_per_s"]
    stated = re.search(r"([\d.]+)× as fast as torchvision", found["advice"])
    assert float(stated[1]) == pytest.approx(gain, abs=0.051)
    text, page = capsys.readouterr().out, (tmp_path / "compare.md").read_text()
    assert found["advice"] in text
    assert found["loading"]["torch DataLoader"]["delivers"] == [
        "float32 [4, 9, 3, 12, 12]",
        "int64 [4]",
    ]
    assert found["baselines"][f"yours ({own})"]["delivers"] == ["float32 [4, 3]"]
    assert found["advice"].count("WARNING") == found["advice"].count(f"{own}) (WARNING") == 1
    facts = str(photos), "tile=", "1 workers", "batch size", found["hardware"], PIL.__version__
    assert all(fact in text and fact in page for fact in (*facts, "minutes/epoch"))
    assert "channel_shift=2, " in page and "puzzles/s" not in text + page
    assert not any("`" in line for line in page.splitlines() if "**Puzzle" in line)
    assert text.index("images/s in turn 1 of 2") < text.index("minutes/epoch")
    assert (tmp_path / "compare.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@NEEDS_DALI
@pytest.mark.parametrize("cache", ["memory", "disk"])
def test_compare_with_views_and_a_cache(photos, tmp_path, capsys, cache):
    flags = ["--views", '{"image": {"size": 30}}', "--repeats", 2, "--dtype", "float16"]
    flags += ["--cache", cache, *["--cache-dir", tmp_path / "cache"] * (cache == "disk")]
    assert run("compare", photos, "--out", tmp_path, *QUICK_RACE, *flags, "--device", "cpu") == 0
    found, text = json.loads((tmp_path / "compare.json").read_text()), capsys.readouterr().out
    shapes = ["float16 [8, 9, 3, 12, 12]", "int64 [8]", "float16 [8, 3, 30, 30]"]
    rows = [row for key in ("loading", "baselines", "first_epoch") for row in found[key].values()]
    assert [row["delivers"] for row in rows] == [shapes] * 5 and "WARNING" not in text
    assert text.count(", first epoch") == text.count(", later epochs") == 2
    assert not list(tmp_path.glob("cache/first-epoch-*"))


@pytest.mark.parametrize("cache", ["memory", "disk"])
def test_a_first_epoch_never_finds_its_cache_filled(photos, tmp_path, monkeypatch, cache):
    from dali_jigsaw.comparison.contenders import first_epoch_contender

    opened, real = [], PIL.Image.open
    monkeypatch.setattr(PIL.Image, "open", lambda *a, **k: opened.append(1) or real(*a, **k))
    options = {"batch_size": 23, "backend": "torch", "num_workers": 0, "puzzle": SMALL}
    batches = first_epoch_contender(photos, tmp_path / "a", cache=cache, **options).make()
    assert [next(batches).images for _ in range(3)] == [23] * 3 and len(opened) == 3 * 23


def test_the_usual_loader_makes_the_same_views(photos, make_loader):
    views = {"a": View(40, mode="center"), "b": View(20, resize=60, mode="center", grayscale=1)}
    table = np.asarray(Permutations.generate(9))
    theirs = usual.TileByTile(open_source(photos), SMALL, table, views=views)[0][2:]
    ours = make_loader(views=views, batch_size=1, shuffle=False).peek()[2:4]
    torch.testing.assert_close(theirs, ours)


def test_a_small_ratio_is_not_shown_as_zero():
    assert list(map(report.times, [12.34, 0.5, 0.0123])) == ["12.3×", "0.50×", "0.012×"]


def test_users_text_stays_text_in_markdown():
    assert report._escaped("a <b>|c @me `x`\n1") == "a `<b>\\|c` `@me` `x` 1"
    assert report._escaped("_a_ b__c_") == "`_a_` `b__c_`"
    plain = "a Xeon @ 2.60GHz, channel_shift=2; see `dali-jigsaw doctor`: x."
    assert report._escaped(plain) == plain
    assert report._escaped("a`<b> `c") == "`` a`<b> `` `` `c ``"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("own.py", "FILE.py:FUNCTION"),
        ("gone.py:make", "no file gone.py"),
        ("own.py:other", "no function other"),
        ("no_such_module:make", "Importing no_such_module"),
    ],
)
def test_a_wrong_against_is_one_line(workplace, capsys, monkeypatch, given, message):
    monkeypatch.syspath_prepend(workplace)
    (workplace / "own.py").write_text(OWN)
    assert run("compare", "photos", "--against", given) == 1
    assert message in capsys.readouterr().err


def test_an_own_loader_is_called_again_when_it_runs_dry(photos, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_module.py").write_text(OWN)
    batches = against.own_batches("own_module:make", photos, 5, 1)
    assert [len(against.first_part(next(batches))) for _ in range(7)] == [5] * 7
    with pytest.raises(ValueError, match="gave no batch"):
        next(against.own_batches("own_module:empty", photos, 5, 1))
    tiles = torch.zeros(5, 3)
    for batch in (tiles, (tiles, 1), [[tiles] * 9, tiles], [{"data": tiles.numpy()}], ["a"] * 5):
        assert len(against.first_part(batch)) == 5


@pytest.mark.parametrize("normalize", ["none", "imagenet", ((0.5,) * 3, (0.2,) * 3)])
@pytest.mark.heavy
def test_the_usual_loader_makes_the_same_kind_of_puzzle(photos, make_loader, normalize):
    puzzle = dataclasses.replace(AUGMENTED, normalize=normalize)
    torch.manual_seed(0)
    dataset = usual.TileByTile(open_source(photos), puzzle, np.asarray(Permutations.generate(9)), 8)
    theirs = torch.cat([dataset[index][0] for index in range(23)])
    ours = make_loader(puzzle=puzzle, batch_size=23, repeats=8).peek()[0]
    assert (theirs.shape, theirs.dtype) == (ours.shape, ours.dtype)
    assert abs(theirs.mean() - ours.mean()) < 0.2 * ours.std()
    assert 0.8 < theirs.std() / ours.std() < 1.2


@NEEDS_DALI
@pytest.mark.parametrize("tiler", ["native", "python"])
@pytest.mark.heavy
def test_compare_fails_where_parity_does(photos, tmp_path, monkeypatch, capsys, tiler):
    from dali_jigsaw.pipeline import fallback_graph, native_graph

    def race(contenders, **_):
        return {name: timing.Timing([9 if "DALI" in name else 1], [1], [0]) for name in contenders}

    monkeypatch.setattr(comparison, "race", race)
    for graph in (native_graph.NativeGraph, fallback_graph.FallbackGraph):
        # One puzzle in 23 is a little off, which a mean over all of them would hide.
        def tiles(self, outputs, plans, right=graph.tiles):
            made = right(self, outputs, plans)
            made["tiles"][0] += 2 * (len(made["tiles"]) < 4)
            return made

        monkeypatch.setattr(graph, "tiles", tiles)
    flags = "--device", "cpu", "--tiler", tiler
    assert run("compare", photos, "--out", tmp_path, *QUICK_RACE, *flags) == 1
    output = capsys.readouterr().out
    assert output.count("FAILED") == 1 and "Use torch DataLoader" in output


@pytest.mark.heavy
def test_any_loader_whose_batch_fits_is_trained_with(photos, make_loader, tmp_path, monkeypatch):
    monkeypatch.setattr(contenders, "tune_process", lambda device: None)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_tiles.py").write_text(OWN)
    like = make_loader(return_indices=False)

    def first_step(contender):
        return next(contenders.training_contender(contender, like, "resnet18").make())

    own = contenders.own_contender(like, 1, "own_tiles:tiles", photos)
    for contender in (own, contenders.usual_contender(like, 0, False)):
        images, waited, _ = first_step(contender)
        assert images == 5 and waited > 0
    with pytest.raises(ValueError, match="B×9×3×12×12"):
        first_step(contenders.own_contender(like, 1, "own_tiles:make", photos))


@pytest.mark.parametrize(("speed", "start"), [(40, "gets faster"), (10.2, "gets no faster")])
@pytest.mark.heavy
def test_the_verdict_begins_with_training_and_names_the_best_workers(
    photos, tmp_path, monkeypatch, speed, start
):
    def race(lanes, **_):
        speeds = {name: speed if name == "torch DataLoader, workers=2" else 5 for name in lanes}
        speeds["torchvision, tile by tile, workers=3"] = 10
        return {name: timing.Timing([speeds[name]], [1], [0.25]) for name in lanes}

    monkeypatch.setattr(comparison, "race", race)
    flags = "--workers", 1, 2, 3, "--train", "--backbone", "resnet18", "--device", "cpu"
    assert run("compare", photos, "--out", tmp_path, *QUICK_RACE, *flags) == 0
    advice = json.loads((tmp_path / "compare.json").read_text())["advice"]
    assert advice.startswith(f"Training {start}: with torch DataLoader it runs {speed / 10:.2f}×")
    assert "(--loader torch --workers 2)" in advice and "25% of the time" in advice


def test_the_training_verdict_counts_puzzles_and_says_so():
    rows = {
        name: timing.Timing([speed], [1], [0]).summary(repeats)
        | {"loader": name, "is_yours": repeats == 1}
        for name, speed, repeats in (("yours (a:b)", 100, 1), (report.TORCH, 75, 4))
    }
    verdict = report._training_verdict(rows, [report.TORCH])
    assert (
        verdict.startswith("Training gets faster") and "3.00×" in verdict and "repeats" in verdict
    )


def test_the_usual_loader_gives_any_outputs_as_ours_does(workplace, make_loader):
    names = "mosaic", "uncut", "order", "labels", "targets", "indices", "domains"
    puzzle = dataclasses.replace(SMALL, blur=0.5, solarize=0.5, vertical_flip=0.5, grayscale=1)
    ours = make_loader("photos", puzzle=puzzle, outputs=names, batch_size=1, shuffle=False)
    theirs = usual.TileByTile(ours.dataset, puzzle, np.asarray(ours.permutations), outputs=names)[0]
    assert [(x.shape, x.dtype) for x in theirs] == [(x.shape, x.dtype) for x in ours.peek()]
    torch.testing.assert_close(theirs[4:], ours.peek()[4:])
    assert torch.equal(theirs[1][:, 0], theirs[1][:, 1])


def test_a_card_in_exclusive_mode_is_refused_up_front(photos, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(comparison.JigsawLoader, "device", torch.device("cuda", 0))
    monkeypatch.setattr(comparison.driver, "is_exclusive", lambda card: True)
    assert run("compare", photos, "--out", tmp_path) == 1
    assert "exclusive-process mode" in capsys.readouterr().err
