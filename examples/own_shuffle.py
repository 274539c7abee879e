"""For a method that shuffles one crop itself, as PMG does: python own_shuffle.py photos/"""

import sys

import torch

from dali_jigsaw import JigsawLoader, Puzzle

HALVES = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)  # the mean and the deviation


def shuffled(images: torch.Tensor, grid: int) -> torch.Tensor:
    """The images with their grid × grid cells in one random order."""
    rows, channels, side, _ = images.shape
    cells = images.view(rows, channels, grid, side // grid, grid, side // grid)
    cells = cells.transpose(3, 4).flatten(2, 3)[:, :, torch.randperm(grid**2)]
    return cells.unflatten(2, (grid, grid)).transpose(3, 4).reshape(images.shape)


def main(folder: str, batch_size: int = 16) -> list[torch.Tensor]:
    puzzle = Puzzle(resize=(550, 550), crop=448, flip=0.5, grayscale=0, normalize=HALVES)
    outputs = "uncut", "targets"
    with JigsawLoader(folder, batch_size, shuffle=True, puzzle=puzzle, outputs=outputs) as loader:
        images, _targets = loader.peek()
    return [*(shuffled(images, grid) for grid in (8, 4, 2)), images]  # one for each of its stages


if __name__ == "__main__":
    print([list(images.shape) for images in main(sys.argv[1])])
