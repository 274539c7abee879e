"""`make test-gpu`: doctor, the tests marked gpu, compare and a short training run, in one report.

With `--device cpu` it rehearses the same steps without a GPU.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from dali_jigsaw.sources.synthetic import write_scenes

from .support import ROOT

REPORT = ROOT / "reports" / "gpu.txt"


def steps(device, scratch):
    """(name, seconds allowed, arguments to Python). The limits add up to under eight minutes."""
    real = os.environ.get("DALI_JIGSAW_TEST_DATA")
    data = (
        Path(real, "photos", "train")
        if real
        else write_scenes(scratch / "scenes", range(512), (500, 375))
    )
    on_gpu = device == "cuda"
    command = ["-m", "dali_jigsaw"]
    common = [data, "--device", device, "--batch-size", 256 if on_gpu else 8]
    chosen = (
        ["-m", "gpu", "-n", 8 if os.cpu_count() >= 8 else 2]
        if on_gpu
        else ["-k", "parity and gapless"]
    )
    return [
        ("doctor", 120, [*command, "doctor"]),
        ("tests", 200, ["-m", "pytest", "-q", "-rfEs", "--tb=short", *chosen]),
        (
            "compare",
            90,
            [*command, "compare", *common, "--rounds", 3, "--seconds", 1, "--out", REPORT.parent],
        ),
        (
            "train",
            60,
            [
                *command,
                "train",
                *common,
                "--loader",
                "dali",
                "--tiler",
                "native",
                "--steps",
                300 if on_gpu else 4,
                "--log-every",
                100,
                "--out",
                scratch / "run",
            ],
        ),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    device = parser.parse_args().device
    if device == "cuda" and not torch.cuda.is_available():
        print("Skipped: torch sees no GPU, so nothing was run. `dali-jigsaw doctor` says why.")
        return 0
    sections, verdicts = [f"Device: {device}"], []
    with tempfile.TemporaryDirectory() as scratch:
        for name, seconds, arguments in steps(device, Path(scratch)):
            print(f"Running {name} ...", flush=True)
            start = time.monotonic()
            command = [sys.executable, *map(str, arguments)]
            try:
                done = subprocess.run(
                    command,
                    cwd=ROOT,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    timeout=seconds,
                )
                output, verdict = done.stdout, "FAILED" if done.returncode else "ok"
            except subprocess.TimeoutExpired as error:
                output, verdict = error.stdout or b"", "FAILED (out of time)"
            sections.append(f"== {name}\n{output.decode(errors='replace')}")
            verdicts.append(f"{name:<8} {verdict} in {time.monotonic() - start:.0f} s")
    report = "\n".join([*sections, "== summary", *verdicts])
    REPORT.parent.mkdir(exist_ok=True)
    REPORT.write_text(report + "\n")
    print(f"{report}\nThis report is in {REPORT}")
    return int(any("FAILED" in verdict for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
