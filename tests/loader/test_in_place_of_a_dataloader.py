"""A DataLoader's call, and a script's own batch."""

import dataclasses
import os
import pickle
import time

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision.transforms import functional as TF

from dali_jigsaw import JigsawLoader, View, open_source
from dali_jigsaw.sources.shards.store import ShardStore

from ..support import NEEDS_DALI, SMALL, order, picture, write_tar
from ..support.datasets import Calling

ALL = range(23)
GAPLESS = dataclasses.replace(SMALL, crop=48, tile=16, channel_shift=0)


def test_a_usual_call_gives_the_same_batches(make_loader, photos, way):
    usual = {"pin_memory": True, "persistent_workers": True, "prefetch_factor": 3, "timeout": 60}
    usual |= {"sampler": None, "batch_sampler": None, "collate_fn": None, "worker_init_fn": None}
    with JigsawLoader(photos, 5, False, puzzle=SMALL, **usual, **way) as loader:
        plain = make_loader(shuffle=False, return_indices=False, **way)
        torch.testing.assert_close(list(loader), list(plain), rtol=0, atol=0)


def test_a_generator_gives_the_seed_and_is_not_drawn_from(make_loader):
    generator = torch.Generator().manual_seed(7)
    before, seven = generator.get_state(), order(make_loader(seed=7))
    assert order(make_loader(generator=generator)) == seven != order(make_loader())
    assert order(make_loader(sampler=data.RandomSampler(ALL, generator=generator))) == seven
    assert make_loader(generator=generator, seed=0).seed == 0
    assert torch.equal(generator.get_state(), before)


def test_a_plain_sampler_sets_shuffle(make_loader):
    assert order(make_loader(sampler=data.SequentialSampler(ALL))) == list(ALL)
    shuffled = make_loader(sampler=data.RandomSampler(ALL), shuffle=False)
    assert order(shuffled) == order(make_loader())


def test_a_distributed_sampler_sets_the_ranks_and_its_epoch_is_followed(make_loader):
    sampler = data.DistributedSampler(ALL, 2, 1, seed=3)
    sampler.set_epoch(4)
    loaders = [make_loader(sampler=sampler, shuffle=False) for _ in range(2)]
    reference = make_loader(seed=3, rank=1, world_size=2)
    epochs = [order(reference) for _ in range(7)]
    assert [order(loaders[0]), order(loaders[0])] == epochs[4:6]  # with no call, it goes on
    for epoch in (2, 2, 6):
        sampler.set_epoch(epoch)
        assert sampler.epoch == epoch and [*map(order, loaders)] == [epochs[epoch]] * 2
    assert isinstance(loaders[0].sampler, data.DistributedSampler)
    assert not isinstance(reference.sampler, data.DistributedSampler)
    copied_sampler, copy = pickle.loads(pickle.dumps((sampler, loaders[0])))
    copied_sampler.set_epoch(1)
    with copy:
        assert order(copy) == epochs[1]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sampler": data.DistributedSampler(ALL, 2, 0), "rank": 1}, "leave rank out"),
        ({"outputs": {"indices": "labels"}}, "rename that output"),
        ({"batch_sampler": [[1, 2]]}, "Pass batch_size"),
        ({"collate_fn": list}, "outputs="),
        ({"outputs": ("tiles", ())}, "a tuple or a dict of names"),
        ({"outputs": {"x": ("tiles", "lables")}}, "'lables' must be one of"),
    ],
)
def test_what_cannot_be_followed_is_refused_with_its_equivalent(make_loader, given, message):
    with pytest.raises(ValueError, match=message):
        make_loader(**given)


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("world_size", [1, 2, 3, 4])
def test_the_loaders_sampler_has_this_ranks_samples(make_loader, world_size, drop_last):
    for rank in range(world_size):
        loader = make_loader(rank=rank, world_size=world_size, drop_last=drop_last)
        loader.sampler.set_epoch(3)
        indices = list(loader.sampler)
        assert indices == order(loader) and len(indices) == len(loader.sampler)


def test_worker_init_fn_runs_once_in_each_worker(make_loader, way, tmp_path):
    def note(worker):
        (tmp_path / f"{worker} {os.getpid()}").touch()

    loader = make_loader(Calling(picture), worker_init_fn=note, **way)
    order(loader), order(loader)
    assert sorted(path.name[0] for path in tmp_path.iterdir()) == ["0", "0", "1", "1"]


