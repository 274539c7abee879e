"""`make test-gpu`: the kernels, doctor, the tests marked gpu, compare and training, in one report.

It installs nothing. What this Python lacks, DALI included, is skipped and listed. With
`--device cpu` it rehearses the same steps without a GPU.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from dali_jigsaw.backends import why_no_dali
from dali_jigsaw.native.driver import why_torch_has_no_gpu
from dali_jigsaw.sources.synthetic import draw_scene

ROOT = Path(__file__).parents[1]
REPORT = ROOT / "reports" / "gpu.txt"


def photographs(scratch):
    """Of mixed subsamplings, for which the hardware decoder has another path."""
    if real := os.environ.get("DALI_JIGSAW_TEST_DATA"):
        return Path(real, "photos", "train")
    (scratch / "scenes").mkdir()
    for number in range(512):
        path = scratch / "scenes" / f"{number}.jpg"
        draw_scene(number, (500, 375)).save(path, quality=90, subsampling=number % 3)
    return scratch / "scenes"


def missing(*modules):
    absent = [name for name in modules if not importlib.util.find_spec(name)]
    return f"this Python lacks {', '.join(absent)}" if absent else None


def steps(device, scratch):
    """(name, seconds allowed, arguments to `python -m`, why it is skipped)."""
    on_gpu, no_dali = device == "cuda", why_no_dali() and "this Python lacks DALI"
    common = [photographs(scratch), "--device", device, "--batch-size", 256 if on_gpu else 8]
    tests = ["pytest", "-q", "-rfEs", "--tb=short"]
    tests += ["-m", "gpu"] if on_gpu else ["-k", "parity and gapless"]
    tests += [] if missing("xdist") else ["-n", 8 if os.cpu_count() >= 8 else 2]
    compare = ["dali_jigsaw", "compare", *common, "--rounds", 3, "--seconds", 1]

    def train(name, *more):
        length = ["--steps", 300 if on_gpu else 2, "--log-every", 100]
        return ["dali_jigsaw", "train", *common, *length, "--out", scratch / name, *more]

    no_charts = missing("matplotlib")
    torchrun = ["torch.distributed.run", "--standalone", "--nproc-per-node", 2, "-m"]
    one_card = on_gpu and torch.cuda.device_count() < 2 and "it needs two GPUs"
    return [
        ("kernels", 60, ["compare.kernel"], not on_gpu and "they need a GPU"),
        ("doctor", 180, ["dali_jigsaw", "doctor"], None),
        ("tests", 300, tests, missing("pytest", "torchvision")),
        ("compare", 120, [*compare, "--out", REPORT.parent], no_charts),
        ("train, torch", 90, train("torch", "--loader", "torch"), no_charts),
        (
            "train, DALI",
            90,
            train("dali", "--loader", "dali", "--tiler", "native"),
            no_dali or no_charts,
        ),
        ("train, 2 ranks", 120, [*torchrun, *train("ranks")], one_card or no_charts),
    ]


def run(arguments, seconds):
    """The output and the verdict."""
    command = [sys.executable, "-m", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    start = time.monotonic()
    try:
        done = subprocess.run(command, cwd=ROOT, timeout=seconds, **pipes)
        output, verdict = done.stdout, "FAILED" if done.returncode else "ok"
    except subprocess.TimeoutExpired as error:
        output, verdict = error.stdout or b"", "FAILED (out of time)"
    return output.decode(errors="replace"), f"{verdict} in {time.monotonic() - start:.0f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    device = parser.parse_args().device
    if device == "cuda" and not torch.cuda.is_available():
        print(f"Skipped: nothing was run, since {why_torch_has_no_gpu()}.")
        return 0
    sections, verdicts = [f"Device: {device}. Python: {sys.executable}"], []
    with tempfile.TemporaryDirectory() as scratch:
        for name, seconds, arguments, obstacle in steps(device, Path(scratch)):
            verdict = f"skipped: {obstacle}"
            if not obstacle:
                print(f"Running {name} ...", flush=True)
                output, verdict = run(arguments, seconds)
                sections.append(f"== {name}\n{output}")
            verdicts.append(f"{name:<15} {verdict}")
    if why_no_dali():
        verdicts.append(
            "Without DALI, its backend was also left out of doctor, the tests and compare."
        )
    report = "\n".join([*sections, "== summary", *verdicts])
    REPORT.parent.mkdir(exist_ok=True)
    REPORT.write_text(report + "\n")
    print(f"{report}\nThis report is in {REPORT}")
    return int(any("FAILED" in verdict for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
