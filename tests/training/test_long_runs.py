"""Defaults that are right over a long run."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from dali_jigsaw import CFN, AlexNetTrunk, JigsawLoader, Puzzle, open_source
from dali_jigsaw.cli import main
from dali_jigsaw.training import curves, distributed, run
from dali_jigsaw.training.distributed import DistContext
from dali_jigsaw.training.settings import Settings
from dali_jigsaw.training.step import Stepper

from ..support import SMALL, copy_of, metrics, picture
from ..support.runs import assert_same_run, fit, load


@pytest.mark.heavy
def test_the_rate_is_a_cosine_over_the_epochs_whatever_the_batch_size_becomes(photos, tmp_path):
    def stop_at_24(line):
        if line["step"] == 24:
            raise KeyError

    more = {"epochs": 4, "warmup": 0, "lr": 1e-3, "log_every": 1, "checkpoint_every": 23}
    with pytest.raises(KeyError):
        fit(photos, tmp_path, batch_size=1, on_log=stop_at_24, **more)
    fit(photos, tmp_path, batch_size=12)
    shares = [*(step / 92 for step in range(23)), *(step / 8 for step in range(2, 8))]
    expected = [1e-3 * (1 + math.cos(math.pi * share)) / 2 for share in shares]
    assert [line["lr"] for line in metrics(tmp_path)] == pytest.approx(expected)


@pytest.mark.heavy
def test_checkpoints_go_by_time_and_change_nothing(photos, tmp_path, monkeypatch):
    fit(photos, tmp_path / "quick", steps=5, batch_size=4, accumulate=2)
    assert not (tmp_path / "quick" / "previous.pt").exists()
    monkeypatch.setattr(run, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    fit(photos, tmp_path / "slow", steps=5, batch_size=4, accumulate=2)
    assert torch.load(tmp_path / "slow" / "previous.pt")["step"] == 4
    assert_same_run(tmp_path / "slow", tmp_path / "quick")


def test_the_logged_accuracy_and_held_out_loss_are_the_models(photos, tmp_path):
    more = {"steps": 1, "batch_size": 23, "lr": 0, "permutations": 2, "val": copy_of(photos)}
    model = fit(photos, tmp_path, **more)
    tiles, labels = JigsawLoader(
        photos, batch_size=23, puzzle=SMALL, permutations=2, backend="torch", num_workers=0
    ).peek()
    trained, validated = metrics(tmp_path)
    assert validated["val_loss"] == pytest.approx(F.cross_entropy(model(tiles), labels).item())
    hits = model.train()(tiles).argmax(1) == labels
    assert trained["accuracy"] == pytest.approx(hits.float().mean().item())


def test_lrn_keeps_large_activations_in_float16():
    lrn, values = AlexNetTrunk(variant="paper").layers.lrn1, torch.full((1, 8, 2, 2), 260.0)
    expected = F.local_response_norm(values, 5, 1e-4, 0.75).half()
    torch.testing.assert_close(lrn(values.half()), expected)


def test_a_timm_model_is_not_channels_last_on_a_cpu_and_resumes_from_one_that_was():
    def stepper():
        torch.manual_seed(0)
        model = CFN(4, 2, 48, backbone="timm:test_resnet", width=0.03)
        settings = Settings(backbone="timm:test_resnet", warmup=0)
        return Stepper(model, settings, DistContext(torch.device("cpu")), torch.float32)

    pytest.importorskip("timm")
    first, second, batch = stepper(), stepper(), (torch.randn(3, 4, 3, 48, 48), torch.arange(3))
    assert all(parameter.is_contiguous() for parameter in first.model.parameters())
    first.step(*batch, 0, 9)
    state = first.state_dict()
    for moments in state["optimizer"]["state"].values():
        for name, value in moments.items():
            layout = torch.channels_last if value.ndim == 4 else torch.contiguous_format
            moments[name] = value.clone(memory_format=layout)
    second.restore(SimpleNamespace(**state))
    for each in (first, second):
        each.step(*batch, 1, 9)
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), rtol=0, atol=0)


def test_curves_show_every_point(tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr(curves, "save_figure", lambda figure, path: figures.append(figure))
    lines = [{"step": 1, "loss": 9.0}, {"step": 1, "val_accuracy": 0.87, "knn_accuracy": 0.5}]
    curves.draw_curves(lines, 100, tmp_path)
    assert (np.array([axes.get_ylim()[1] for axes in figures[0].axes]) > [9, 87, 50]).all()


def small_images(folder, suffix, side=32):
    folder.mkdir()
    for number in range(6):
        picture(number, side, side).save(folder / f"{number}.{suffix}")
    return folder


@pytest.mark.parametrize(
    ("suffix", "side", "puzzle", "scale"),
    [
        ("jpg", 32, Puzzle.for_size(32), [0.4, 1]),
        ("jpg", 32, {"image_size": 32, "scale": None}, None),
        ("jpg", 32, {"image_size": 32, "scale": (0.7, 1)}, [0.7, 1]),
        ("jpg", 96, {"image_size": 96}, None),
        ("png", 32, {"image_size": 32}, None),
    ],
)
@pytest.mark.heavy
def test_small_jpegs_get_a_scale_unless_the_user_chose(
    tmp_path, capsys, suffix, side, puzzle, scale
):
    data = small_images(tmp_path / "data", suffix, side)
    for steps in (1, 2):
        fit(data, tmp_path / "run", steps=steps, puzzle=puzzle)
    assert capsys.readouterr().out.count("8-pixel blocks") == (scale == [0.4, 1])
    words = "train", "--config", tmp_path / "run" / "settings.json", "--out", tmp_path / "again"
    assert main(list(map(str, words))) == 0
    assert [load(tmp_path / n)["puzzle"].get("scale") for n in ("run", "again")] == [scale] * 2


def test_small_jpegs_get_it_through_the_users_code_too(tmp_path):
    source = open_source(small_images(tmp_path / "data", "jpg")).map(np.asarray)
    fit(source, tmp_path / "run", steps=1, puzzle=Puzzle.for_size(32))
    assert load(tmp_path / "run")["puzzle"]["scale"] == [0.4, 1]


@pytest.mark.parametrize("command", ["check", "preview"])
@pytest.mark.parametrize("flags", [[], ["--image-size", "32"]])
def test_the_advice_for_small_jpegs_has_the_scale(tmp_path, monkeypatch, capsys, command, flags):
    monkeypatch.chdir(tmp_path)
    assert main([command, str(small_images(tmp_path / "data", "jpg")), *flags]) == 0
    assert "--scale 0.4 1" in capsys.readouterr().err


def test_ranks_that_would_share_a_card_are_refused_before_nccl(monkeypatch):
    def gather(cards, own, group):
        cards[:] = [own, (own[0], "another"), own]

    monkeypatch.setattr(distributed, "resolve_device", lambda device: device)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda _: type("Card", (), {"uuid": 7})
    )
    monkeypatch.setattr(distributed.dist, "all_gather_object", gather)
    with pytest.raises(ValueError, match="Ranks 0 and 2 would share one GPU"):
        DistContext(torch.device("cpu"), 0, 3, owns_group=True).on_device("cuda:1")
