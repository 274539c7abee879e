import errno
import os
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import pytest

from dali_jigsaw.reading.memory_cache import MemoryCache
from dali_jigsaw.reading.samples import Samples

from ..support import ROOT, assert_same, order, puzzles, write_photos

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cache needs Linux")


@pytest.fixture
def folder(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "data")


def test_later_epochs_are_the_same_and_read_nothing(make_loader, way, folder):
    loader, reference = make_loader(folder, cache="memory", **way), make_loader()
    assert_same(puzzles(loader), puzzles(reference), loader)
    shutil.rmtree(folder)
    for _ in range(3):
        assert_same(puzzles(loader), puzzles(reference), loader)


@pytest.mark.filterwarnings("ignore:Skipping")
def test_past_the_budget_the_rest_is_decoded(make_loader, way, folder):
    way |= {"on_error": "skip", "max_bad_share": 1}
    loader, reference = (
        make_loader(folder, cache="memory", cache_bytes=90_000, **way),
        make_loader(),
    )
    for _ in range(3):
        assert_same(puzzles(loader), puzzles(reference), loader)
    shutil.rmtree(folder)
    delivered = [len(puzzles(loader)) for _ in range(4)]  # at first, also what was read ahead
    assert 5 <= delivered[-1] <= 90_000 // (3 * 52 * 52)


@pytest.mark.heavy
def test_processes_share_one_cache_that_outlives_its_maker(
    make_loader, folder, tmp_path, monkeypatch
):
    roster = tmp_path / "temporary"
    roster.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(roster))
    code = (
        "import sys; from dali_jigsaw import *; from tests.support import SMALL\n"
        "loader = JigsawLoader(sys.argv[1], batch_size=5, puzzle=SMALL, cache='memory', "
        "backend='torch', num_workers=0, device='cpu')\n"
        "print(len(list(loader)), flush=True); input()"
    )
    environment = {**os.environ, "TMPDIR": str(roster)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", code, folder], cwd=ROOT, env=environment, **pipes
    ) as maker:
        assert maker.stdout.readline() == b"5\n"
        loader = make_loader(folder, cache="memory")
        loader.peek()
        maker.kill()
    shutil.rmtree(folder)
    assert_same(puzzles(loader), puzzles(make_loader()))
    loader.close()
    assert not list(roster.glob("dali_jigsaw*"))
    with open("/proc/self/maps") as maps:
        assert "memfd:dali_jigsaw" not in maps.read()


def test_changed_files_and_other_datasets_get_their_own_cache(make_loader, folder, tmp_path):
    assert len(order(make_loader(folder, cache="memory"))) == 23
    shutil.copy(write_photos(tmp_path / "new", 1, first=50) / "050.jpg", folder / "003.jpg")
    assert_same(puzzles(make_loader(folder, cache="memory")), puzzles(make_loader(folder)))
    for value in (1, 2):
        loader = make_loader([np.full((9, 9), value, np.uint8)], cache="memory")
        assert (loader.peek()[0] == value).all()


def test_an_entry_is_never_replaced():
    cache = MemoryCache(f"test {os.getpid()}", 2, 1000)
    for value in (1, 2):
        (given := Samples(1)).put_pixels(0, np.full((2, 3, 3), value, np.uint8))
        cache.put(np.array([1]), given, np.array([0]))
    cache.read(np.arange(2), samples := Samples(2))
    assert (samples.addresses[0], cache.used) == (0, 18)
    assert np.array_equal(samples.view(1), np.ones((2, 3, 3)))
    del samples
    cache.close()


@pytest.mark.parametrize("budget", [10**18, 10**30])
def test_an_absurd_budget_is_named(make_loader, budget):
    with pytest.raises(ValueError, match=r"cache_bytes=1,000,.* more than .* are free; lower it"):
        make_loader(cache="memory", cache_bytes=budget).peek()


def test_a_budget_that_would_exhaust_the_memory_is_warned_of(make_loader, monkeypatch):
    monkeypatch.setattr("dali_jigsaw.reading.cache.free_memory", lambda: 1000)
    with pytest.warns(UserWarning, match="cache_bytes=9,000 is more than the 1,000 bytes"):
        make_loader(cache="memory", cache_bytes=9000).peek()


@pytest.mark.parametrize("options", [{"cache": "memory"}, {"num_workers": 1}])
def test_a_full_temporary_folder_is_named(make_loader, monkeypatch, tmp_path, options):
    def full(call):
        def refusing(path, *more, **keywords):
            if str(path).startswith(str(tmp_path)):
                raise OSError(errno.ENOSPC, "No space left on device")
            return call(path, *more, **keywords)

        return refusing

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for name in ("open", "mkdir"):
        monkeypatch.setattr(os, name, full(getattr(os, name)))
    with pytest.raises(OSError, match=f"temporary folder {tmp_path} .No space.*set TMPDIR"):
        make_loader(**options).peek()
