"""Nothing that is held out is also trained on, and no class takes another's number."""

import json
import os

import numpy as np
import pytest
import torch
from torch.utils.data import Subset
from torchvision.datasets import ImageFolder

from dali_jigsaw import open_source, train
from dali_jigsaw.transfer.probe import labelled_parts

from ..support import SMALL, TINY, encode, picture, write_photos, write_tar
from ..support.layouts import fill, names, run
from ..support.properties import QUICK, given, st

JPEG = encode(picture(0))


@pytest.mark.parametrize(
    ("training", "held_out"),
    [
        ("train/bee/0.jpg train/cat/0.jpg", "val/cat/0.jpg"),
        ("set/Training/bee/0.jpg set/Training/cat/0.jpg", "set/Validation/cat/0.jpg"),
        ("train2017/bee/0.jpg train2017/cat/0.jpg", "val2017/cat/0.jpg"),
        ("bee/train/0.jpg cat/train/0.jpg", "cat/valid/0.jpg"),
    ],
)
def test_a_folder_of_splits_must_be_chosen_from(tmp_path, training, held_out):
    fill(tmp_path, *training.split(), held_out)
    paths = sorted(map(str, tmp_path.rglob("*.jpg")))
    (listed := tmp_path / "all.txt").write_text("\n".join(paths))
    for data in (tmp_path, f"{tmp_path}/**/*.jpg", paths, listed):
        with pytest.raises(ValueError, match="holds the splits 'train', 'val'"):
            open_source(data)
        assert names(open_source(data, split="validation")) == [f"{tmp_path}/{held_out}"]
        assert names(open_source(data, split="all")) == paths
    sides = open_source(tmp_path, split="train"), open_source(tmp_path, split="val")
    assert [(s.classes, s.targets) for s in sides] == [(["bee", "cat"], t) for t in ([0, 1], [1])]


@pytest.mark.parametrize(
    "files",
    ["set-train-0.tar set-train-1.tar set-test-0.tar", "train/0.tar train/1.tar test/0.tar"],
)
def test_shards_are_chosen_by_their_names_or_folders(tmp_path, files):
    fill(tmp_path, *files.split())
    with pytest.raises(ValueError, match="holds the splits 'test', 'train'"):
        open_source(tmp_path)
    assert [len(open_source(tmp_path, split=s)) for s in ("train", "test", "all")] == [2, 1, 3]


@pytest.mark.filterwarnings("error")
def test_classes_with_a_splits_word_in_them_are_classes(tmp_path):
    things = "apple", "bullet_train", "pear", "plum", "test_tube"
    assert open_source(fill(tmp_path, *(f"{n}/0.jpg" for n in things))).classes == list(things)
    with pytest.raises(ValueError, match="holds no splits"):
        open_source(tmp_path, split="val")


def test_datasets_with_splits_are_refused_unless_a_subset_has_chosen(tmp_path):
    with pytest.raises(ValueError, match="classes are the splits"):
        open_source(ImageFolder(fill(tmp_path, "train/0.jpg", "test/0.jpg")))
    columns = {"image": [JPEG] * 3, "split": ["train", "train", "val"], "label": [0, 1, 2]}
    table = pytest.importorskip("datasets").Dataset.from_dict(columns)
    for data in (table, Subset(table, [1, 2])):
        with pytest.raises(ValueError, match="holds the splits"):
            open_source(data)
    assert open_source(Subset(table, [1, 0])).targets == [1, 0]
    assert open_source(table, split="val").targets == [2]


def test_a_class_with_no_samples_keeps_its_number(tmp_path):
    fill(tmp_path, "bee/0.jpg", "cat/0.jpg", "notes/a.txt")
    with pytest.warns(UserWarning, match="No sample has the class 'ant'"):
        assert open_source(tmp_path).with_classes(["ant", "bee", "cat"]).targets == [1, 2]
    (tmp_path / "ant").mkdir()
    source = open_source(tmp_path)
    assert (source.classes, source.targets) == (["ant", "bee", "cat"], [1, 2])


