import dataclasses
import errno
import os
import shutil
import signal
import struct
import warnings

import numpy as np
import pytest
from PIL import Image, ImageOps

from dali_jigsaw import open_source
from dali_jigsaw.cli import main
from dali_jigsaw.reading.bulk import PythonBulkReader
from dali_jigsaw.reading.cache_folder import CacheFolder
from dali_jigsaw.reading.fetcher import Fetcher

from ..support import (
    NEEDS_DALI,
    SMALL,
    WAYS,
    assert_same,
    encode,
    picture,
    puzzles,
    snapshot,
    wait_for,
    write_photos,
)
from ..support.disk_cache import IN_PROCESS, cached, each_reader, entries, folder, write_parquet  # noqa: F401
from ..support.runs import arguments, assert_same_run, logged, start
from ..support.servers import serving
from ..support.shards import tar_shards


@pytest.fixture
def forbid_reading(monkeypatch):
    def refuse(*arguments):
        raise AssertionError("a sample was read")

    return lambda: monkeypatch.setattr(Fetcher, "fetch_files", refuse)


def test_a_later_run_on_any_backend_reads_no_sample(cached, make_loader, way, forbid_reading):
    reference = make_loader()
    expected = [puzzles(reference) for _ in range(2)]
    with cached(**way) as loader:
        assert_same(puzzles(loader), expected[0], loader)
    forbid_reading()
    for loader in (cached(**way), cached()):
        for epoch in expected:
            assert_same(puzzles(loader), epoch, loader)


@each_reader
def test_an_entry_is_the_documented_bytes_of_pillows_upright_image(
    cached, tmp_path, entries, reader
):
    (data := tmp_path / "turned").mkdir()
    expected = set()
    for turn in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = turn
        picture(turn, 71, 93).save(data / f"{turn}.jpg", exif=exif)
        image = ImageOps.exif_transpose(Image.open(data / f"{turn}.jpg"))
        size = (68, 52) if turn < 5 else (52, 68)
        expected.add((size[::-1], image.resize(size, Image.Resampling.BILINEAR).tobytes()))
    list(cached(data, **reader))
    found = set()
    for path in entries():
        content, first, second = path.read_bytes(), 0, 0
        *sums, _, height, width = struct.unpack_from("<3Q2I", content)
        for (word,) in struct.iter_unpack("<I", content[64:]):
            first += word
            second += first
        assert sums == [first, second]
        found.add(((height, width), content[64:][: 3 * height * width]))
    assert found == expected


def test_entries_go_by_sample_and_by_all_that_changes_pixels(cached, folder, tmp_path, entries):
    list(cached(folder))
    (tmp_path / "link").symlink_to(folder)
    (tmp_path / "list.txt").write_text("link/003.jpg\ndata/004.jpg\n")
    list(cached(tmp_path / "list.txt"))
    assert len(entries()) == 23
    list(cached(open_source(folder, draft=True)))
    list(cached(folder, puzzle=dataclasses.replace(SMALL, resize=53)))
    assert len(entries()) == 3 * 23


@each_reader
def test_a_file_of_the_same_size_and_date_is_noticed(cached, make_loader, tmp_path, reader):
    (data := tmp_path / "bitmaps").mkdir()
    for seed in range(2):
        picture(seed).save(data / "a.bmp")
        os.utime(data / "a.bmp", (1, 1))
        assert_same(puzzles(cached(data, **reader)), puzzles(make_loader(data)))


DAMAGE = [
    lambda content, other: b"",
    lambda content, other: content[:30],
    lambda content, other: content[:-64],
    lambda content, other: content + bytes(64),
    lambda content, other: bytes(len(content)),
    lambda content, other: content[:4096] + bytes(len(content) - 4096),
    lambda content, other: content[:999] + bytes([content[999] ^ 1]) + content[1000:],
    lambda content, other: content[:64] + content[128:192] + content[64:128] + content[192:],
    lambda content, other: content[:24] + b"\xff" * 8 + content[32:],
    lambda content, other: other,
]


