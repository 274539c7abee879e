"""Datasets that draw random numbers of their own, and datasets that look alike."""

import random
from functools import partial

import numpy as np
import pytest
import torch

from dali_jigsaw import Puzzle

from ..support import puzzles


def from_python():
    return random.randrange(2**24)


def from_numpy():
    return np.random.randint(2**24)


def from_torch():
    return int(torch.randint(2**24, ()))


GENERATORS = {"python": from_python, "numpy": from_numpy, "torch": from_torch}
COLOUR = {"puzzle": Puzzle(resize=9, crop=9, tile=1, grayscale=0, normalize="none")}


class Drawing:
    """Each image is one colour, which is a 24-bit draw."""

    def __init__(self, draw, only=range(12)):
        self.draw, self.only = draw, only

    def __len__(self):
        return 12

    def __getitem__(self, index):
        number = self.draw() if index in self.only else index
        return np.full((9, 9, 3), list(int(number).to_bytes(3, "big")), np.uint8), 0


def draws(loader):
    return {i: tuple(tiles[0].flatten().tolist()) for i, (tiles, _) in puzzles(loader).items()}


def global_states():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


@pytest.mark.parametrize("generator", GENERATORS)
def test_draws_depend_on_seed_epoch_and_index_alone(make_loader, way, generator):
    dataset, before = Drawing(GENERATORS[generator]), global_states()
    loader = make_loader(dataset, **COLOUR)
    runs = [draws(loader), draws(loader), draws(make_loader(dataset, seed=1, **COLOUR))]
    assert len({draw for run in runs for draw in run.values()}) == 3 * 12
    assert draws(make_loader(dataset, batch_size=2, **way, **COLOUR)) == runs[0]
    inline = {**way, **COLOUR, "num_workers": 0, "world_size": 2}
    ranks = [make_loader(dataset, rank=rank, **inline) for rank in (0, 1)]
    assert draws(ranks[0]) | draws(ranks[1]) == runs[0]
    assert (loader.dataset.targets, loader.state_dict()["epoch"]) == ([0] * 12, 2)
    assert global_states() == before


@pytest.mark.filterwarnings("ignore:The dataset is random")
@pytest.mark.parametrize("generator", [*GENERATORS, "own"])
def test_the_cache_does_not_freeze_a_random_dataset(make_loader, way, generator):
    dataset = Drawing(GENERATORS.get(generator, partial(random.Random(0).getrandbits, 24)))
    loader = make_loader(dataset, cache="memory", **COLOUR, **way)
    with pytest.warns(UserWarning, match="does not keep its images"):
        epochs = [draws(loader) for _ in range(3)]
    assert all(len({epoch[index] for epoch in epochs}) > 1 for index in range(12))


def test_nor_the_one_random_sample_of_a_plain_one(make_loader, way):
    loader = make_loader(Drawing(GENERATORS["numpy"], only=[2]), cache="memory", **COLOUR, **way)
    with pytest.warns(UserWarning, match="does not keep its images"):
        first, second = draws(loader), draws(loader)
    assert [index for index in first if first[index] != second[index]] == [2]


def test_datasets_that_look_alike_never_share_a_cache(make_loader):
    for value in (100, 200):  # they differ in one sample alone
        dataset = Drawing(lambda value=value: value, only=[2])
        loader = make_loader(dataset, cache="memory", shuffle=False, rank=0, world_size=2, **COLOUR)
        assert draws(loader)[2] == (0, 0, value)
