"""Shards, Parquet and lists at URLs, from servers that the tests start on loopback."""

import base64
import shutil
import sys
import traceback

import fsspec
import pytest

from dali_jigsaw import UnreadableError, open_source
from dali_jigsaw.cli import main

from ..support import TINY, assert_same, order, puzzles, write_tar
from ..support.remote import SECRET, bucket, server, surroundings  # noqa: F401
from ..support.shards import IMAGES, save, tar_shards
from ..support.tables import CLASSES, TARGETS, write_parquet

pytestmark = pytest.mark.heavy

boto3 = pytest.importorskip("boto3")
ThreadedMotoServer = pytest.importorskip("moto.server").ThreadedMotoServer

TARS = "shard-{0..5}.tar"


def test_tars_give_the_folders_puzzles_through_delays_and_drops(server, make_loader, way):
    server.delay, server.faults = 0.01, ["drop", 503, "hang up", None] * 2
    loader, reference = make_loader(f"{server.url}/{TARS}", shard_window=2, **way), make_loader()
    for _ in range(2):
        assert_same(puzzles(loader), puzzles(reference), loader)
        server.faults += ["drop", "hang up", 429]
    assert loader.dataset.targets == [index % 3 for index in range(23)]


@pytest.mark.parametrize("ranges", [True, False], ids=["ranges", "no ranges"])
def test_every_kind_of_file(server, photos, files, make_loader, ranges):
    server.ranges, url, expected = ranges, server.url, puzzles(make_loader())
    tar_shards(photos, write_parquet(files, server.folder), ".tar.gz")
    (server.folder / "photos").symlink_to(photos)
    (server.folder / "tars.txt").write_text("".join(f"shard-{n}.tar\n" for n in range(6)))
    (server.folder / "images.txt").write_text("".join(f"photos/{n:03}.jpg 1\n" for n in range(23)))
    sources = [
        f"{url}/{name}" for name in (f"{TARS}.gz", "train-{0,1}.parquet", "tars.txt", "images.txt")
    ]
    for source in [*sources, open_source(f"{url}/images.txt", root=server.folder)]:
        assert_same(puzzles(make_loader(source)), expected)
    assert open_source(sources[1]).targets == TARGETS
    save(server.folder / "a.pt.gz", IMAGES)
    assert_same(puzzles(make_loader(f"{url}/a.pt.gz")), puzzles(make_loader(IMAGES)))


def test_a_server_that_drops_every_long_reply_is_still_read(server, files, make_loader):
    write_tar(server.folder / "all.tar", {f"{n:02}.jpg": file for n, file in enumerate(files)})
    server.most_bytes = 40_000
    assert (server.folder / "all.tar").stat().st_size > 2 * server.most_bytes
    assert_same(puzzles(make_loader(f"{server.url}/all.tar")), puzzles(make_loader()))


def test_shards_are_counted_once_and_read_about_once_an_epoch(server, files, make_loader):
    for number in range(40):
        path = write_tar(server.folder / f"{number}.tar", {f"{n}.jpg": files[0] for n in range(3)})
    options = {"world_size": 2, "shard_window": 2, "batch_size": 3}
    loaders = [make_loader(server.url + "/{0..39}.tar", rank=rank, **options) for rank in (0, 1)]
    assert not server.sent
    assert [len(loader) for loader in loaders] == [20, 20]
    assert server.sent.total() == 40 * path.stat().st_size
    server.sent.clear()
    assert sorted(order(loaders[0]) + order(loaders[1])) == list(range(120))
    assert 40 <= server.sent.total() / path.stat().st_size <= 40 + 2 * 4  # and the read-ahead


def test_a_run_resumes_at_the_url_or_on_a_local_copy(server, make_loader):
    first = make_loader(f"{server.url}/{TARS}")
    epoch = [(batch, first.state_dict()) for batch in first]
    for source in (f"{server.url}/{TARS}", server.folder):
        (second := make_loader(source)).load_state_dict(epoch[1][1])
        assert order(second) == order(batch for batch, _ in epoch[2:])


def test_a_pack_needs_no_counting_and_no_folder_listing(server, workplace, make_loader):
    assert main(["pack", "photos", str(server.folder / "pack"), "--shard-size", "4"]) == 0
    for source in ("pack", "pack/shard-{000000..000002}.tar"):
        loader = make_loader(f"{server.url}/{source}")
        assert (len(loader), loader.dataset.classes, loader.dataset.targets) == (
            3,
            ["cat"],
            [0] * 11,
        )
        assert set(server.sent) == {"pack.json"}
    assert_same(puzzles(loader), puzzles(make_loader("photos")))


@pytest.mark.parametrize("longer", [0, 10240])
def test_a_replaced_shard_is_an_error_even_with_skip(server, make_loader, longer):
    len(loader := make_loader(f"{server.url}/{TARS}", on_error="skip"))
    data = (shard := server.folder / "shard-2.tar").read_bytes()
    shard.write_bytes(data[:1700] + b"other" + data[1705:] + bytes(longer))
    with pytest.raises(UnreadableError, match=r"shard-2\.tar has changed"):
        list(loader)


