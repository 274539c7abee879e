"""Real two-process runs, on loopback."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch

from dali_jigsaw.cli import main

from ..support import ROOT, TINY, copy_of, metrics, python
from ..support.runs import LOOPBACK, TORCHRUN, TWO

pytestmark = pytest.mark.heavy

SCRIPT = """
import json, sys, torch.distributed as dist
from dali_jigsaw import JigsawLoader
if __name__ == "__main__":
    loader = JigsawLoader(sys.argv[1], batch_size=5, return_indices=True, cache="memory")
    dist.init_process_group("gloo")
    seen = [batch[2].tolist() for batch in loader]
    dist.barrier()
    with JigsawLoader(sys.argv[1], batch_size=23, cache="memory", world_size=1) as whole:
        list(whole)
        cached = whole.stats()["samples"]["cache"]
    try:
        error = JigsawLoader(sys.argv[1], batch_size=5, seed=dist.get_rank()).peek() and None
    except ValueError as caught:
        error = str(caught)
    found = {"seen": seen, "state": loader.state_dict(), "error": error, "cached": cached}
    with open(f"{sys.argv[2]}/{dist.get_rank()}.json", "w") as file:
        json.dump(found, file)
    dist.barrier()
    dist.destroy_process_group()
"""


def test_ranks_see_disjoint_samples_share_a_cache_and_must_share_a_seed(photos, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    python(TORCHRUN, *TWO, tmp_path / "script.py", photos, tmp_path, **LOOPBACK)
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)]
    assert sorted(i for rank in ranks for batch in rank["seen"] for i in batch) == list(range(23))
    assert [len(rank["seen"]) for rank in ranks] == [3, 3]
    assert ranks[0]["state"] == ranks[1]["state"]
    assert [rank["cached"] for rank in ranks] == [23, 23]
    assert all("seed=0" in rank["error"] and "seed=1" in rank["error"] for rank in ranks)


@pytest.mark.slow
def test_torchrun_trains_on_uneven_data_and_resumes(photos, tmp_path):
    val = shutil.copytree(photos, tmp_path / "val")
    for name in ("000.jpg", "001.jpg"):  # all of one rank's first batch
        (val / name).write_bytes(b"")

    def train(out, *more):
        flags = ["--val", val, "--on-error", "skip", "--batch-size", 2, "--log-every", 2, *TINY]
        return python(
            TORCHRUN,
            *TWO,
            "-m",
            "dali_jigsaw",
            "train",
            photos,
            "--out",
            out,
            *flags,
            *more,
            **LOOPBACK,
        )

    output = train(tmp_path / "whole", "--epochs", 2).stdout
    assert output.count("Backend") == output.count("Finished at step 12") == 1
    lines = metrics(tmp_path / "whole")
    assert [m["step"] for m in lines if "loss" in m] == [2, 4, 6, 8, 10, 12]
    assert [m["val_samples"] for m in lines if "val_accuracy" in m] == [21, 21]

    train(tmp_path / "parts", "--steps", 4)
    train(tmp_path / "parts", "--steps", 12, "--resume")
    whole, parts = (
        torch.load(tmp_path / name / "last.pt", weights_only=True) for name in ("whole", "parts")
    )
    torch.testing.assert_close(parts["model"], whole["model"], rtol=0, atol=0)


def two_ranks(*words):
    return [*TWO, "-m", "dali_jigsaw", "train", *words, "--loader", "torch", *TINY]


@pytest.mark.slow
def test_a_run_resumes_on_more_ranks_than_the_epoch_has_samples_left(photos, tmp_path):
    words = [photos, "--out", tmp_path, "--batch-size", 11, "--resume", "--device", "cpu"]
    assert main(list(map(str, ["train", *words, *TINY, "--steps", 2]))) == 0
    output = python(TORCHRUN, *two_ranks(*words, "--steps", 3), **LOOPBACK).stdout
    assert "The 1 sample(s) left in the epoch cannot be dealt to 2 ranks" in output
    state = torch.load(tmp_path / "last.pt", weights_only=True)["loader"]
    assert (state["epoch"], state["position"]) == (1, 21)


def test_train_has_the_flag_that_the_advice_names(photos, tmp_path):
    words = [
        photos,
        "--val",
        copy_of(photos),
        "--out",
        tmp_path,
        "--batch-size",
        5,
        "--epochs",
        1,
        *TINY,
    ]
    assert main(list(map(str, ["train", *words, "--drop-last"]))) == 0
    assert (metrics(tmp_path)[-1]["step"], metrics(tmp_path)[-1]["val_samples"]) == (4, 23)


@pytest.mark.slow
def test_sigterm_during_a_long_validation_saves(photos, tmp_path):
    (tmp_path / "long.txt").write_text(f"{copy_of(photos)}/000.jpg\n" * 500_000)
    more = ["--val", tmp_path / "long.txt", "--val-every", 2, "--log-every", 2, "--batch-size", 2]
    words = two_ranks(photos, "--out", tmp_path / "run", *more)
    command = [sys.executable, "-c", TORCHRUN, *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | LOOPBACK, **pipes) as process:
        try:
            assert any(line.startswith("step 2/") for line in process.stdout)
        finally:
            process.terminate()
        assert "Stopped and saved at step 2" in process.communicate(timeout=90)[0]
    assert torch.load(tmp_path / "run" / "last.pt", weights_only=True)["validated_step"] == 0
