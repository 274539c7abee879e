"""Any puzzle, held to torchvision and Pillow: rectangles, windows, fixed gaps and bicubic."""

import dataclasses
import math
import random

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import functional as TF
from torchvision.utils import make_grid

from dali_jigsaw import CFN, Permutations, Puzzle, View, load_trunk, open_source
from dali_jigsaw.cli import main
from dali_jigsaw.pipeline.tolerance import RESIZED_BY_DALI, gaps_between
from dali_jigsaw.puzzle.crops import place_crops
from dali_jigsaw.puzzle.plan import Planner
from dali_jigsaw.puzzle.sizes import pair

from .support import NEEDS_DALI, SMALL, WAYS, encode, picture
from .support.reference import resized

PLAIN = {"normalize": "none", "channel_shift": 0}
EXACT_WAYS = ["torch", pytest.param("native", marks=NEEDS_DALI)]


def random_puzzle(seed):
    rng = random.Random(seed)

    def size(least, most):
        return rng.choice([rng.randint(least, most), [rng.randint(least, most) for _ in "yx"]])

    grid, crop = size(1, 4), size(24, 60)
    cell = [side // count for side, count in zip(pair(crop), pair(grid), strict=True)]
    fields = {"grid": grid, "crop": crop, "tile": [rng.randint(1, side) for side in cell]}
    if rng.random() < 0.5:
        fields |= {"window": size(2, 24), "tile": size(1, 40)}
    fields["resize"] = size(60, 90)
    if rng.random() < 0.5:
        fields |= rng.choice([{"scale": (0.1, 1)}, {"mode": "stretch"}])
        fields["resize"] = rng.choice(["original", size(20, 90)])
    fields["interpolation"] = rng.choice(["bilinear", "bicubic", "bicubic"])
    fields["max_offset"] = rng.choice([None, 0, 2])
    return Puzzle(**fields, **PLAIN, flip=0.5, vertical_flip=0.5, grayscale=0.3)


def uncut_by_torchvision(path, plan, row):
    """Only the box and the coin flips come from the plan."""
    puzzle, image = plan.definition, Image.open(path).convert("RGB")
    boxes = place_crops(plan.of_images([row]), np.array([image.size[::-1]]))
    if puzzle.resize != "original":
        size = TF.resize(image, puzzle.resize).size[::-1]
        image = resized(image, size, puzzle.interpolation)
    image = TF.crop(image, *boxes.corners[0], *boxes.extents[0])
    image = resized(image, pair(puzzle.crop), puzzle.interpolation)
    image = TF.hflip(image) if plan.flip[row] else image
    image = TF.vflip(image) if plan.vertical_flip[row] else image
    return TF.to_grayscale(image, 3) if plan.grey[row, 0] else image


@pytest.mark.parametrize("name", EXACT_WAYS)
@pytest.mark.parametrize(
    "seed", [*range(30), *(pytest.param(n, marks=pytest.mark.slow) for n in range(30, 300))]
)
def test_a_random_puzzle_has_pillows_bits(make_loader, name, seed):
    puzzle, outputs = random_puzzle(seed), ("tiles", "mosaic", "uncut", "boxes", "indices")
    options = {**WAYS[name], "num_workers": 0, "cache": "memory" if seed % 3 == 0 else None}
    loader = make_loader(puzzle=puzzle, outputs=outputs, batch_size=8, seed=seed, **options)
    *made, indices = loader.peek()
    plan = Planner(puzzle, np.asarray(loader.permutations), seed).draw(0, indices.numpy())
    for row, (tiles, mosaic, uncut, boxes) in enumerate(zip(*made, strict=True)):
        image = uncut_by_torchvision(loader.dataset.name(indices[row]), plan, row)
        assert torch.equal(uncut, TF.pil_to_tensor(image).float())
        for tile, box in zip(tiles, boxes.tolist(), strict=True):
            window = resized(TF.crop(image, *box), pair(puzzle.tile), puzzle.interpolation)
            assert torch.equal(tile, TF.pil_to_tensor(window).float())
        assert torch.equal(mosaic, make_grid(tiles, pair(puzzle.grid)[1], padding=0))
    alone = make_loader(puzzle=puzzle, outputs=("mosaic",), batch_size=8, seed=seed, **options)
    assert torch.equal(alone.peek()[0], made[1])


@NEEDS_DALI
@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(6))
def test_the_python_tiler_keeps_its_promised_gaps(make_loader, real_data, seed):
    puzzle = random_puzzle(seed)
    options = {"source": real_data / "photos" / "val", "puzzle": puzzle, "batch_size": 16}
    found, expected = make_loader(**options, **WAYS["python"]).peek(), make_loader(**options).peek()
    assert not RESIZED_BY_DALI.exceeded_by(gaps_between(found[0], expected[0])).any()


