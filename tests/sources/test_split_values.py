"""`split=` takes a value as the data has it, and a table of splits never loads whole by itself."""

import csv
import json
import re

import pytest
import torch

from dali_jigsaw import open_source, train

from ..support import SMALL, write_tar
from ..support.layouts import content_of, fill, names
from ..support.runs import QUICK

FILES = [f"p{number}.jpg" for number in range(6)]
FIRST_FOUR = [0, 1, 2, 3]


def as_csv(folder, rows):
    with open(folder / "table.csv", "w", newline="") as file:
        csv.writer(file).writerows([list(rows[0]), *(row.values() for row in rows)])
    return folder / "table.csv"


def as_json(folder, rows):
    (folder / "table.json").write_text(json.dumps(rows))
    return folder / "table.json"


def as_parquet(folder, rows):
    """Two rows to a file, so that no file shows all the splits."""
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    table = arrow.Table.from_pylist(rows)
    for at in range(3):
        parquet.write_table(table.slice(2 * at, 2), folder / f"{at}.parquet")
    return f"{folder}/*.parquet"


def as_dataset(folder, rows):
    return pytest.importorskip("datasets").Dataset.from_list(rows)


FORMS = [as_csv, as_json, as_parquet, as_dataset, lambda folder, rows: rows]


def table(folder, form, /, **columns):
    fill(folder, *FILES)
    rows = [{"path": str(folder / name)} for name in FILES]
    return form(
        folder, [row | {k: v[at] for k, v in columns.items()} for at, row in enumerate(rows)]
    )


def rows_of(source):
    contents = list(map(content_of, FILES))
    return [contents.index(bytes(source.read(index))) for index in range(len(source))]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("columns", "listed", "wanted"),
    [
        ({"partition": [0, 0, 0, 0, 1, 2]}, "'0', '1', '2'", 0),
        ({"Split": [0.0] * 4 + [1.0] * 2, "y": [0, 1] * 3}, "'0', '1'", "0"),
        ({"split": ["A", "a", " a", "(a)", "b", "b"]}, "'a', 'b'", "A"),
        ({"split": ["train", "Train.", "train", "training", "test", "test"]}, "'test'", "train"),
        ({"set": ["crossval"] * 4 + ["test"] * 2}, "'crossval', 'test'", "crossval"),
        ({"split": [""] * 4 + ["test"] * 2}, "'none', 'test'", "none"),
        ({"is_valid": [False] * 4 + [True] * 2}, "'train', 'val'", "train"),
        ({"fold": [0, 1] * 3, "is_training_img": [1] * 4 + [0] * 2}, "'test', 'train'", "train"),
        ({"isVal": [0] * 5 + [1], "isTest": [0] * 4 + [1, 0]}, "'train', 'val'", "train"),
    ],
)
def test_a_column_of_splits_needs_a_choice_which_may_be_any_value(
    tmp_path, form, columns, listed, wanted
):
    data = table(tmp_path, form, **columns)
    with pytest.raises(ValueError, match=f"holds the splits .*{listed}") as caught:
        len(open_source(data))
    assert len(open_source(data, split=re.search('split="(.*?)"', str(caught.value))[1])) < 6
    assert rows_of(open_source(data, split=wanted)) == FIRST_FOUR
    assert len(open_source(data, split="all")) == 6


def test_numbers_are_never_taken_for_train_or_test_or_for_classes(tmp_path):
    data = table(tmp_path / "train", as_csv, partition=[0, 0, 0, 0, 1, 2])
    with pytest.raises(ValueError, match="holds the splits '0', '1', '2'"):
        open_source(data, split="train")
    assert open_source(data, split="all").classes == []


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("heading", ["fold", "phase"])
def test_other_columns_of_numbers_are_splits_only_if_asked_for(tmp_path, form, heading):
    data = table(tmp_path, form, **{heading: [1, 1, 1, 1, 2, 3]})
    assert len(open_source(data)) == 6 and rows_of(open_source(data, split=1)) == FIRST_FOUR


@pytest.mark.parametrize(
    ("folders", "wanted"),
    [
        ("train crossval test", "CrossVal"),
        ("train holdout", "train"),
        ("fold0 fold1 fold2 fold3 fold4", "fold3"),
        ("train2014 train2017 val2017", "train2017"),
        ("train trainval test", "trainval"),
        ("split=0 split=1", "split=1"),
    ],
)
def test_a_splits_folder_is_chosen_by_its_name(tmp_path, folders, wanted):
    files = [f"{folder}/{kind}/0.jpg" for folder in folders.split() for kind in "ab"]
    expected = [content_of(name) for name in files if name.startswith(f"{wanted.lower()}/")]
    root, tar = fill(tmp_path / "set", *files), tmp_path / "set.tar"
    write_tar(tar, {name: content_of(name) for name in files})
    wanted = wanted.removeprefix("split=")
    for data in (root, f"{root}/**/*.jpg", tar):
        source = open_source(data, split=wanted)
        assert [source.read(index) for index in range(len(source))] == expected
    assert open_source(root, split=wanted).classes == ["a", "b"]


def test_shards_are_chosen_by_a_name_as_written(tmp_path):
    fill(tmp_path, "train-0.tar", "crossval-0.tar", "crossval-1.tar", "test-0.tar")
    found = names(open_source(tmp_path, split="crossval"))
    assert found == [f"{tmp_path}/crossval-{number}.tar:0.jpg" for number in (0, 1)]


def test_a_class_called_train_is_no_split(tmp_path):
    root = fill(tmp_path / "train", "bus/0.jpg", "train/0.jpg")
    assert open_source(root, split="train").classes == ["bus", "train"]
    fill(tmp_path / "vehicles", *(f"{n}/0.jpg" for n in ("bus", "car", "ship", "train", "van")))
    with pytest.raises(ValueError, match="holds no splits"):
        open_source(tmp_path / "vehicles", split="train")


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"partition": [0, 0, 0, 1, 1, 1]}, {"val_fraction": 0.4}),
        ({"split": ["train"] * 3 + ["train.", "train", "test"]}, {"split": "train"}),
        ({"folder": list("aabbcc")}, {"group_key": "folder", "val_fraction": 0.3}),
    ],
)
def test_a_run_of_0_2_0_resumes_with_the_samples_that_it_had(tmp_path, columns, options):
    """Its table is first one that both releases read as 0.2.0 read the real one."""
    (heading, cells), out = next(iter(columns.items())), tmp_path / "run"
    plain = {
        "label" if heading == "partition" else heading: [str(x).replace("n.", "x") for x in cells]
    }
    options |= {"puzzle": SMALL, "batch_size": 2, "out": out, **QUICK}
    train(table(tmp_path / "data", as_csv, **plain), steps=1, **options)
    checkpoint = torch.load(out / "last.pt", weights_only=True)
    del checkpoint["rules_of_0_2"]
    torch.save(checkpoint, out / "last.pt")
    data = table(tmp_path / "data", as_csv, **columns)
    for steps in (2, 3):
        train(data, steps=steps, resume=True, **options)
        resumed = torch.load(out / "last.pt", weights_only=True)
        assert (resumed["step"], resumed["loader"]["data"]) == (steps, checkpoint["loader"]["data"])
