"""Hugging Face accelerate, on any number of processes. Run it again, and it resumes exactly.

accelerate launch with_accelerate.py train/ val/ checkpoint/ 100
"""

import os
import sys

import torch
from accelerate import Accelerator
from torch.nn import functional as F

from dali_jigsaw import CFN, JigsawLoader


def main(train_folder: str, val_folder: str, checkpoint: str, steps: int) -> None:
    accelerator = Accelerator()
    # The loaders deal the samples to the ranks themselves, so they do not go through prepare().
    train = JigsawLoader(train_folder, batch_size=4, device=accelerator.device)
    val = JigsawLoader(val_folder, batch_size=4, device=accelerator.device, fixed=True)
    torch.manual_seed(0)
    model = CFN(len(train.permutations), width=0.1)
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), lr=2e-4))

    # This resumes in the middle of an epoch, in place of skip_first_batches.
    accelerator.register_for_checkpointing(train)
    if os.path.isdir(checkpoint):
        accelerator.load_state(checkpoint)

    while steps > 0:
        for tiles, labels in train:
            optimizer.zero_grad()
            accelerator.backward(F.cross_entropy(model(tiles), labels))
            optimizer.step()
            if (steps := steps - 1) == 0:
                break
    accelerator.save_state(checkpoint)

    # Last batches are not padded, so they differ in size, which gather_for_metrics cannot take.
    # Sums can be reduced, and count each sample once.
    counts = torch.zeros(2, device=accelerator.device)
    model.eval()
    with torch.no_grad():
        for tiles, labels in val:
            counts[0] += (model(tiles).argmax(1) == labels).sum()
            counts[1] += len(labels)
    right, seen = accelerator.reduce(counts, "sum").tolist()
    accelerator.print(f"epoch {train.epoch}, position {train.position}: {right:.0f} of {seen:.0f}")
    accelerator.end_training()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]))