def corners(puzzle, count=400):
    """[count, cells, 2], in the cells' own order."""
    plan = Planner(puzzle, np.arange(puzzle.slots)[None], 0).draw(0, np.arange(count))
    return plan.boxes[..., :2]


@pytest.mark.parametrize(
    ("max_offset", "shift", "offsets"),
    [(0, 0, [10]), (0, 2, [9]), (3, 2, range(6, 13)), (99, 2, range(20)), (None, 0, range(22))],
)
def test_max_offset_keeps_a_window_around_its_cells_middle(max_offset, shift, offsets):
    found = corners(Puzzle(max_offset=max_offset, channel_shift=shift))
    assert np.unique(found % 85).tolist() == list(offsets)
    assert (found // 85 == [divmod(cell, 3) for cell in range(9)]).all()


def test_a_window_moves_no_other_draw_and_large_ones_overlap_evenly():
    assert np.array_equal(corners(Puzzle(**PLAIN, window=64, tile=75)), corners(Puzzle(**PLAIN)))
    found = corners(Puzzle(**PLAIN, grid=(4, 2), window=(105, 100)))
    assert (found[..., 0] == np.repeat([0, 50, 100, 150], 2)).all()
    assert np.unique(found[..., 1] % 127).tolist() == list(range(28))


def test_boxes_come_before_the_channel_shift_and_need_no_tiles(make_loader):
    puzzle = dataclasses.replace(SMALL, grayscale=1)
    grey, boxes = make_loader(
        puzzle=puzzle, outputs=("tiles", "boxes"), return_indices=False
    ).peek()
    assert boxes.shape == (5, 9, 4) and boxes.dtype == torch.int64 and len(grey) == 5
    assert torch.equal(make_loader(outputs=("uncut", "boxes")).peek()[1], boxes)


@pytest.mark.parametrize("name", EXACT_WAYS)
def test_a_view_has_any_shape_and_the_puzzles_interpolation(make_loader, name):
    views = {"a": View((20, 31), mode="stretch", resize="original", normalize="none")}
    views["b"] = dataclasses.replace(views["a"], interpolation="bilinear")
    puzzle = dataclasses.replace(SMALL, interpolation="bicubic")
    loader = make_loader(puzzle=puzzle, views=views, outputs=("a", "b"), **WAYS[name])
    for a, b, index in zip(*loader.peek(), strict=True):
        image = Image.open(loader.dataset.name(index)).convert("RGB")
        for found, method in ((a, "bicubic"), (b, "bilinear")):
            assert torch.equal(found, TF.pil_to_tensor(resized(image, (20, 31), method)).float())


@pytest.mark.parametrize("name", EXACT_WAYS)
@pytest.mark.parametrize("cache", ["memory", "disk"])
def test_a_cache_serves_any_outputs_and_never_another_resize(make_loader, tmp_path, name, cache):
    cubic = dataclasses.replace(SMALL, interpolation="bicubic")
    original = {"view": View(30, resize="original", scale=(0.2, 1))}
    cases = [
        {"puzzle": SMALL},
        {"puzzle": cubic},
        {"puzzle": dataclasses.replace(SMALL, resize=(52, 52))},
        {"puzzle": SMALL, "views": original},
        {"puzzle": cubic, "views": {"view": View(30, resize=40)}},
    ]
    caching = {"cache": cache, "cache_dir": tmp_path if cache == "disk" else None, **WAYS[name]}
    for number, options in enumerate(cases):
        loader, plain = make_loader(**options, **caching), make_loader(**options)
        torch.testing.assert_close(list(loader), list(plain), rtol=0, atol=0)
        if number == 4:  # the entries at their own size, which the loader before it made
            assert loader.stats()["samples"]["cache"] == 23
    assert [len(list(loader)) for _ in range(2)] == [5, 5]


def test_a_draft_to_an_exact_size_is_upright_and_close(make_loader):
    (exif := Image.Exif())[0x112] = 6
    file = encode(picture(0, 300, 500), exif=exif, quality=95)
    view = View((20, 40), resize=(20, 40), normalize="none", interpolation="bicubic")
    drafted, whole = (
        make_loader(open_source([file], draft=draft), views={"v": view}, outputs=("v",)).peek()[0]
        for draft in (True, False)
    )
    assert 0 < (drafted - whole).abs().mean() < 2


@pytest.mark.parametrize(
    ("grid", "count"), [((2, 1), 2), ((1, 3), 6), ((2, 5), 100), (20, 100), (32, 100)]
)
def test_any_grid_has_its_permutations_and_keeps_them_in_a_file(make_loader, tmp_path, grid, count):
    puzzle = Puzzle(grid, 64, 64, 2, 0)
    table = make_loader(puzzle=puzzle).permutations
    assert len(table) == count and table.tiles == math.prod(pair(grid))
    rows = [",".join(map(str, [at, *row])) for at, row in enumerate(np.asarray(table).tolist())]
    (tmp_path / "pandas.csv").write_text(
        "\n".join([",".join(map(str, ["", *range(table.tiles)])), *rows])
    )
    for name in ("a.csv", "a.npy", "a.bin"):
        table.save(tmp_path / name)
    assert all(Permutations.load(path) == table for path in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"grid": (33, 1)}, "grid's height"),
        ({"tile": (64, 64, 3)}, r"a pair of \(height, width\)"),
        ({"tile": (64, 90)}, r"raise crop to \(198, 276\)"),
        ({"resize": (256, 200)}, "does not fit in an image of resize"),
        ({"window": 64}, "channel_shift=0"),
        ({"window": 256, "channel_shift": 0}, "does not fit in crop=255"),
        ({"window": 64, "tile": 4097, "channel_shift": 0}, "4096"),
        ({"max_offset": -1}, "max_offset"),
        ({"interpolation": "lanczos"}, "bicubic"),
    ],
)
def test_what_cannot_be_cut_is_refused_at_once(fields, message):
    with pytest.raises(ValueError, match=message):
        Puzzle(**fields)


