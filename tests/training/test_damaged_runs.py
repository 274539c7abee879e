"""Resuming from a run folder that a crash or a disk has damaged."""

import shutil
import signal

import pytest
import torch

from dali_jigsaw.cli import main
from dali_jigsaw.training import distributed, step

from ..support.runs import arguments, assert_same_run, learned, load


def train(photos, out, steps, *more):
    flags = "--steps", steps, "--checkpoint-every", 3, "--val-every", 3, "--loader", "torch"
    return main(arguments(photos, out, *flags, "--resume", *more))


@pytest.fixture(scope="module")
def runs(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    assert train(photos, folder / "9", 9) == train(photos, folder / "12", 12) == 0
    return folder


@pytest.fixture
def run(runs, tmp_path):
    return shutil.copytree(runs / "9", tmp_path / "run")


def zero(path, share=0.5):
    content = bytearray(path.read_bytes())
    at = int(len(content) * share)
    content[at : at + 4096] = bytes(len(content[at : at + 4096]))
    path.write_bytes(content)


@pytest.mark.parametrize("share", [0, 0.3, 0.6, 0.999])
@pytest.mark.heavy
def test_a_damaged_checkpoint_gives_way_to_the_previous_one(photos, runs, run, capsys, share):
    zero(run / "last.pt", share)
    damaged = (run / "last.pt").read_bytes()
    assert main(["export", str(run)]) == 1
    assert train(photos, run, 12) == 0
    assert "last.pt is damaged, so the run falls back on" in capsys.readouterr().err
    assert_same_run(run, runs / "12")
    assert (run / "last.pt.damaged").read_bytes() == damaged
    assert torch.load(run / "previous.pt", weights_only=True)["step"] == 9


@pytest.mark.heavy
def test_a_checkpoint_saved_without_checksums_still_opens(photos, runs, run):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(load(run), run / "last.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    (run / "previous.pt").unlink()
    assert train(photos, run, 12) == 0
    assert_same_run(run, runs / "12")


def test_with_both_damaged_nothing_is_resumed_or_lost(photos, run, capsys):
    zero(run / "last.pt"), zero(run / "previous.pt")
    before = {path: path.read_bytes() for path in run.iterdir() if path.is_file()}
    assert train(photos, run, 12) == 1
    assert "no sound previous.pt" in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in before}


@pytest.mark.parametrize(
    "tear",
    [
        lambda text: text[:-9],
        lambda text: text[:-50] + bytes(50),
        lambda text: text[:20] + bytes(9) + text[29:],
    ],
)
@pytest.mark.heavy
def test_torn_metrics_cost_only_their_own_lines(photos, runs, run, tear):
    (run / "metrics.jsonl").write_bytes(tear((run / "metrics.jsonl").read_bytes()))
    assert train(photos, run, 12) == 0
    found, expected = learned(run), learned(runs / "12")
    assert found == [line for line in expected if line in found]
    assert len(found) == len(expected) - 1


@pytest.mark.heavy
def test_resume_keeps_the_device(photos, run, monkeypatch):
    asked, resolve = [], distributed.resolve_device
    monkeypatch.setattr(distributed, "resolve_device", lambda d: asked.append(d) or resolve(d))
    assert main(["train", "--out", str(run), "--resume", "--steps", "10"]) == 0
    assert asked == [torch.device("cpu")]


@pytest.mark.heavy
def test_a_stop_during_validation_saves_and_validates_on_resume(
    photos, runs, tmp_path, monkeypatch
):
    autocast, batches = step.Stepper.autocast, []

    def stopping(self):
        if not self.model.training:
            batches.append(signal.raise_signal(signal.SIGTERM))
        return autocast(self)

    with monkeypatch.context() as patch:
        patch.setattr(step.Stepper, "autocast", stopping)
        assert train(photos, tmp_path, 12) == 143
    assert (len(batches), load(tmp_path)["step"], len(learned(tmp_path))) == (1, 3, 1)
    assert train(photos, tmp_path, 12) == 0
    assert_same_run(tmp_path, runs / "12")
