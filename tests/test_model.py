import pytest
import torch

from dali_jigsaw import CFN


def test_the_papers_variant_is_the_authors_network():
    model = CFN(1000, variant="paper")
    assert sum(parameter.numel() for parameter in model.parameters()) == 46_544_232
    assert model.trunk(torch.zeros(1, 3, 64, 64)).shape == (1, 256, 3, 3)
    assert model.trunk.layers.conv2.weight.std().item() == pytest.approx(0.01, rel=0.05)
    assert model.fc7[0].weight.std().item() == pytest.approx(0.005, rel=0.05)
    biases = [model.trunk.layers.get_submodule(f"conv{n}").bias[0].item() for n in range(1, 6)]
    assert biases == [0, 1, 0, 1, 1]


@pytest.mark.parametrize("grid", [2, 3, 4])
def test_any_grid_and_tile_trains_even_on_a_batch_of_one(grid):
    for tile in (1, 8, 24, 25, 26, 33, 48, 75, 96):
        model = CFN(7, grid, tile, width=0.05)
        scores = model(torch.randn(1, grid**2, 3, tile, tile))
        scores.sum().backward()
        assert scores.shape == (1, 7)
        assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_tiles_share_the_trunk_and_keep_their_slots():
    model, tiles = CFN(5, 2, 32, width=0.1).eval(), torch.randn(3, 4, 3, 32, 32)
    each = [model.fc6(model.trunk(tiles[:, slot]).flatten(1)) for slot in range(4)]
    torch.testing.assert_close(model(tiles), model.fc8(model.fc7(torch.cat(each, 1))))


def test_half_precision_tiles_need_no_autocast():
    assert CFN(5, 2, 32, width=0.05)(torch.randn(2, 4, 3, 32, 32).bfloat16()).dtype == torch.float32


def test_tiles_of_another_puzzle_are_explained():
    with pytest.raises(ValueError, match="grid and tile of the loader"):
        CFN(5, width=0.05)(torch.zeros(2, 4, 3, 64, 64))
