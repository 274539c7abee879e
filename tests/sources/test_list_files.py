import csv
import io

import pytest

from dali_jigsaw import open_source

from ..support import assert_same, puzzles
from ..support.properties import QUICK, given, st

NAMES = [
    "a.jpg",
    "my photo 2.JPEG",
    "sub dir/é.png",
    "one, two.jpg",
    "it's; fine.jpg",
    "#1.jpg",
    "x.jpg 3.jpg",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("listed")
    (folder / "sub dir").mkdir()
    for name in NAMES:
        (folder / name).touch()
    return folder


def read(folder, content):
    (folder / "list.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    source = open_source(folder / "list.txt")
    found = [source.name(index).removeprefix(f"{folder}/") for index in range(len(source))]
    return found, [source.classes[target] if target >= 0 else None for target in source.targets]


@QUICK
@given(
    rows=st.lists(st.tuples(st.sampled_from(NAMES), st.integers(0, 999)), min_size=1, max_size=5),
    label=st.sampled_from([None, "{}", "class {}"]),
    delimiter=st.sampled_from([" ", "\t", ",", ";"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    header=st.booleans(),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    encoding=st.sampled_from(
        ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
    ),
    form=st.sampled_from(["relative", "absolute", "windows"]),
)
@pytest.mark.heavy
def test_lists_as_people_save_them(
    folder, rows, label, delimiter, quoting, header, ending, encoding, form
):
    table = [["path", "label"]] * header
    for name, number in rows:
        path = {
            "relative": name,
            "absolute": f"{folder}/{name}",
            "windows": name.replace("/", "\\"),
        }
        table.append([path[form], (label or "").format(number)])
    table = [row[: 2 if label else 1] for row in table]
    text = io.StringIO()
    if delimiter == " " and quoting == csv.QUOTE_MINIMAL:
        text.write("".join(" ".join(row) + ending for row in table))
    else:
        csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=ending).writerows(
            table
        )
    expected = [name for name, _ in rows], [label and label.format(number) for _, number in rows]
    assert read(folder, text.getvalue().encode(encoding)) == expected


@pytest.mark.parametrize(
    "text",
    [
        ",path,label\n0,a.jpg,7\n1,my photo 2.JPEG,0\n",
        "label,size,file\n7,10,a.jpg\n0,20,my photo 2.JPEG\n",
        "7,a.jpg\n0,my photo 2.JPEG\n",
        "sep=;\nMy list;\n\npath;class\na.jpg;7.0\n;\nmy photo 2.JPEG;0.0\n",
        "# a comment\na.jpg    7  \n# gone.jpg 1\nmy photo 2.JPEG\t0",
    ],
)
def test_what_programs_write(folder, text):
    assert read(folder, text) == (NAMES[:2], ["7", "0"])


def test_a_missing_file_keeps_its_index_and_a_stray_line_is_named(folder):
    assert read(folder, "gone.jpg 1\na.jpg 0\n")[0] == ["gone.jpg", "a.jpg"]
    with pytest.raises(ValueError, match=r"list\.txt, line 3: 'total:'"):
        read(folder, "a.jpg\na.jpg\ntotal: 2\n")


@QUICK
@given(
    st.binary(max_size=80)
    | st.lists(st.sampled_from([*'",;\t\n\\ 1#\0', "a.jpg", "²"])).map("".join)
)
def test_any_bytes_give_a_list_or_an_error_that_names_the_file(folder, content):
    try:
        found, labels = read(folder, content)
    except (ValueError, FileNotFoundError) as error:
        assert "list.txt" in str(error)
    else:
        assert len(found) == len(labels) > 0


def test_a_list_gives_the_folders_puzzles(photos, tmp_path, make_loader, way):
    (tmp_path / "list.txt").write_text("".join(f"{path} 1\n" for path in sorted(photos.iterdir())))
    loader = make_loader(tmp_path / "list.txt", **way)
    assert_same(puzzles(loader), puzzles(make_loader()), loader)


def test_a_label_is_its_whole_cell_and_other_columns_are_no_label(folder):
    assert read(folder, "a.jpg\tcrane, bird\na.jpg\tcrane, tool\n")[1] == [
        "crane, bird",
        "crane, tool",
    ]
    assert read(folder, "path,width,height\na.jpg,640,480\n")[1] == [None]
    (folder / "bare").touch()
    assert read(folder, "a.jpg,0\nbare,1\n") == (["a.jpg", "bare"], ["0", "1"])
