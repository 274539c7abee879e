"""A batch for PIRL (Misra and van der Maaten, 2020): python pirl.py photos/

Its loss pulls the features of the shuffled tiles and of the whole view towards the image's row in
a memory bank, which the index names.
"""

import sys

import torch

from dali_jigsaw import JigsawLoader, Puzzle, View

JITTER = 0.4, 0.4, 0.4, 0.4


def main(data: str, batch_size: int = 256) -> tuple[torch.Tensor, ...]:
    with JigsawLoader(
        data,
        batch_size=batch_size,
        puzzle=Puzzle(
            resize="original",
            scale=(0.6, 1),
            flip=0.5,
            grayscale=0,
            channel_shift=0,
            normalize="imagenet",
        ),
        views={"image": View(224, scale=(0.08, 1), flip=0.5, color_jitter=JITTER, grayscale=0.2)},
        outputs=("tiles", "image", "indices"),
    ) as loader:
        return next(iter(loader))


if __name__ == "__main__":
    print(*(list(item.shape) for item in main(sys.argv[1])))
