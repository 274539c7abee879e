"""Start training runs and commands, and compare what they leave."""

import os
import subprocess
import sys

import torch

from dali_jigsaw import train
from dali_jigsaw.cli import main

from . import ROOT, SMALL, TINY, copy_of, metrics

QUICK = {"width": 0.03, "workers": 0, "loader": "torch", "device": "cpu", "precision": "float32"}
TORCHRUN = "from torch.distributed.run import main; main()"
TWO = [
    "--nproc-per-node",
    2,
    "--rdzv-backend",
    "c10d",
    "--rdzv-endpoint",
    "127.0.0.1:0",
    "--local-addr",
    "127.0.0.1",
]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}


def arguments(photos, out, *more):
    common = [
        "--val",
        copy_of(photos),
        "--batch-size",
        5,
        "--log-every",
        3,
        "--device",
        "cpu",
        *TINY,
    ]
    return [str(word) for word in ("train", photos, "--out", out, *common, *more)]


def load(out):
    return torch.load(out / "last.pt", weights_only=True)


def learned(out):
    """Everything in metrics.jsonl but the timings."""
    return [(m["step"], m["epoch"], m.get("loss"), m.get("val_accuracy")) for m in metrics(out)]


def assert_same_run(out, expected):
    assert learned(out) == learned(expected)
    torch.testing.assert_close(load(out)["model"], load(expected)["model"], rtol=0, atol=0)


def start(words, **environment):
    command = [sys.executable, "-m", "dali_jigsaw", *words]
    return subprocess.Popen(
        command,
        cwd=ROOT,
        env=os.environ | environment,
        start_new_session=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def logged(out):
    path = out / "metrics.jsonl"
    return path.read_text().count("\n") if path.exists() else 0


def fit(data, out, **more):
    return train(data, out=out, resume=True, **{**QUICK, "puzzle": SMALL, **more})


def run(*words):
    return main([str(word) for word in words])
