"""Time on a card is short, so the report must end in time and keep what it has."""

import sys
import time

import psutil
import pytest

from . import gpu_report
from .gpu_report import Report, Step
from .support import python, wait_for

pytestmark = pytest.mark.heavy

HANGING = """
import subprocess, sys, time
child = subprocess.Popen(["sleep", "999"], start_new_session=True)
print("child", child.pid, flush=True)
time.sleep(999)
"""


def test_a_hanging_step_is_ended_with_its_children_and_spends_the_budget(tmp_path):
    report = Report(tmp_path / "gpu.txt", time.monotonic() + gpu_report.LEAST_SECONDS + 1, tmp_path)
    report.take(Step("hangs", 999, [sys.executable, "-c", HANGING]))
    report.take(Step("later", 999, [sys.executable, "-c", ""]))
    text = report.path.read_text()
    assert "FAILED (out of time)" in text and "skipped: the time is spent" in text
    child = int(text.partition("child ")[2])
    wait_for(lambda: not psutil.pid_exists(child) or psutil.Process(child).status() == "zombie")


def test_each_step_finds_the_earlier_ones_written(tmp_path):
    report = Report(tmp_path / "gpu.txt", time.monotonic() + 600, tmp_path)
    report.take(Step("fails", 60, [sys.executable, "-c", "raise SystemExit('the cause')"]))
    reads = f"assert 'the cause' in open({str(report.path)!r}).read()"
    report.take(Step("reads", 60, [sys.executable, "-c", reads]))
    assert [verdict.split()[0] for verdict in report.verdicts.values()] == ["FAILED", "ok"]


def test_the_tests_are_collected_with_only_torch_and_its_kin():
    code = """
        import sys, pytest
        absent = "boto3 moto datasets pyarrow pandas hypothesis matplotlib timm lightning"
        sys.modules |= dict.fromkeys([*absent.split(), "nvidia.dali", "tifffile", "imagecodecs"])
        sys.exit(pytest.main(["--collect-only", "-q", "-m", "gpu", "-p", "no:cacheprovider"]))
    """
    done = python(code, cwd=gpu_report.ROOT, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert "test_a_dropped_batch" in done.stdout