@each_reader
@pytest.mark.parametrize("shards", [False, True], ids=["files", "shards"])
def test_damaged_entries_are_decoded_again_and_mended(
    cached, make_loader, photos, tmp_path, entries, reader, shards
):
    (tmp_path / "tars").mkdir()
    data = tar_shards(photos, tmp_path / "tars", ".tar.gz") if shards else photos
    with cached(data, **reader) as loader:
        list(loader)
    whole = {path: path.read_bytes() for path in entries()}
    for path, damage in zip(whole, DAMAGE, strict=False):
        path.write_bytes(damage(whole[path], whole[entries()[-1]]))
    with cached(data, **reader) as loader:
        assert_same(puzzles(loader), puzzles(make_loader()))
    assert {path: path.read_bytes() for path in entries()} == whole


def test_the_budget_holds_over_runs_with_one_warning(cached, make_loader, way, tmp_path):
    for _ in range(2):
        loader, reference = cached(cache_bytes=90_000, **way), make_loader()
        with (
            pytest.warns(UserWarning, match="reached cache_bytes.*--clear --cache-dir /") as caught,
            loader,
        ):
            for _ in range(2):
                assert_same(puzzles(loader), puzzles(reference), loader)
        assert len(caught) == 1
        sizes = [path.stat().st_size for path in (tmp_path / "cache").rglob("*") if path.is_file()]
        assert 50_000 < sum(sizes) <= 90_000


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_folder_that_takes_no_more_costs_one_warning(
    cached, make_loader, photos, monkeypatch, entries, number
):
    def refusing(path, flags, *more, real=os.open, **keywords):
        if (
            "images-v3" in str(path)
            and flags & os.O_CREAT
            and (number == errno.EROFS or "total" not in str(path))
        ):
            raise OSError(number, os.strerror(number))
        return real(path, flags, *more, **keywords)

    list(cached(sorted(photos.iterdir())[:5]))
    monkeypatch.setattr(os, "open", refusing)
    with pytest.warns(UserWarning, match=os.strerror(number)) as caught:
        assert_same(puzzles(cached()), puzzles(make_loader()))
    assert (len(caught), len(entries())) == (1, 5)


