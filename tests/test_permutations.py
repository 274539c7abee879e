import itertools
import struct

import numpy as np
import pytest

from dali_jigsaw import Permutations, Puzzle

from .support.plans import digest
from .support.properties import QUICK, given, st

ROWS = [[3, 2, 4, 1, 8, 6, 7, 5, 0], [0, 1, 2, 3, 4, 5, 6, 7, 8], [8, 7, 6, 5, 4, 3, 2, 1, 0]]


def distances(table):
    table = np.asarray(table)
    return (table[:, None] != table[None]).sum(-1)[np.triu_indices(len(table), 1)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sets")


def test_released_sets_never_change():
    sets = [(100, 9), (24, 4), (100, 16), (100, 9, 0, "max-min")]
    assert [digest(Permutations.generate(*arguments)) for arguments in sets] == [
        "c8c2fc16c9bd8c5e",
        "eda1af4888a8ee6b",
        "ba1c411c048f7f31",
        "52ccabd9ff995953",
    ]


def test_max_mean_is_the_papers_greedy_choice():
    table = np.asarray(Permutations.generate(100))
    assert round(distances(table).mean(), 2) == 8.08
    every = np.array(list(itertools.permutations(range(9))), np.int8)
    best = sum((every != row).sum(1) for row in table[:13]).max()
    assert (table[:13] != table[13]).sum() == best


@pytest.mark.parametrize(("count", "least", "mean"), [(100, 7, 8.08), (1000, 6, 8.01)])
def test_max_min_keeps_all_pairs_apart_at_the_same_mean(count, least, mean):
    found = Permutations.generate(count, method="max-min")
    pairs = distances(found)
    assert (pairs.min(), round(pairs.mean(), 2)) == (least, mean)
    assert found.distances() == (least, pytest.approx(pairs.mean()))


def test_other_grids_and_seeds():
    assert sorted(map(tuple, np.asarray(Permutations.generate(24, 4)))) == list(
        itertools.permutations(range(4))
    )
    assert distances(Permutations.generate(50, 16)).mean() > 15.1  # random sets have 15
    assert Permutations.generate(10, seed=1) != Permutations.generate(10)
    with pytest.raises(ValueError, match="from 1 to 24"):
        Permutations.generate(25, 4)


def test_the_loaders_set_does_not_depend_on_its_seed(make_loader):
    assert make_loader(seed=1).permutations == make_loader(seed=2, permutations=100).permutations
    assert len(make_loader(puzzle=Puzzle(grid=2)).permutations) == 24


@pytest.mark.parametrize("suffix", [".npy", ".csv", ".tsv", ".txt", ".bin"])
def test_a_saved_set_loads_whole(tmp_path, suffix):
    for rows in (ROWS, ROWS[1:], ROWS[:1]):  # the identity, first, is no header
        Permutations(rows).save(tmp_path / f"set{suffix}")
        assert np.asarray(Permutations.load(tmp_path / f"set{suffix}")).tolist() == rows


@pytest.mark.parametrize(("index", "base"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_a_numbered_identity_row_is_no_header(tmp_path, index, base):
    lines = [[at + index, *(cell + base for cell in row)] for at, row in enumerate(ROWS)]
    np.savetxt(tmp_path / "set.csv", lines, "%d", ",")
    assert np.asarray(Permutations.load(tmp_path / "set.csv")).tolist() == ROWS


def test_bin_files_are_the_authors_format(tmp_path):
    Permutations([[1, 0, 3, 2]]).save(tmp_path / "set.bin")
    assert (tmp_path / "set.bin").read_bytes() == struct.pack("<6i", 1, 4, 2, 1, 4, 3)


@pytest.mark.parametrize(
    ("name", "shape", "first"),
    [
        ("bewagner_permutations_max_100.csv", (100, 9), [3, 2, 4, 1, 8, 6, 7, 5, 0]),
        ("noroozi_permutations_100_max.bin", (100, 9), [7, 6, 5, 8, 4, 3, 2, 1, 0]),
        ("bbrattoli_permutations_1000.npy", (1000, 9), None),
        ("unnas_permutations_24.npy", (24, 4), None),
    ],
)
def test_other_projects_files(real_data, name, shape, first):
    path = real_data / "permutations" / name
    table = np.asarray(Permutations.load(path))
    assert (table.shape, table[0].tolist()) == (shape, first or np.load(path)[0].tolist())


@QUICK
@given(
    rows=st.lists(st.permutations(range(9)), min_size=2, max_size=6, unique_by=tuple),
    base=st.sampled_from([0, 1]),
    separator=st.sampled_from([",", ";", "\t", " ", ", ", "|"]),
    number=st.sampled_from(["{}", "{:.1f}", "{:.18e}", '"{}"']),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n", "{}\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]),
    title=st.sampled_from([[], ["Permutações (9 tiles)"], ["# made in 2016"], ["100"]]),
    header=st.booleans(),
    index=st.sampled_from([None, 0, 1]),
)
def test_text_as_people_save_it(
    folder, rows, base, separator, number, ending, encoding, title, header, index
):
    lines = [["Index"] * (index is not None) + [f"tile_{n}" for n in range(9)]] * header
    for at, row in enumerate(rows):
        lines.append([] if index is None else [str(at + index)])
        lines[-1] += [number.format(value + base) for value in row]
    text = ending.format(separator).join(title + [separator.join(cells) for cells in lines])
    (folder / "set.csv").write_bytes(text.encode(encoding))
    assert np.asarray(Permutations.load(folder / "set.csv")).tolist() == rows


@pytest.mark.parametrize(
    "text",
    [
        ",0,1,2,3\n0,1,0,3,2\n1,3,2,1,0\n",  # pandas
        "Index,0,1,2,3\n0,1,0,3,2\n1,3,2,1,0\n",
        "0,1,2,3\n2,1,4,3\n4,3,2,1\n",  # pandas with no index, over rows from 1
        '"","V1","V2","V3","V4"\n"1",2,1,4,3\n"2",4,3,2,1\n',  # R
        "sep=;\n1,0;0,0;3,0;2,0\n;;;\n3,0;2,0;1,0;0,0\n",
        "a,b,c,d,Index\n1,0,3,2,0\n3,2,1,0,1\n",
        "[[1, 0, 3, 2], [3, 2, 1, 0]]",
        "[[1 0 3 2]\n [3 2 1 0]]",
    ],
)
def test_what_programs_write(tmp_path, text):
    (tmp_path / "set.txt").write_text(text)
    assert np.asarray(Permutations.load(tmp_path / "set.txt")).tolist() == [
        [1, 0, 3, 2],
        [3, 2, 1, 0],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 0 2 3\n1 1 2 3\n", "row 2 is 1 1 2 3"),
        ("a b c d\n1 0 2 3\n3 2 1 0\n1 0 2 3\n", r"row 3 \(line 4\) repeats row 1"),
        ("1 0 2 3\n3 2 1 0\n0 1 2\n", "row 3 .* has 3 numbers"),
        ("1 0 2 3\n3 2 x 0\n", "row 2 .* 'x'"),
        ("1 0 x 3\n3 2 1 0\n", "row 1 .* 'x'"),
        ("1 0 2\n3 2 1 0\n2 3 1 0\n", "row 1 "),
        ("1 0 2 3\n3 2 1.5 0\n", "row 2"),
        ("", "no rows"),
    ],
)
def test_a_faulty_file_is_named_with_its_row(tmp_path, text, message):
    (tmp_path / "set.txt").write_text(text)
    with pytest.raises(ValueError, match=f"set.txt.*{message}"):
        Permutations.load(tmp_path / "set.txt")


