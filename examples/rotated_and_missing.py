"""Tiles that are turned, and one that is missing, each with a label that replays.

python rotated_and_missing.py photos/
"""

import sys
from collections.abc import Callable

import torch

from dali_jigsaw import JigsawLoader, Puzzle


def turn_and_remove(
    tiles: torch.Tensor, random: Callable[[int], torch.Tensor]
) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    slots = tiles.shape[1]
    turns, missing = (random(slots) * 4).long(), (random(1)[:, 0] * slots).long()
    result = tiles
    for count in (1, 2, 3):  # quarter turns, anticlockwise
        is_turned = (turns == count)[..., None, None, None]
        result = torch.where(is_turned, tiles.rot90(count, (3, 4)), result)
    is_missing = torch.arange(slots, device=tiles.device) == missing[:, None]
    result = result.masked_fill(is_missing[..., None, None, None], 0)
    return result, {"turns": turns, "missing": missing}


def main(data: str, batch_size: int = 16) -> tuple[torch.Tensor, ...]:
    with JigsawLoader(
        data,
        batch_size,
        puzzle=Puzzle(max_offset=0, normalize="none"),
        permutations="random",
        transform=turn_and_remove,
        outputs=("tiles", "order", "boxes", "turns", "missing"),
    ) as loader:
        return loader.peek()


if __name__ == "__main__":
    print(*(list(item.shape) for item in main(sys.argv[1])))