def test_runs_that_fill_it_at_once_count_each_image_once(
    cached, make_loader, way, tmp_path, entries
):
    loaders, expected = [cached(**way) for _ in range(3)], puzzles(make_loader())
    for loader, batches in zip(loaders, zip(*zip(*loaders, strict=True), strict=True), strict=True):
        assert_same(puzzles(batches), expected, loader)
    room = sum(-(-path.stat().st_size // 4096) * 4096 for path in entries())
    (total,) = tmp_path.glob("cache/*/total")
    # Two that write one image in the same instant may both count it.
    wait_for(lambda: room <= int(total.read_text().split()[0]) < 2 * room)
    assert CacheFolder(tmp_path / "cache").count() == (23, room)


@pytest.mark.parametrize("name", ["shard-{0..5}.tar", "train-{0,1}.parquet", "images.txt"])
@pytest.mark.heavy
def test_a_second_run_downloads_no_image(
    cached, make_loader, way, photos, files, tmp_path, name, monkeypatch
):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    served = tar_shards(photos, write_parquet(files, tmp_path / "served"), ".tar")
    shutil.copytree(photos, served / "photos")
    (served / "images.txt").write_text("".join(f"photos/{n:03}.jpg\n" for n in range(23)))
    with serving(served) as server:
        with cached(f"{server.url}/{name}", **way) as loader:
            list(loader)
        source = open_source(f"{server.url}/{name}")
        stat = PythonBulkReader(0, None).stat
        source.parts[0].store.identify(np.arange(23), stat)  # reads a Parquet file's footer
        server.sent.clear()
        loader = cached(source, **way)
        assert_same(puzzles(loader), puzzles(make_loader()), loader)
        assert not server.sent
        if name == "images.txt":
            (served / "photos/000.jpg").write_bytes(files[1])
            loader = cached(source, **way)
            assert_same(puzzles(loader), puzzles(make_loader(served / "photos")), loader)


@pytest.mark.parametrize("cell", [str, lambda path: {"bytes": None, "path": str(path)}])
def test_a_file_that_a_table_names_is_watched(cached, make_loader, folder, tmp_path, cell):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    datasets = pytest.importorskip("datasets")
    paths = sorted(folder.iterdir())
    kind = pa.string() if cell is str else datasets.Image().pa_type
    pq.write_table(pa.table({"image": pa.array(map(cell, paths), kind)}), tmp_path / "a.parquet")
    dataset = datasets.Dataset.from_dict({"image": list(map(str, paths))})
    for seed in (50, 51):
        paths[3].write_bytes(encode(picture(seed)))
        for source in (tmp_path / "a.parquet", dataset.cast_column("image", datasets.Image())):
            assert_same(puzzles(cached(source)), puzzles(make_loader(folder)))


def test_what_cannot_be_cached_is_refused_up_front(make_loader, cached, folder):
    before = snapshot(folder)
    with pytest.raises(ValueError, match='use cache="memory"'):
        cached([np.zeros((9, 9), np.uint8)])
    with pytest.raises(ValueError, match="inside the data set"):
        make_loader(folder, cache="disk", cache_dir=folder / "cache")
    with pytest.raises(ValueError, match="URL"):
        make_loader(cache="disk", cache_dir="s3://bucket/cache")
    assert snapshot(folder) == before


@NEEDS_DALI
def test_a_jpeg_that_dali_fails_on_is_named_and_the_rest_are_cached(cached, folder, entries):
    content = (folder / "001.jpg").read_bytes()
    at = content.index(b"\xff\xc4") + 5
    (folder / "001.jpg").write_bytes(content[:at] + b"\xff" * 16 + content[at + 16 :])
    with warnings.catch_warnings(record=True):
        loader = cached(folder, on_error="skip", **WAYS["native"])
        assert len(puzzles(loader)) == len(entries()) == 22
    assert list(loader.skipped) == [str(folder / "001.jpg")]


def test_the_command_fills_reports_and_clears_only_what_is_ours(
    cached, photos, tmp_path, entries, capsys, forbid_reading
):
    def run(*words):
        status = main(["cache", "--cache-dir", str(tmp_path / "cache"), *map(str, words)])
        return status, "".join(capsys.readouterr())

    assert "holds 0 images" in run()[1] and not (tmp_path / "cache").exists()
    status, said = run(photos, "--resize", 52, "--cache-bytes", 50_000)
    assert status == 1 and "reached cache_bytes" in said
    assert "holds 23 images" in run(photos, "--resize", 52)[1]
    forbid_reading()
    assert len(puzzles(cached())) == 23
    others = [entries()[0].with_name("notes.txt"), tmp_path / "cache/operators/a.so"]
    old = tmp_path / "cache/images-v0/ab" / ("ab" * 16)
    for path in (*others, old):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert "older version left 1 more" in run()[1]
    assert "Removed 24 images" in run("--clear")[1]
    assert all(path.exists() for path in others) and entries() == others[:1]


@pytest.mark.slow
@pytest.mark.parametrize("loader", ["torch", pytest.param("dali", marks=NEEDS_DALI)])
def test_a_run_killed_while_it_fills_the_cache_ends_as_an_uncached_one(tmp_path, entries, loader):
    data, out = write_photos(tmp_path / "many", 1500), tmp_path / "run"
    words = (
        "--epochs",
        2,
        "--batch-size",
        10,
        "--checkpoint-every",
        3,
        "--loader",
        loader,
        "--resume",
    )
    with_cache = arguments(data, out, *words, "--cache", "disk", "--cache-dir", tmp_path / "cache")
    with start(with_cache) as process:
        wait_for(lambda: logged(out) >= 7)
        os.killpg(process.pid, signal.SIGKILL)
    assert 0 < len(entries()) < 1500
    assert main(with_cache) == main(arguments(data, tmp_path / "plain", *words)) == 0
    assert len(entries()) == 2 * 1500  # with the held-out copies
    assert_same_run(out, tmp_path / "plain")
