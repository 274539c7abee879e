"""What is asked of a server, and what is shown of a URL. The servers are the tests' own."""

import json
from unittest import mock

import pytest

from dali_jigsaw import JigsawLoader, UnreadableError, load_trunk, open_source
from dali_jigsaw.cli import main
from dali_jigsaw.storage import retries

from ..support import TINY, order, write_tar
from ..support.remote import SECRET, bucket, server, surroundings  # noqa: F401


@pytest.mark.parametrize("as_file", [True, False])
def test_a_relative_name_is_literal_or_else_quoted_already(server, as_file):
    names = ["a%20b.jpg", "a b.jpg", "100%.jpg", "a?b.jpg", "é #1.jpg", "my photo.jpg"]
    for name in names:
        (server.folder / name).write_text(name)
    listed = [*names[:-1], "my%20photo.jpg"]
    (server.folder / "list.txt").write_text("\n".join(listed))
    source = open_source(f"{server.url}/list.txt" if as_file else listed, root=server.url)
    assert [source.read(index).decode() for index in range(6)] == names


def test_a_full_url_and_a_redirect_are_sent_as_they_are(server, files):
    (server.folder / "a b.jpg").write_bytes(files[0])
    path = "/a%20b.jpg?sig=a%2Fb%3D%7E&at=1%3A2"
    source = open_source([server.url + path])
    server.faults = [{"Location": path + "%2F"}]
    assert source.read(0) == files[0]
    assert server.asked[-2:] == [path, path + "%2F"]


def test_http_proxy_is_used(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "")
    assert len(open_source(f"{server.url}/shard-0.tar")) > 0
    assert f"{server.url}/shard-0.tar" in server.asked  # a proxy is asked for the whole URL


def test_retry_after_is_waited_for(server, files, monkeypatch):
    (server.folder / "a.jpg").write_bytes(files[0])
    source = open_source([f"{server.url}/a.jpg"])
    monkeypatch.setattr(retries, "time", clock := mock.Mock())
    server.faults = [{"Retry-After": "7"}, {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}]
    assert source.read(0) == files[0]
    assert clock.sleep.call_args_list == [mock.call(7), mock.call(60)]


@pytest.mark.parametrize("link", ["{}", "./{}", f"{{}}?token={SECRET}"])
@pytest.mark.parametrize(
    ("pattern", "on_disk"), [("", "**/*.tar"), ("**/*.tar",) * 2, ("*/*.tar",) * 2, ("s*.tar",) * 2]
)
def test_a_web_servers_folders_are_searched_as_a_disks(server, link, pattern, on_disk):
    (server.folder / "x y" / "z").mkdir(parents=True)
    for name in ("x y/0.tar", "x y/z/0.tar"):
        write_tar(server.folder / name, {"0.jpg": name.encode()})
    server.link, server.secret = link, SECRET
    found = open_source(f"{server.url}/{pattern}?token={SECRET}")
    expected = open_source(sorted(server.folder.glob(on_disk)))
    assert len(found) == len(expected) and found.read(len(found) - 1) == expected.read(
        len(found) - 1
    )


@pytest.mark.parametrize("status", [400, 401, 403, 451])
def test_one_refused_image_is_a_bad_sample_and_all_are_the_credentials(
    server, photos, make_loader, status
):
    (server.folder / "photos").symlink_to(photos)
    urls = [f"{server.url}/photos/{n:03}.jpg" for n in range(23)]
    server.refused = {"000.jpg": status}
    loader = make_loader(urls, on_error="skip")
    with pytest.warns(UserWarning, match=f"000.jpg: the server answers {status}"):
        assert sorted(order(loader)) == list(range(1, 23))
    server.refused = {path.name: status for path in photos.iterdir()}
    with pytest.raises(UnreadableError, match="too many to skip"), pytest.warns(UserWarning):
        list(loader), list(loader)
    with pytest.raises(UnreadableError, match=f"answers {status}"):
        open_source(urls)


@pytest.mark.heavy
def test_a_pattern_on_s3_lists_only_what_it_needs(bucket, monkeypatch):
    import s3fs

    listed, call = [], s3fs.S3FileSystem._iterdir

    async def noting(self, *given, **options):
        async for entry in call(self, *given, **options):
            listed.append(entry["name"])
            yield entry

    monkeypatch.setattr(s3fs.S3FileSystem, "_iterdir", noting)
    assert len(open_source("s3://data/tar*/*.tar", storage_options=bucket)) == 23
    assert listed and not any("parquet" in name for name in listed)


@pytest.mark.heavy
def test_an_expired_token_is_not_retried(server):
    server.refused = {"a.tar": 400, "data": 400}
    options = {"endpoint_url": server.url, "key": "me", "secret": SECRET, "token": "old"}
    with pytest.raises(UnreadableError, match=r"credentials .* expired"):
        len(open_source("s3://data/a.tar", storage_options=options))
    assert len(server.asked) < 10


@pytest.mark.parametrize("password", ["a", "a@", "a/", "a::", "a@b/"])
def test_no_command_prints_a_credential(server, workplace, capsys, password):
    url = f"{server.url}/x?sig={SECRET}".replace("://", f"://me:{password}{SECRET}@")
    for name, content in {
        "list.json": {"data": [url]},
        "key.json": {url: 1},
        "rows.json": [{url: 1}],
    }.items():
        (workplace / name).write_text(json.dumps(content))
    for words in [
        ["train", "photos", "--permutations", url, *TINY],
        *(["train", "--config", name] for name in (url, "list.json", "key.json")),
        *([name, url] for name in ("export", "permutations")),
        ["check", "rows.json"],
        ["check", "photos/none.txt", "--json", url],
        ["probe", url, "photos"],
        ["train", f"--steps={url}"],
        ["train", "--storage-option", json.dumps({"secret": SECRET})],
    ]:
        with pytest.raises(SystemExit) as caught:
            raise SystemExit(main(words))
        said = "".join(capsys.readouterr())
        assert caught.value.code and said and SECRET not in said, words
    for use in (load_trunk, lambda url: JigsawLoader("photos", batch_size=1, permutations=url)):
        with pytest.raises(FileNotFoundError) as caught:
            use(url)
        assert SECRET not in str(caught.value)


def test_a_password_may_hold_two_colons(server):
    url = f"{server.url}/shard-0.tar".replace("://", "://me:a::b@")
    assert open_source(f"{url}::{url}").name(0).startswith(f"{server.url}/shard-0.tar")


def test_a_files_name_cannot_steer_the_terminal(workplace, capsys):
    (workplace / "photos").rename(folder := "\x1b[31mred")
    assert main(["train", folder, "--steps", "1", "--out", "\x1b]0;run", *TINY]) == 0
    said = "".join(capsys.readouterr())
    assert "\x1b" not in said and r"\x1b[31mred" in said
