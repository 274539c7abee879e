"""Run by test_faults.py, in a process that has the shim preloaded."""

import contextlib
import errno
import os
import random
import re
import shutil
import threading
import traceback
import warnings

import pytest
import torch

from dali_jigsaw import UnreadableError

from ..support import WAYS, assert_same, order, puzzles, wait_for
from ..support.shards import IMAGES, RUNS, save, tar_shards
from .control import LIST, OPEN, READ, SLOW, STALL, Faults

KINDS = ["files", "list", "pattern", ".tar", ".tar.gz", ".pt", ".pt.gz", "dataset"]
CORE = pytest.mark.core


def some_in_core(values, *chosen):
    return [pytest.param(value, marks=CORE if value in chosen else ()) for value in values]


@pytest.fixture
def faults(monkeypatch):
    monkeypatch.setattr("dali_jigsaw.storage.retries.PAUSES", (0.001,) * 14)
    monkeypatch.setattr("dali_jigsaw.concurrency.stalls.SECONDS", 0.3)
    faults = Faults(os.environ["FAULTS"])
    yield faults
    faults.clear()


@pytest.fixture
def backend():
    # Only a forked worker inherits the short pauses above, and the tests' hook for warnings.
    return {**WAYS[os.environ["WAY"]], "multiprocessing_context": "fork"}


class FileDataset:
    def __init__(self, folder):
        self.paths = sorted(folder.iterdir())

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.paths[index].read_bytes()


@pytest.fixture
def make_data(photos, tmp_path, make_loader):
    """Data under a folder called flaky, and the same samples from elsewhere."""

    def make(kind):
        folder = tmp_path / "flaky"
        if kind.startswith(".pt"):
            folder.mkdir()
            for number, run in enumerate(RUNS):
                save(folder / f"shard-{number}{kind}", IMAGES[list(run)])
            return folder, IMAGES
        if kind.startswith(".tar"):
            folder.mkdir()
            return tar_shards(photos, folder, kind), photos
        shutil.copytree(photos, folder)
        if kind == "list":
            (folder / "list.txt").write_text("\n".join(sorted(os.listdir(photos))))
        return {"files": folder, "list": folder / "list.txt", "pattern": folder / "*.jpg"}.get(
            kind
        ) or FileDataset(folder), photos

    return make


@pytest.mark.parametrize("error", [errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENOMEM])
@pytest.mark.parametrize("kind", some_in_core(KINDS, "files", ".tar.gz", "dataset"))
def test_passing_errors_cost_nothing(make_loader, make_data, faults, backend, kind, error):
    source, sound = make_data(kind)
    faults.inject("flaky", error, OPEN | READ | LIST, share=0.15)
    loader, reference = make_loader(source, on_error="skip", **backend), make_loader(sound)
    for _ in range(2):
        assert_same(puzzles(loader), puzzles(reference))
    state = loader.state_dict()
    assert faults["hits"] > 0 and not loader.skipped
    faults.clear()
    assert state == make_loader(source).state_dict() | {"epoch": 2}


@pytest.mark.parametrize("pattern", ["", "**/*.jpg"])
def test_a_failed_listing_loses_no_folder(make_loader, photos, tmp_path, faults, pattern):
    for name in ("flaky", "sound"):
        shutil.copytree(photos, tmp_path / "data" / name)
    faults.inject("flaky", errno.EIO, LIST, times=2)
    assert len(make_loader(tmp_path / "data" / pattern).dataset) == 46
    faults.inject("flaky", errno.EIO, LIST)
    with pytest.raises(UnreadableError, match=r"flaky/?: Input/output error"):
        len(make_loader(tmp_path / "data" / pattern))


@pytest.mark.parametrize("kind", [".tar", ".pt", ".pt.gz"])
def test_a_lasting_error_is_never_kept_as_damage(make_loader, make_data, faults, backend, kind):
    source, sound = make_data(kind)
    faults.inject("flaky/shard-2", errno.EIO, READ, after=1)
    with pytest.raises(UnreadableError, match=r"shard-2.*Input/output error"):
        len(make_loader(source, on_error="skip", **backend))
    faults.clear()
    assert_same(puzzles(make_loader(source, **backend)), puzzles(make_loader(sound)))


@pytest.mark.filterwarnings("ignore:Skipping")
@CORE
def test_a_lasting_error_is_a_bad_sample(make_loader, make_data, faults, backend):
    loader = make_loader(make_data("files")[0], on_error="skip", **backend)
    faults.inject("flaky/007", errno.EIO)
    assert sorted(order(loader)) == [*range(7), *range(8, 23)]
    assert list(loader.skipped.values()) == ["Input/output error, in 15 tries"]


