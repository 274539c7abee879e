"""A validation is never silently partial, and two loaders are never silently in step."""

import json

import numpy as np
import pytest
from torch.utils import data

from dali_jigsaw import View

from ..support import order, python
from ..support.datasets import WHOLE_IMAGE, Calling
from ..support.runs import LOOPBACK, TORCHRUN, TWO

ALL = range(23)
NO_PUZZLE = {"views": {"image": View(20)}, "outputs": ("image", "domains")}


@pytest.fixture
def second_of_two_ranks(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")


@pytest.mark.usefixtures("second_of_two_ranks")
@pytest.mark.parametrize(
    "options",
    [{"shuffle": False}, {"shuffle": None}, {"sampler": data.SequentialSampler(ALL)}, NO_PUZZLE],
)
def test_what_may_be_a_validation_has_to_say_whether_it_is_shared(make_loader, options):
    with pytest.raises(ValueError, match=r'world_size=1 .* world_size="auto"') as caught:
        order(make_loader(**options))
    assert ("shuffle=True" in str(caught.value)) == (options is NO_PUZZLE)
    assert len(order(make_loader(world_size=1, **options))) == 23
    assert len(order(make_loader(world_size="auto", **options))) == 11


@pytest.mark.usefixtures("second_of_two_ranks")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": False, "fixed": True},
        {"shuffle": True, **NO_PUZZLE},
        {"sampler": data.RandomSampler(ALL), **NO_PUZZLE},
        {"sampler": data.DistributedSampler(ALL, 2, 1, shuffle=False)},
        {"sampler": range(11)},
    ],
)
def test_any_other_loader_gets_its_share(make_loader, options):
    assert len(order(make_loader(**options))) == 11


ALONE = """
import json, sys, time, torch.distributed as dist
from dali_jigsaw import JigsawLoader
from dali_jigsaw.loader import agreement
agreement._SECONDS_FOR_OTHER_RANKS, agreement._SECONDS_AFTER_AN_EPOCH = 0.1, 3
dist.init_process_group("gloo")
rank, found = dist.get_rank(), []
def make(**options):
    return JigsawLoader(sys.argv[1], 4, backend="torch", num_workers=0, fixed=True, **options)
def score(**options):
    try:
        found.append(sum(len(labels) for _, labels in make(**options)))
    except ValueError as error:
        found.append(str(error))
if rank == 0:
    next(iter(make()))  # a look, which must not count as a validation
dist.barrier()
time.sleep(rank)
score()
if rank == 0:
    score(), score(world_size=1), score(world_size="auto")
    print(json.dumps(found))
dist.barrier()
dist.destroy_process_group()
"""


@pytest.mark.heavy
def test_a_validation_on_one_rank_alone_is_an_error(photos, tmp_path):
    (script := tmp_path / "script.py").write_text(ALONE)
    together, alone, *asked = json.loads(python(TORCHRUN, *TWO, script, photos, **LOOPBACK).stdout)
    assert "no other rank has begun it" in alone and "world_size=1" in alone
    assert [together, *asked] == [12, 23, 12]


def in_class_order(size):
    return Calling(lambda at: (np.zeros((4, 4, 3), np.uint8), at * 10 // size), size)


def share_of_one_class(first, second):
    pairs = zip(first, second, strict=False)
    return np.mean([x == y for a, b in pairs for x, y in zip(a[1], b[1], strict=False)])


@pytest.mark.parametrize("batch_size", [1, 50])
@pytest.mark.parametrize("kind", ["datasets", "subsets", "samplers"])
def test_two_loaders_that_are_zipped_need_a_seed(make_loader, kind, batch_size):
    def pair(**second):
        whole, halves = in_class_order(801), (range(1, 801, 2), range(0, 801, 2))
        arguments = {
            "datasets": [{"source": in_class_order(size)} for size in (400, 401)],
            "subsets": [{"source": data.Subset(whole, half)} for half in halves],
            "samplers": [
                {"source": whole, "sampler": data.SubsetRandomSampler(half[:400])}
                for half in halves
            ],
        }[kind]
        options = {"batch_size": batch_size, **WHOLE_IMAGE}
        return make_loader(**arguments[0], **options), make_loader(
            **arguments[1], **options, **second
        )

    with pytest.raises(ValueError, match="its own seed"):
        share_of_one_class(*pair())
    assert share_of_one_class(*pair(seed=1)) < 0.16
    assert share_of_one_class(*pair(seed=0)) > 0.5


def test_loaders_that_do_not_pair_unlike_samples_by_chance_are_left_alone(make_loader, photos):
    def make(size, **options):
        return make_loader(in_class_order(size), **WHOLE_IMAGE, **options)

    assert len(list(zip(make_loader(), make_loader(str(photos)), strict=True))) == 5
    for options in ({"shuffle": False}, {"fixed": True}):
        assert len(list(zip(make(40, **options), make(40, **options), strict=True))) == 8
    assert len(list(zip(make(40), make(400), strict=False))) == 8
    train, val = make(40), make(40)
    assert sum(len(list(val)) for _ in train) == 64
