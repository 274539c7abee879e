"""Kill workers and send signals at random moments, beside a busy process.

    python -m tests.faults.chaos FOLDER TRIALS [FIRST_SEED]

A trial is a forked process in its own session, which runs `train` or a script's own loop. It must
end in time and in silence, leave no process behind, and go on with exactly the right data.
"""

import contextlib
import os
import random
import signal
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

import psutil
import torch
from PIL import ImageOps

from dali_jigsaw import JigsawLoader, open_source, train
from dali_jigsaw.cli import main

from ..support import SMALL, TINY, wait_for, write_photos
from ..support.runs import QUICK, load, logged
from ..support.shards import tar_shards

SECONDS = 60  # after which a trial counts as hung
STEPS = 40


def kill_a_worker(process, rng):
    workers = process.children()
    with contextlib.suppress(psutil.NoSuchProcess):
        return bool(workers) and rng.choice(workers).kill() is None
    return False


def strike(process, action, rng):
    """Returns whether there was anything to strike."""
    if action == "kill":
        return kill_a_worker(process, rng)
    os.killpg(process.pid, action)
    return True


@contextlib.contextmanager
def forked(work, log):
    """Yields the process, and a function that waits for it and returns its exit status."""
    if (pid := os.fork()) == 0:
        status = 99
        try:
            os.setsid()
            signal.signal(signal.SIGINT, signal.default_int_handler)
            for stream in (1, 2):
                os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
            status = work() or 0
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(status)
    process = psutil.Process(pid)

    def members():
        found = []
        for other in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getsid(other.pid) == pid and other.status() != psutil.STATUS_ZOMBIE:
                    found.append(other)
        return found

    def finish():
        status = process.wait(SECONDS)
        assert not members(), "it has left a process behind"
        return status

    try:
        yield process, finish
    finally:
        for member in members():
            member.kill()


def own_loop(source, options, epochs, ready, may_stay):
    """Runs until it is struck, and then checks a whole epoch from the loader's saved place."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    loader = JigsawLoader(source, 5, puzzle=SMALL, device="cpu", timeout=SECONDS / 2, **options)
    try:
        loader.peek()
        ready.touch()
        while True:
            loader.set_epoch(loader.epoch % len(epochs))
            for _ in loader:
                if random.random() < 0.1:
                    break
    except KeyboardInterrupt:
        pass
    except RuntimeError as error:
        assert "DataLoader" in str(error) and "worker" in str(error)
    loader.load_state_dict(loader.state_dict() | {"epoch": loader.epoch % len(epochs)})
    expected = epochs[loader.epoch][loader.position // 5 :]
    torch.testing.assert_close(list(loader), expected, rtol=0, atol=0)
    loader.close()
    # A DataLoader's own thread stays blocked if it was sending a long request to a killed worker.
    wait_for(lambda: {t.name for t in threading.enumerate()} <= {"MainThread", *may_stay}, 10)


class Trials:
    def __init__(self, folder):
        self.folder, photos = folder, write_photos(folder / "photos", 23)
        (shards := folder / "shards").mkdir(exist_ok=True)
        self.data = {"files": photos, "shards": tar_shards(photos, shards, ".tar.gz")}
        self.epochs, self.weights = {}, {}
        for kind, path in self.data.items():
            for is_mapped in (False, True):
                options = {"backend": "torch", "num_workers": 0, "device": "cpu"}
                with JigsawLoader(self.source(kind, is_mapped), 5, puzzle=SMALL, **options) as each:
                    self.epochs[kind, is_mapped] = [list(each) for _ in range(3)]
                whole = folder / f"whole-{path.name}-{is_mapped}"
                self.train(kind, is_mapped, whole, "torch", 0)
                self.weights[kind, is_mapped] = load(whole)["model"]
        assert JigsawLoader(photos, 5, backend="dali", device="cpu").tiler == "native"

    def source(self, kind, is_mapped):
        source = open_source(self.data[kind])
        return source.map(ImageOps.mirror) if is_mapped else source

    def train(self, kind, is_mapped, out, backend, workers):
        """The exit status. A mapped source can only be given from Python."""
        if not is_mapped:
            flags = "--steps", STEPS, "--batch-size", 5, "--log-every", 1, "--device", "cpu"
            flags += *TINY, "--workers", workers, "--loader", backend, "--precision", "float32"
            words = "train", self.data[kind], "--out", out, "--resume", "--no-scale", *flags
            return main(list(map(str, words)))
        settings = QUICK | {"loader": backend, "workers": workers, "puzzle": SMALL, "log_every": 1}
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        try:
            source = self.source(kind, is_mapped)
            train(source, out=out, resume=True, steps=STEPS, batch_size=5, **settings)
        except (InterruptedError, RuntimeError) as error:
            assert "stopped the run" in str(error) or "DataLoader" in str(error)
            return 1
        return 0

    def run(self, seed):
        """Returns what it did."""
        rng, home = random.Random(seed), self.folder / str(seed)
        backend, trains = ("dali", "torch")[seed % 2], seed // 2 % 2
        kind, workers = rng.choice(list(self.data)), rng.randint(1, 3)
        action = rng.choice(["kill", "kill", signal.SIGINT, signal.SIGTERM])
        is_mapped = rng.random() < 0.5 or (backend, action) == ("dali", "kill")
        home.mkdir()
        try:
            trial = self.strike_a_run if trains else self.strike_a_loop
            trial(home, (kind, is_mapped), backend, workers, action, rng)
            assert "Traceback" not in (home / "log").read_text()
        except BaseException:
            print(seed, backend, kind, is_mapped, workers, action, (home / "log").read_text())
            raise
        return f"{'train' if trains else 'loop'} {backend} {getattr(action, 'name', action)}"

    def strike_a_loop(self, home, data, backend, workers, action, rng):
        options = {"backend": backend, "num_workers": workers}
        options["persistent_workers"] = action == "kill" or rng.random() < 0.5
        arguments = self.source(*data), options, self.epochs[data], home / "ready"
        may_stay = ["QueueFeederThread"] if (data[0], action) == ("shards", "kill") else []
        with forked(lambda: own_loop(*arguments, may_stay), home / "log") as (process, finish):
            wait_for((home / "ready").exists, SECONDS)
            time.sleep(rng.random() / 3)
            assert strike(process, action, rng)
            assert finish() == 0

    def strike_a_run(self, home, data, backend, workers, action, rng):
        out = home / "run"

        def work():
            return self.train(*data, out, backend, workers)

        with forked(work, home / "log") as (process, finish):
            lines = rng.randint(1, STEPS // 2)
            wait_for(lambda: logged(out) >= lines, SECONDS)
            time.sleep(rng.random() / 50)
            strike(process, action, rng)
            status = finish()
        assert load(out)["step"] >= logged(out) >= lines  # it has saved all that it did
        assert status in (1, 130, 143) or load(out)["step"] == STEPS
        with forked(work, home / "log") as (_, finish):
            assert finish() == 0
        torch.testing.assert_close(load(out)["model"], self.weights[data], rtol=0, atol=0)


if __name__ == "__main__":
    torch.set_num_threads(1)
    folder, count, first = Path(sys.argv[1]), int(sys.argv[2]), int((sys.argv[3:] or [0])[0])
    trials = Trials(folder)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            for seed in range(first, first + count):
                print(f"Trial {seed} ended cleanly: {trials.run(seed)}", flush=True)
        finally:
            busy.kill()
