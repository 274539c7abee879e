"""A user's code runs in workers, on both backends."""

import ctypes
import multiprocessing
import os
import random
import signal
import sqlite3
import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision import transforms
from torchvision.transforms import v2

from dali_jigsaw import UnreadableError, open_source

from ..support import NEEDS_DALI, WAYS, assert_same, picture, puzzles
from ..support.datasets import Calling, worker_processes
from ..support.shards import tar_shards

IMAGES = [np.asarray(picture(seed)) for seed in range(23)]
NATIVE = WAYS["native"]


@pytest.mark.parametrize("form", ["bytes", "one array", "a lazy image"])
def test_an_open_zip_and_a_reused_array_give_the_right_samples(
    make_loader, way, photos, tmp_path, form
):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for path in sorted(photos.iterdir()):
            archive.write(path, path.name)
    reused = IMAGES[0].copy()
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:

        def item(index):
            if form == "one array":
                reused[:] = IMAGES[index]
                return reused
            member = archive.open(f"{index:03}.jpg")
            time.sleep(0.001)
            return member.read() if form == "bytes" else Image.open(member)

        loader = make_loader(Calling(item), **way)
        expected = make_loader(IMAGES if form == "one array" else photos)
        assert_same(puzzles(loader), puzzles(expected), loader)


@NEEDS_DALI
@pytest.mark.heavy
def test_persistent_workers_start_once_for_code_alone_and_end_with_the_loader(make_loader, photos):
    before = worker_processes()
    for data in (photos, np.stack(IMAGES), [(picture(0), 1)], [{"image": IMAGES[0]}]):
        assert len(list(make_loader(data, **NATIVE))) and worker_processes() == before
    loader = make_loader([photos, Calling(IMAGES.__getitem__)], persistent_workers=True, **NATIVE)
    found, started = puzzles(loader), worker_processes() - before
    loader.set_epoch(7)
    assert len(list(loader)) == 10 and len(started) == 2 and worker_processes() - before == started
    loader.close()
    assert worker_processes() == before
    assert_same(found, puzzles(make_loader([photos, open_source(IMAGES)])))


@NEEDS_DALI
def test_encoded_files_from_a_worker_reach_dalis_decoder(make_loader, files, monkeypatch):
    expected = puzzles(make_loader())
    monkeypatch.setattr("dali_jigsaw.images.decoding.decoded", None)
    assert_same(puzzles(make_loader(Calling(files.__getitem__), **NATIVE)), expected)


def test_a_worker_that_dies_is_an_error_and_one_that_hangs_is_ended(make_loader, way):
    before = worker_processes()
    dying = make_loader(Calling(lambda index: os.kill(os.getpid(), signal.SIGKILL)), **way)
    with pytest.raises(RuntimeError, match="DataLoader worker"):
        list(dying)
    hanging = Calling(lambda index: IMAGES[index] if index < 20 else time.sleep(600))
    with make_loader(hanging, shuffle=False, batch_size=2, **way) as loader:
        next(iter(loader))
    assert worker_processes() == before


def test_a_read_write_file_and_sqlite_serve_each_worker(make_loader, way, tmp_path):
    database = sqlite3.connect(":memory:")
    with open(tmp_path / "raw", "w+b", buffering=0) as raw:
        raw.write(np.stack(IMAGES).tobytes())

        def item(index):
            raw.seek(*database.execute("select ?", [index * IMAGES[0].size]).fetchone())
            time.sleep(0.001)
            return np.frombuffer(raw.read(IMAGES[0].size), np.uint8).reshape(IMAGES[0].shape)

        loader = make_loader(Calling(item), **way)
        assert_same(puzzles(loader), puzzles(make_loader(IMAGES)), loader)
    database.close()


@pytest.mark.slow
def test_a_worker_that_never_lets_go_of_the_gil_is_killed(make_loader, way, tmp_path):
    def item(index):
        if index == 12:
            (tmp_path / "stuck").touch()
            ctypes.PyDLL(None).sleep(40)
            (tmp_path / "woke").touch()
        return IMAGES[index]

    before = worker_processes()
    with make_loader(Calling(item), shuffle=False, batch_size=1, **way) as loader:
        for _ in loader:
            time.sleep(0.2)
            if (tmp_path / "stuck").exists():
                break
    assert worker_processes() == before
    assert not (tmp_path / "woke").exists()