def test_a_square_has_one_spelling_but_an_exact_resize_is_no_short_side():
    assert Puzzle(grid=[3, 3], tile=np.array([64, 64]), crop="255x255") == Puzzle()
    assert Puzzle(resize=(256, 256)).resize == (256, 256)
    assert Puzzle(**(puzzle := random_puzzle(3)).as_dict()) == puzzle


@pytest.mark.heavy
def test_the_flags_reach_every_command_and_a_resumed_run(workplace):
    shape = "--grid 2x3 --resize 50x70 --crop 48x66 --tile 14x30 --window 30x20 --channel-shift 0"
    flags = [*shape.split(), "--max-offset", "0", "--interpolation", "bicubic"]
    run = "train", "photos", "--out", "run", "--width", "0.03", "--workers", "1", "--resume"
    assert main([*run, *flags, "--steps", "1"]) == main([*run, "--steps", "2"]) == 0
    assert main([*run[:2], "--config", "run/settings.json", "--steps", "1", "--out", "again"]) == 0
    assert main(["export", "run"]) == main(["preview", "photos", "--checkpoint", "run"]) == 0
    checkpoint = torch.load("again/last.pt", weights_only=True)
    assert Puzzle(**checkpoint["puzzle"]).window == (30, 20)
    assert CFN(**checkpoint["model_arguments"])(torch.zeros(2, 6, 3, 14, 30)).shape == (2, 100)
    assert len(load_trunk("run/trunk.pt")(torch.zeros(1, 3, 99, 99))) == 1
    how = "--resize", "30x40", "--interpolation", "bicubic"
    assert main(["pack", "photos", "pack", *how, "--format", "png"]) == 0
    assert main(["cache", "photos", "--cache-dir", "cache", *how]) == 0
    packed = encode(
        resized(Image.open("photos/cat/000.jpg"), (30, 40), "bicubic"), "PNG", compress_level=1
    )
    assert open_source("pack").read(0) == packed


def turned(tiles, random):
    turns = (random(1) * 4).long()[:, 0]
    return torch.stack([t.rot90(k, (2, 3)) for t, k in zip(tiles, turns.tolist(), strict=True)]), {
        "turns": turns
    }


def test_a_transforms_labels_are_outputs_that_replay(make_loader, way):
    outputs = {"x": "tiles", "y": "turns"}
    found = make_loader(transform=turned, outputs=outputs, repeats=2, **way).peek()
    plain = make_loader(repeats=2, **way).peek()[0]
    assert len(set(found["y"].tolist())) > 1
    for tiles, turns, upright in zip(found["x"], found["y"].tolist(), plain, strict=True):
        assert torch.equal(tiles.rot90(-turns, (2, 3)), upright)
    assert torch.equal(
        make_loader(transform=turned, outputs=("turns",), repeats=2).peek()[0], found["y"].cpu()
    )


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (lambda tiles: {"other": tiles[:, 0]}, "'turns'.*'other'"),
        (lambda tiles: {"turns": tiles[0]}, "a row for each"),
        (lambda tiles: {"labels": tiles}, "name of another output"),
    ],
)
def test_a_transforms_wrong_label_is_an_error(make_loader, labels, message):
    with pytest.raises(ValueError, match=message):
        make_loader(transform=lambda tiles, _: (tiles, labels(tiles)), outputs=("turns",)).peek()
