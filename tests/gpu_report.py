"""Check a card within a time budget, the most telling steps first, and write one report.

It installs nothing. What this Python lacks, DALI included, is skipped and listed. With
`--device cpu` it rehearses the same steps without a GPU.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parents[1]
PYTHON = [sys.executable, "-m"]
LEAST_SECONDS = 5  # no step is begun with less

# In a process of its own, as every use of the driver is, since a broken one may hang.
SURVEY = """
import json, os, sys, torch
from pathlib import Path
from dali_jigsaw.pipeline import why_no_dali
from dali_jigsaw.operator.driver import version, why_torch_has_no_gpu
from dali_jigsaw.images.synthetic import draw_scene

device, scratch = sys.argv[1], Path(sys.argv[2])
cards = torch.cuda.device_count() if torch.cuda.is_available() else 0
if device == "cuda" and not cards:
    print(f"Skipped: nothing was run, since {why_torch_has_no_gpu()}.")
    sys.exit(0 if version() is None else 1)  # with a driver, a card was meant to work
if real := os.environ.get("DALI_JIGSAW_TEST_DATA"):
    data = Path(real, "photos", "train").resolve()
else:  # of mixed subsampling, for which the hardware decoder has another path
    (data := scratch / "scenes").mkdir()
    for n in range(512):
        draw_scene(n, (500, 375)).save(data / f"{n}.jpg", quality=90, subsampling=n % 3)
facts = {"cards": cards, "has_dali": not why_no_dali(), "data": str(data)}
(scratch / "survey.json").write_text(json.dumps(facts))
print(facts, "torch", torch.__version__)
"""
KERNEL_CHECK = """
import torch
from tests.plugins.kernel_check import check_kernels
print(check_kernels(torch.device("cuda", 0)), "launches equal the reference.")
"""


class Step(NamedTuple):
    name: str
    most_seconds: float
    command: list
    obstacle: str | bool | None = None  # why it is skipped


def steps(device, scratch, out, cards, has_dali, data):
    on_gpu, no_dali = device == "cuda", not has_dali and "this Python lacks DALI"
    no_gpu = not on_gpu and "it needs a GPU"
    common = [data, "--device", device, "--batch-size", 256 if on_gpu else 8]
    best = ["--loader", "dali", "--tiler", "native"] if has_dali else ["--loader", "torch"]

    def train(name, most_seconds, *flags, launcher=(), obstacle=None):
        count = (200 if has_dali else 60) if on_gpu else 2
        length = ["--steps", count, "--log-every", count // 2, "--out", scratch / name]
        command = [*PYTHON, *launcher, "dali_jigsaw", "train", *common, *length, *best, *flags]
        return Step(name, most_seconds, command, obstacle)

    def compare(name, *flags, obstacle=None):
        flags = ["--rounds", 2, "--seconds", 1, "--out", out / name.replace(" ", "_"), *flags]
        return Step(name, 120, [*PYTHON, "dali_jigsaw", "compare", *common, *flags], obstacle)

    def sanitize(tool):
        program = shutil.which("compute-sanitizer") or shutil.which(
            "compute-sanitizer", path=Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
        )
        command = [program, "--tool", tool, "--error-exitcode", 1, sys.executable, "-c"]
        absent = not program and "compute-sanitizer is not installed"
        return Step(tool, 60, [*command, KERNEL_CHECK], no_gpu or absent)

    tests = [*PYTHON, "pytest", "-q", "-rfEs", "--tb=short", "-p", "no:cacheprovider"]
    tests += ["-m", "gpu"] if on_gpu else ["-k", "parity and gapless"]
    tests += ["-n", 8 if os.cpu_count() >= 8 else 2] if find_spec("xdist") else []
    torchrun = ["torch.distributed.run", "--standalone", "--nproc-per-node", 2, "-m"]
    sweep = ["--hw-decoder-load", 0, 0.65, 1, "--fancy-upsampling", "on", "off"]
    return [
        Step("kernels", 60, [*PYTHON, "compare.kernel"], no_gpu),
        Step("doctor", 150, [*PYTHON, "dali_jigsaw", "doctor", "--device", device]),
        train("train", 60),
        train("train, batch 64", 60, "--batch-size", 64),
        Step("tests", 150, tests, not find_spec("pytest") and "this Python lacks pytest"),
        sanitize("memcheck"),
        train("train, repeats 4", 60, "--repeats", 4),
        train("train, cache", 60, "--cache", "memory"),
        train("train, blur", 60, "--blur", 0.5, "--solarize", 0.2, "--vertical-flip", 0.5),
        compare("decoder sweep", *sweep, obstacle=no_dali),
        compare("Huffman sweep", "--hybrid-huffman-threshold", 0, 10**5, 10**6, obstacle=no_dali),
        train("train, compile", 120, "--cache", "memory", "--compile"),
        sanitize("racecheck"),
        train(
            "train, 2 ranks",
            90,
            launcher=torchrun,
            obstacle=on_gpu and cards < 2 and "it needs two GPUs",
        ),
        train("train, torch", 60, "--loader", "torch", obstacle=no_dali and "done as train"),
        compare("compare", obstacle=has_dali and "done in the decoder sweep"),
    ]


def run(command, seconds):
    """The output and the verdict. Output goes to a file, which no stray child can hold open."""
    start = time.monotonic()
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen(
            list(map(str, command)),
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        try:
            verdict = "FAILED" if process.wait(seconds) else "ok"
        except psutil.TimeoutExpired:
            verdict = "FAILED (out of time)"
            for member in [process, *process.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
        output.seek(0)
        text = output.read().decode(errors="replace")
    return text, f"{verdict} in {time.monotonic() - start:.0f} s"


def speed(run_folder):
    """Of a training run's last stretch, which leaves its start out."""
    with contextlib.suppress(OSError, IndexError, ValueError):
        line = json.loads((run_folder / "metrics.jsonl").read_text().splitlines()[-1])
        return ": {puzzles_per_s:,.0f} puzzles/s, data wait {data_wait:.0%}".format(**line)
    return ""


