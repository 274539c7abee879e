"""One table, saved in each form, gives the same images and labels."""

import csv
import json

import numpy as np
import pytest
import torch

from dali_jigsaw import UnreadableError, open_source
from dali_jigsaw.cli import main

from ..support import order, write_photos, write_tar

pa, pq, pyarrow_dataset = map(
    pytest.importorskip, ("pyarrow", "pyarrow.parquet", "pyarrow.dataset")
)

NAMES, LABELS, NONE = [f"{n:03}.jpg" for n in range(4)], [2, 0, 3, 1], [-1] * 4
OTHER = [7, 7, 8, 9]


@pytest.fixture
def folder(tmp_path):
    write_photos(tmp_path / "masks", 4, first=4)
    return write_photos(tmp_path, 4)


@pytest.fixture(params=["csv", "json", "parquet", "dicts"])
def opened(request, folder):
    def save_and_open(columns, **options):
        table = pa.table(columns)
        source = path = folder / f"table.{request.param}"
        if request.param == "csv":
            with path.open("w", newline="") as file:
                csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
        elif request.param == "json":
            path.write_text(json.dumps(table.to_pylist()))
        elif request.param == "parquet":
            pq.write_table(table, path)
        else:
            source = table.to_pylist()
        return open_source(source, root=folder, **options)

    return save_and_open


@pytest.mark.parametrize(
    ("columns", "targets"),
    [
        ({"label_source": list("abab"), "label": LABELS}, LABELS),
        ({"Class Name": list("abab"), "ClassId": LABELS}, LABELS),
        ({"width": OTHER, "fine_label": LABELS}, LABELS),
        ({"x": OTHER, "y": LABELS}, NONE),
        ({"width": OTHER, "y": LABELS}, LABELS),
        ({"classifier": OTHER, "label_count": OTHER}, NONE),
        ({"mask": [f"masks/{n:03}.jpg" for n in range(4, 8)], "target": LABELS}, LABELS),
        ({"url": [f"http://127.0.0.1:9/{name}" for name in NAMES], "label": LABELS}, LABELS),
    ],
    ids=lambda value: " ".join(map(str, value)),
)
@pytest.mark.parametrize("heading", ["image", "file_name"])
def test_the_usual_headings_match_whole(opened, folder, heading, columns, targets):
    source = opened({**columns, heading: NAMES})
    assert [source.read(n) for n in range(4)] == [(folder / name).read_bytes() for name in NAMES]
    assert source.targets == targets


def test_doubt_about_labels_is_an_error_only_for_whoever_asks(opened, make_loader):
    columns = {"img": NAMES, "fine_label": LABELS, "coarse_label": OTHER}
    assert len(order(make_loader(opened(columns)))) == 4
    with pytest.raises(ValueError, match=r"fine_label, coarse_label.*label_key"):
        make_loader(opened(columns), outputs=["targets"]).peek()
    assert opened(columns, label_key="coarse_label").targets == OTHER


def test_check_and_pack_do_without_unclear_labels(folder, tmp_path_factory):
    table = pa.table({"img": NAMES, "fine_label": LABELS, "coarse_label": OTHER})
    pq.write_table(table, path := folder / "a.parquet")
    out = tmp_path_factory.mktemp("pack")
    assert main(["check", str(path)]) == main(["pack", str(path), str(out)]) == 0


def test_large_ids_keep_their_values_and_their_names(opened):
    ids = [3, 1_000_001, 999_999_999, 2**60 + 1]
    source = opened({"image": NAMES, "label": ids})
    assert source.targets == ids and [source.classes[n] for n in ids] == list(map(str, ids))


def test_a_column_of_splits_must_be_chosen_from(opened):
    columns = {"image": NAMES, "split": ["Train", "train", "validation", "dev"], "label": LABELS}
    with pytest.raises(ValueError, match="splits 'dev', 'train', 'val'"):
        opened(columns)
    found = [opened(columns, split=split).targets for split in ("train", "val", "all")]
    assert found == [LABELS[:2], LABELS[2:3], LABELS]
    with pytest.raises(ValueError, match="split='test' was asked for"):
        opened(columns, split="test")


