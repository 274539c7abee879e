"""Outputs, views, repeats and transforms keep every promise."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import torch
from torchvision.datasets import ImageFolder
from torchvision.transforms import functional as TF
from torchvision.utils import make_grid

from dali_jigsaw import Permutations, View
from dali_jigsaw.puzzle import tiler

from ..support import AUGMENTED, SMALL, assert_same, picture, tolerance, write_photos, write_tar
from ..support.reference import by_definition

VIEWS = {
    "window": View(40, flip=0.5, grayscale=0.5, normalize="none"),
    "scaled": View(61, scale=(0.1, 1), flip=0.5, normalize="none"),
}
SCALED = dataclasses.replace(SMALL, scale=(0.3, 1), tile_grayscale=0.2)


def brighten(tiles, random):
    return tiles.floor_divide_(2).add_((random(9) * 100).byte()[..., None, None, None])


EVERYTHING = {"puzzle": AUGMENTED, "views": VIEWS, "repeats": 3, "transform": brighten}
EVERYTHING["outputs"] = ("mosaic", "labels", "indices", "scaled", "window")


def rows(loader, name):
    """{(index, repeat): (that output's row, label)} for the rest of an epoch."""
    found = {}
    for batch in loader:
        named = {key: item.cpu() for key, item in zip(loader.outputs, batch, strict=True)}
        images = named["indices"].view(loader.repeats, -1)
        assert (images == images[0]).all() and {len(item) for item in batch} == {images.numel()}
        for row, index in enumerate(named["indices"].tolist()):
            key = index, row // images.shape[1]
            assert key not in found
            found[key] = named[name][row], int(named["labels"][row])
    return found


def assert_same_epoch(make_found, make_expected):
    for name in ("mosaic", "scaled", "window"):
        loader = make_found()
        assert_same(rows(loader, name), rows(make_expected(), name), loader)


@pytest.mark.parametrize("name", ["tiles", *VIEWS])
@pytest.mark.parametrize("cache", [None, "memory"])
@pytest.mark.heavy
def test_repeats_and_views_are_what_torchvision_makes(make_loader, way, name, cache):
    loader = make_loader(puzzle=SCALED, views=VIEWS, repeats=2, cache=cache, seed=4, **way)
    assert loader.outputs == ("tiles", "labels", *VIEWS, "indices") and len(loader) == 5
    for epoch in range(2):
        found = rows(loader, name)
        assert len(found) == 46
        expected = {
            (index, repeat): (
                by_definition(loader, index, name, repeat, epoch)[0],
                by_definition(loader, index, "tiles", repeat, epoch)[1],
            )
            for index, repeat in found
        }
        assert_same(found, expected, loader)


@pytest.mark.heavy
def test_strips_other_formats_and_large_images_share_a_batch(make_loader, way, tmp_path):
    write_photos(tmp_path, 3)
    for at, size in enumerate([(30, 200), (260, 41), (600, 500), (70, 90)]):
        picture(at, *size).save(tmp_path / f"{at}.png")
    for name in ("tiles", *VIEWS):
        loader = make_loader(tmp_path, puzzle=SCALED, views=VIEWS, repeats=2, batch_size=7, **way)
        for (index, repeat), (found, _) in rows(loader, name).items():
            gap = (found - by_definition(loader, index, name, repeat)[0]).abs().max()
            assert gap <= max(1, tolerance(loader)[0])  # a strip may be a level off


@pytest.mark.heavy
def test_asking_for_more_changes_nothing_else(make_loader, way):
    def batches(**options):
        return list(make_loader(puzzle=AUGMENTED, transform=brighten, **way, **options))

    plain = batches(views={"scaled": VIEWS["scaled"]}, outputs=("tiles", "labels", "scaled"))
    more = batches(views=VIEWS, repeats=3, outputs=("tiles", "labels", "scaled"))
    alone = batches(views=VIEWS, outputs=("scaled", "labels"))
    gap = tolerance(make_loader(**way))[0]
    for few, many, (view, labels, _) in zip(plain, more, alone, strict=True):
        first = [item[: len(few[0])] for item in many]
        torch.testing.assert_close(first, list(few), rtol=0, atol=gap)
        torch.testing.assert_close([view, labels], [few[2], few[1]], rtol=0, atol=gap)
        assert not torch.equal(*many[0].chunk(3)[:2])


@pytest.mark.heavy
def test_everything_at_once_is_the_same_whatever_makes_it(make_loader, way):
    assert_same_epoch(
        lambda: make_loader(**EVERYTHING, **way, batch_size=4), lambda: make_loader(**EVERYTHING)
    )


def test_ranks_and_compressed_shards_change_nothing(make_loader, way, photos, tmp_path):
    members = {path.name: path.read_bytes() for path in sorted(photos.iterdir())}
    shard, found = write_tar(tmp_path / "a.tar.gz", members), {}
    for rank in range(2):
        loader = make_loader(shard, **EVERYTHING, **way, rank=rank, world_size=2)
        found |= rows(loader, "mosaic")
    assert_same(found, rows(make_loader(**EVERYTHING), "mosaic"), loader)


def test_resume_and_peek_count_images(make_loader, way):
    loader, whole = make_loader(**EVERYTHING, **way), rows(make_loader(**EVERYTHING), "mosaic")
    peeked, first = loader.peek(), next(iter(loader))
    torch.testing.assert_close(peeked, first, rtol=0, atol=0)
    state = json.loads(json.dumps(loader.state_dict()))
    resumed = make_loader(**EVERYTHING, **way, batch_size=7)
    resumed.load_state_dict(state)
    rest = {key: row for key, row in whole.items() if key[0] not in first[2].tolist()}
    assert (state["position"], len(rest)) == (5, 3 * 18)
    assert_same(rows(resumed, "mosaic"), rest, resumed)
    with pytest.raises(ValueError, match=r"scale=\[0.3, 1.0\].* in the state, scale=None"):
        make_loader().load_state_dict(state)
    with pytest.raises(ValueError, match=r"scale=None.* in the state, scale=\[0.3, 1.0\]"):
        resumed.load_state_dict(make_loader().state_dict())


@pytest.mark.filterwarnings("ignore:Skipping")
@pytest.mark.heavy
def test_a_bad_image_takes_all_its_rows_with_it(make_loader, way, photos, tmp_path):
    folder = shutil.copytree(photos, tmp_path / "data")
    for index in (0, 7, 8):
        (folder / f"{index:03d}.jpg").write_bytes(b"no image")
    for name in ("mosaic", "scaled"):
        loader = make_loader(folder, **EVERYTHING, **way, on_error="skip")
        expected = rows(make_loader(**EVERYTHING), name)
        expected = {key: row for key, row in expected.items() if key[0] not in (0, 7, 8)}
        assert_same(rows(loader, name), expected, loader)
    alone = make_loader(folder, outputs=("indices",), on_error="skip", **way)
    assert sum(len(indices) for (indices,) in alone) == 20
    options = {"batch_size": 1, "drop_last": True, "shuffle": False, "rank": 0, "world_size": 2}
    loader = make_loader(folder, **EVERYTHING, **way, **options, on_error="skip")
    assert (next(iter(loader))[2].tolist(), loader.repeated) == ([1] * 3, 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8])
def test_the_mosaic_is_the_tiles_row_by_row(make_loader, way, dtype):
    tiles, mosaic, _ = make_loader(outputs=("tiles", "mosaic"), dtype=dtype, **way).peek()
    assert tiles.dtype == mosaic.dtype == dtype
    assert torch.equal(tiles.float(), make_loader(**way).peek()[0])
    assert torch.equal(mosaic, torch.stack([make_grid(row, 3, 0) for row in tiles]))


@pytest.mark.parametrize("field", ["color_jitter", "tile_color_jitter"])
def test_contrast_is_about_the_mean_of_the_puzzle_or_of_the_tile(make_loader, way, field):
    puzzle = dataclasses.replace(SMALL, **{field: (0, (0.5, 0.5), 0, 0)}, normalize="imagenet")
    found = make_loader(puzzle=puzzle, **way).peek()[0].cpu()
    plain = make_loader(dtype=torch.uint8, **way).peek()[0].cpu()
    if field == "color_jitter":
        expected = TF.adjust_contrast(torch.cat(plain.unbind(1), -1), 0.5)
        expected = torch.stack(expected.chunk(9, -1), 1)
    else:
        expected = TF.adjust_contrast(plain, 0.5)
    expected = TF.normalize(expected / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    assert (found - expected).abs().max() < 1.01 / 255 / 0.224


def test_a_transform_gets_levels_and_fresh_uniform_numbers(make_loader):
    calls = []

    def note(tiles, random):
        calls.append((tiles.clone(), random(3), random(1001)))
        return 255 - tiles

    def first(**options):
        make_loader(transform=note, batch_size=23, shuffle=False, **options).peek()
        return torch.cat(calls[-1][1:], dim=1)

    numbers = first(repeats=2, puzzle=dataclasses.replace(SMALL, normalize="tile"))
    plain = make_loader(batch_size=23, shuffle=False, dtype="uint8", repeats=2).peek()[0]
    assert torch.equal(calls[0][0], plain) and numbers.dtype == torch.float32
    assert torch.equal(first(), numbers[:23]) and not (first(seed=1) == numbers[:23]).any()
    assert len(numbers.unique()) > 0.99 * numbers.numel() and 0 <= numbers.min() < numbers.max() < 1
    assert (numbers.histc(10, 0, 1) / numbers.numel() - 0.1).abs().max() < 0.007
    assert torch.equal(make_loader(transform=note).peek()[0], 255 - make_loader().peek()[0])


@pytest.mark.parametrize("wrong", [lambda t: t.float(), lambda t: t[:, 0], lambda t: None])
def test_a_transform_that_returns_something_else_is_told_and_loses_no_batch(make_loader, wrong):
    loader = make_loader(transform=lambda tiles, random: wrong(tiles))
    with pytest.raises(ValueError, match=r"must return what it gets: uint8 \[5, 9, 3, 12, 12\]"):
        next(iter(loader))
    assert loader.position == 0


def test_targets_are_each_rows_class(make_loader, way, tmp_path):
    for name in "abc":
        write_photos(tmp_path / name, 3)
    folder = ImageFolder(tmp_path)
    items = [(np.zeros((60, 60, 3), np.uint8), target) for target in (-1, 4, 2, 4)]
    for source, expected in ((folder, folder.targets), (items, [-1, 4, 2, 4])):
        for targets, indices in make_loader(source, outputs=("targets",), repeats=2, **way):
            assert targets.dtype == torch.int64
            assert targets.tolist() == [expected[index] for index in indices]


def test_targets_of_data_with_no_classes_are_warned_of(make_loader):
    with pytest.warns(UserWarning, match="no classes"):
        assert make_loader(outputs=("targets",)).peek()[0].tolist() == [-1] * 5


def test_what_is_not_asked_for_is_not_made(make_loader, monkeypatch):
    sides, cut_one = set(), tiler.cut_one
    loader = make_loader(views=VIEWS, outputs=("window", "labels"), transform=lambda *_: 1 / 0)
    labels = make_loader().peek()[1]
    monkeypatch.setattr(tiler, "cut_one", lambda *a: sides.add(a[-1].shape[-1]) or cut_one(*a))
    assert torch.equal(loader.peek()[1], labels)
    assert sides == {VIEWS["window"].size}


def test_a_config_files_values_will_do(make_loader):
    views = {name: dataclasses.asdict(view) for name, view in VIEWS.items()}
    config = {"puzzle": dataclasses.asdict(AUGMENTED), "views": views, "dtype": "float16"}
    loader = make_loader(**json.loads(json.dumps({**config, "outputs": ["mosaic"]})))
    assert (loader.puzzle, loader.views, loader.dtype) == (AUGMENTED, VIEWS, torch.float16)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": ("tiles", "image")}, "'image' must be one of 'tiles'"),
        ({"outputs": "tiles"}, "tuple or a dict of names"),
        ({"views": {"labels": View(8)}}, "cannot be called"),
        ({"views": {"image": View(224)}}, "lower its size to 52"),
        ({"views": {"image": {"flip": 1}}}, "needs 'size'"),
        ({"views": {"image": View(8)}, "dtype": torch.uint8}, "the view 'image'"),
        ({"puzzle": {}, "dtype": "uint8"}, "normalize='tile'"),
        ({"puzzle": {"tiles": 3}}, "no field 'tiles'"),
        (
            {"puzzle": {"unshuffled": 0.5}, "permutations": Permutations([[*range(9)][::-1]])},
            "with_identity",
        ),
        ({"repeats": 0}, "repeats=0"),
    ],
)
def test_a_wrong_option_is_refused_when_the_loader_is_made(make_loader, options, message):
    with pytest.raises(ValueError, match=message):
        make_loader(**options)
