"""A sampler that has an order of its own."""

import json
import pickle

import numpy as np
import pytest
import torch
from torch.utils import data

from dali_jigsaw import open_source

from ..support import encode, order, picture, write_tar
from ..support.datasets import RepeatedAugmentation

ALL = range(23)


def rows(batches):
    return [(int(i), t.numpy().tobytes()) for b in batches for t, _, i in zip(*b, strict=True)]


@pytest.mark.parametrize("given", [list, tuple, np.array, torch.tensor])
def test_any_sized_iterable_gives_its_indices_in_its_order(make_loader, way, given):
    loader = make_loader(sampler=given([7, 7, 22, 0, -2, 3]), batch_size=4, **way)
    assert order(loader) == order(loader) == [7, 7, 22, 0, 21, 3]
    assert len(loader) == len(iter(loader)) == 2


def test_draws_go_by_the_index_the_occurrence_and_the_rank(make_loader, way):
    plain = dict(rows(make_loader(**way)))
    found = [
        rows(make_loader(sampler=[4, 9, 4, 4], rank=rank, world_size=2, **way)) for rank in (0, 1)
    ]
    assert found[0][:2] == [(4, plain[4]), (9, plain[9])]
    assert len({*found[0], *found[1]}) == 8
    assert set(rows(make_loader(sampler=[9, 4, 4, 4], batch_size=3, **way))) == set(found[0])


def test_the_global_generators_are_seeded_for_it_and_left_alone(make_loader):
    sampler, before = data.SubsetRandomSampler(range(3, 20)), torch.get_rng_state()
    loader = make_loader(sampler=sampler)
    first, second = order(loader), order(loader)
    others = [
        order(make_loader(sampler=sampler, **x))
        for x in ({"seed": 1}, {"rank": 1, "world_size": 2})
    ]
    assert len({*map(tuple, [first, second, *others])}) == 4
    assert {*map(frozenset, [first, second, *others])} == {frozenset(range(3, 20))}
    assert order(make_loader(sampler=sampler)) == first and loader.sampler is sampler
    assert torch.equal(torch.get_rng_state(), before)


class Counting:
    """Each listing starts one further."""

    def __init__(self):
        self.listings, self.generator = 0, np.random.default_rng(0)

    def __len__(self):
        return 6

    def __iter__(self):
        self.listings += 1
        return iter(self.generator.permutation(6) + self.listings)


def test_it_is_listed_once_an_epoch_and_a_peek_leaves_it_as_it_was(make_loader, way):
    loader, alone = make_loader(sampler=Counting(), **way), Counting()
    for _ in range(2):
        peeked, _, batches = loader.peek(), loader.preview(1), list(loader)
        assert order(batches) == list(alone)
        torch.testing.assert_close(peeked, batches[0], rtol=0, atol=0)
    fixed = make_loader(sampler=Counting(), fixed=True, **way)
    assert rows(fixed) == rows(fixed)


def test_its_set_epoch_and_its_ranks_are_followed(make_loader):
    sampler = RepeatedAugmentation(ALL, 2, 1)
    loader, epochs = make_loader(sampler=sampler), []
    for epoch in (5, 6, 5):
        sampler.set_epoch(epoch)
        epochs.append(rows(loader))
        assert [index for index, _ in epochs[-1]] == list(sampler)
    assert epochs[0] == epochs[2] and (loader.rank, loader.world_size) == (1, 2)
    loader.set_epoch(6)
    assert rows(pickle.loads(pickle.dumps(loader))) == rows(loader) == epochs[1]


@pytest.mark.parametrize("stop", [1, 3, 4])
def test_resume_yields_exactly_the_rest(make_loader, way, stop):
    options = {"sampler": data.WeightedRandomSampler(ALL, 30), "batch_size": 8, **way}
    whole, stopped, resumed = (make_loader(**options) for _ in range(3))
    expected = rows(whole) + rows(whole)
    found = rows(batch for _, batch in zip(range(stop), stopped, strict=False))
    resumed.load_state_dict(state := json.loads(json.dumps(stopped.state_dict())))
    assert resumed.state_dict() == state
    while resumed.epoch < 2:
        found += rows(resumed)
    assert found == expected


def test_rank_0s_state_serves_every_rank_unless_the_order_or_the_ranks_differ(make_loader):
    def resumed(ranks, rank, epoch):
        loader = make_loader(sampler=RepeatedAugmentation(ALL, ranks, rank))
        loader.sampler.set_epoch(epoch)
        loader.load_state_dict(first.state_dict())
        return loader

    first = make_loader(sampler=RepeatedAugmentation(ALL, 2, 0))
    first.set_epoch(3)
    next(iter(first))
    assert order(loader := resumed(2, 1, 3)) == list(loader.sampler)[5:]
    with pytest.raises(ValueError, match="another order"):
        order(loader := resumed(2, 0, 0))
    loader.set_epoch(3)
    assert order(loader) == list(first.sampler)[5:]
    with pytest.raises(ValueError, match="only on the same ranks"):
        resumed(3, 1, 3).peek()
    with pytest.raises(ValueError, match="schedule: sampler in the state"):
        make_loader(shuffle=False).load_state_dict(first.state_dict())


@pytest.mark.filterwarnings("ignore:Skipping")
def test_a_substitute_comes_from_its_indices(make_loader):
    items = [b"bad" if n == 1 else encode(picture(n)) for n in range(9)]
    options = {"rank": 0, "world_size": 2, "on_error": "skip", "batch_size": 1}
    assert order(make_loader(items, sampler=[7, 1, 5], **options)) == [7, 5, 5]


def test_a_rank_with_no_indices_has_no_batches(make_loader):
    assert list(loader := make_loader(sampler=[])) == [] and len(loader) == 0


@pytest.mark.parametrize(
    ("sampler", "error", "message"),
    [
        ([0, 23], IndexError, "has the index 23, but its data set has only 23"),
        ([[0, 1], [2, 3]], ValueError, "sampler of batches"),
        ([0.5], ValueError, "one whole number"),
        (iter(ALL), TypeError, "that has a length"),
    ],
)
def test_what_gives_no_indices_is_refused(make_loader, sampler, error, message):
    with pytest.raises(error, match=message):
        make_loader(sampler=sampler).peek()


def test_only_shards_that_are_read_whole_refuse_it(make_loader, files, tmp_path):
    members = {f"{number}.jpg": file for number, file in enumerate(files[:4])}
    assert order(make_loader(write_tar(tmp_path / "a.tar", members), sampler=[3, 1])) == [3, 1]
    with pytest.raises(ValueError, match="read whole"):
        make_loader(open_source(write_tar(tmp_path / "a.tar.gz", members)), sampler=[3, 1])


def test_a_distributed_samplers_attributes_are_there(make_loader):
    given = data.DistributedSampler(ALL, 2, 1, seed=3)
    sampler = make_loader(sampler=given).sampler
    sampler.set_epoch(2)
    for name in ("rank", "num_replicas", "seed", "shuffle", "drop_last", "dataset", "epoch"):
        assert getattr(sampler, name) == getattr(given, name)
    assert (sampler.epoch, sampler.num_samples) == (2, len(list(sampler)))