def test_a_column_keeps_groups_together_and_repeated_rows_stay_together(opened):
    for columns, options in [
        ({"image": NAMES, "patient": [7, 8, 8, 7]}, {"group_key": "patient"}),
        ({"image": [NAMES[0], NAMES[1], f"./{NAMES[1]}", NAMES[0]], "box": LABELS}, {}),
    ]:
        source = opened(columns | {"label": [0, 0, 0, 0]}, **options)
        assert source.groups().tolist() == [0, 1, 1, 0]
        assert list(map(len, source.split(0.25))) == [2, 2]
    with pytest.raises(ValueError, match="group_key='nobody' is no column"):
        opened(columns, group_key="nobody").split(0.5)


@pytest.mark.parametrize(
    ("text", "options", "targets"),
    [
        ("{name} {label} {n}", {}, LABELS),
        ("{name} {label} 0.5 -1", {}, LABELS),
        ("{name},{label},{n}", {}, LABELS),
        ("{name} {split}", {"split": "all"}, NONE),
        ("file,view,\n|{name},{label}", {"label_key": "view"}, LABELS),
        ("file,view\n|{name},{label},,", {"label_key": "view"}, LABELS),
        ("4\nHat Smile\n|{name}  -1  {label}", {"label_key": "Smile"}, LABELS),
        ("Hat,Smile\n|{name},9,{label}", {"label_key": "Smile"}, LABELS),
        ("file domain label\n|{name} 9 {label}", {}, LABELS),
        ("id,url,label\n|00{n},http://127.0.0.1:9/{name},{label}", {}, LABELS),
    ],
)
def test_text_lists(folder, text, options, targets):
    header, _, line = text.rpartition("|")
    lines = [
        line.format(name=name, n=n, label=LABELS[n], split=["train", "test"][n % 2])
        for n, name in enumerate(NAMES)
    ]
    (folder / "list").write_text(header + "\n".join(lines))
    source = open_source(folder / "list", root=folder, **options)
    assert (source.name(3), source.targets) == (str(folder / NAMES[3]), targets)


def test_annotations_give_the_categories_unless_an_image_has_several(folder):
    images = [{"id": 10 + n, "file_name": name} for n, name in enumerate(NAMES)]
    notes = [{"image_id": 10 + n, "category_id": LABELS[n]} for n in (3, 2, 2, 0)]
    (folder / "a.json").write_text(json.dumps({"images": images, "annotations": notes}))
    assert open_source(folder / "a.json").targets == [2, -1, 3, 1]
    notes.append({"image_id": 10, "category_id": 9})
    (folder / "a.json").write_text(json.dumps({"images": images, "annotations": notes}))
    source = open_source(folder / "a.json")
    with pytest.raises(ValueError, match="several labels"):
        _ = source.classes


@pytest.mark.parametrize("wrap", [list, np.array, torch.tensor])
def test_a_label_of_shape_one_is_a_label(folder, wrap):
    pixels = np.zeros((8, 8, 3), np.uint8)
    pq.write_table(pa.table({"image": NAMES, "label": [[n] for n in LABELS]}), folder / "a.parquet")
    pairs, rows = (
        [(pixels, wrap([n])) for n in LABELS],
        [{"image": pixels, "label": wrap([n])} for n in LABELS],
    )
    assert [open_source(x).targets for x in (pairs, rows, folder / "a.parquet")] == [LABELS] * 3


