"""Two epochs with validation under Lightning: python with_lightning.py train/ val/"""

import sys

import lightning
import torch
from torch.nn import functional as F

from dali_jigsaw import CFN, JigsawLoader


class Jigsaw(lightning.LightningModule):
    def __init__(self, permutations: int) -> None:
        super().__init__()
        self.model = CFN(permutations, width=0.25)

    def training_step(self, batch: tuple[torch.Tensor, ...]) -> torch.Tensor:
        tiles, labels = batch
        return F.cross_entropy(self.model(tiles), labels)

    def validation_step(self, batch: tuple[torch.Tensor, ...]) -> None:
        tiles, labels = batch
        accuracy = (self.model(tiles).argmax(1) == labels).float().mean()
        self.log("val_accuracy", accuracy, batch_size=len(labels), sync_dist=True, prog_bar=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=2e-4)


def main(
    train_folder: str, val_folder: str, callbacks: tuple[lightning.Callback, ...] = ()
) -> None:
    with (
        JigsawLoader(train_folder, batch_size=8) as train,
        JigsawLoader(val_folder, batch_size=8, fixed=True) as val,
    ):
        # The loader deals the samples to the ranks itself.
        trainer = lightning.Trainer(
            max_epochs=2, use_distributed_sampler=False, callbacks=list(callbacks)
        )
        trainer.fit(Jigsaw(len(train.permutations)), train, val)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
