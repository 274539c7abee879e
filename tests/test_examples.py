"""The examples, in other people's training loops."""

import re
import runpy

import pytest
import torch

from .support import ROOT, order, python
from .training.test_distributed import LOOPBACK, TORCHRUN, TWO


def test_the_imagefolder_example(workplace, capsys):
    runpy.run_path(str(ROOT / "examples" / "imagefolder_script.py"))["main"]("photos")
    assert re.fullmatch(r"epoch 0: loss \d\.\d+\nepoch 1: loss \d\.\d+\n", capsys.readouterr().out)


@pytest.mark.filterwarnings("ignore")
def test_under_lightning_each_epoch_is_whole_and_fresh(workplace, make_loader):
    lightning = pytest.importorskip("lightning")
    trained, validated = [], []

    class Watch(lightning.Callback):
        def on_train_batch_start(self, trainer, module, batch, *_):
            trained.append(batch[1].tolist())

        def on_validation_batch_start(self, trainer, module, batch, *_):
            validated.extend([] if trainer.sanity_checking else [batch[1].tolist()])

    runpy.run_path(str(ROOT / "examples" / "with_lightning.py"))["main"](
        "photos", "photos", (Watch(),)
    )
    reference = make_loader("photos", batch_size=8)
    first, second = ([batch[1].tolist() for batch in reference] for _ in range(2))
    assert (trained, validated) == (first + second, first + first)


@pytest.mark.filterwarnings("ignore")
def test_lightning_resumes_in_the_middle_of_an_epoch(make_loader, workplace):
    lightning = pytest.importorskip("lightning")
    seen = []

    class Recorder(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch):
            seen.extend(batch[2].tolist())
            return self.weight.sum()

        def configure_optimizers(self):
            assert len(loader) * self.trainer.max_epochs == 10  # as the manual advises
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = {"logger": False, "accelerator": "cpu", "max_epochs": 2}
    for steps, checkpoint in ((7, None), (-1, "saved.ckpt")):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(".", "saved", every_n_train_steps=7)
        loader, trainer = (
            make_loader(),
            lightning.Trainer(max_steps=steps, callbacks=saver, **quiet),
        )
        trainer.fit(Recorder(), loader, ckpt_path=checkpoint)
    reference = make_loader()
    assert seen == order(reference) + order(reference)


def test_the_accelerate_example_resumes_and_counts_each_sample_once(photos, tmp_path):
    files = pytest.importorskip("safetensors.torch")
    pytest.importorskip("accelerate")
    script = ROOT / "examples" / "with_accelerate.py"
    outputs = [
        python(
            TORCHRUN,
            *TWO,
            script,
            photos,
            photos,
            tmp_path / name,
            steps,
            ACCELERATE_USE_CPU="true",
            **LOOPBACK,
        ).stdout
        for name, steps in (("whole", 4), ("parts", 2), ("parts", 2))
    ]
    assert re.search(r"epoch 1, position 8: \d+ of 23", outputs[0]) and outputs[2] == outputs[0]
    whole, parts = (files.load_file(tmp_path / n / "model.safetensors") for n in ("whole", "parts"))
    torch.testing.assert_close(parts, whole, rtol=0, atol=0)


def test_skip_first_batches_is_told_what_to_do_instead(make_loader):
    accelerate = pytest.importorskip("accelerate")
    with pytest.raises(TypeError, match="register_for_checkpointing"):
        next(iter(accelerate.skip_first_batches(make_loader(num_workers=1), 2)))
