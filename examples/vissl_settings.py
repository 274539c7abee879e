"""The jigsaw task as VISSL sets it up (Goyal et al., 2019): python vissl_settings.py photos/"""

import sys

from torch.nn import functional as F

from dali_jigsaw import CFN, JigsawLoader, Puzzle

PUZZLE = Puzzle(channel_shift=0, flip=0.5, grayscale=0.66, normalize="imagenet")


def main(data: str, batch_size: int = 32) -> float:
    """The first batch's loss. VISSL's own .npy file can be given as `permutations`."""
    with JigsawLoader(data, batch_size=batch_size, puzzle=PUZZLE, permutations=2000) as loader:
        model = CFN(len(loader.permutations), backbone="resnet50").to(loader.device)
        tiles, labels = next(iter(loader))
        return F.cross_entropy(model(tiles), labels).item()


if __name__ == "__main__":
    print(main(sys.argv[1]))