class Report:
    """It is written anew around each step, so that a run that is cut off leaves what it had."""

    def __init__(self, path, deadline, scratch):
        self.path, self.verdicts, self._sections = path, {}, []
        self._deadline, self._scratch = deadline, scratch

    def take(self, step):
        seconds = min(step.most_seconds, self._deadline - time.monotonic())
        obstacle = step.obstacle or (seconds < LEAST_SECONDS and "the time is spent")
        if obstacle:
            return self._note(step.name, f"skipped: {obstacle}")
        self._note(step.name, "begun")
        output, verdict = run(step.command, seconds)
        self._sections.append(f"== {step.name}\n{output}")
        return self._note(step.name, verdict + speed(self._scratch / step.name))

    def _note(self, name, verdict):
        self.verdicts[name] = verdict
        print(f"{name:<17} {verdict}", flush=True)
        summary = [f"{name:<17} {verdict}" for name, verdict in self.verdicts.items()]
        self.path.write_text("\n".join(["== summary", *summary, "", *self._sections]), "utf-8")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--out", type=Path, default=ROOT / "reports", help="the folder for gpu.txt")
    add("--seconds", type=float, default=570, help="the time budget (default 570)")
    options = parser.parse_args(arguments)
    deadline, out = time.monotonic() + options.seconds, options.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        report = Report(out / "gpu.txt", deadline, scratch)
        report.take(Step("survey", 60, [sys.executable, "-c", SURVEY, options.device, scratch]))
        if not (scratch / "survey.json").exists():
            print(report.path.read_text("utf-8"))
            return int("FAILED" in report.verdicts["survey"])
        facts = json.loads((scratch / "survey.json").read_text())
        for step in steps(options.device, scratch, out, **facts):
            report.take(step)
    if not facts["has_dali"]:
        print("Without DALI, every step used the torch backend alone.")
    print(f"The report is in {report.path}")
    return int(any("FAILED" in verdict for verdict in report.verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())