def test_a_set_for_another_grid_is_refused(tmp_path, make_loader):
    Permutations.generate(5, 4).save(tmp_path / "small.npy")
    with pytest.raises(ValueError, match=r"small\.npy: row 1.*4 tiles.*3×3"):
        make_loader(permutations=tmp_path / "small.npy")


def test_a_pickled_array_is_not_unpickled(tmp_path):
    np.save(tmp_path / "set.npy", np.array(ROWS, object))
    with pytest.raises(ValueError, match="no plain NumPy table"):
        Permutations.load(tmp_path / "set.npy")


@QUICK
@given(
    st.sampled_from([".csv", ".bin", ".npy"]),
    st.binary(max_size=60) | st.text("0123 ,;.e-\n[]", max_size=60).map(str.encode),
)
def test_any_bytes_give_a_set_or_an_error_that_names_the_file(folder, suffix, content):
    (folder / f"any{suffix}").write_bytes(content)
    try:
        table = np.asarray(Permutations.load(folder / f"any{suffix}"))
    except ValueError as error:
        assert f"any{suffix}" in str(error)
    else:
        assert (np.sort(table) == np.arange(table.shape[1])).all()


@pytest.mark.parametrize("row", ["#N/A,0,3,2", '"#REF!",0,3,2', "1 #N/A 3 2"])
def test_a_spreadsheets_error_starts_no_comment(tmp_path, row):
    (tmp_path / "a.csv").write_text(f"3,1,2,0\n{row}\n2,3,0,1\n")
    with pytest.raises(ValueError, match=r"row 2 .*holds '#"):
        Permutations.load(tmp_path / "a.csv")


@pytest.mark.parametrize("others", [1, 2])
def test_a_first_row_that_lost_a_cell_is_no_header(tmp_path, others):
    rows = [",1,2,3,4,5,6,7,8", "8,7,6,5,3,4,2,1,0", "1,2,0,4,5,3,7,8,6"]
    (tmp_path / "set.csv").write_text("\n".join(rows[: 1 + others]))
    with pytest.raises(ValueError, match=r"row 1 \(line 1\) has 8 numbers"):
        Permutations.load(tmp_path / "set.csv")
