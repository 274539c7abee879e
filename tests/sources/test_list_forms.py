"""Lists as well-known data sets and tools write them."""

import json
import warnings

import numpy as np
import pytest
import torch

from dali_jigsaw import open_source

pd = pytest.importorskip("pandas")

NAMES, LABELS = [f"kind{n % 2}/p{n}.jpg" for n in range(4)], [2, 10, 7, 30]
NONE = [-1] * 4


@pytest.fixture
def images(tmp_path):
    for name in NAMES:
        (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "images" / name).touch()
    return tmp_path / "images"


def written(images, line, header=""):
    rows = [
        line.format(n=n, n1=n + 1, path=name, stem=name[:-4], label=LABELS[n])
        for n, name in enumerate(NAMES)
    ]
    (file := images.parent / "list").write_text(header + "\n".join(rows) + "\n")
    return file


def check(source, images, targets):
    assert [source.name(i) for i in range(len(source))] == [f"{images}/{n}" for n in NAMES]
    assert source.targets == targets
    assert bool(source.classes) == (targets != NONE)


@pytest.mark.parametrize(
    ("header", "line", "targets"),
    [
        ("", "{path} {label}", LABELS),
        ("", "/{path} {label}", LABELS),
        ("", "{path} {n}", [0, 1, 2, 3]),
        ("", "{n1} {path}", NONE),
        ("", "{n1} {path} {label}", LABELS),
        ("", "{label} {path}", LABELS),
        ("", "{n},{path}", NONE),
        ("", "{stem} {n1}", NONE),
        ("", "{stem} {label}", LABELS),
        ("", "{stem}", NONE),
        ("", "{stem} {label} 1 1", LABELS),
        ("file,x,y,label\n", "{path},1,2,{label}", LABELS),
        ("file,subclass,label\n", "{path},1,{label}", LABELS),
        ("mask,image,label\n", "kind0/p0.jpg,{path},{label}", LABELS),
        ("file,texture\n", "{path},{label}", LABELS),
        ("id,label\n", "{stem},{label}", LABELS),
        ("file_name,text\n", "{path},picture {n}", NONE),
        ("file_name,text\n", '{path},"picture {n}\nof four"', NONE),
        ("text,file,label\n", '"picture {n}\n\n#of, ""four""",{path},{label}', LABELS),
        ("file,text,label\n", '{path},"one\n#two",{label}', LABELS),
        ("file\tlabel\ttext\n", '{path}\t{label}\t"a quote that never closes', LABELS),
        ("", "{path}\t{stem}.png", NONE),
        ("id,filename,class,width\n,,,px\n", "{n},{path},{label},48", LABELS),
        ("file,width,label\nstr,px,int\n", "{path},48,{label}", LABELS),
        ("file,label\n", "{path},{label}.000000e+00", LABELS),
        ("file,label\n", "{path},{label}E+00", LABELS),
        ("file,label,mask\n", "{path},{label}," + "1 " * 70_000, LABELS),
        ("", '{{"id": {n}, "file_name": "{path}", "label": {label}}}', LABELS),
        ("", '{{"file_name": "{path}", "text": "picture {n}"}}', NONE),
        ("", '["{path}", {label}]', LABELS),
    ],
    ids=lambda value: str(value)[:40],
)
def test_forms_of_text(images, header, line, targets):
    check(open_source(written(images, line, header), root=images), images, targets)


@pytest.mark.parametrize("indent", [None, 1])
def test_forms_of_json(images, indent):
    rows = [{"file_name": n, "category_id": k} for n, k in zip(NAMES, LABELS, strict=True)]
    for content in (
        rows,
        {"info": {}, "images": rows},
        dict(zip(NAMES, LABELS, strict=True)),
        NAMES,
    ):
        (file := images / "list.json").write_text(json.dumps(content, indent=indent))
        check(open_source(file), images, NONE if content is NAMES else LABELS)


def test_paths_in_arrays_and_series(images):
    for paths in (np.array(NAMES), np.array(NAMES, "S")):
        np.save(images / "paths.npy", paths)
        check(open_source(images / "paths.npy"), images, NONE)
        check(open_source(paths, root=images), images, NONE)
    check(open_source(pd.Series(NAMES, index=[9, 3, 5, 0]), root=images), images, NONE)
    check(open_source(pd.Series([name[:-4] for name in NAMES]), root=images), images, NONE)
    with pytest.raises(ValueError, match="Item 1 of the Series"):
        open_source(pd.Series([NAMES[0], None]))
    np.save(images / "paths.npy", np.array(NAMES, object))
    with pytest.raises(ValueError, match="no plain NumPy array"):
        open_source(images / "paths.npy")


@pytest.mark.parametrize("missing", ["", "NaN", "nan", "NA", "N/A", "null", "None", "<NA>", "-1"])
def test_a_missing_label_leaves_the_others_alone(images, missing):
    file = written(images, "{path},{label}.0", "filename,class\n")
    file.write_text(file.read_text().replace("30.0", missing))
    check(open_source(file, root=images), images, [2, 10, 7, -1])


