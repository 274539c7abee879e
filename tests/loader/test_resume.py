"""Promise 4: exact resume."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

from ..support import SMALL, assert_same, order, puzzles, write_photos


def state_after(loader, steps):
    batches = iter(loader)
    return [next(batches) for _ in range(steps)], json.loads(json.dumps(loader.state_dict()))


@pytest.mark.parametrize("stop", range(5))
def test_resume_yields_exactly_the_rest_of_the_epoch(make_loader, way, stop):
    first, reference = make_loader(**way), make_loader()
    first.set_epoch(2), reference.set_epoch(2)
    _, state = state_after(first, stop)
    second = make_loader(**{**way, "batch_size": 3, "num_workers": 1})
    second.load_state_dict(state)
    second.set_epoch(2)
    found, expected = list(second), list(reference)[stop:]
    assert len(second) == 8
    assert order(found) == order(expected)
    assert_same(puzzles(found), puzzles(expected), second)
    assert_same(puzzles(second), puzzles(reference), second)


@pytest.mark.parametrize(("before", "after"), [(1, 3), (2, 1), (3, 2), (4, 2)])
@pytest.mark.heavy
def test_a_state_crosses_backends_and_world_sizes(make_loader, way, before, after):
    whole = puzzles(make_loader())
    for stop in range(1, len(make_loader(rank=0, world_size=before))):
        runs = [state_after(make_loader(rank=r, world_size=before), stop) for r in range(before)]
        assert all(state == runs[0][1] for _, state in runs)
        batches = [batch for done, _ in runs for batch in done]
        for rank in range(after):
            with make_loader(rank=rank, world_size=after, batch_size=4, **way) as loader:
                loader.load_state_dict(runs[0][1])
                batches += list(loader)
        assert_same(puzzles(batches), whole, loader)


def test_a_running_loader_can_go_back(make_loader, way):
    loader = make_loader(**way)
    _, state = state_after(loader, 2)
    list(loader)
    loader.load_state_dict(state)
    assert_same(puzzles(loader), puzzles(list(make_loader())[2:]), loader)


def test_a_state_after_the_last_batch_is_the_next_epochs_start(make_loader):
    _, state = state_after(make_loader(), 5)
    assert (state["epoch"], state["position"]) == (1, 0)
    assert len(json.dumps(state)) < 1000


def test_another_epoch_drops_the_restored_position(make_loader):
    loader = make_loader()
    loader.load_state_dict(state_after(make_loader(), 2)[1])
    loader.set_epoch(1)
    assert len(order(loader)) == 23


def test_a_rest_that_drop_last_drops_is_an_empty_epoch(make_loader):
    loader = make_loader(batch_size=10, drop_last=True)
    loader.load_state_dict(state_after(make_loader(), 4)[1])
    assert (len(list(loader)), len(list(loader)), loader.epoch) == (0, 2, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 4}, "seed: 0 in the state, 4 here"),
        ({"puzzle": dataclasses.replace(SMALL, tile=10)}, "tile=12 in the state, tile=10 here"),
        ({"permutations": 30}, "permutations: 100 in the state, 30 here"),
        ({"shuffle": False}, "shuffle: True in the state, False here"),
    ],
)
def test_a_state_of_other_settings_shows_both_sides(make_loader, options, message):
    with pytest.raises(ValueError, match=message):
        make_loader(**options).load_state_dict(make_loader().state_dict())


def test_other_data_is_refused_even_under_the_same_names(make_loader, tmp_path):
    other = write_photos(tmp_path, 23, first=100)
    for number, path in enumerate(sorted(other.iterdir())):
        path.rename(other / f"{number:03d}.jpg")
    with pytest.raises(ValueError, match=r"data set: .*(in the state|other content|names)"):
        make_loader(other).load_state_dict(make_loader().state_dict())
    zeros, ones = ([np.full((9, 9), value, np.uint8)] * 4 for value in (0, 1))
    with pytest.raises(ValueError, match="data set"):
        make_loader(zeros).load_state_dict(make_loader(ones).state_dict())


def test_data_may_be_moved_listed_and_mended(make_loader, photos, tmp_path):
    moved = shutil.copytree(photos, tmp_path / "moved")
    shutil.copy(moved / "001.jpg", moved / "000.jpg")
    loader = make_loader(sorted(moved.iterdir()))
    loader.load_state_dict(state_after(make_loader(), 2)[1])
    assert order(loader) == order(make_loader())[10:]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 3}, "upgrade"), ({"position": 23}, "position"), ({"epoch": "3"}, "epoch")],
)
def test_a_damaged_state_is_refused(make_loader, change, message):
    with pytest.raises(ValueError, match=message):
        make_loader().load_state_dict({**make_loader().state_dict(), **change})
