"""Storage that fails or stalls, by real faults in libc's calls."""

import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest

from dali_jigsaw.cli import main

from ..support import NEEDS_CXX, NEEDS_DALI, ROOT, WAYS, copy_of, python, wait_for
from ..support.runs import arguments, assert_same_run, load, logged, start
from .control import SLOW

pytestmark = [
    pytest.mark.heavy,
    NEEDS_CXX,
    pytest.mark.skipif(sys.platform != "linux", reason="it needs LD_PRELOAD"),
]

BACKENDS = ["torch", pytest.param("native", marks=NEEDS_DALI)]
LOADERS = ["torch", pytest.param("dali", marks=NEEDS_DALI)]


@pytest.mark.parametrize("name", BACKENDS)
@pytest.mark.parametrize("which", ["core", pytest.param("not core", marks=pytest.mark.slow)])
def test_the_cases_that_need_the_shim(faults, tmp_path, name, which):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    command += [f"--basetemp={tmp_path / 'cases'}", "tests/faults/cases.py", "-m", which]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    environment |= {**faults.environment, "WAY": name, "TEST_CACHE": os.environ["XDG_CACHE_HOME"]}
    done = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout[-6000:]


@pytest.mark.parametrize("name", BACKENDS)
def test_few_descriptors_skip_no_sound_file(faults, photos, name):
    code = """
        import resource, sys, glob
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        from dali_jigsaw import JigsawLoader
        from tests.support import SMALL
        paths = glob.glob(sys.argv[1] + "/*") * 20
        options = {"batch_size": 100, "puzzle": SMALL, "device": "cpu", **eval(sys.argv[2])}
        loader = JigsawLoader(paths, on_error="skip", **options)
        print(sum(len(labels) for _, labels in loader), loader.skipped)
    """
    faults.inject(photos, SLOW, calls=2)  # slow reads, so that many files are open at once
    assert python(code, photos, repr(WAYS[name]), **faults.environment).stdout == "460 {}\n"


# At its ninth step the run drops what it has read ahead, and every read stalls. So once one is
# under way, the run is waiting for a batch that can never come.
STALLING = """
import os, pathlib, sys
from dali_jigsaw.cli import main
from dali_jigsaw.loader.batches import BatchStream
from dali_jigsaw.training import stopping
from tests.faults.control import OPEN, STALL, Faults

def take(stream, schedule, epoch, position, real=BatchStream.take):
    if (epoch, position) == (1, 15):
        stream.close()
        Faults(os.environ["FAULTS"]).inject("flaky/", STALL, OPEN)
    return real(stream, schedule, epoch, position)

def note(request, name, value):
    vars(request)[name] = value
    if name == "number" and value:
        pathlib.Path(sys.argv[2]).touch()

BatchStream.take, stopping.StopRequest.__setattr__ = take, note
stopping._PATIENCE = float(sys.argv[1])
sys.exit(main(sys.argv[3:]))
"""


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize(
    "signals",
    [[signal.SIGTERM], pytest.param([signal.SIGINT] * 2, marks=pytest.mark.slow)],
    ids=["term", "twice"],
)
def test_a_run_stops_while_a_read_is_stalled(faults, photos, tmp_path, loader, signals):
    def words(out):
        return arguments(
            data, out, "--steps", 60, "--loader", loader, "--resume", "--val", copy_of(photos)
        )

    data, out = shutil.copytree(photos, tmp_path / "flaky"), tmp_path / "run"
    patience = 1 if len(signals) == 1 else 600  # so that only the second Ctrl-C ends the wait
    command = [sys.executable, "-c", STALLING, str(patience), tmp_path / "noted", *words(out)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "start_new_session": True}
    with subprocess.Popen(
        command, cwd=ROOT, env=os.environ | faults.environment, **pipes
    ) as process:
        try:
            wait_for(lambda: faults["inside"])
            for number in signals:
                os.killpg(process.pid, number)
                wait_for((tmp_path / "noted").exists)
            output = process.communicate(timeout=60)[0].decode()
        finally:
            process.kill()
    assert process.returncode == 128 + signals[0], output
    if len(signals) == 2:
        assert "interrupted" in output
        return
    assert "Stopped and saved at step 8" in output and load(out)["step"] == 8
    assert main(words(out)) == main(words(tmp_path / "whole")) == 0
    assert_same_run(out, tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.parametrize("loader", LOADERS)
def test_a_run_killed_at_random_on_flaky_storage_ends_with_the_same_weights(
    faults, photos, tmp_path, loader
):
    """Set KILLS for a longer trial."""
    kills, rng = int(os.environ.get("KILLS", 2)), random.Random(0)
    data, out = shutil.copytree(photos, tmp_path / "flaky"), tmp_path / "run"

    def words(out):
        more = "--steps", 40 * kills, "--checkpoint-every", 3, "--loader", loader, "--resume"
        return arguments(data, out, *more)

    assert main(words(tmp_path / "whole")) == 0
    faults.inject("flaky/", errno.EIO, share=0.05)
    for _ in range(kills):
        lines = logged(out) + rng.randrange(1, 8)
        with start(words(out), **faults.environment) as process:
            wait_for(lambda lines=lines: logged(out) >= lines or process.poll() is not None)
            time.sleep(rng.random() / 20)
            os.killpg(process.pid, signal.SIGKILL)
            assert process.wait() == -signal.SIGKILL, process.stdout.read()
    python(
        "import dali_jigsaw.cli as c; raise SystemExit(c.main())", *words(out), **faults.environment
    )
    assert faults["hits"] > kills
    assert_same_run(out, tmp_path / "whole")


@NEEDS_DALI
@pytest.mark.parametrize("trials", [8, pytest.param(200, marks=pytest.mark.slow)])
def test_killed_workers_and_signals_at_random_moments_end_cleanly(tmp_path, trials):
    code = "import runpy; runpy.run_module('tests.faults.chaos', run_name='__main__')"
    assert python(code, tmp_path, trials, timeout=300 + 20 * trials).stdout.count("ended") == trials
