"""nvcc needs no GPU, so everything short of a launch is checked here."""

import re
import subprocess

import pytest

from dali_jigsaw import OperatorError
from dali_jigsaw.native import toolchain

from ..support import NO_GPU, ROOT


@pytest.fixture(scope="module")
def nvcc():
    try:
        return toolchain.find_nvcc([80, 90], toolchain.driver_version())
    except OperatorError as error:
        pytest.skip(str(error))


def build_bench(nvcc, folder, *flags):
    sources = [ROOT / "plugins" / name for name in ("kernel_bench.cu", "launch.cu")]
    command = [
        *nvcc.command,
        "-O3",
        "-std=c++17",
        "--fmad=false",
        *toolchain.cuda_library_flags(nvcc),
    ]
    done = subprocess.run(
        [*command, *flags, *sources, "-o", folder / "bench"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_the_standalone_program_builds_and_no_kernel_spills(nvcc, tmp_path):
    report = build_bench(nvcc, tmp_path, "-Xptxas=-v", *toolchain.target_flags(nvcc, [80, 90]))
    spills = re.findall(
        r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads", report
    )
    assert len(re.findall(r"entry function '\w*CutKernel\w*' for 'sm_[89]0'", report)) == 6
    assert set(spills) == {("0", "0", "0")}


@pytest.mark.gpu
@NO_GPU
def test_the_kernel_is_right_on_this_card(nvcc, tmp_path):
    build_bench(nvcc, tmp_path, "-arch=native")
    done = subprocess.run([tmp_path / "bench"], capture_output=True, text=True)
    print(done.stdout)
    assert (done.returncode, done.stdout.count("\nok ")) == (0, 18), done.stderr
