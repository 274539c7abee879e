"""An augmentation of your own, which replays as the puzzles do: python blur.py photos/"""

import sys
from collections.abc import Callable

import torch
from torch.nn import functional as F

from dali_jigsaw import JigsawLoader

RADIUS = 4


def blur(tiles: torch.Tensor, random: Callable[[int], torch.Tensor]) -> torch.Tensor:
    """A Gaussian blur of half the puzzles, each with its own sigma from 0.1 to 2."""
    chosen, sigma = random(1) < 0.5, 0.1 + 1.9 * random(1)
    offsets = torch.arange(-RADIUS, RADIUS + 1, device=tiles.device)
    weights = (-(offsets**2) / (2 * sigma**2)).softmax(dim=1)  # [rows, taps]
    planes = tiles.flatten(1, 2).transpose(0, 1).float()  # each puzzle is a group of the filter
    planes = F.pad(planes, [RADIUS] * 4, "reflect")
    planes = F.conv2d(planes, weights[:, None, None, :], groups=len(tiles))
    planes = F.conv2d(planes, weights[:, None, :, None], groups=len(tiles))
    blurred = planes.transpose(0, 1).reshape(tiles.shape).round().to(torch.uint8)
    return torch.where(chosen.view(-1, 1, 1, 1, 1), blurred, tiles)


if __name__ == "__main__":
    tiles, labels = JigsawLoader(sys.argv[1], batch_size=32, transform=blur).peek()
    print(list(tiles.shape))
