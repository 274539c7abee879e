"""A patient or a picture is never on both sides, whatever folder, link or pack it comes through."""

import json
import os
import shutil

import pytest
from PIL import Image
from torch.utils.data import ConcatDataset, Subset
from torchvision.datasets import ImageFolder

from dali_jigsaw import open_source
from dali_jigsaw.sources.files import FileStore
from dali_jigsaw.sources.leaks import refuse_shared_files

from ..support import TINY, write_tar
from ..support.layouts import content_of, fill, names, run

SCANS = [
    f"{kind}/patient_{p}/{n}.jpg" for kind in ("cyst", "lump") for p in range(10) for n in "01"
]
RUN = "--steps", 1, "--batch-size", 4, *TINY


def patients(source):
    return {name.split("/")[-2] for name in names(source)}


def test_a_patient_is_one_group_in_every_class(tmp_path):
    root = fill(tmp_path / "scans", *SCANS)
    tar = write_tar(tmp_path / "a.tar", {name: content_of(name) for name in SCANS})
    for data in (root, tar, ImageFolder(root)):
        rest, part = map(patients, open_source(data, group_key="folder").split(0.2))
        assert (len(rest), len(part)) == (8, 2)
    _, part = open_source(root, group_key="folder_path").split(0.2)
    assert sorted(part.targets) == [0] * 4 + [1] * 4


@pytest.mark.parametrize("inner", [["images"], ["left", "right"]])
def test_too_few_names_are_an_error_that_names_folder_path(tmp_path, inner):
    fill(tmp_path, *(f"p{p}/{name}/{n}.jpg" for p in range(5) for name in inner for n in "01"))
    with pytest.raises(ValueError, match=r"all called .*folder_path"):
        open_source(f"{tmp_path}/**/*.jpg", group_key="folder").split(0.2)
    _, part = open_source(f"{tmp_path}/**/*.jpg", group_key="folder_path").split(0.2)
    assert len(part) == 2 * len(inner)


@pytest.mark.heavy
def test_a_patient_in_two_splits_is_refused(tmp_path, capsys):
    root = fill(
        tmp_path / "scans", *(f"{side}/{name}" for side in ("train", "val") for name in SCANS)
    )
    words = "train", root, "--split", "train", "--val-split", "val", "--out", tmp_path / "run", *RUN
    assert run(*words, "--group-key", "folder") == 1
    assert "--group-key folder_path" in capsys.readouterr().err
    assert run(*words, "--group-key", "folder_path") == 0


@pytest.mark.heavy
def test_a_probe_on_a_runs_own_data_keeps_its_groups(tmp_path, monkeypatch):
    root, out, seen = fill(tmp_path / "scans", *SCANS), tmp_path / "run", []
    assert (
        run("train", root, "--group-key", "folder", "--val-fraction", 0.2, "--out", out, *RUN) == 0
    )
    assert run("export", out) == 0
    monkeypatch.setattr(
        "dali_jigsaw.transfer.probe.refuse_shared_files", lambda *sides, **_: seen.append(sides[1])
    )
    other = shutil.copytree(root, tmp_path / "other")
    for weights, data in ((out, root), (out / "trunk.pt", f"{root}/../scans"), (out, other)):
        assert run("probe", weights, data, "--size", 32, "--knn", 1) == 0
    grouped = names(open_source(root, group_key="folder").split(0.2)[1])
    assert list(map(names, seen)) == [grouped, grouped, names(open_source(other).split(0.2)[1])]


@pytest.mark.heavy
def test_a_probe_leaves_copies_out_and_check_counts_them(tmp_path, capsys):
    fitted = fill(tmp_path / "set/fit", *(f"{kind}/{n}.jpg" for kind in "ab" for n in range(4)))
    held_out = fill(tmp_path / "set/rest", "a/new.jpg", "b/new.jpg")
    shutil.copy(fitted / "a/0.jpg", held_out / "a/copy.jpg")
    Image.open(fitted / "b/0.jpg").save(held_out / "b/converted.png")
    assert run("train", fitted, "--out", tmp_path / "run", *RUN) == 0
    result = tmp_path / "result.json"
    assert (
        run("probe", tmp_path / "run", fitted, "--val", held_out, "--size", 32, "--json", result)
        == 0
    )
    found = json.loads(result.read_text())
    assert (found["val_images"], found["copies_left_out"]) == (2, 2)
    assert "2 held-out image(s) are identical" in capsys.readouterr().out
    assert run("check", fitted, held_out, "--json", result) == 0
    assert json.loads(result.read_text())["some_copies"] == [
        [f"{fitted}/a/0.jpg", f"{held_out}/a/copy.jpg"]
    ]
    assert "1 file(s) have the same content" in capsys.readouterr().out


def as_list(root):
    (root / "list.txt").write_text("\n".join(map(str, root.rglob("*.jpg"))))
    return root / "list.txt"


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("form", [str, ImageFolder, as_list, lambda root: f"{root}/*/*.jpg"])
def test_links_to_the_other_side_are_refused(tmp_path, link, form):
    first, second = fill(tmp_path / "one", "a/0.jpg", "a/1.jpg"), fill(tmp_path / "two", "a/2.jpg")
    refuse_shared_files(open_source(first), open_source(form(second)), "")
    link(first / "a/0.jpg", second / "a/other.jpg")
    sides = open_source(first), open_source(form(second))
    for fitted, held_out in (sides, sides[::-1]):
        with pytest.raises(ValueError, match="1 of the 2 held-out samples"):
            refuse_shared_files(fitted, held_out, "")


def test_a_pack_and_the_folder_that_it_was_made_from_are_the_same_data(tmp_path, photos):
    assert (
        run("pack", photos, tmp_path / "a")
        == run("pack", photos, tmp_path / "b", "--resize", 40)
        == 0
    )
    folder, pack, smaller = map(open_source, (photos, tmp_path / "a", tmp_path / "b"))
    for sides in ((pack, folder), (folder, pack), (pack, smaller)):
        with pytest.raises(ValueError, match="23 of the 23 held-out samples are, through a pack"):
            refuse_shared_files(*sides, "")
    refuse_shared_files(pack.split(0.2)[0], folder.split(0.2)[1], "")


def test_joined_subsets_read_their_stores_column_once(tmp_path, monkeypatch):
    source, roles = open_source(fill(tmp_path, *SCANS), group_key="folder"), []
    joined = open_source(ConcatDataset([Subset(source, range(n, n + 4)) for n in range(0, 40, 4)]))
    expected, column = names(source.split(0.2)[1]), FileStore.column
    monkeypatch.setattr(FileStore, "column", lambda s, role: roles.append(role) or column(s, role))
    assert names(joined.split(0.2)[1]) == expected and sorted(roles) == ["file", "group"]


def test_a_patients_name_may_be_typed_in_any_unicode_form(tmp_path):
    keys = "Jos\u00e9", "Jose\u0301", "7", "\uff17"
    rows = [f"{fill(tmp_path, f'{n}.jpg')}/{n}.jpg,{key}" for n, key in enumerate(keys)]
    (tmp_path / "a.csv").write_text("\n".join(["path,patient", *rows]), "utf-8")
    assert open_source(tmp_path / "a.csv", group_key="patient").groups().tolist() == [0, 0, 2, 2]