def test_parquet_files_are_those_that_pyarrow_finds(files, tmp_path):
    for name in ("a", "y=1/b", "_temporary/0/a", "y=1/_c", ".staging/x/y/d"):
        (path := tmp_path / f"{name}.parquet").parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"image": files[:1]}), path)
    for source in map(open_source, (tmp_path, f"{tmp_path}/**/*.parquet")):
        found = [source.name(n).removesuffix(":0") for n in range(len(source))]
        assert found == pyarrow_dataset.dataset(tmp_path).files
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(ValueError, match="is a Delta table"):
        open_source(tmp_path)


def test_a_missing_part_is_an_error_or_a_skipped_shard(files, tmp_path, make_loader):
    for part in (0, 2):
        pq.write_table(pa.table({"image": files}), tmp_path / f"train-0{part}-of-03.parquet")
    for source in (tmp_path, f"{tmp_path}/*.parquet"):
        with pytest.raises(FileNotFoundError, match=r"train-01-of-03\.parquet"):
            make_loader(source)
    with pytest.warns(UserWarning, match=r"Skipping.*train-01-of-03"):
        assert len(order(make_loader(tmp_path, on_error="skip"))) == 46
    assert len(order(make_loader(sorted(tmp_path.iterdir())))) == 46


def test_failed_downloads_are_no_storage_fault(files, tmp_path, make_loader):
    pq.write_table(pa.table({"jpg": files + [None] * 300}), tmp_path / "a.parquet")
    with pytest.warns(UserWarning, match="download that failed") as caught:
        assert sorted(order(make_loader(tmp_path, on_error="skip"))) == list(range(23))
    assert len(caught) == 10
    pq.write_table(pa.table({"jpg": pa.nulls(9, pa.binary())}), tmp_path / "a.parquet")
    with pytest.raises(UnreadableError, match="No row has"), pytest.warns(UserWarning):
        list(make_loader(tmp_path, on_error="skip"))


POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 99999\n"
BASE64 = "/9j/4AAQSkZJRgABAQ" + "A" * 9000


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.parquet", {"url": ["http://127.0.0.1:9/a"], "label": [1]}, "holds a URL"),
        ("a.parquet", {"image": [BASE64]}, "base64"),
        ("a.parquet", {"image": [BASE64.encode()]}, "base64"),
        ("a.parquet", {"images": [[{"bytes": b"x"}]]}, "list of images in each row"),
        ("a.csv", f"image,label\n{BASE64},1", "base64"),
        ("a.tsv", f"1\tdata:image/png;base64,{BASE64}", "base64"),
        ("a.jsonl", json.dumps({"image": BASE64}), "base64"),
        *((f"a.{kind}", POINTER, "git lfs pull") for kind in ("jpg", "tar", "parquet", "csv")),
        ("a.txt", "pipe:cat a.tar", "pipe: commands are not run"),
        ("a.tar", {"0.img": b"x", "0.cls": b"1"}, "end in cls, img.*image_key"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_an_error_has_the_right_cause(tmp_path, make_loader, name, content, cause):
    if isinstance(content, str):
        (tmp_path / name).write_text(content)
    elif name == "a.tar":
        write_tar(tmp_path / name, content)
    else:
        pq.write_table(pa.table(content), tmp_path / name)
    with pytest.raises((ValueError, UnreadableError), match=cause):
        list(make_loader(tmp_path / name))


@pytest.mark.parametrize("spell", [str.lower, str.upper, " {} ".format])
def test_a_key_finds_its_heading_in_any_case(tmp_path, spell):
    for number in range(4):
        (tmp_path / f"{number}.jpg").touch()
    rows = [f"{number}.jpg,{number % 2},{number // 2}" for number in range(4)]
    (tmp_path / "a.csv").write_text("\n".join(["Scan,Grade,Patient", *rows]))
    keys = {"image_key": "Scan", "label_key": "Grade", "group_key": "Patient"}
    source = open_source(tmp_path / "a.csv", **{name: spell(key) for name, key in keys.items()})
    assert (source.targets, source.groups().tolist()) == ([0, 1, 0, 1], [0, 0, 2, 2])