def test_what_would_lose_or_add_samples_is_an_error(tmp_path):
    (fill(tmp_path / "a", "ant/0.jpg") / "bee").symlink_to("nowhere")
    fill(tmp_path / "b", "train/images/0.png", "train/masks/0.png")
    fill(tmp_path / "c", "0.tar", "1.tar", "0.jpg", "1.jpg")
    for source, options, message in [
        (tmp_path / "a", {}, "a/bee is a link to nothing"),
        (tmp_path / "b", {}, "masks in train/masks/, beside images/"),
        (tmp_path / "c", {}, "either of which may be the data"),
        (tmp_path / "b/train/images", {"label_key": "kind"}, "give the list file"),
        ([[picture(0), picture(1)], [picture(2)]], {}, "inner list of 2 image"),
    ]:
        with pytest.raises((OSError, ValueError), match=message):
            open_source(source, **options)
    faces = open_source(fill(tmp_path / "d", "mask/0.jpg", "no_mask/0.jpg"))
    assert faces.classes == ["mask", "no_mask"]


@pytest.fixture
def scans(tmp_path):
    """Ten patients of four slices each, in two classes."""
    return fill(
        tmp_path / "scans", *(f"{'ab'[p % 2]}/p{p}/{n}.jpg" for p in range(10) for n in "0123")
    )


def with_links(scans):
    (links := scans.with_name("links")).mkdir()
    (links / "a").symlink_to(scans / "a")
    (links / "b").mkdir()
    for at, path in enumerate(sorted(scans.glob("b/*/*"))):
        (links / "b" / f"{at}.jpg").symlink_to(path)
    return links


COPIES = {
    "balanced": lambda s: open_source(Subset(open_source(s), range(5, 40))).balanced(),
    "a Subset": lambda s: open_source(Subset(open_source(s), [*range(40), *range(0, 40, 2)])),
    "overlapping parts": lambda s: open_source([s, f"{s}/a/../b/*/*.jpg", ImageFolder(s)]),
    "links": lambda s: open_source([s, with_links(s)]),
    "a pattern of links": lambda s: open_source([s, f"{with_links(s)}/**/*.jpg"]),
}


@pytest.mark.parametrize("make", COPIES.values(), ids=COPIES)
def test_copies_of_a_file_stay_on_one_side(scans, make):
    source = make(scans)
    rest, part = (list(map(os.path.realpath, names(side))) for side in source.split(0.3))
    assert len(rest + part) == len(source) > len({*rest, *part}) and not {*rest} & {*part}


def test_a_split_touches_no_file_that_is_no_link(scans, monkeypatch):
    (scans / "list.txt").write_text("\n".join(map(str, scans.rglob("*.jpg"))))
    source, seen = open_source([scans, scans / "list.txt"]), []
    for name in ("stat", "lstat"):
        call = getattr(os, name)
        monkeypatch.setattr(os, name, lambda at, call=call, **k: seen.append(at) or call(at, **k))
    source.split(0.2)
    assert seen and not any(str(path).endswith(".jpg") for path in seen)


def test_whole_patients_are_held_out(scans, tmp_path):
    members = {str(path.relative_to(scans)): JPEG for path in sorted(scans.rglob("*.jpg"))}
    patients = [name.split("/")[1] for name in members]
    for sides in (
        open_source(scans, group_key="folder").split(0.2),
        open_source(write_tar(tmp_path / "a.tar", members), group_key="folder").split(0.2),
        open_source(ImageFolder(scans, np.asarray), group_key="folder").split(0.2),
        open_source(scans).split(0.2, groups=np.array(patients)),
    ):
        rest, part = ({name.split("/")[-2] for name in names(side)} for side in sides)
        assert (len(rest), len(part), sides[1].targets) == (8, 2, [0] * 4 + [1] * 4)
    with pytest.raises(ValueError, match="3 keys for 40 samples"):
        open_source(scans).split(0.2, groups="abc")


