import shutil

import pytest

from ..loader.test_bad_samples import spoil_tables
from ..reading.test_odd_files import odd_files
from ..support import WAYS, assert_same, order, puzzles

pytest.importorskip("nvidia.dali")

from dali_jigsaw.backends.dali import backend, feed


@pytest.fixture(params=["native reader", "python reader"])
def through_pillow(request, monkeypatch):
    """The indices that DALI was not given to decode."""
    if request.param == "python reader":
        monkeypatch.setattr(feed, "native_library", lambda: None)
    indices, load = set(), feed.Feed._load_pixels
    monkeypatch.setattr(
        feed.Feed, "_load_pixels", lambda self, i, *rest: indices.add(i) or load(self, i, *rest)
    )
    return indices


def test_only_odd_files_leave_the_fast_path(make_loader, photos, tmp_path, through_pillow):
    folder, odd = shutil.copytree(photos, tmp_path / "data"), odd_files()
    for index, name in {3: "cmyk", 9: "JPEG6", 10: "gif", 17: "tall strip"}.items():
        (folder / f"{index:03d}.jpg").write_bytes(odd[name])
    assert_same(puzzles(make_loader(folder, **WAYS["native"])), puzzles(make_loader(folder)))
    assert through_pillow == {3, 9, 10, 17}


def test_a_batch_over_budget_leaves_its_largest_images_to_pillow(
    make_loader, through_pillow, monkeypatch
):
    monkeypatch.setattr(feed, "_LEAST_BUDGET", 110_000)
    monkeypatch.setitem(feed._BUDGET_A_SAMPLE, "cpu", 0)
    assert_same(puzzles(make_loader(batch_size=23, **WAYS["native"])), puzzles(make_loader()))
    assert {4, 10, 16, 22} <= through_pillow
    assert len(through_pillow) < 10


@pytest.mark.filterwarnings("ignore:Skipping")
def test_a_file_that_dali_fails_on_costs_one_rebuild(make_loader, photos, tmp_path, monkeypatch):
    folder = shutil.copytree(photos, tmp_path / "data")
    (folder / "001.jpg").write_bytes(spoil_tables((folder / "001.jpg").read_bytes()))
    builds, build = [], backend.DaliBackend._build
    monkeypatch.setattr(backend.DaliBackend, "_build", lambda self: builds.append(1) or build(self))
    loader = make_loader(folder, on_error="skip", batch_size=2, shuffle=False, **WAYS["native"])
    assert [len(order(loader)) for _ in range(4)] == [22] * 4
    assert len(builds) == 2
