"""An ImageFolder script with its DataLoader replaced: python imagefolder_script.py photos/"""

import sys

import torch
from torch.nn import functional as F
from torchvision.datasets import ImageFolder

from dali_jigsaw import CFN, JigsawLoader


def main(folder: str) -> None:
    dataset = ImageFolder(folder)
    # Before: loader = DataLoader(JigsawDataset(dataset), batch_size=32, shuffle=True)
    loader = JigsawLoader(dataset, batch_size=32)

    model = CFN(len(loader.permutations), width=0.25).to(loader.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-4)
    for epoch in range(2):
        loader.sampler.set_epoch(epoch)  # an existing call may stay; none is needed
        for tiles, labels in loader:
            loss = F.cross_entropy(model(tiles), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main(sys.argv[1])