def test_a_pack_keeps_the_groups_of_its_source(scans, tmp_path):
    assert run("pack", scans, tmp_path / "pack", "--group-key", "folder", "--shard-size", 7) == 0
    _, part = open_source(tmp_path / "pack").split(0.2)
    _, of_folder = open_source(scans, group_key="folder").split(0.2)
    files = names(open_source(scans))
    assert [files[int(name[-13:-4])] for name in names(part)] == names(of_folder)


def test_splits_are_found_in_the_paths_of_any_table_or_tar(tmp_path):
    members = ["set/trainset/bee/0.jpg", "set/trainset/cat/0.jpg", "set/valid/cat/0.jpg"]
    paths = [str(fill(tmp_path, name) / name) for name in members]
    table = pytest.importorskip("datasets").Dataset.from_dict({"image": paths})
    table.to_parquet(tmp_path / "a.parquet")
    tar = write_tar(tmp_path / "a.tar.gz", dict.fromkeys(members, JPEG))
    for data in (tar, table, tmp_path / "a.parquet", [(path, 0) for path in paths]):
        with pytest.raises(ValueError, match="holds the splits 'train', 'val'"):
            len(open_source(data))
        assert [len(open_source(data, split=split)) for split in ("train", "val")] == [2, 1]
    assert open_source(tar, split="val").targets == [1]


def test_a_datasets_rows_that_name_one_file_stay_on_one_side(scans):
    paths = names(open_source(scans)) * 2
    rows = pytest.importorskip("datasets").Dataset.from_dict({"image": paths, "label": [0] * 80})
    rest, part = ({paths[int(n[8:-1])] for n in names(s)} for s in open_source(rows).split(0.2))
    assert (len(rest), len(part)) == (32, 8)


def test_held_out_shards_keep_the_training_numbers(tmp_path):
    write_tar(tmp_path / "train.tar", dict.fromkeys(["ant/0.jpg", "bee/0.jpg", "cat/0.jpg"], JPEG))
    write_tar(tmp_path / "test.tar", dict.fromkeys(["bee/0.jpg", "cat/0.jpg"], JPEG))
    assert open_source(tmp_path, split="test").targets == [1, 2]


def test_a_split_is_one_folder_even_if_that_is_doubled(tmp_path):
    fill(tmp_path / "a", "train_images/0.jpg", "train_masks/0.jpg", "test/0.jpg")
    with pytest.raises(ValueError, match=r"several folders .*: train_images, train_masks"):
        open_source(tmp_path / "a", split="train")
    chosen = open_source(tmp_path / "a", split="train_images")
    assert names(chosen) == [f"{tmp_path}/a/train_images/0.jpg"]
    fill(tmp_path / "b", "train/train/sea/0.jpg", "train/train/sky/0.jpg", "test/test/sky/0.jpg")
    assert open_source(tmp_path / "b", split="train").classes == ["sea", "sky"]


def test_held_out_files_of_a_training_patient_are_refused(scans, tmp_path, capsys):
    for name, slices in (("fit.csv", "012"), ("val.csv", "3")):
        rows = [f"{path},{path.parent.name}" for path in scans.glob(f"*/*/[{slices}].jpg")]
        (tmp_path / name).write_text("\n".join(["path,patient", *rows]))
    more = "--group-key", "patient", "--out", tmp_path / "run", "--steps", 1, *TINY
    assert run("train", tmp_path / "fit.csv", "--val", tmp_path / "val.csv", *more) == 1
    assert "10 of the 10 held-out samples share their group" in capsys.readouterr().err


def test_a_probe_holds_out_what_val_fraction_does(scans):
    rows = [f"{path},{n % 2 if n % 5 else ''}" for n, path in enumerate(scans.rglob("*.jpg"))]
    (scans / "list.csv").write_text("\n".join(["path,label", *rows]))
    source = open_source(scans / "list.csv")
    assert set(names(labelled_parts(source, None)[1])) < set(names(source.split(0.2)[1]))


