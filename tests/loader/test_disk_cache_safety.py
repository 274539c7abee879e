"""The disk cache is private, is never fooled, and leaves room for everything else."""

import os
import shutil
import stat
from unittest import mock

import numpy as np
import pytest

from dali_jigsaw.reading import cache_folder
from dali_jigsaw.reading.cache_folder import CacheFolder
from dali_jigsaw.sources.shards.store import ShardStore

from ..support import NEEDS_DALI, WAYS, assert_same, picture, puzzles
from ..support.disk_cache import cached, each_reader, entries, folder  # noqa: F401
from ..support.shards import tar_shards


@each_reader
def test_nobody_else_can_open_it(cached, entries, reader):
    list(cached(**reader))
    assert stat.S_IMODE(entries()[0].parents[1].stat().st_mode) == 0o700


def test_a_folder_that_another_user_owns_is_not_read(cached, tmp_path, monkeypatch, entries):
    list(cached())
    entries()[0].parents[1].rename(tmp_path / "cache" / "images-v3-54321")
    monkeypatch.setattr(cache_folder, "_USER", 54321)
    monkeypatch.setattr("dali_jigsaw.reading.cache_entry.check", None)
    with pytest.warns(UserWarning, match="is another user's"):
        assert len(puzzles(cached())) == 23


def test_files_of_one_size_and_time_are_told_apart_by_inode(
    cached, make_loader, tmp_path, monkeypatch
):
    monkeypatch.setattr("dali_jigsaw.reading.bulk.stamp_of", lambda path: (1, 1, 1))
    for seed, name in enumerate("ab"):
        (tmp_path / name).mkdir()
        picture(seed).save(tmp_path / name / "0.bmp")
    list(cached(tmp_path / "a"))
    (tmp_path / "a").rename(tmp_path / "c")
    (tmp_path / "b").rename(tmp_path / "a")
    assert_same(puzzles(cached(tmp_path / "a")), puzzles(make_loader(tmp_path / "a")))


@each_reader
def test_a_changed_file_overwrites_its_entry(cached, folder, entries, reader):
    list(cached(folder, **reader))
    before = entries()
    for path in folder.iterdir():
        path.chmod(0o600)
    list(cached(folder, **reader))
    assert entries() == before


@NEEDS_DALI
def test_both_readers_name_a_long_path_alike(cached, photos, tmp_path, entries):
    deep = shutil.copytree(photos, tmp_path / ("a" * 200) / ("b" * 200))
    for reader in ({}, WAYS["native"]):
        list(cached(deep, **reader))
        assert len(entries()) == 23


def test_half_of_the_free_inodes_are_left(cached, monkeypatch, entries):
    def statvfs(path, real=os.statvfs):
        sizes = {name: getattr(real(path), name) for name in dir(real(path)) if name[:2] == "f_"}
        return mock.Mock(**sizes | {"f_files": 99, "f_favail": 20 - len(entries())})

    monkeypatch.setattr(os, "statvfs", statvfs)
    with pytest.warns(UserWarning, match="inodes"):
        list(cached())
    assert len(entries()) == 10


@pytest.mark.filterwarnings("ignore:The cache in")
@each_reader
def test_torn_entries_load_each_shard_once_and_are_mended_past_the_budget(
    cached, make_loader, photos, tmp_path, entries, monkeypatch, reader
):
    (tmp_path / "tars").mkdir()
    data, loads = tar_shards(photos, tmp_path / "tars", ".tar.gz"), []
    with cached(data, **reader) as loader:
        list(loader)
    whole = {path: path.read_bytes() for path in entries()}
    for path, content in whole.items():
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    load = ShardStore.load_shard
    monkeypatch.setattr(ShardStore, "load_shard", lambda s, n: loads.append(n) or load(s, n))
    with cached(data, cache_bytes=1, **reader) as loader:
        assert_same(puzzles(loader), puzzles(make_loader()))
    assert len(set(loads)) == 6 and len(loads) <= 8
    assert {path: path.read_bytes() for path in entries()} == whole


def test_a_writer_that_dies_keeps_no_room(tmp_path):
    (cache := CacheFolder(tmp_path)).make_private()
    costs = np.array([[4096, 1]] * 2)
    with pytest.raises(KeyboardInterrupt):
        cache.add(costs, 8192, mock.Mock(side_effect=KeyboardInterrupt))
    assert cache.add(costs, 8192, lambda fits: fits)


@pytest.mark.filterwarnings("error")
def test_purged_entries_give_their_room_back(cached, entries):
    with cached() as loader:
        list(loader)
    room = sum(cache_folder.room_for(path.stat().st_size) for path in entries())
    for path in entries():
        path.unlink()
    list(cached(cache_bytes=room + room // 2))
    assert len(entries()) == 23


def test_a_full_cache_whose_entries_are_deleted_fills_again(cached, entries, monkeypatch):
    """Batches far smaller than the budget, whose writers do not take turns."""
    monkeypatch.setattr(cache_folder, "_MOST_WRITERS", 2)
    list(cached())
    room = sum(cache_folder.room_for(path.stat().st_size) for path in entries())
    for path in entries():
        path.unlink()
    list(cached(cache_bytes=room, batch_size=1))
    assert len(entries()) == 23


def test_counting_survives_a_clear(cached, tmp_path, monkeypatch):
    list(cached())
    listed = list(cache_folder._entries((cache := CacheFolder(tmp_path / "cache")).images))
    cache.clear()
    monkeypatch.setattr(cache_folder, "_entries", lambda folder: listed)
    assert cache.count() == (0, 0)
