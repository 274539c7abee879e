"""The outside baselines must do the same job as the loader, or the comparison is unfair."""

import numpy as np
import pytest
import torch
from PIL import Image

from dali_jigsaw import JigsawLoader, Permutations

pytest.importorskip("nvidia.dali")

from compare import baselines, report, stock


def from_torchvision(path):
    torch.manual_seed(0)
    items = [baselines.tile_by_tile([path])[0] for _ in range(30)]
    return [(tiles[0], int(labels[0])) for tiles, labels in items]


def from_stock_dali(path):
    tiles, labels = baselines.stock_dali_pipeline([path] * 30, 30, 1).run()
    return list(
        zip(torch.from_numpy(np.array(tiles.as_tensor())), labels.as_array().tolist(), strict=True)
    )


@pytest.mark.parametrize("make", [from_torchvision, from_stock_dali])
def test_a_baseline_makes_normalised_puzzles_that_match_their_labels(tmp_path, make):
    y, x = np.mgrid[:256, :256]
    cells = (y // 85).clip(max=2) * 3 + (x // 85).clip(max=2)
    stripes = 128 + 100 * np.sin(2 * np.pi * x * (cells + 2) / 64)  # cell n has n + 2 in a tile
    Image.fromarray(stripes.astype(np.uint8)).convert("RGB").save(tmp_path / "a.jpg", quality=98)
    table, greys = np.asarray(Permutations.generate(100)), 0
    for tiles, label in make(str(tmp_path / "a.jpg")):
        assert (tiles.shape, tiles.dtype) == ((9, 3, 64, 64), torch.float32)
        assert (tiles.std((2, 3), correction=0) - 1).abs().max() < 1e-3
        assert (torch.fft.rfft(tiles[:, 0, 32]).abs().argmax(1) - 2).tolist() == table[
            label
        ].tolist()
        greys += torch.allclose(tiles[:, 0], tiles[:, 1], atol=0.05)
    assert 2 < greys < 18


@pytest.mark.parametrize("is_dino", [False, True])
def test_stock_dali_makes_views_of_our_shapes_and_levels(tmp_path, is_dino):
    Image.new("RGB", (300, 260), (100, 100, 100)).save(path := tmp_path / "a.jpg")
    paths, views = [str(path)] * stock.BATCH, stock.our_views(is_dino, "bicubic")
    options = {"views": views, "outputs": tuple(views), "backend": "dali", "device": "cpu"}
    with JigsawLoader(paths, stock.BATCH, **options) as loader:
        ours = loader.peek()
    theirs = stock.stock_pipeline(is_dino, paths, "bicubic").run()
    for our, batch in zip(ours, theirs, strict=True):
        their = torch.from_numpy(np.array(batch.as_tensor()))
        assert (their.shape, their.dtype) == (our.shape, our.dtype)
        assert abs(their.mean() - our.mean()) < (0.35 if is_dino else 1e-4)


def test_figures_replace_only_their_own_place(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("a\n<!-- x -->\nold\n<!-- /x -->\nb\n")
    report.fill(page, "x", r"new \1")
    assert page.read_text() == "a\n<!-- x -->\nnew \\1\n<!-- /x -->\nb\n"
