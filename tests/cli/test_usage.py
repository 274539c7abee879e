"""What `compare` counts as a loader's CPU time."""

import subprocess
import sys

import pytest

from dali_jigsaw.comparison.usage import tree_cpu


@pytest.mark.heavy
def test_the_cpu_time_of_a_worker_that_has_ended_still_counts():
    before = tree_cpu()
    work = "import time\nwhile time.process_time() < 0.5: pass"
    subprocess.run([sys.executable, "-c", work], check=True)
    assert tree_cpu() - before > 0.4
