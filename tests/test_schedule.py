import itertools

import numpy as np
import pytest

from dali_jigsaw.schedule import GlobalSchedule, WindowedSchedule
from dali_jigsaw.schedule.dealing import Dealing
from dali_jigsaw.schedule.shuffle import EpochOrder

from .support.plans import digest, is_uniform

BOUNDS = np.cumsum([0, 5, 1, 9, 0, 4, 7, 3, 8])


def dealt(size, batch, world, start=0, drop_last=False, bounds=None, epoch=0):
    """Each rank's jobs."""
    ranks = []
    for rank in range(world):
        common = Dealing(size, batch, rank, world, drop_last), 1, True, False
        plain = bounds is None
        schedule = GlobalSchedule(*common) if plain else WindowedSchedule(*common, bounds, 2)
        ranks.append(list(schedule.epoch_jobs(epoch, start)))
    return ranks


def samples(jobs):
    return [index for job in jobs for index in job.indices.tolist()]


def test_released_orders_never_change():
    assert EpochOrder(7, 3, 10).at(np.arange(10)).tolist() == [3, 1, 9, 0, 7, 5, 4, 8, 6, 2]
    assert digest(EpochOrder(7, 3, 1_281_167).at(np.arange(1000))) == "11d76e708ac5c4fd"
    assert digest(samples(dealt(37, 4, 2, bounds=BOUNDS)[1])) == "e4b79f196578eb5c"


@pytest.mark.parametrize("size", [1, 2, 2**16, 2**16 + 1, 2**17, 300_001])
def test_an_order_holds_each_sample_once(size):
    assert (np.sort(EpochOrder(0, 0, size).at(np.arange(size))) == np.arange(size)).all()


def test_small_orders_are_uniform():
    numbers = {order: number for number, order in enumerate(itertools.permutations(range(4)))}
    seen = [numbers[tuple(EpochOrder(0, epoch, 4).at(np.arange(4)))] for epoch in range(2400)]
    assert is_uniform(seen, 24)


def test_large_orders_show_no_pattern():
    size = 200_000
    positions = np.arange(size)
    first, second = (EpochOrder(0, epoch, size).at(positions) * 20 // size for epoch in (0, 1))
    for other in (positions * 20 // size, positions % 20, np.roll(first, 1), second):
        assert is_uniform(first * 20 + other, 400)


@pytest.mark.parametrize("world", [1, 2, 3, 5, 8])
@pytest.mark.parametrize("batch", [1, 2, 3, 7])
def test_each_sample_comes_once_and_no_batch_is_empty(world, batch):
    for size in range(1, 45):
        if size < world or (batch == 1 and size % world):
            with pytest.raises(ValueError, match="without repeating"):
                dealt(size, batch, world)
            continue
        ranks = dealt(size, batch, world)
        assert sorted(samples(itertools.chain(*ranks))) == list(range(size))
        assert {len(jobs) for jobs in ranks} == {-(-size // (batch * world))}
        assert all(0 < len(job.indices) <= batch for jobs in ranks for job in jobs)


@pytest.mark.parametrize("bounds", [None, BOUNDS])
def test_drop_last_drops_less_than_one_global_batch(bounds):
    ranks = dealt(37, 4, 3, drop_last=True, bounds=bounds)
    assert all(len(job.indices) == 4 for jobs in ranks for job in jobs)
    assert len(set(samples(itertools.chain(*ranks)))) == 36
    with pytest.raises(ValueError, match="drop them all"):
        dealt(37, 20, 2, drop_last=True, bounds=bounds)


@pytest.mark.parametrize("world", [1, 2, 3, 5, 12])
def test_windowed_ranks_cover_all_and_share_only_border_shards(world):
    ranks = dealt(37, 3, world, bounds=BOUNDS)
    assert sorted(samples(itertools.chain(*ranks))) == list(range(37))
    homes = [set(np.searchsorted(BOUNDS, samples(jobs), "right")) for jobs in ranks]
    assert sum(map(len, homes)) <= 7 + world - 1
    for job in itertools.chain(*ranks):
        assert set(np.searchsorted(BOUNDS, job.indices, "right") - 1) <= set(job.shards)


@pytest.mark.parametrize("world", [1, 2, 3, 4])
def test_a_windowed_run_resumes_from_any_step_at_another_batch_size(world):
    ranks = dealt(37, 3, world, bounds=BOUNDS)
    for step in range(len(ranks[0])):
        rest = dealt(37, 5, world, start=ranks[0][step].start, bounds=BOUNDS)
        assert [samples(jobs) for jobs in rest] == [samples(jobs[step:]) for jobs in ranks]


def test_a_window_mixes_its_shards_and_their_order_changes():
    bounds = np.arange(0, 1001, 100)
    firsts = [dealt(1000, 50, 1, bounds=bounds, epoch=epoch)[0][0] for epoch in range(4)]
    assert all(len(set(job.indices // 100)) == 2 for job in firsts)
    assert len({frozenset(job.indices // 100) for job in firsts}) > 1