@pytest.mark.parametrize(
    ("error", "fix"), [(errno.EMFILE, "ulimit -n"), (errno.ENOMEM, "batch_size")]
)
@pytest.mark.parametrize("kind", some_in_core(["files", ".tar", ".pt"], "files"))
def test_our_own_shortage_is_no_samples_fault(
    make_loader, make_data, faults, backend, kind, error, fix
):
    loader = make_loader(make_data(kind)[0], on_error="skip", **backend)
    assert len(loader) == 5
    faults.inject("flaky/", error, OPEN)
    with pytest.raises(UnreadableError, match=f"^This process has run out of .*{fix}"):
        list(loader)
    faults.clear()
    assert not loader.skipped
    loader.close()
    assert len(order(loader)) == 23


@pytest.mark.parametrize("kind", some_in_core(["files", ".tar", ".tar.gz", "dataset"], "files"))
def test_a_stalled_read_is_named_and_then_goes_on(
    make_loader, make_data, faults, backend, kind, tmp_path
):
    source, sound = make_data(kind)
    loader, log = make_loader(source, **backend), tmp_path / "warnings"
    loader.state_dict()
    name = "shard-2" if "tar" in kind else "007.jpg"
    faults.inject(f"flaky/{name}", STALL)

    def release():
        with contextlib.suppress(AssertionError):
            wait_for(log.exists, 20)
        faults.clear()

    def show(message, *_):  # through a file, since it may come from a forked worker
        if (name if kind != "dataset" else "FileDataset[7]") in str(message):
            log.write_text(str(message))

    threading.Thread(target=release).start()
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = show
        assert_same(puzzles(loader), puzzles(make_loader(sound)))
    assert re.match(r"Reading .* has not returned for 0.3 s", log.read_text())


@pytest.mark.parametrize("kind", ["files", ".tar"])
def test_slow_reads_overlap(make_loader, make_data, faults, backend, kind):
    loader = make_loader(make_data(kind)[0], batch_size=23, **{**backend, "num_workers": 1})
    assert len(loader) == 1
    faults.inject("flaky/", SLOW, OPEN)
    loader.peek()
    assert faults["most_inside"] > 6  # one for each of the batches being read would be three


@pytest.mark.parametrize("seed", some_in_core(range(12), 0, 2))
def test_a_loader_follows_its_model_through_forks_and_faults(
    make_loader, make_data, faults, backend, seed
):
    """The model is an epoch and a position in the batches that a plain loader gave beforehand."""
    rng = random.Random(seed)
    source, _ = make_data(["files", ".tar", ".tar.gz", ".pt"][seed % 4])
    plain = make_loader(source)
    epochs = [list(plain) for _ in range(4)]
    loader = make_loader(source, cache=rng.choice([None, "memory"]), **backend)
    faults.inject("flaky", rng.choice([errno.EIO, errno.ESTALE]), share=0.1)
    epoch, step, batches, saved = 0, 0, None, []

    def check(batch, epoch, step):
        assert all(torch.equal(*pair) for pair in zip(batch, epochs[epoch][step], strict=True))

    def in_a_child(upcoming):
        if (child := os.fork()) == 0:
            try:
                if rng.random() < 0.7:
                    check(loader.peek(), *upcoming)
                    if batches:
                        check(next(batches), epoch, step)
                loader.close()
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        status = []
        try:
            wait_for(lambda: status.append(os.waitpid(child, os.WNOHANG)) or status[-1][0], 60)
        except AssertionError:
            os.kill(child, 9)
            raise
        assert status[-1][1] == 0

    for _ in range(40):
        upcoming = (epoch + 1, 0) if batches else (epoch, step)
        action = rng.choice(
            ["next"] * 5 + ["peek", "fork", "break", "close", "save", "load", "epoch"]
        )
        if action == "epoch" or upcoming[0] >= len(epochs):
            chosen = rng.randrange(3)
            loader.set_epoch(chosen)
            epoch, step, batches = chosen, step if (chosen, None) == (epoch, batches) else 0, None
        elif action == "next":
            batches = batches or iter(loader)
            check(next(batches), epoch, step)
            step += 1
            if step == 5:
                epoch, step, batches = epoch + 1, 0, None
        elif action == "peek":
            check(loader.peek(), *upcoming)
        elif action == "fork":
            in_a_child(upcoming)
        elif action == "break" and batches:
            (epoch, step), batches = (epoch + 1, 1), iter(loader)
            check(next(batches), epoch, 0)
        elif action == "close":
            loader.close()
        elif action == "save":
            saved.append((loader.state_dict(), epoch, step))
        elif action == "load" and saved:
            state, epoch, step = rng.choice(saved)
            batches = loader.load_state_dict(state)
    assert faults["hits"] > 0
