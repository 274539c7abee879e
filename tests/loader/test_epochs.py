"""Promises 2, 3, 5 and 7: fresh puzzles, exact epochs, read-only data, and the caller's batches."""

import copy
import random

import numpy as np
import pytest
import torch

from ..support import assert_same, order, puzzles, snapshot


def epoch_of(make_loader, epoch, **options):
    loader = make_loader(**options)
    loader.set_epoch(epoch)
    return list(loader)


def test_each_iter_is_the_next_whole_epoch(make_loader, way):
    loader = make_loader(**way)
    for epoch in range(3):
        assert loader.epoch == epoch
        found, expected = list(loader), epoch_of(make_loader, epoch)
        assert [len(batch[0]) for batch in found] == [5, 5, 5, 5, 3]
        assert len(loader) == 5
        assert order(found) == order(expected)
        assert_same(puzzles(found), puzzles(expected), loader)


def test_epochs_and_seeds_have_nothing_in_common(make_loader):
    runs = [epoch_of(make_loader, epoch, seed=seed) for seed, epoch in ((0, 0), (0, 1), (1, 0))]
    assert len({tuple(order(run)) for run in runs}) == 3
    tiles = [tiles.numpy().tobytes() for run in runs for tiles, _ in puzzles(run).values()]
    assert len(set(tiles)) == 3 * 23


@pytest.mark.parametrize("stop", [1, 4, 5])
def test_after_a_break_the_next_epoch_starts(make_loader, way, stop):
    loader = make_loader(**way)
    for count, _ in enumerate(loader, 1):
        if count == stop:
            break
    assert_same(puzzles(loader), puzzles(epoch_of(make_loader, 1)), loader)


def test_set_epoch_picks_any_epoch_however_often(make_loader, way):
    loader = make_loader(**way)
    for epoch in (7, 7, 2, 3):
        loader.sampler.set_epoch(epoch)
        next(iter(loader))
        loader.set_epoch(epoch)
        assert_same(puzzles(loader), puzzles(epoch_of(make_loader, epoch)), loader)


def test_a_fixed_loader_replays_one_epoch(make_loader, way):
    loader, expected = make_loader(fixed=True, **way), puzzles(make_loader())
    for epoch in range(3):
        next(iter(loader))
        loader.set_epoch(epoch)
        assert_same(puzzles(loader), expected, loader)


def test_peek_advances_nothing(make_loader, way):
    loader, reference = make_loader(**way), make_loader()
    before = loader.state_dict()
    peeked = loader.peek()
    loader.peek()[0].zero_()
    assert loader.state_dict() == before
    found = [batch for batch in loader if loader.peek()]
    assert all(torch.equal(a, b) for a, b in zip(peeked, found[0], strict=True))
    assert_same(puzzles(found), puzzles(reference), loader)


def test_without_shuffling_the_order_stays_and_the_puzzles_do_not(make_loader):
    loader = make_loader(shuffle=False)
    first, second = list(loader), list(loader)
    assert order(first) == order(second) == list(range(23))
    assert not torch.equal(first[0][0], second[0][0])


@pytest.mark.parametrize("world", [2, 4])
def test_ranks_share_one_epoch_exactly(make_loader, way, world):
    loaders = [make_loader(rank=rank, world_size=world, **way) for rank in range(world)]
    ranks = [list(loader) for loader in loaders]
    assert {len(batches) for batches in ranks} == {len(loaders[0])}
    together = puzzles(batch for batches in ranks for batch in batches)
    assert_same(together, puzzles(make_loader()), loaders[0])


def test_ranks_come_from_torchrun_at_first_use(make_loader, monkeypatch):
    loader, independent = make_loader(), make_loader(world_size=1)
    assert len(loader) == 5
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert order(loader) == order(make_loader(rank=1, world_size=2))
    assert (len(loader), len(independent)) == (3, 5)


def test_an_epoch_that_cannot_be_dealt_is_refused_up_front(make_loader):
    with pytest.raises(ValueError, match="23 samples of an epoch cannot give each of 2 ranks"):
        iter(make_loader(batch_size=1, rank=0, world_size=2))


def test_global_generators_are_neither_read_nor_changed(make_loader, way):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    found = []
    for seed in (1, 2):
        random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)
        before = states()
        found.append(puzzles(make_loader(**way)))
        assert states() == before
    assert_same(*found)


def test_a_kept_batch_is_never_overwritten(make_loader, way):
    loader = make_loader(**way)
    kept = [(batch, copy.deepcopy(batch)) for batch in loader]
    for _ in range(4):
        for tiles, _, indices in loader:
            tiles.zero_(), indices.zero_()
    loader.close()
    assert all(torch.equal(a, b) for pair in kept for a, b in zip(*pair, strict=True))


def test_nothing_is_written_beside_the_data(make_loader, way, photos):
    before = snapshot(photos), photos.stat().st_mtime_ns
    assert len(order(make_loader(cache="memory", **way))) == 23
    assert (snapshot(photos), photos.stat().st_mtime_ns) == before


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"backend": "jax"},
        {"seed": -1},
        {"dtype": torch.int8},
        {"cache": True},
        {"on_error": "ignore"},
        {"device": "abacus"},
        {"rank": 2, "world_size": 2},
        {"max_bad_share": 5},
        {"num_workers": -1},
    ],
)
def test_a_wrong_argument_is_named(make_loader, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}="):
        make_loader(**options)