@pytest.mark.parametrize(
    "line", ["{path} {label}", "/{path} {label}", "{stem} {n1}", "{n1} {path}"]
)
def test_a_wrong_root_is_an_error_up_front(images, line):
    for root, tried in ((None, images.parent), (images / "kind0", images / "kind0")):
        with pytest.raises((FileNotFoundError, ValueError), match=f"{tried}.*--root") as caught:
            open_source(written(images, line), root=root)
        assert "mend" not in str(caught.value).lower()


def test_a_heading_that_is_also_a_files_stem_is_still_a_heading(images):
    (images / "image.jpg").touch()
    check(open_source(written(images, "{path},{label}", "image,y\n"), root=images), images, LABELS)


@pytest.mark.parametrize(
    "text",
    [
        "7 1\n8 0\n9 1",
        "7  1\n8  0\n9  1",
        "7,1\n8,0\n9,1",
        ",id,label\n0,7,1\n1,8,0\n2,9,1",
        "label,id\n1,7\n0,8\n1,9",
        "id,width,label\n7,64,1\n8,64,0\n9,64,1",
    ],
)
def test_labels_that_are_also_files_names_are_still_labels(tmp_path, text):
    for number in range(12):
        (tmp_path / f"{number}.jpg").touch()
    (tmp_path / "list").write_text(text)
    source = open_source(tmp_path / "list")
    assert list(map(source.name, range(3))) == [f"{tmp_path}/{n}.jpg" for n in (7, 8, 9)]
    assert source.targets == [1, 0, 1]
    (tmp_path / "list").write_text("0,7\n1,8\n2,9")
    with pytest.raises(ValueError, match=r"columns 1, 2 .*image_key"):
        open_source(tmp_path / "list")


@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_a_list_that_mixes_two_encodings_is_refused(images, start):
    (images / "list").write_bytes(f"{start}{NAMES[0]} 猫\n{NAMES[1]} caf".encode() + b"\xe9\n")
    with pytest.raises(ValueError, match="list is no text, or mixes encodings; save it as UTF-8"):
        open_source(images / "list")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line", ["ÉTÉ/ÉÈ_1.JPG 0", "£1.jpg,0"])
def test_short_lists_with_unusual_letters(tmp_path, encoding, line):
    (path := tmp_path / line[:-2]).parent.mkdir(exist_ok=True)
    path.touch()
    (tmp_path / "list").write_bytes(line.encode(encoding))
    assert open_source(tmp_path / "list").name(0) == str(path)


def test_columns_may_be_named(images):
    file = written(images, "{stem}.png,{path},1,{label}", "mask,photo,coarse_label,fine_label\n")
    check(open_source(file, root=images, image_key="photo", label_key="fine_label"), images, LABELS)
    for key in ("image_key", "label_key"):
        with pytest.raises(ValueError, match=rf"{key}='nope'.*'mask', 'photo', 'coarse_label'"):
            open_source(file, root=images, **{key: "nope"})
    file = written(images, '{{"left": "{path}", "right": "{path}"}}')
    with pytest.raises(ValueError, match=r"each of left, right.*image_key"):
        open_source(file, root=images)


def test_a_missing_file_with_no_extension_keeps_its_index_and_two_matches_are_refused(images):
    (images / NAMES[0]).unlink()
    source = open_source(written(images, "{stem} {label}"), root=images)
    assert (source.targets, source.name(1)) == (LABELS, f"{images}/{NAMES[1]}")
    assert len(open_source(written(images, "{stem}"), root=images)) == 4
    (images / "kind1" / "p3.png").touch()
    with pytest.raises(ValueError, match=r"list.*'kind1/p3' has no extension"):
        open_source(written(images, "{stem} {label}"), root=images)


def test_targets_take_tensors_and_arrays_and_are_still_a_list(images):
    targets = open_source(written(images, "{path} {label}"), root=images).targets
    assert isinstance(targets, list) and json.dumps(targets) == json.dumps(LABELS)
    assert (targets[1], targets[1:3], targets[torch.tensor(3)]) == (10, [10, 7], 30)
    assert torch.equal(targets[torch.tensor([3, 0])], torch.tensor([30, 2]))
    assert torch.equal(targets[torch.tensor([2])], torch.tensor([7]))
    torch.save(targets, images / "saved")
    assert torch.load(images / "saved", weights_only=True) == LABELS
    assert targets[np.array([True, False, False, True])].tolist() == [2, 30]


def test_an_option_that_does_not_apply_is_pointed_out(images):
    with pytest.warns(UserWarning, match="root does not apply"):
        open_source(images, root=images)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        open_source(images, draft=True, value_range="image")


@pytest.mark.parametrize(
    ("start", "name"),
    [(b"PK\x03\x04", "zip archive"), (b"\x89HDF", "HDF5"), (b"\x80\x04", "pickle")],
)
def test_other_formats_are_refused_by_name(tmp_path, start, name):
    (tmp_path / "data.bin").write_bytes(start + b"\0a.jpg\n")
    for source in (tmp_path / "data.bin", tmp_path):
        with pytest.raises(ValueError, match=rf"data\.bin.*{name}"):
            open_source(source)