def test_a_missing_object_is_one_line_or_a_skipped_shard(server, make_loader):
    for name in ("shard-{0..6}.tar", "shard-6.tar", "shard-6.parquet", "shard-6.txt"):
        with pytest.raises(FileNotFoundError, match=r"^There is no \w+ http.*shard-6\.[^\n]*$"):
            len(make_loader(f"{server.url}/{name}"))
    with pytest.warns(UserWarning, match=r"shard-6\.tar"):
        assert len(order(make_loader(server.url + "/shard-{0..6}.tar", on_error="skip"))) == 23


@pytest.mark.parametrize("place", ["query", "password", "header"])
def test_credentials_are_used_and_never_shown_or_saved(
    server, workplace, capsys, monkeypatch, place
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(workplace / "cache"))
    url, server.secret, flags = f"{server.url}/{TARS}", SECRET, [*TINY, "--loader", "torch"]
    if place == "query":
        url += f"?signature={SECRET}"
    elif place == "password":
        url = url.replace("://", f"://me:{SECRET}@")
        server.secret = base64.b64encode(f"me:{SECRET}".encode()).decode()
    else:
        flags += ["--storage-options", f'{{"headers": {{"Authorization": "Bearer {SECRET}"}}}}']
    shutil.copytree(server.folder, server.folder / "more")
    val = url.replace("/shard-", "/more/shard-")
    assert main(["train", url, "--val", val, *flags, "--steps", "1", "--out", "run"]) == 0
    assert main(["train", "--resume", "--steps", "2", "--out", "run"]) == 1
    assert (
        main(["train", url, "--val", val, *flags, "--resume", "--steps", "2", "--out", "run"]) == 0
    )
    assert main(["check", url.replace("0..5", "0..6"), *flags[len(TINY) + 2 :]]) == 1
    said = "".join(capsys.readouterr())
    assert "credentials for" in said and SECRET not in said
    written = [p for name in ("run", "cache") for p in (workplace / name).rglob("*") if p.is_file()]
    assert written and not any(SECRET.encode() in path.read_bytes() for path in written)


@pytest.mark.parametrize("fault", [400, 403, 500, "hang up"])
def test_no_traceback_holds_a_credential(server, make_loader, fault):
    server.faults = [fault] * 999
    url = f"{server.url}/shard-0.tar?token={SECRET}".replace("://", f"://me:{SECRET}@")
    with pytest.raises(UnreadableError, match=r"http://127\.0\.0\.1") as caught:
        len(make_loader(url))
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_signed_urls_in_a_list_are_read_and_not_shown(server, photos, tmp_path, capsys):
    (server.folder / "a.jpg").symlink_to(photos / "000.jpg")
    server.secret, url = SECRET, f"{server.url}/a.jpg?user=a@b.c&token={SECRET}"
    (tmp_path / "list.txt").write_text(f"{photos}/000.jpg dog\n{url} cat\n")
    source = open_source(tmp_path / "list.txt")
    assert (source.read(1), source.name(1)) == (source.read(0), f"{server.url}/a.jpg")
    assert source.targets == [1, 0]
    assert main(["pack", str(photos), url]) == main(["check", f"pipe:curl {url}"]) == 1
    with pytest.raises(SystemExit):
        main(["export", url, url])
    assert SECRET not in "".join(capsys.readouterr())


def test_s3(bucket, make_loader):
    expected = puzzles(make_loader())
    for url in ("tars", "tars/", "tars/*.tar", f"tars/{TARS}", "table", "*/*.parquet"):
        source = open_source(f"s3://data/{url}", storage_options=bucket)
        assert_same(puzzles(make_loader(source, num_workers=int(url == "tars"))), expected)
    assert (source.classes, source.targets) == (CLASSES, TARGETS)
    assert SECRET not in repr(source.parts)
    for url in ("data/nothing", "data/tars/shard-6.tar", "nobucket/tars"):
        with pytest.raises(FileNotFoundError, match=f"s3://{url}"):
            len(make_loader(open_source(f"s3://{url}", storage_options=bucket)))
    for url in ("tars", f"tars/{TARS}"):
        with pytest.raises(UnreadableError, match=r"^The credentials for s3://data/tars[^\n]*$"):
            options = {"endpoint_url": bucket["endpoint_url"]}
            len(
                make_loader(
                    open_source(f"s3://data/{url}", storage_options=options), on_error="skip"
                )
            )


def test_keys_in_an_s3_url_are_refused_unseen():
    with pytest.raises(ValueError, match=r"s3://data/a\.tar has credentials") as caught:
        open_source(f"s3://me:{SECRET}/x@data/a.tar")
    assert SECRET not in str(caught.value)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    assert "gs" not in fsspec.registry
    with pytest.raises(ImportError, match=r"^Reading gs://data/a\.tar.*gcsfs.*\[gcs\]\.$"):
        open_source("gs://data/a.tar")
