"""A list gives the right labels, or an error with the cause."""

import json

import pytest

from dali_jigsaw import open_source

from ..support import order, write_photos


@pytest.fixture
def opened(tmp_path):
    write_photos(tmp_path, 6)

    def write_and_open(*lines, name="list.txt", **options):
        (tmp_path / name).write_text("\n".join(lines))
        return open_source(tmp_path / name, **options)

    return write_and_open


def rows(form, labels):
    return [form.format(path=f"{n:03}.jpg", label=label, n=n) for n, label in enumerate(labels)]


@pytest.mark.parametrize(
    "lines",
    [
        ["id,file,note,label", "1,000.jpg,cat,3", "2,001.jpg,dog, 7,4"],
        ["file\tnote\tlabel\tsize", "000.jpg\tcat\t3\t9", "001.jpg\t4\t9"],
        ["file label domain", "000.jpg cat photo", "001.jpg big dog photo"],
    ],
)
def test_a_ragged_row_is_named(opened, lines):
    with pytest.raises(ValueError, match=r"line 3: the row .*001\.jpg.* cells under"):
        opened(*lines)


def test_columns_between_spaces_go_by_their_header(opened):
    lines = ["6", "image_name item_id status", *rows("{path}   item_{label} x{n}", "001122")]
    assert opened(*lines).classes == []
    assert opened(*lines, label_key="item_id").targets == [0, 0, 1, 1, 2, 2]
    lines = ["image_id class_id super_class_id path", *rows("{n} {label} 1 {path}", "112233")]
    for key in (None, "class_id"):
        assert opened(*lines, label_key=key).targets == [1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(
    ("labels", "cell"),
    [
        ([1, 0.5, 2], "'0.5' in row 2"),
        ([0.5, 0.25], "'0.25' in row 2"),
        ([999, "1,000"], "'1,000' in row 2"),
        ([999, "1.000"], "'1.000' in row 2"),
        ([0, 1, 2, 10, 11, "unknown"], "'unknown' in row 6"),
    ],
)
@pytest.mark.parametrize("form", ["text", "json"])
def test_numbers_that_are_no_classes_pretrain_and_refuse_targets(
    opened, make_loader, form, labels, cell
):
    lines = ["path\tlabel", *rows("{path}\t{label}", labels)]
    if form == "json":
        lines = [json.dumps({"path": f"{n:03}.jpg", "label": x}) for n, x in enumerate(labels)]
    assert len(order(make_loader(opened(*lines)))) == len(labels)
    with pytest.raises(ValueError, match=f"{cell}.*label_key"):
        _ = opened(*lines).targets
    named = opened(*lines, label_key="label")
    assert [named.classes[target] for target in named.targets] == list(map(str, labels))


def test_text_that_differs_from_row_to_row_is_captions(opened):
    assert opened(*(f"000.jpg\ta photograph, number {n}" for n in range(30))).classes == []
    assert len(opened(*(f"000.jpg\tgreat white shark {n % 2}" for n in range(30))).classes) == 2


def test_a_mapping_to_lists_is_refused_with_the_cause(opened):
    with pytest.raises(ValueError, match=r"maps names such as 'pie' to lists.*\[path, label\]"):
        opened(json.dumps({"pie": ["000", "001"], "soup": ["002"]}), name="list.json")


def test_names_that_lack_their_folder_are_told_where_the_file_is(opened, tmp_path):
    write_photos(tmp_path / "root" / "cat", 1)
    with pytest.raises(FileNotFoundError, match=r"root/cat/000\.jpg has its name"):
        opened("000.jpg", root=tmp_path / "root")


@pytest.mark.parametrize(
    ("above", "form"),
    [
        (["Species,Birds", "file,width,label"], "{path},640,{label}"),
        (["Image,,Annotation", "file,w,label"], "{path},1,{label}"),
        (["Image list", "path label site"], "{path} {label} x"),
        (["Training labels"], "{path} {label} 5"),
        (["#,file,w,label"], "{n},{path},1,{label}"),
        (["# path,w,label"], "{path},1,{label}"),
        (["file\tclass_id"], "{n}\t{path}\t{label}"),
        (["file\twidth\tlabel"], "{n}\t{path}\t64\t{label}"),
        (["file\tpatient_name\tlabel"], "{n}\t{path}\tp\t{label}"),
        (['"file" "note" "label"'], '"{n}" "{path}" "a note" {label}'),
        (["id_code,diagnosis"], "00{n},{label}"),
        (["file,label,"], "{path},{label},a note"),
    ],
    ids=str,
)
def test_the_header_is_told_from_titles_and_comments(opened, above, form):
    assert opened(*above, *rows(form, [3, 0, 3])).targets == [3, 0, 3]


def test_a_short_first_row_does_not_hide_the_header(opened):
    rest = ["001.jpg,64,3", "002.jpg,64,0"]
    assert opened("file,w,label", "000.jpg,64", *rest).targets == [-1, 3, 0]
    assert opened("file,w,label", "000.jpg", *rest).targets == [-1, 3, 0]


def test_under_two_headings_a_label_may_start_with_a_number(opened):
    assert opened("path label", "000.jpg 2012 cat").classes == ["2012 cat"]


def test_numbers_that_are_also_stems_do_not_hide_the_ids(opened, tmp_path):
    for number in range(4):
        (tmp_path / f"{number}.jpg").touch()
    source = opened("id,invasive", "1,0", "2,1", "3,0")
    assert (source.name(0), source.targets) == (str(tmp_path / "1.jpg"), [0, 1, 0])
    with pytest.raises(ValueError, match="lists no images"):
        opened("id,label", "gone,1", "lost,1")
