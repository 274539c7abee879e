"""No command overwrites another job's work, another tool's files, or the data."""

import errno
import os
import shutil
import stat

import pytest

from dali_jigsaw import open_source
from dali_jigsaw.cli import main
from dali_jigsaw.operator.build import build_once
from dali_jigsaw.storage.locks import locked
from dali_jigsaw.training import start

from ..support import TINY, encode, picture, snapshot
from ..support.runs import fit, load


def run(*words):
    return main(list(map(str, words)))


@pytest.mark.parametrize("steps_before", [0, 1])
@pytest.mark.heavy
def test_a_job_that_opens_slowly_leaves_what_another_did_meanwhile(
    photos, tmp_path, monkeypatch, steps_before
):
    def slowly(*arguments, real=start.open_sources):
        monkeypatch.undo()
        fit(photos, tmp_path, steps=3)
        return real(*arguments)

    if steps_before:
        fit(photos, tmp_path, steps=steps_before)
    monkeypatch.setattr(start, "open_sources", slowly)
    with pytest.raises(FileExistsError, match="Another job has written"):
        fit(photos, tmp_path, steps=2)
    assert load(tmp_path)["step"] == 3


@pytest.mark.parametrize(
    "files",
    [
        {"metrics.jsonl": '{"step": 1, "loss": 2}\n'},
        {"metrics.jsonl": "step,loss\n1,2\n"},
        {"metrics.jsonl": "", "settings.json": '{"lr": 1}'},
        {"curves.png": "a picture"},
        {"trunk-5.pt": "weights"},
    ],
    ids=str,
)
def test_another_tools_files_are_refused_and_left(photos, tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    before = snapshot(tmp_path)
    with pytest.raises(FileExistsError, match="belongs to no run of ours"):
        fit(photos, tmp_path, steps=1)
    assert snapshot(tmp_path) == before


def test_a_run_whose_checkpoint_was_moved_is_not_started_over(photos, tmp_path):
    fit(photos, tmp_path, steps=1)
    (tmp_path / "last.pt").rename(tmp_path / "final.pt")
    with pytest.raises(FileExistsError, match="is gone; put it back"):
        fit(photos, tmp_path, steps=1)


@pytest.mark.heavy
def test_permissions_and_other_tools_half_files_stay(photos, tmp_path):
    (tmp_path / ".x.partial").touch()
    fit(photos, tmp_path, steps=1)
    names = "last.pt", "metrics.jsonl", "settings.json", "curves.png"
    for name in names:
        (tmp_path / name).chmod(0o600)
    fit(photos, tmp_path, steps=2)
    assert {stat.S_IMODE((tmp_path / n).stat().st_mode) for n in (*names, "previous.pt")} == {0o600}
    assert (tmp_path / ".x.partial").exists()


def test_output_may_be_beside_the_data_and_never_among_it(workplace, capsys):
    picture(0).save("curves.png")
    (workplace / "list.json").write_text('["photos/cat/000.jpg", "curves.png"]')
    os.link("list.json", "copy.json")
    before, train = snapshot(workplace), ("--steps", 1, *TINY)
    for words in [
        ("check", "list.json", "--json", "list.json"),
        ("check", "photos/cat/001.jpg", "copy.json", "--json", "photos/../copy.json"),
        ("preview", "list.json", "--out", "curves.png"),
        ("preview", "photos/**/*.{jpg,png}", "--out", "photos/cat/new.png"),
        ("train", "photos/*/*", "--out", "photos/run", *train),
        ("train", "photos/cat/000.jpg", "--val", "**/*.png", "--out", "run", *train),
        ("pack", "photos/*/*", "photos/pack"),
    ]:
        assert run(*words) == 1
        assert "choose another place" in capsys.readouterr().err, words
    assert snapshot(workplace) == before
    assert run("check", "list.json", "--json", "report.json") == 0
    assert run("preview", "photos/cat/*.jpg", "--out", "photos/cat/new.png") == 0


def test_packing_again_takes_in_corrected_labels_and_changed_or_mended_files(
    photos, tmp_path, capsys
):
    data = shutil.copytree(photos, tmp_path / "data")
    labels, sound = [n % 2 for n in range(23)], (data / "012.jpg").read_bytes()

    def pack():
        (data / "list.txt").write_text("".join(f"{n:03}.jpg {x}\n" for n, x in enumerate(labels)))
        flags = "--shard-size", 5, "--on-error", "skip"
        assert run("pack", data / "list.txt", tmp_path / "pack", *flags) == 0
        return int(capsys.readouterr().out.split()[1]), open_source(tmp_path / "pack")

    (data / "012.jpg").write_bytes(b"broken")
    assert [(written, len(packed)) for written, packed in (pack(), pack())] == [(5, 22), (0, 22)]
    (data / "012.jpg").write_bytes(sound)
    (data / "017.jpg").write_bytes(encode(picture(99)))
    labels[1] = 0
    written, packed = pack()
    assert (written, packed.targets) == (3, labels)
    expected = [(data / f"{n:03}.jpg").read_bytes() for n in range(23)]
    (data / "003.jpg").unlink()  # whose only copy is now the pack's
    _, packed = pack()
    assert [bytes(packed.read(n)) for n in range(23)] == expected


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, 524])
@pytest.mark.heavy
def test_work_goes_on_where_there_are_no_locks(photos, tmp_path, monkeypatch, number):
    def refuse(*arguments):
        raise OSError(number, "no locks")

    monkeypatch.setattr("fcntl.flock", refuse)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for steps in (1, 2):
        fit(photos, tmp_path / "run", steps=steps, cache="disk")
    assert load(tmp_path / "run")["step"] == 2
    assert run("pack", photos, tmp_path / "pack") == 0
    assert build_once("thing", ".so", [], lambda path: b"built").is_relative_to(tmp_path)


def test_a_held_lock_is_waited_for_no_longer_than_asked(tmp_path):
    with locked(tmp_path / "a", 0) as first, locked(tmp_path / "a", 0.01) as second:
        assert (first, second) == (True, False)
    with locked(tmp_path / "a", 0) as third:
        assert third
