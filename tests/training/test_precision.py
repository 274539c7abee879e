"""The CPU's bfloat16 convolutions get gradients wrong on a feature map of one pixel."""

import copy

import pytest
import torch
from torch.nn import functional as F

from dali_jigsaw import CFN, Puzzle
from dali_jigsaw.training.distributed import DistContext
from dali_jigsaw.training.settings import Settings
from dali_jigsaw.training.step import Stepper, choose_precision

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def processor_with_bfloat16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True, raising=False)


def settings(backbone, tile, **more):
    return Settings(backbone=backbone, puzzle=Puzzle(tile=tile), **more)


@pytest.mark.heavy
def test_a_resnet_on_small_tiles_gets_the_gradients_of_float32():
    torch.manual_seed(0)
    model = CFN(5, backbone="resnet18", tile=12).eval()
    plain = copy.deepcopy(model)
    tiles, labels = torch.randn(4, 9, 3, 12, 12), torch.arange(4)
    F.cross_entropy(plain(tiles), labels).backward()
    chosen = settings("resnet18", 12)
    Stepper(model, chosen, DistContext(CPU), choose_precision(chosen, CPU)).step(
        tiles, labels, 0, 1
    )
    for ours, expected in zip(model.parameters(), plain.parameters(), strict=True):
        assert (ours.grad - expected.grad).norm() <= 1e-3 * expected.grad.norm()


@pytest.mark.parametrize(("backbone", "tile"), [("alexnet", 12), ("resnet18", 33)])
def test_other_networks_keep_bfloat16(backbone, tile):
    assert choose_precision(settings(backbone, tile), CPU) == torch.bfloat16


def test_asking_for_bfloat16_there_is_obeyed_with_a_warning():
    with pytest.warns(UserWarning, match="32-pixel tiles.*--precision float32"):
        dtype = choose_precision(settings("resnet18", 32, precision="bfloat16"), CPU)
    assert dtype == torch.bfloat16
