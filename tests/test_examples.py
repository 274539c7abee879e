"""The examples, in other people's training loops."""

import math
import re
import runpy
import shutil

import pytest
import torch

from dali_jigsaw import Puzzle
from dali_jigsaw.cli import main

from .support import ROOT, TINY, order, python, write_stripes
from .support.runs import LOOPBACK, TORCHRUN, TWO

pytestmark = pytest.mark.heavy


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def test_the_jigendg_example_lowers_both_losses(workplace, capsys):
    for domain in ("first", "second"):
        write_stripes(workplace / domain, 2)
    for name in "01":  # one picture in both classes, so that any model is right once
        shutil.copytree(workplace / "first" / "0", workplace / "unseen" / name)
    torch.manual_seed(0)
    assert example("jigendg")["main"](["first", "second"], "unseen", 4, 12) == 0.5
    losses = torch.tensor(list(map(float, re.findall(r"\d+\.\d+", capsys.readouterr().out))))
    early, late = losses.view(2, 6, 2).mean(1)
    assert (late < early).all()


def test_the_fine_tuning_example_learns_from_a_fraction(workplace):
    write_stripes(workplace / "classes", 30)
    assert main(["train", "photos", "--out", "run", "--steps", "1", *TINY, "--width", "0.1"]) == 0
    assert main(["export", "run"]) == 0
    torch.manual_seed(0)
    assert example("fine_tune")["main"]("run/trunk.pt", "classes", 0.25, 40) > 0.8


def test_the_pirl_example(photos):
    shapes = [item.shape for item in example("pirl")["main"](photos, 4)]
    assert shapes == [(4, 9, 3, 64, 64), (4, 3, 224, 224), (4,)]


def test_the_vissl_example_starts_at_chance(photos):
    assert example("vissl_settings")["main"](photos, 2) == pytest.approx(math.log(2000), abs=1.5)


def test_the_own_shuffle_example_rearranges_one_crop(workplace):
    *puzzles, images = example("own_shuffle")["main"]("photos", 2)
    assert images.shape == (2, 3, 448, 448) and not torch.equal(puzzles[0], images)
    for puzzle in puzzles:
        assert torch.equal(puzzle.flatten(2).sort().values, images.flatten(2).sort().values)


def test_the_rotation_examples_labels_undo_it(photos, make_loader):
    tiles, _, _, turns, missing = example("rotated_and_missing")["main"](photos, 4)
    puzzle = Puzzle(max_offset=0, normalize="none")
    upright = make_loader(puzzle=puzzle, permutations="random", batch_size=4).peek()[0]
    upright[range(4), missing] = 0
    for tile, count, expected in zip(
        *(x.flatten(0, 1) for x in (tiles, turns, upright)), strict=True
    ):
        assert torch.equal(tile.rot90(-int(count), (1, 2)), expected)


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


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("imagefolder_script", "'photos'"),
        ("own_shuffle", "'photos', 2"),
        ("pirl", "'photos', 4"),
        ("rotated_and_missing", "'photos', 4"),
        ("vissl_settings", "'photos', 2"),
        ("jigendg", "['classes', 'classes'], 'classes', 4, 1"),
        ("fine_tune", "'run/trunk.pt', 'classes', 0.5, 1"),
        ("with_lightning", "'photos', 'photos'"),
    ],
)
def test_each_example_runs_on_two_ranks(workplace, name, arguments):
    write_stripes(workplace / "classes", 10)
    assert main(["train", "photos", "--out", "run", "--steps", "1", *TINY]) == 0
    assert main(["export", "run"]) == 0
    (script := workplace / "script.py").write_text(
        f"import os, runpy\nos.chdir({str(workplace)!r})\n"
        f"runpy.run_path({str(ROOT / 'examples' / name)!r} + '.py')['main']({arguments})\n"
        "print('finished')"
    )
    assert python(TORCHRUN, *TWO, script, **LOOPBACK).stdout.count("finished") == 2
