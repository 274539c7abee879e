"""A forked or pickled copy starts afresh, and never disturbs the original."""

import io
import pickle
import shutil
import threading
import time

import numpy as np
import pytest
import torch

from ..support import NEEDS_DALI, WAYS, order, python

FORKING = """
import gc, multiprocessing, os, sys, torch
from dali_jigsaw import JigsawLoader
from tests.support import SMALL
def make(**options):
    return JigsawLoader(sys.argv[1], batch_size=2, puzzle=SMALL, device="cpu", **options)
loader = make(cache="memory", **eval(sys.argv[2]))
reference = make(backend="torch", num_workers=0)
expected = [torch.cat([tiles for tiles, _ in reference]) for _ in range(2)]
def epochs():
    for tiles in expected:
        assert (torch.cat([batch[0] for batch in loader]) - tiles).abs().mean() < 0.5
def drop():
    global loader
    del loader
    gc.collect()
loader.peek()
for work in (epochs, drop, lambda: loader.close()):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start(), child.join(60), child.kill()
    assert child.exitcode == 0
    if (pid := os.fork()) == 0:
        import signal
        signal.alarm(60)
        sys.exit(work())  # with every exit handler and destructor
    assert os.waitpid(pid, 0)[1] == 0
epochs()
print("whole")
"""


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=NEEDS_DALI if n != "torch" else ()) for n in WAYS]
)
@pytest.mark.heavy
def test_a_fork_after_peek_leaves_both_sides_whole(photos, name):
    assert python(FORKING, photos, repr(WAYS[name])).stdout == "whole\n"


@pytest.mark.slow
def test_so_it_does_when_workers_come_from_a_fork_server(photos):
    way = {"backend": "torch", "num_workers": 1, "multiprocessing_context": "forkserver"}
    assert python(FORKING, photos, repr(way)).stdout == "whole\n"


class OneCallerAtATime:
    def __init__(self):
        self.inside = []

    def __len__(self):
        return 12

    def __getitem__(self, index):
        self.inside.append(threading.get_ident())
        time.sleep(0.005)
        callers, _ = len(self.inside), self.inside.pop()
        assert callers == 1
        return np.full((60, 60, 3), index, np.uint8), index % 3


@pytest.mark.heavy
def test_a_child_can_use_torchs_threads_after_the_parents_peek(photos, tmp_path):
    (shutil.copytree(photos, tmp_path / "data") / "bad.jpg").touch()
    code = """
        import multiprocessing, sys, torch
        from dali_jigsaw import JigsawLoader
        options = {"batch_size": 24, "on_error": "skip", "device": "cpu", "num_workers": 0}
        for backend in ("auto", "torch"):
            JigsawLoader(sys.argv[1], backend=backend, dtype=torch.bfloat16, **options).peek()
        child = multiprocessing.get_context("fork").Process(target=lambda: torch.ones(2**20).sum())
        child.start(), child.join(30), child.kill()
        print(torch.get_num_threads(), child.exitcode)
    """
    assert python(code, tmp_path / "data", OMP_NUM_THREADS="2").stdout == "2 0\n"


class OpensAtFirstUse:
    def __init__(self, path):
        self.path, self.file = path, None

    def __len__(self):
        return 24

    def __getitem__(self, index):
        self.file = self.file or io.FileIO(self.path)
        self.file.seek(index)
        time.sleep(0.002)
        return np.full((52, 52, 3), self.file.read(1)[0], np.uint8), index % 2


def test_looking_at_a_dataset_leaves_no_file_open_for_workers_to_share(make_loader, tmp_path):
    (tmp_path / "values").write_bytes(bytes(range(99)))
    options = {"num_workers": 2, "multiprocessing_context": "fork"}
    loader = make_loader(OpensAtFirstUse(tmp_path / "values"), **options)
    assert (len(loader.state_dict()["data"]["probes"]), loader.dataset.targets) == (8, [0, 1] * 12)
    assert all(torch.equal(tiles[:, 0, 0, 0, 0].long(), indices) for tiles, _, indices in loader)


def test_a_pickled_copy_keeps_its_datasets_lock_and_targets(make_loader, way):
    with pickle.loads(pickle.dumps(make_loader(OneCallerAtATime(), **way))) as copy:
        assert copy.dataset.targets == [0, 1, 2] * 4
        assert sorted(order(copy)) == list(range(12))