@pytest.mark.parametrize("persistent", [None, False, True])
def test_workers_that_do_not_persist_see_a_changed_dataset(make_loader, way, persistent):
    level = [0]
    dataset = Calling(lambda _: np.full((52, 52, 3), level[0], np.uint8))
    loader, seen = make_loader(dataset, persistent_workers=persistent, **way), []
    for level[0] in (10, 20):
        seen.append({int(batch[0].max()) for batch in loader})
    assert seen == [{10}, {10 if persistent else 20}]


@pytest.mark.heavy
def test_a_stalled_worker_times_out(make_loader, way):
    loader = make_loader(Calling(lambda _: time.sleep(30)), timeout=0.3, **way)
    with pytest.raises(RuntimeError, match=r"timed out after 0\.3 seconds"):
        loader.peek()


@NEEDS_DALI
@pytest.mark.heavy
def test_a_stalled_read_times_out_on_dali(make_loader, monkeypatch):
    from dali_jigsaw.reading.stage import ImageStage

    monkeypatch.setattr(ImageStage, "read", lambda *_: time.sleep(1.5))
    with pytest.raises(RuntimeError, match="timed out"):
        make_loader(backend="dali", timeout=0.2).peek()


@pytest.mark.heavy
def test_a_stalled_shard_times_out(make_loader, way, files, tmp_path, monkeypatch):
    shard = write_tar(tmp_path / "a.tar.gz", {"a.jpg": files[0]})
    monkeypatch.setattr(ShardStore, "load_shard", lambda *_: time.sleep(1.5))
    with pytest.raises(RuntimeError, match="timed out"):
        make_loader(shard, timeout=0.2, **way).peek()


def test_a_batch_has_the_shape_of_its_outputs(make_loader, way):
    names = "mosaic", "labels", "domains", "indices"
    mosaic, labels, domains, indices = make_loader(outputs=names, **way).peek()
    for outputs, expected in (
        ((["mosaic", "labels"], "domains"), ((mosaic, labels), domains, indices)),
        ({"x": "mosaic", 0: ("labels",)}, {"x": mosaic, 0: (labels,), "indices": indices}),
        (({"a": {"b": "indices"}},), ({"a": {"b": indices}},)),
    ):
        found = next(iter(make_loader(outputs=outputs, **way)))
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
        assert type(found) is type(expected)


@pytest.mark.parametrize("cache", [None, "memory"])
@pytest.mark.parametrize("crop", [{}, {"scale": (0.3, 1)}, {"mode": "stretch"}])
def test_the_tiles_are_the_cells_of_the_uncut_crop(make_loader, way, crop, cache):
    colour = {"color_jitter": (0.4, 0.4, 0.4, 0.1), "jitter_probability": 0.7}
    puzzle = dataclasses.replace(GAPLESS, normalize="imagenet", **colour, **crop)
    options = {"puzzle": puzzle, "batch_size": 23, "repeats": 2, "cache": cache, **way}
    tiles, uncut, cells, _ = make_loader(outputs=("tiles", "uncut", "order"), **options).peek()
    by_cell = uncut.unfold(2, 16, 16).unfold(3, 16, 16).flatten(2, 3).transpose(1, 2)
    assert torch.equal(tiles, by_cell[torch.arange(46)[:, None], cells])
    assert torch.equal(make_loader(outputs=("uncut",), **options).peek()[0], uncut)


def test_a_view_may_still_be_called_uncut(make_loader):
    assert make_loader(views={"uncut": View(20)}).peek()[2].shape == (5, 3, 20, 20)


def test_a_preview_leaves_out_the_transform_of_the_uncut_crop(make_loader):
    loader = make_loader(outputs=("uncut",), transform={"uncut": lambda x, _: 255 - x})
    assert loader.preview(1).tobytes() == make_loader().preview(1).tobytes()


@pytest.mark.parametrize("mode", ["center", "stretch"])
def test_a_puzzles_mode_is_torchvisions(make_loader, photos, mode):
    puzzle = dataclasses.replace(GAPLESS, mode=mode, flip=0, grayscale=0, unshuffled=1)
    options = {"permutations": "random", "outputs": ("mosaic",), "shuffle": False}
    mosaics, _ = make_loader(puzzle=puzzle, **options).peek()
    for index, mosaic in enumerate(mosaics):
        image = TF.resize(Image.open(open_source(photos).name(index)), 52)
        image = TF.center_crop(image, 48) if mode == "center" else TF.resize(image, [48, 48])
        assert (mosaic - TF.pil_to_tensor(image)).abs().max() <= (mode == "stretch")
    with pytest.raises(ValueError, match="takes no scale"):
        dataclasses.replace(puzzle, scale=(0.5, 1))
