"""Promise 6, and that nothing hangs or is left behind."""

import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

from dali_jigsaw import JigsawLoader

from ..support import NEEDS_DALI, ROOT, SMALL, WAYS, order, python, wait_for, write_tar

ENDLESS = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
from dali_jigsaw import JigsawLoader
loader = JigsawLoader(sys.argv[1], batch_size=4, device="cpu", **eval(sys.argv[2]))
batches = iter(loader)
next(batches), next(batches)  # one from each worker, so that both have started
print("running", flush=True)
while sys.argv[3] == "go on":
    list(loader)
"""


def resources():
    process = psutil.Process()
    return process.num_threads(), process.num_fds(), len(process.children(recursive=True))


@pytest.mark.heavy
def test_construction_starts_nothing(photos, tmp_path):
    shard = write_tar(tmp_path / "a.tar.gz", {"0.jpg": (photos / "000.jpg").read_bytes()})
    code = """
        import sys, psutil, torch
        before = psutil.Process().num_threads()
        sys.addaudithook(lambda what, _: what in ("subprocess.Popen", "os.fork") and sys.exit(1))
        from dali_jigsaw import JigsawLoader
        loaders = [JigsawLoader(s, batch_size=4, backend="torch") for s in sys.argv[1:]]
        assert "nvidia.dali" not in sys.modules
        loaders += [JigsawLoader(s, batch_size=4, cache="memory") for s in sys.argv[1:]]
        print(psutil.Process().num_threads() - before, torch.cuda.is_initialized())
    """
    assert python(code, photos, shard).stdout == "0 False\n"


@pytest.mark.heavy
def test_under_spawn_the_top_level_runs_once_for_each_worker(photos, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os, sys\nfrom dali_jigsaw import JigsawLoader\nos.write(1, b'top ')\n"
        "loader = JigsawLoader(sys.argv[1], batch_size=8, backend='torch',\n"
        "    num_workers=2, multiprocessing_context='spawn')\n"
        "if __name__ == '__main__':\n"
        "    for epoch in (0, 1, 5, 2):\n"
        "        loader.set_epoch(epoch), next(iter(loader)), list(loader)\n"
    )
    assert python(script, photos).stdout.split() == ["top"] * 3


@pytest.mark.parametrize("ending", ["close", "collect"])
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=NEEDS_DALI if n != "torch" else ()) for n in WAYS]
)
@pytest.mark.heavy
def test_nothing_is_left_behind(photos, tmp_path, request, name, ending):
    shard = write_tar(tmp_path / "a.tar.gz", {p.name: p.read_bytes() for p in photos.iterdir()})

    def use(source):
        loader = JigsawLoader(
            source, batch_size=2, puzzle=SMALL, cache="memory", device="cpu", **WAYS[name]
        )
        next(iter(loader))
        during = resources()
        if ending == "close":
            loader.close()
            return during, loader
        return during, None

    use(photos)  # libraries start a few things once, and keep them
    gc.collect()
    gc.disable()  # a dropped loader must not have to wait for the cycle collector
    request.addfinalizer(gc.enable)
    before = resources()
    for source in (photos, shard):
        during, _kept = use(source)
        assert during != before
        wait_for(lambda: all(a <= b for a, b in zip(resources(), before, strict=True)), 10)


def test_workers_that_cannot_start_point_to_the_main_guard(make_loader, monkeypatch):
    def server_died(process):  # as a fork server does, on importing a script with no guard
        raise ConnectionResetError

    monkeypatch.setattr(multiprocessing.process.BaseProcess, "start", server_died)
    with pytest.raises(RuntimeError, match=r"could not start.*__main__"):
        make_loader(num_workers=1).peek()


@pytest.mark.heavy
def test_a_closed_or_copied_loader_goes_on(make_loader):
    loader, reference = make_loader(num_workers=1), make_loader()
    assert order(loader) == order(reference)
    with pickle.loads(pickle.dumps(loader)) as copy:
        loader.close()
        assert order(loader) == order(copy) == order(reference)


@pytest.mark.heavy
def test_a_killed_worker_is_an_error_and_the_next_epoch_works(make_loader, tmp_path):
    import torch

    # Samples from shards go to the workers through a pipe, which the dead one leaves full.
    torch.save(torch.from_numpy(np.zeros((60, 128, 128, 3), np.uint8)), tmp_path / "a.pt")
    loader = make_loader(tmp_path / "a.pt", num_workers=2)
    before, batches = set(multiprocessing.active_children()), iter(loader)
    next(batches)
    with pytest.raises(RuntimeError, match="worker"):
        os.kill((set(multiprocessing.active_children()) - before).pop().pid, signal.SIGKILL)
        list(batches)
    loader.close()
    assert len(order(loader)) == 60


@pytest.mark.parametrize("ending", ["exit", "interrupt"])
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=NEEDS_DALI if n != "torch" else ()) for n in WAYS]
)
@pytest.mark.heavy
def test_the_process_ends_cleanly_in_the_middle_of_an_epoch(photos, name, ending):
    command = [
        sys.executable,
        "-c",
        ENDLESS,
        photos,
        repr(WAYS[name]),
        "go on" if ending == "interrupt" else "",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True, **pipes) as process:
        try:
            assert process.stdout.readline() == b"running\n"
            if ending == "interrupt":
                os.killpg(process.pid, signal.SIGINT)
            _, errors = process.communicate(timeout=60)  # a worker left alive would hold the pipes
        finally:
            process.kill()
    assert process.returncode == (-signal.SIGINT if ending == "interrupt" else 0), errors
    assert errors.count(b"Traceback") == (ending == "interrupt"), errors


@pytest.mark.heavy
def test_a_child_process_that_leaves_its_loader_open_still_ends(photos):
    code = """
        import multiprocessing, sys
        from dali_jigsaw import JigsawLoader
        def rank():
            global loader
            loader = JigsawLoader(sys.argv[1], batch_size=4, backend="torch", device="cpu")
            next(iter(loader))
        child = multiprocessing.get_context("fork").Process(target=rank)
        child.start(), child.join(60), child.kill()
        print(child.exitcode)
    """
    assert python(code, photos).stdout == "0\n"


@pytest.mark.heavy
def test_workers_end_when_their_parent_is_killed(tmp_path):
    import torch

    # Large requests, so that a worker is likely to be left waiting for the rest of one.
    torch.save(torch.zeros(60, 400, 400, 3, dtype=torch.uint8), tmp_path / "a.pt")
    command = [sys.executable, "-c", ENDLESS, tmp_path / "a.pt", repr(WAYS["torch"]), "go on"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        workers = psutil.Process(process.pid).children()
        process.kill()
        process.communicate(timeout=30)  # a worker left alive would hold the pipe
    assert len(workers) >= 2


@pytest.mark.heavy
def test_a_spawned_worker_leaves_without_shutting_its_interpreter_down(photos, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import os, sys\nfrom dali_jigsaw import JigsawLoader\n"
        "class Witness:\n"
        "    def __del__(self, write=os.write, name=__name__.encode()):\n"
        "        write(1, name + b' ')\n"
        "witness = Witness()\n"
        "if __name__ == '__main__':\n"
        "    with JigsawLoader(sys.argv[1], batch_size=2, backend='torch', num_workers=1,\n"
        "        multiprocessing_context='spawn') as loader:\n"
        "        loader.peek()\n"
    )
    done = python(script, photos)
    assert (done.stdout.split(), done.stderr) == (["__main__"], "")


@pytest.mark.slow
def test_torch_workers_do_not_fragment_their_heaps(real_data):
    code = f"""
        import psutil
        from dali_jigsaw import JigsawLoader
        folder = {str(real_data / "photos" / "train")!r}
        options = dict(backend="torch", device="cpu", multiprocessing_context="fork")
        with JigsawLoader(folder, batch_size=64, num_workers=2, **options) as loader:
            for _ in range(20):
                for batch in loader:
                    pass
                print(sum(worker.memory_info().rss for worker in psutil.Process().children()))
    """
    memory = [int(line) for line in python(code).stdout.split()]
    # Two sound workers gain up to about 100 MB of free heap here; fragmenting ones, 350 or more.
    assert memory[-1] - memory[2] < 200e6
