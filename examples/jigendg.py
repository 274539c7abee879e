"""JigenDG (Carlucci et al., 2019): one network names both the class and the permutation.

python jigendg.py photo/ cartoon/ painting/ sketch/

It trains on all but the last domain, and tests on that. Each has a subfolder for each class.
"""

import sys

import torch
from torch import nn
from torch.nn import functional as F
from torchvision.models import resnet18

from dali_jigsaw import JigsawLoader, Permutations, Puzzle, View, open_source

PUZZLE = Puzzle(
    resize="original",
    crop=222,
    tile=74,
    channel_shift=0,
    scale=(0.8, 1),
    flip=0.5,
    grayscale=0,
    color_jitter=(0.4, 0.4, 0.4, 0.4),
    tile_grayscale=0.1,
    unshuffled=0.9,
    normalize="imagenet",
)
JIGSAW_WEIGHT = 0.7


def main(domains: list[str], unseen: str, batch_size: int = 128, epochs: int = 30) -> float:
    loader = JigsawLoader(
        open_source([open_source(domain) for domain in domains]),
        batch_size,
        shuffle=True,
        pin_memory=True,
        puzzle=PUZZLE,
        permutations=Permutations.generate(30).with_identity(),
        outputs=(("mosaic", "labels", "targets"), "domains"),  # the batch of the authors' code
    )
    heads = [len(loader.dataset.classes), len(loader.permutations)]
    model = resnet18()  # the method starts from ImageNet weights
    model.fc = nn.Linear(model.fc.in_features, sum(heads))
    optimizer = torch.optim.SGD(model.to(loader.device).parameters(), 1e-3, momentum=0.9)
    for epoch in range(epochs):
        for (mosaics, labels, targets), _domains in loader:
            class_scores, jigsaw_scores = model(mosaics).split(heads, dim=1)
            in_order = labels == 0  # only those pictures teach the class
            class_losses = F.cross_entropy(class_scores, targets, reduction="none")
            class_loss = (class_losses * in_order).sum() / in_order.sum().clamp(min=1)
            jigsaw_loss = F.cross_entropy(jigsaw_scores, labels)
            optimizer.zero_grad()
            (class_loss + JIGSAW_WEIGHT * jigsaw_loss).backward()
            optimizer.step()
        print(f"epoch {epoch}: class {class_loss.item():.3f}, jigsaw {jigsaw_loss.item():.3f}")

    test = JigsawLoader(
        open_source(unseen).with_classes(loader.dataset.classes),  # numbered as in training
        batch_size=batch_size,
        world_size=1,  # under torchrun too, each process scores all of it
        views={"image": View(222, resize="original", mode="stretch")},
        outputs=("image", "targets"),
    )
    model.eval()
    with torch.no_grad():
        hits = [model(images)[:, : heads[0]].argmax(1) == targets for images, targets in test]
    return torch.cat(hits).float().mean().item()


if __name__ == "__main__":
    print(f"accuracy on the unseen domain: {main(sys.argv[1:-1], sys.argv[-1]):.1%}")
