"""Runs that learn, and that survive."""

import json
import math
import os
import random
import shutil
import signal
import types
from unittest import mock

import pytest
import torch

from dali_jigsaw import CFN, Permutations, Puzzle
from dali_jigsaw.advice import slow_loader as advice
from dali_jigsaw.advice.small_images import sample_sizes
from dali_jigsaw.cli import main
from dali_jigsaw.loader.outputs import Outputs
from dali_jigsaw.sources.opening import open_source
from dali_jigsaw.training import data, step
from dali_jigsaw.training.settings import Settings

from ..support import (
    NEEDS_DALI,
    TINY,
    copy_of,
    metrics,
    python,
    snapshot,
    wait_for,
    write_photos,
)
from ..support.datasets import worker_processes
from ..support.runs import arguments, assert_same_run, load, logged, start


@pytest.mark.heavy
def test_with_no_data_it_learns_on_synthetic_scenes(tmp_path, device, capsys):
    assert (
        main(
            ["train", "--out", str(tmp_path), "--steps", "50", "--device", device, "--workers", "1"]
        )
        == 0
    )
    lines = capsys.readouterr().out.splitlines()
    assert (
        lines[0].startswith("Backend")
        and f"device {device}" in lines[0]
        and "synthetic" in lines[1]
    )
    assert metrics(tmp_path)[-1]["val_accuracy"] > 0.3


@pytest.mark.parametrize("precision", ["auto", "float16"])
@pytest.mark.heavy
def test_a_run_resumes_on_its_device(photos, tmp_path, device, precision):
    def train(out, steps):
        more = "--device", device, "--precision", precision, "--loader", "torch", "--resume"
        assert main(arguments(photos, tmp_path / out, "--steps", steps, *more)) == 0
        return load(tmp_path / out), [m["loss"] for m in metrics(tmp_path / out) if "loss" in m]

    train("parts", 3)
    (parts, losses), (whole, expected) = train("parts", 6), train("whole", 6)
    assert (parts["step"], parts["loader"]) == (6, whole["loader"])
    assert losses == pytest.approx(expected, rel=0.02 if device == "cuda" else 0)


@pytest.mark.heavy
def test_what_a_run_leaves(photos, tmp_path):
    assert (
        main(arguments(photos, tmp_path, "--epochs", 2, "--permutations", 12, "--lr", 0.003)) == 0
    )
    lines = metrics(tmp_path)
    assert [(m["step"], m["epoch"]) for m in lines if "loss" in m] == [
        (3, 0),
        (6, 1),
        (9, 1),
        (10, 1),
    ]
    assert [(m["step"], m["val_samples"]) for m in lines if "val_accuracy" in m] == [
        (5, 23),
        (10, 23),
    ]
    assert all(m["images_per_s"] > 0 for m in lines if "loss" in m)
    checkpoint = load(tmp_path)
    CFN(**checkpoint["model_arguments"]).load_state_dict(checkpoint["model"])
    assert Permutations(checkpoint["permutations"]) == Permutations.generate(12)
    assert (checkpoint["format_version"], Puzzle(**checkpoint["puzzle"]).tile) == (1, 12)
    assert json.loads((tmp_path / "settings.json").read_text())["lr"] == 0.003
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")

    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    scalars = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [scalar.step for scalar in scalars] == [3, 6, 9, 10]


@NEEDS_DALI
@pytest.mark.heavy
def test_both_loaders_train_the_same_weights(photos, tmp_path):
    for loader in ("dali", "torch"):
        assert main(arguments(photos, tmp_path / loader, "--steps", 12, "--loader", loader)) == 0
    assert_same_run(tmp_path / "dali", tmp_path / "torch")