@NEEDS_DALI
def test_a_daemon_runs_the_code_itself(make_loader, monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "_config", {"daemon": True})
    loader = make_loader(Calling(IMAGES.__getitem__), **NATIVE)
    assert_same(puzzles(loader), puzzles(make_loader(IMAGES)))


@pytest.mark.parametrize("cache", [None, "memory"])
@pytest.mark.parametrize("shards", [False, True], ids=["files", "shards"])
@pytest.mark.heavy
def test_map_gives_the_puzzles_of_the_mapped_images(
    make_loader, way, photos, tmp_path, shards, cache
):
    source = open_source(tar_shards(photos, tmp_path, ".tar.gz") if shards else photos)
    mapped = source.map(ImageOps.invert).map(transforms.PILToTensor())
    inverted = [ImageOps.invert(Image.open(path)) for path in sorted(photos.iterdir())]
    plain, loader = make_loader(source, cache=cache), make_loader(mapped, cache=cache, **way)
    list(plain)  # whose cache must not serve the other
    expected = make_loader(inverted)
    for _ in range(2):
        assert_same(puzzles(loader), puzzles(expected), loader)
    assert (mapped.name(3), mapped.targets) == (source.name(3), source.targets)


def test_a_mapped_torchvision_transform_draws_for_each_sample_and_replays(make_loader, way):
    flat = open_source([np.full((60, 60, 3), 100, np.uint8)] * 23)
    source = flat.map(transforms.ColorJitter(brightness=0.9))
    loader, reference = make_loader(source, **way), make_loader(source, batch_size=7)
    epochs = [puzzles(loader) for _ in range(2)]
    for found in epochs:
        assert_same(found, puzzles(reference), loader)
    assert len({tiles.max().item() for found in epochs for tiles, _ in found.values()}) > 30


def test_a_mistake_in_a_mapped_function_is_named_and_the_disk_cache_refuses_one(
    make_loader, photos
):
    source = open_source(photos).map(lambda image: image.shape)
    with pytest.raises(
        UnreadableError, match=r"mapped function raised AttributeError.*fix it there"
    ):
        make_loader(source).peek()
    with pytest.raises(ValueError, match='use cache="memory"'):
        make_loader(source, cache="disk")


@pytest.mark.parametrize("transform", [lambda x: x, transforms.Grayscale(3), v2.Identity()])
def test_a_transform_of_one_argument_is_pointed_to_map(make_loader, transform):
    with pytest.raises((TypeError, ValueError), match=r"\.map\("):
        make_loader(transform=transform).peek()


@pytest.mark.parametrize("draw", [random.random, np.random.rand, lambda: torch.rand(1)])
def test_a_transform_that_draws_globally_works_with_one_warning(make_loader, draw):
    with pytest.warns(UserWarning, match=r"random\(n\).*\.map\(") as caught:
        found = puzzles(make_loader(transform=lambda tiles, _: (draw(), tiles)[1]))
    assert len(caught) == 1
    assert_same(found, puzzles(make_loader()))


TRAINING = """
import os, signal, sys
import dali_jigsaw
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

folder, out, loader, workers, kill_at = sys.argv[1:]
augment = T.Compose([T.RandomRotation(30), T.ColorJitter(0.5), T.RandomHorizontalFlip()])
dali_jigsaw.train(
    ImageFolder(folder, augment), out=out, resume=True, loader=loader, workers=int(workers),
    steps=12, batch_size=4, width=0.03, log_every=1, checkpoint_every=3, device="cpu",
    puzzle={"resize": 52, "crop": 49, "tile": 12},
    on_log=lambda line: line["step"] == int(kill_at) and os.kill(os.getpid(), signal.SIGKILL),
)
"""


@NEEDS_DALI
@pytest.mark.slow
def test_a_killed_run_on_a_random_dataset_ends_the_same_however_it_is_loaded(workplace):
    def train(out, loader, count, kill_at=0):
        words = sys.executable, "-c", TRAINING, "photos", out, loader, str(count), str(kill_at)
        assert subprocess.run(words).returncode == (-signal.SIGKILL if kill_at else 0)
        return torch.load(workplace / out / "last.pt")["model"]

    expected = train("whole", "torch", 0)
    for out, (first, second) in enumerate(
        [(("dali", 3), ("torch", 2)), (("torch", 1), ("dali", 0))]
    ):
        train(str(out), *first, kill_at=8)
        torch.testing.assert_close(train(str(out), *second), expected, rtol=0, atol=0)
