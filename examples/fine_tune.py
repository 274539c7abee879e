"""Fine-tune an exported trunk on a tenth of the labels: python fine_tune.py trunk.pt flowers/"""

import sys

import torch
from torch import nn
from torch.nn import functional as F

from dali_jigsaw import JigsawLoader, View, load_trunk, open_source


def main(export: str, data: str, fraction: float = 0.1, epochs: int = 30) -> float:
    trunk = load_trunk(export)
    normalize = trunk.normalization  # as in pretraining
    training = View(224, resize="original", scale=(0.08, 1), flip=0.5, normalize=normalize)
    testing = View(224, resize=256, mode="center", normalize=normalize)
    rest, held_out = open_source(data).split(0.2)
    _, few = rest.split(fraction)
    outputs = "image", "targets"
    train = JigsawLoader(few, 32, shuffle=True, views={"image": training}, outputs=outputs)
    test = JigsawLoader(held_out, 32, world_size=1, views={"image": testing}, outputs=outputs)
    model = nn.Sequential(trunk, nn.Flatten(), nn.LazyLinear(len(few.classes)))
    model.to(train.device)(train.peek()[0])  # which gives the last layer its size
    optimizer = torch.optim.AdamW(model.train().parameters(), 3e-4)
    for _ in range(epochs):
        for images, targets in train:
            optimizer.zero_grad()
            F.cross_entropy(model(images), targets).backward()
            optimizer.step()
    model.eval()
    with torch.no_grad():
        hits = [model(images).argmax(1) == targets for images, targets in test]
    return torch.cat(hits).float().mean().item()


if __name__ == "__main__":
    print(f"held-out accuracy: {main(sys.argv[1], sys.argv[2]):.1%}")
