import shutil
import warnings

import pytest

from dali_jigsaw import JigsawLoader, UnreadableError

from ..support import assert_same, order, puzzles
from ..support.odd_images import spoil_tables

FAULTS = {
    "truncated": (lambda data: data[: len(data) * 3 // 4], "truncated"),
    "empty": (lambda data: b"", "empty"),
    "page": (lambda data: b"<!DOCTYPE html><h1>404</h1>", "HTML"),
    "stray marker": (lambda data: data[:-200] + b"\xff\xc4\x00\x01" + data[-200:], "broken"),
    "tables": (spoil_tables, "broken"),
}


@pytest.fixture
def spoiled(photos, tmp_path):
    def spoil(faults):
        folder = shutil.copytree(photos, tmp_path / "data")
        for index, fault in faults.items():
            path = folder / f"{index:03d}.jpg"
            path.write_bytes(FAULTS[fault][0](path.read_bytes()))
        return folder

    return spoil


@pytest.mark.parametrize("fault", FAULTS)
def test_raise_names_the_file_the_cause_and_the_way_to_skip(make_loader, way, spoiled, fault):
    loader, delivered = make_loader(spoiled({12: fault}), shuffle=False, **way), []
    with pytest.raises(
        UnreadableError, match=rf"012\.jpg: .*{FAULTS[fault][1]}.*on_error=\"skip\""
    ):
        for batch in loader:
            delivered.append(batch)
    assert order(delivered) == list(range(10))
    assert loader.state_dict()["position"] == 10


def test_skip_loses_no_good_sample_however_many_batches_are_hit(make_loader, way, spoiled):
    bad = dict(
        zip([0, 3, 7, 8, 12, 17, 21, 22], [*FAULTS, "tables", "tables", "tables"], strict=True)
    )
    loader, reference = (
        make_loader(spoiled(bad), on_error="skip", batch_size=3, **way),
        make_loader(),
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for epoch in range(4):
            expected = {i: puzzle for i, puzzle in puzzles(reference).items() if i not in bad}
            if epoch == 1:  # a failure among batches that are being dropped must do no harm either
                next(iter(loader))
            else:
                assert_same(puzzles(loader), expected, loader)
    assert sum("Skipping" in str(warning.message) for warning in caught) == len(bad)
    assert sorted(loader.skipped) == [loader.dataset.name(index) for index in bad]


@pytest.mark.filterwarnings("ignore:Skipping")
def test_a_file_deleted_mid_run_is_skipped(make_loader, way, spoiled):
    folder = spoiled({})
    loader = make_loader(folder, on_error="skip", shuffle=False, batch_size=1, **way)
    batches = iter(loader)
    next(batches)
    (folder / "020.jpg").unlink()
    assert order(batches) == [*range(1, 20), 21, 22]
    assert loader.skipped == {str(folder / "020.jpg"): "No such file or directory"}


@pytest.mark.filterwarnings("ignore:Skipping")
def test_skipped_samples_count_towards_the_position(make_loader, way, spoiled):
    loader = make_loader(spoiled({1: "empty", 2: "page"}), on_error="skip", shuffle=False, **way)
    assert order([next(iter(loader))]) == [0, 3, 4]
    assert loader.state_dict()["position"] == 5


@pytest.mark.filterwarnings("ignore:Skipping")
def test_ranks_stay_in_step_when_a_whole_batch_is_bad(make_loader, way, spoiled):
    folder = spoiled({0: "empty", 1: "tables"})
    options = {"on_error": "skip", "shuffle": False, "batch_size": 2, "world_size": 2, **way}
    loaders = [make_loader(folder, rank=rank, **options) for rank in (0, 1)]
    ranks = [list(loader) for loader in loaders]
    assert [len(batches) for batches in ranks] == [6, 6]
    assert sorted(order(ranks[0] + ranks[1])) == [2, *range(2, 23)]
    assert [loader.repeated for loader in loaders] == [1, 0]


@pytest.mark.filterwarnings("ignore:Skipping")
def test_too_many_bad_samples_are_a_storage_fault(make_loader, way, spoiled):
    folder = spoiled(dict.fromkeys(range(12), "empty"))
    with pytest.raises(UnreadableError, match=r"12 of this epoch's 23 .*storage fault"):
        list(make_loader(folder, on_error="skip", **way))
    assert len(order(make_loader(folder, on_error="skip", max_bad_share=0.6, **way))) == 11


@pytest.mark.filterwarnings("ignore:Skipping")
def test_an_epoch_with_no_good_sample_is_an_error_at_any_share(make_loader, spoiled):
    loader = make_loader(
        spoiled(dict.fromkeys(range(23), "empty")), on_error="skip", max_bad_share=1
    )
    with pytest.raises(UnreadableError, match="storage fault"):
        loader.peek()


@pytest.mark.filterwarnings("ignore:Skipping")
@pytest.mark.parametrize("use", [JigsawLoader.peek, JigsawLoader.preview, list])
def test_an_epoch_whose_only_good_sample_is_dropped_is_an_error(make_loader, files, use):
    options = {"on_error": "skip", "max_bad_share": 1, "drop_last": True, "shuffle": False}
    with pytest.raises(UnreadableError, match="No batch of this epoch"):
        use(make_loader([b"bad", b"bad", files[0]], batch_size=2, **options))


def test_preview_leaves_out_what_the_loader_skips(make_loader, files):
    mixed = [b"bad", b"bad", b"bad", files[0], files[1]]
    picture = make_loader(mixed, batch_size=2, shuffle=False, on_error="skip").preview()
    assert picture.height == make_loader(files).preview(1).height
    with pytest.raises(UnreadableError, match=r"list\[0\]"):
        make_loader(mixed, shuffle=False).preview()