@pytest.mark.parametrize(
    "more",
    [
        pytest.param([], marks=pytest.mark.heavy),
        pytest.param(["--recipe", "paper", "--permutations", 10], marks=pytest.mark.slow),
        pytest.param(["--precision", "bfloat16"], marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_after_signals_and_kills_a_run_ends_bit_identical(photos, tmp_path, more):
    def words(out):
        return arguments(
            photos,
            out,
            "--steps",
            90,
            "--checkpoint-every",
            4,
            "--loader",
            "torch",
            "--resume",
            *more,
        )

    assert main(words(tmp_path / "whole")) == 0
    out = tmp_path / "broken"
    for number in [signal.SIGKILL] if more else [signal.SIGKILL, signal.SIGTERM, signal.SIGINT]:
        lines = logged(out) + 5
        with start(words(out)) as process:
            wait_for(lambda lines=lines: logged(out) >= lines or process.poll() is not None)
            os.killpg(process.pid, number)
            output = process.communicate(timeout=60)[0].decode()
        if number != signal.SIGKILL:
            assert process.returncode == 128 + number, output
            assert f"Stopped and saved at step {load(out)['step']}" in output
        assert load(out)["step"] < 90
    with open(out / "metrics.jsonl", "a") as file:
        file.write('{"step": 99, "half a li')
    assert main(words(out)) == 0
    assert_same_run(out, tmp_path / "whole")
    assert not list(out.glob(".*.partial"))


@pytest.mark.heavy
def test_a_run_is_never_overwritten_and_resumes_with_its_own_settings(photos, tmp_path, capsys):
    assert main(arguments(photos, tmp_path, "--steps", 3, "--seed", 5)) == 0
    before = snapshot(tmp_path)
    assert main(arguments(photos, tmp_path, "--steps", 3)) == 1
    assert main(arguments(photos, tmp_path, "--resume", "--seed", 6)) == 1
    assert snapshot(tmp_path) == before
    errors = capsys.readouterr().err
    assert "pass --resume" in errors and "seed was 5, is now 6" in errors
    assert main(["train", "--out", str(tmp_path), "--resume", "--steps", "6"]) == 0
    assert (load(tmp_path)["step"], load(tmp_path)["settings"]["seed"]) == (6, 5)


def test_a_non_finite_loss_leaves_the_last_good_checkpoint(photos, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(step, "rate_factor", lambda settings, at, total: 1 if at < 7 else math.inf)
    assert main(arguments(photos, tmp_path, "--steps", 20, "--checkpoint-every", 2)) == 1
    assert "not finite at step 8" in capsys.readouterr().err
    assert load(tmp_path)["step"] == 6
    assert all(value.isfinite().all() for value in load(tmp_path)["model"].values())


@pytest.mark.heavy
def test_a_full_disk_leaves_the_last_good_checkpoint(photos, tmp_path):
    assert main(arguments(photos, tmp_path, "--steps", 3, "--loader", "torch", "--workers", 0)) == 0
    code = """
        import resource, sys
        from dali_jigsaw.cli import main
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        assert main(["train", "--out", sys.argv[1], "--resume", "--steps", "6"]) == 1
    """
    errors = python(code, tmp_path).stderr
    assert "File too large. The last checkpoint is intact" in errors and "Traceback" not in errors
    assert load(tmp_path)["step"] == 3
    assert not list(tmp_path.glob(".*.partial"))


@pytest.mark.heavy
def test_a_slow_loader_is_pointed_out(photos, tmp_path, capsys, monkeypatch):
    from dali_jigsaw.training.meter import Meter

    monkeypatch.setattr(Meter, "collect_wait", lambda self: 1e9)
    assert main(arguments(photos, tmp_path, "--steps", 12, "--loader", "torch")) == 0
    assert capsys.readouterr().out.count("The loader is holding training back: 100%") == 1


@pytest.mark.parametrize(
    ("kind", "flags", "platform", "said", "unsaid"),
    [
        ("files", {}, "linux", ["Pillow", "--cache memory", "--cache disk"], ["--draft", "pack"]),
        ("files", {}, "darwin", ["--cache disk", "--repeats 2"], ["--cache memory"]),
        ("files", {"puzzle": Puzzle.for_size(24)}, "linux", ["--draft", "--resize 24"], []),
        ("files", {"cache": "memory"}, "linux", [], ["--cache", "--repeats", "filling"]),
        ("code", {}, "linux", ["your dataset's code", "--cache memory"], ["--cache disk", "pack"]),
        ("random", {}, "linux", ["more --workers"], ["--cache"]),
    ],
)
def test_the_advice_names_only_what_would_help(
    make_loader, photos, monkeypatch, kind, flags, platform, said, unsaid
):
    function = {"code": lambda x: x, "random": lambda x: x.rotate(random.random())}.get(kind)
    source = open_source(photos).map(function) if function else open_source(photos)
    loader = make_loader(source, **flags)
    list(loader), loader.stats(), list(loader)
    stats, sizes = loader.stats(), sample_sizes(source)
    stats["seconds"].update(read=-1, cut=0, finish=0)  # on images this small, any may be slowest
    monkeypatch.setattr(advice, "sys", types.SimpleNamespace(platform=platform))
    text = advice.slow_loader_advice(loader, Settings(**flags), stats, sizes, False)
    assert all(part in text for part in said) and not any(part in text for part in unsaid), text


@NEEDS_DALI
@pytest.mark.parametrize(("workers", "blamed"), [(16, "DALI's pipeline"), (2, "dataset's code")])
def test_the_advice_shares_a_stages_seconds_among_its_workers(make_loader, photos, workers, blamed):
    loader = make_loader(open_source(photos).map(lambda x: x), backend="dali", num_workers=workers)
    stats = loader.stats()
    stats["seconds"].update(workers=40, dali=10)
    assert blamed in advice.slow_loader_advice(loader, Settings(), stats, [], False)


@pytest.mark.parametrize("loader", ["torch", pytest.param("dali", marks=NEEDS_DALI)])
def test_a_run_whose_worker_dies_is_saved_and_says_one_line(
    photos, tmp_path, monkeypatch, capsys, loader
):
    def step_and_kill(stepper, tiles, labels, number, *rest, real=step.Stepper.step):
        if number == 4:
            os.kill((worker_processes() - before).pop(), signal.SIGKILL)
        return real(stepper, tiles, labels, number, *rest)

    before, flags = worker_processes(), ["--steps", "99", "--loader", loader, "--batch-size", "1"]
    monkeypatch.setattr(step.Stepper, "step", step_and_kill)
    monkeypatch.setattr(data, "open_with", lambda path, _: open_source(path).map(lambda x: x))
    assert main(["train", str(photos), "--out", str(tmp_path), *flags, *TINY]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("dali-jigsaw: error: A DataLoader worker died")
    assert load(tmp_path)["step"] >= 5


@pytest.mark.heavy
def test_data_wait_is_the_share_of_time_spent_waiting_for_batches(photos, tmp_path, monkeypatch):
    """On a clock that only the loader and the step move: 3 s for a batch, and 1 s for a step."""
    now = [0.0]

    def taking(seconds, call):
        def timed(*given, **options):
            now[0] += seconds
            return call(*given, **options)

        return timed

    monkeypatch.setattr("dali_jigsaw.training.meter.time", mock.Mock(perf_counter=lambda: now[0]))
    monkeypatch.setattr(Outputs, "make", taking(3, Outputs.make))
    monkeypatch.setattr(step.Stepper, "step", taking(1, step.Stepper.step))
    assert (
        main(arguments(photos, tmp_path, "--steps", 10, "--log-every", 5, "--loader", "torch")) == 0
    )
    found = [(m["data_wait"], m["images_per_s"]) for m in metrics(tmp_path) if "loss" in m]
    assert found == [(0.75, round(23 / 20, 1))] * 2


@pytest.mark.slow
def test_a_compiled_model_trains_as_the_plain_one(photos, tmp_path, monkeypatch):
    graphs = torch._dynamo.utils.counters["stats"]
    before = graphs["unique_graphs"]
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    for name, more in {"plain": [], "compiled": ["--compile"]}.items():
        assert main(arguments(photos, tmp_path / name, "--steps", 3, "--log-every", 1, *more)) == 0
    assert graphs["unique_graphs"] > before
    plain, compiled = (
        [m["loss"] for m in metrics(tmp_path / n)[:3]] for n in ("plain", "compiled")
    )
    assert compiled == pytest.approx(plain, rel=0.02)
    assert load(tmp_path / "compiled")["model"].keys() == load(tmp_path / "plain")["model"].keys()


def test_the_papers_recipe():
    paper = Settings.resolve({"data": "x", "recipe": "paper"})
    assert (paper.optimizer, paper.lr, paper.momentum, paper.weight_decay) == (
        "sgd",
        0.01,
        0.9,
        5e-4,
    )
    assert (paper.batch_size, paper.steps, paper.variant) == (256, 350_000, "paper")
    factors = [step.rate_factor(paper, at, paper.steps) for at in (0, 99_999, 100_000, 300_000)]
    assert factors == pytest.approx([1, 1, 0.1, 0.001])
    cosine = Settings(schedule="cosine", warmup=10)
    assert [step.rate_factor(cosine, at, 110) for at in (0, 9, 60, 110)] == pytest.approx(
        [0.1, 1, 0.5, 0]
    )


@pytest.mark.heavy
def test_a_bad_held_out_file_loses_no_training(photos, tmp_path):
    val, out = shutil.copytree(photos, tmp_path / "val"), tmp_path / "run"
    (val / "zz.jpg").touch()
    words = arguments(photos, out, "--steps", 3, "--val", val, "--resume")
    assert (main(words), load(out)["step"]) == (1, 3)
    (val / "zz.jpg").unlink()
    assert main(words) == main(words) == 0
    assert [(m["step"], "loss" in m) for m in metrics(out)] == [(3, True), (3, False)]


@pytest.mark.heavy
def test_an_epoch_whose_last_batch_is_skipped_is_still_validated(photos, tmp_path):
    data = write_photos(tmp_path / "data", 2)
    (data / "bad.jpg").touch()
    more = ["--val", copy_of(photos), "--epochs", 8, "--batch-size", 1, "--on-error", "skip"]
    assert main(arguments(data, tmp_path / "run", *more)) == 0
    assert [m["epoch"] for m in metrics(tmp_path / "run") if "val_accuracy" in m] == list(range(8))


def test_sgd_survives_an_overflow_in_its_first_step():
    from dali_jigsaw.training.distributed import DistContext

    settings = Settings(optimizer="sgd", precision="float16")
    dist = DistContext(torch.device("cpu"))
    stepper = step.Stepper(CFN(4, 2, 12, width=0.03), settings, dist, torch.float16)
    stepper.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**100)
    stepper.step(torch.randn(2, 4, 3, 12, 12), torch.tensor([0, 1]), 0, 1)
    states = stepper.state_dict()["optimizer"]["state"].values()
    assert states and all((state["momentum_buffer"] == 0).all() for state in states)


SIGNALLED_WHILE_A_WORKER_STARTS = """
import multiprocessing, os, pathlib, signal, sys
log = pathlib.Path(sys.argv[4], "metrics.jsonl")
if __name__ == "__main__":
    from dali_jigsaw.cli import main
    multiprocessing.set_start_method("spawn")
    print("status", main(sys.argv[1:]))
elif log.exists() and log.read_text():  # the validation's worker, importing this script
    for process in (os.getppid(), os.getpid()):
        os.kill(process, signal.SIGTERM)
"""


@pytest.mark.heavy
def test_a_signal_that_kills_a_starting_worker_still_saves(photos, tmp_path):
    (script := tmp_path / "script.py").write_text(SIGNALLED_WHILE_A_WORKER_STARTS)
    words = arguments(photos, tmp_path / "run", "--steps", 4, "--loader", "torch")
    assert "status 143" in python(script, *words).stdout
    assert load(tmp_path / "run")["step"] == 4