@QUICK
@given(st.lists(st.tuples(st.integers(0, 11), st.sampled_from([*"abcdef", ""])), min_size=1))
@pytest.mark.heavy
def test_groups_are_joined_by_shared_files_and_keys(rows):
    source = open_source(Subset([JPEG] * 12, [file for file, _ in rows]))
    expected = list(range(len(rows)))
    for _ in rows:
        for at, (file, key) in enumerate(rows):
            linked = (n for n, row in enumerate(rows) if row[0] == file or (key and row[1] == key))
            expected[at] = min(expected[n] for n in linked)
    assert source.groups([key for _, key in rows]).tolist() == expected


@pytest.mark.heavy
def test_a_new_run_or_probe_with_shared_files_is_refused_with_the_count(scans, tmp_path, capsys):
    out = "--out", tmp_path / "run", "--steps", 1, "--batch-size", 4, *TINY
    assert run("train", scans, "--val", scans / "a", *out) == 1
    assert "20 of the 20 held-out samples" in capsys.readouterr().err
    assert run("train", scans, "--probe", scans, "--group-key", "folder", *out) == 0
    assert run("probe", tmp_path / "run", scans, "--val", scans, "--size", 32) == 1
    assert "40 of the 40 held-out samples" in capsys.readouterr().err


@pytest.mark.heavy
def test_val_split_holds_out_a_split_of_the_data(tmp_path):
    for at, folder in enumerate(["train/a", "train/b", "val/a", "val/b", "test/a"]):
        write_photos(tmp_path / "data" / folder, 3 if "train" in folder else 1, 3 * at)
    data = tmp_path / "data", "--split", "train", "--val-split", "val"
    assert run("train", *data, "--out", tmp_path / "run", "--steps", 1, *TINY) == 0
    assert run("train", "--resume", "--out", tmp_path / "run", "--steps", 2) == 0
    lines = map(json.loads, (tmp_path / "run" / "metrics.jsonl").read_text().splitlines())
    assert {line["val_samples"] for line in lines if "val_samples" in line} == {2}
    assert run("probe", tmp_path / "run", *data, "--size", 32, "--json", tmp_path / "a.json") == 0
    found = json.loads((tmp_path / "a.json").read_text())
    assert (found["train_images"], found["val_images"]) == (6, 2)


def test_a_probe_holds_out_some_of_each_class_of_a_list_that_cycles(tmp_path):
    fill(tmp_path, *(f"{n}.jpg" for n in range(25)))
    (tmp_path / "a.txt").write_text("".join(f"{n}.jpg {n % 5}\n" for n in range(25)))
    _, held_out = labelled_parts(open_source(tmp_path / "a.txt"), None)
    assert sorted(held_out.targets) == [0, 1, 2, 3, 4]


def as_released(folder, **settings):
    """Without what later releases add to a checkpoint."""
    checkpoint = torch.load(folder / "last.pt", weights_only=True)
    del checkpoint["keeps_groups_together"], checkpoint["rules_of_0_2"]
    del checkpoint["settings"]["split"]
    checkpoint["settings"] |= settings
    torch.save(checkpoint, folder / "last.pt")


@pytest.mark.heavy
def test_a_released_run_goes_on_with_all_splits_but_not_with_a_split_that_leaked(tmp_path):
    data = fill(tmp_path / "data", "train/0.jpg", "train/1.jpg", "val/0.jpg")
    options = {"puzzle": SMALL, "width": 0.03, "batch_size": 2, "workers": 0, "loader": "torch"}
    train(data, out=tmp_path / "a", steps=1, split="all", **options)
    as_released(tmp_path / "a", val=str(data / "val"))
    for steps in (2, 3):
        train(None, out=tmp_path / "a", steps=steps, resume=True)
    assert torch.load(tmp_path / "a" / "last.pt")["step"] == 3

    (boxes := tmp_path / "boxes.txt").write_text("data/train/0.jpg\ndata/train/1.jpg\n" * 3)
    train(boxes, out=tmp_path / "b", steps=1, val_fraction=0.3, **options)
    as_released(tmp_path / "b")
    with pytest.raises(ValueError, match=r"2 of the 2 held-out samples.*--init"):
        train(None, out=tmp_path / "b", steps=2, resume=True)
