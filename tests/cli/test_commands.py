import json
import sys
import tarfile
from unittest import mock

import numpy as np
import pytest

from dali_jigsaw import Permutations
from dali_jigsaw.cli import main
from dali_jigsaw.comparison import doctor
from dali_jigsaw.preparation import pack

from ..support import (
    NEEDS_DALI,
    assert_same,
    encode,
    picture,
    puzzles,
    snapshot,
    write_photos,
    write_tar,
)
from ..support.runs import run


@pytest.fixture
def labelled(tmp_path):
    write_photos(tmp_path / "data" / "cat", 6)
    write_photos(tmp_path / "data" / "dög", 5, first=6)
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train nowhere", "no folder or file"),
        ("train empty", "no images or shards"),
        ("train data --tile 90", "does not fit"),
        ("train data --batch-size 0", "batch_size=0"),
        ("train data --permutations gone.npy", "no permutation file"),
        ("train data --device cuda:99", "GPU"),
        ("train data --out data/run", "inside the data set"),
        ("train data --val nowhere", "no folder or file"),
        ("pack data data/packed", "inside the data set"),
        ("pack data .", "not empty"),
        ("export data/cat/000.jpg", "damaged"),
        ("probe nowhere data", "no file"),
        ("preview data --indices 99", "from 0 to 10"),
        ("permutations 25 --grid 2", "from 1 to 24"),
        ("compare data --hw-decoder-load 2", "hw_decoder_load=2"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing(labelled, monkeypatch, capsys, words, message):
    monkeypatch.chdir(labelled.parent)
    (labelled.parent / "empty").mkdir()
    before = snapshot(labelled.parent)
    assert run(*words.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("dali-jigsaw: error: ") and message in line
    assert snapshot(labelled.parent) == before


def test_permutations_makes_describes_and_keeps(tmp_path, capsys):
    assert run("permutations", 100, "--method", "max-min", "--out", tmp_path / "set.csv") == 0
    assert run("permutations", tmp_path / "set.csv", "--out", tmp_path / "set.npy") == 0
    assert capsys.readouterr().out.count("mean 8.08, least 7") == 2
    assert run("permutations", 5, "--out", tmp_path / "set.npy") == 1
    assert np.array_equal(
        np.load(tmp_path / "set.npy"), Permutations.generate(100, method="max-min")
    )


def test_check_reports_bad_files_formats_and_sizes(labelled, tmp_path, capsys):
    assert run("check", labelled) == 0
    (labelled / "cat" / "\x1b[2J.jpg").write_bytes(b"")
    (labelled / "cat" / "a.heic").write_bytes(b"")
    (labelled / "cat" / "b.jpg").write_bytes(encode(picture(0, 400, 500), "PNG"))
    assert run("check", labelled, "--json", tmp_path / "report.json") == 1
    report, output = json.loads((tmp_path / "report.json").read_text()), capsys.readouterr().out
    assert report["formats"] == {"JPEG RGB": 10, "JPEG L": 1, "PNG RGB": 1}
    assert "\\x1b[2J.jpg: the file is empty" in output and "\x1b" not in output
    assert "Largest: 500×400" in output and "a.heic" in output


def test_check_reads_compressed_shards(tmp_path, capsys):
    for number in range(3):
        write_tar(
            tmp_path / f"{number}.tgz",
            {"a.jpg": encode(picture(0)), "b.jpg": b"x" * number or encode(picture(1))},
        )
    assert run("check", tmp_path) == 1
    output = capsys.readouterr().out
    assert "4 of 6 samples" in output and "2.tgz:b.jpg" in output


@pytest.mark.parametrize("more", [[], ["--resize", 52, "--format", "png"]])
def test_a_pack_keeps_classes_and_puzzles(labelled, tmp_path, make_loader, more):
    assert run("pack", labelled, tmp_path / "packed", "--shard-size", 4, *more) == 0
    packed, plain = make_loader(tmp_path / "packed"), make_loader(labelled)
    assert (packed.dataset.classes, packed.dataset.targets) == (
        ["cat", "dög"],
        plain.dataset.targets,
    )
    assert_same(puzzles(packed), puzzles(plain))
    with tarfile.open(tmp_path / "packed" / "shard-000001.tar") as archive:
        assert archive.getnames()[:2] == [f"000000004.{'png' if more else 'jpg'}", "000000004.cls"]
        assert archive.extractfile("000000006.cls").read() == b"1"


def test_an_interrupted_pack_has_no_half_shard_and_continues(
    labelled, tmp_path, make_loader, monkeypatch
):
    words = ["pack", labelled, tmp_path / "packed", "--shard-size", 4, "--resize", 52]
    with monkeypatch.context() as patch:
        add = tarfile.TarFile.addfile

        def interrupt(archive, member, content):
            if member.name.startswith("000000006"):
                raise KeyboardInterrupt
            add(archive, member, content)

        patch.setattr(pack.tarfile.TarFile, "addfile", interrupt)
        assert run(*words) == 130
    first = snapshot(tmp_path / "packed")
    assert {path.name for path in first} - {".lock"} == {"pack.json", "shard-000000.tar"}
    with pytest.raises(ValueError, match="unfinished"):
        make_loader(tmp_path / "packed")
    assert run(*words[:-1], 60) == 1
    assert run(*words) == 0
    shard = tmp_path / "packed" / "shard-000000.tar"
    assert snapshot(tmp_path / "packed")[shard] == first[shard]
    assert len(puzzles(make_loader(tmp_path / "packed"))) == 11


def test_a_pack_stops_at_a_bad_file_or_skips_it(labelled, tmp_path, make_loader):
    (labelled / "cat" / "003.jpg").write_bytes(b"<html>")
    assert run("pack", labelled, tmp_path / "packed") == 1
    assert run("pack", labelled, tmp_path / "packed", "--on-error", "skip") == 0
    assert make_loader(tmp_path / "packed").dataset.targets == [0] * 5 + [1] * 5


@NEEDS_DALI
@pytest.mark.heavy
def test_doctor_runs_each_path_and_gives_the_fix(monkeypatch, capsys):
    monkeypatch.setenv("CXX", "/no/such/g++")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert run("doctor") == 0
    lines = capsys.readouterr().out.splitlines()
    verdicts = {line[4:29].strip(): line for line in lines if line.startswith(("ok ", "NO "))}
    assert verdicts["cpu: torch"].startswith("ok") and verdicts[
        "cpu: dali, python tiler"
    ].startswith("ok")
    assert (
        verdicts["cpu: dali, native tiler"].startswith("NO")
        and "Set CXX" in verdicts["cpu: dali, native tiler"]
    )


def test_doctor_fails_for_a_device_that_does_not_work(monkeypatch, capsys):
    monkeypatch.setattr(doctor, "_gpu_count", lambda: 1)
    monkeypatch.setattr(doctor, "describe_machine", dict)
    monkeypatch.setattr(doctor, "_try_path", lambda *given: (given[-1] == "cpu", ""))
    assert [run("doctor", *flags) for flags in ([], ["--device", "cpu"], ["--device", "cuda"])] == [
        0,
        0,
        1,
    ]
    assert "Failed: cuda: torch" in capsys.readouterr().out


@NEEDS_DALI
def test_doctor_says_when_it_is_compiling(monkeypatch, tmp_path, capsys, photos):
    (cxx := tmp_path / "g++").write_text('#!/bin/sh\necho "g++ 12"; [ "$1" = --version ]\n')
    cxx.chmod(0o755)
    monkeypatch.setenv("CXX", str(cxx))
    assert not doctor._try_path(str(photos), "dali", "native", "cpu")[0]
    assert "compiling the" in capsys.readouterr().err


def test_a_pack_notices_lost_shards_and_other_data(labelled, tmp_path, make_loader):
    words = ["pack", labelled, tmp_path / "packed", "--shard-size", 4]
    assert run(*words) == 0
    (tmp_path / "packed" / "shard-000001.tar").unlink()
    with pytest.raises(OSError, match=r"shard-000001\.tar: it is missing"):
        len(make_loader(tmp_path / "packed"))
    (tmp_path / "packed" / "shard-000002.tar").write_bytes(b"cut")
    assert run(*words) == 0
    assert_same(puzzles(make_loader(tmp_path / "packed")), puzzles(make_loader(labelled)))
    for path in labelled.rglob("*.jpg"):
        path.write_bytes(encode(picture(99)))
    assert run(*words) == 1


@pytest.mark.parametrize(
    "bug", [ValueError("operands could not be broadcast"), ZeroDivisionError()]
)
def test_a_bug_is_not_reported_as_the_users_mistake(photos, monkeypatch, bug):
    monkeypatch.setattr("dali_jigsaw.preparation.check.check", mock.Mock(side_effect=bug))
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    with pytest.raises(type(bug)):
        main(["check", str(photos)])
