"""One script, run with a plain DataLoader and with each of our backends."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data

from dali_jigsaw import JigsawLoader

from ..support import NEEDS_DALI
from ..support.datasets import WHOLE_IMAGE, RepeatedAugmentation

FORMS = "pil", "array", "floats", "float tensor", "dict"
GENERATORS = {
    "none": lambda: None,
    "global": lambda: np.random.random,
    "python": lambda: random.Random(0).random,
    "numpy": lambda: np.random.default_rng(0).random,
    "legacy": lambda: np.random.RandomState(0).random_sample,
}
SAMPLERS = {
    "none": lambda dataset: None,
    "sequential": data.SequentialSampler,
    "random": data.RandomSampler,
    "list": lambda dataset: [5, 0, 5, -1, 2],
    "subset": lambda dataset: data.SubsetRandomSampler([1, 3, 4, 6], seeded()),
    "weighted": lambda dataset: data.WeightedRandomSampler([1, 0, 3, 2, 0, 1], 11, True, seeded()),
    "replacing": lambda dataset: data.RandomSampler(dataset, True, 9, seeded()),
    "repeating": lambda dataset: RepeatedAugmentation(dataset, 2, 1),
}
CHANGES = "nothing", "attribute", "grow", "shrink", "in place", "indices"


def seeded():
    return torch.Generator().manual_seed(1)


class Telling(data.Dataset):
    """Row 0 of an image tells which item it is and how the dataset stood, row 1 is a draw, and
    row 2 is the item's label. Its levels are low and few, as in a dark picture."""

    def __init__(self, form, generator, hides_labels):
        self.form, self.hides_labels = form, hides_labels
        self.transform = SimpleNamespace(steps=[{"draw": GENERATORS[generator]()}], level=0)
        self.items, self.targets = list(range(12)), [n % 3 for n in range(12)]

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        item, draw = self.items[index], self.transform.steps[0]["draw"]
        number = int(draw() * 2**30) if draw else 0
        label = -1 if self.hides_labels and (number or item) % 2 else item % 3
        pixels = np.zeros((4, 4, 3), np.uint8)
        pixels[0, :2, 0] = item, self.transform.level
        pixels[1].flat[:6] = [number >> 5 * at & 31 for at in range(6)]
        pixels[2, 0, 0] = label + 1
        if self.form == "dict":
            return {"Image": pixels, "Label": torch.tensor(label)}
        floats = (pixels + np.linspace(0, 0.4, 48).reshape(4, 4, 3)) / 255
        images = Image.fromarray(pixels), pixels, floats, torch.tensor(floats).permute(2, 0, 1)
        return images[FORMS.index(self.form)], label


def as_a_script_would(items):
    """The DataLoader's collate_fn."""
    images, labels = zip(*(x.values() if isinstance(x, dict) else x for x in items), strict=True)
    images = [
        x if torch.is_tensor(x) else torch.tensor(np.array(x)).permute(2, 0, 1) for x in images
    ]
    images = torch.stack(images)
    return (images * 255).round() if images.is_floating_point() else images, torch.tensor(labels)


def change(how, dataset, given):
    if how == "attribute":
        dataset.transform.level += 1
    elif how == "grow":
        dataset.items += [len(dataset), len(dataset) + 1]
    elif how == "shrink" and isinstance(given, Telling):
        dataset.items = dataset.items[1:]
    elif how == "in place":
        dataset.items.reverse()
    elif how == "indices" and isinstance(given, data.Subset):
        given.indices = [*given.indices[2:], 0]


def run(case, make_loader):
    """What the script sees in each epoch: lengths, each row's content, and each row's draw."""
    rng = random.Random(case)
    generator, sampler_name = rng.choice([*GENERATORS]), rng.choice([*SAMPLERS])
    given = dataset = Telling(rng.choice(FORMS), generator, rng.random() < 0.5)
    if (wrapper := rng.choice(["none", "subset", "concat"])) == "subset":
        given = data.Subset(dataset, [9, 2, 7, 7, 1, 0, 11, 4, 3, 5])
    elif wrapper == "concat":
        given = data.ConcatDataset([data.Subset(dataset, [3, 1]), dataset])
    options = {"num_workers": rng.choice([0, 2]), "drop_last": rng.random() < 0.3}
    sampler = SAMPLERS[sampler_name](given)
    shuffle = sampler is None and rng.random() < 0.5
    loader = make_loader(given, rng.choice([1, 3, 4]), shuffle, sampler=sampler, **options)
    is_our_shuffle, epochs = shuffle or sampler_name == "random", []
    for epoch in range(3):
        if rng.random() < 0.3 and isinstance(loader, JigsawLoader):
            loader.peek()
        change(rng.choice(CHANGES), dataset, given)
        if hasattr(sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        lengths, batches = [len(loader), len(loader.dataset)], list(loader)
        images, targets = (torch.cat(column).long() for column in zip(*batches, strict=True))
        assert torch.equal(images[:, 0, 2, 0] - 1, targets)
        rows = images[:, 0, 0, :2].tolist()
        if generator == "none":
            rows = [[*row, target] for row, target in zip(rows, targets.tolist(), strict=True)]
        if is_our_shuffle:
            rows = [] if options["drop_last"] else sorted(rows)
        draws = [] if generator == "none" else list(map(str, images[:, :, 1].tolist()))
        epochs.append(([*lengths, *(len(batch[1]) for batch in batches)], rows, draws))
    return epochs


def check(case, start_method):
    def context(options):
        return {"multiprocessing_context": start_method if options["num_workers"] else None}

    def plain(*arguments, **options):
        return data.DataLoader(*arguments, collate_fn=as_a_script_would, **options)

    def ours(backend):
        def make(*arguments, **options):
            options |= {"backend": backend, "device": "cpu", **context(options), **WHOLE_IMAGE}
            return JigsawLoader(*arguments, **options)

        return make

    expected, on_torch, on_dali = (run(case, make) for make in (plain, ours("torch"), ours("dali")))
    assert [epoch[:2] for epoch in on_torch] == [epoch[:2] for epoch in expected]
    assert on_dali == on_torch
    draws = [draw for epoch in on_torch for draw in epoch[2]]
    assert len(set(draws)) == len(draws)


@NEEDS_DALI
@pytest.mark.parametrize(
    "case", [*range(20), *(pytest.param(n, marks=pytest.mark.slow) for n in range(20, 200))]
)
def test_a_script_sees_what_a_dataloader_shows_it(case):
    check(case, "fork")


@NEEDS_DALI
@pytest.mark.slow
@pytest.mark.parametrize("start_method", ["spawn", "forkserver"])
@pytest.mark.parametrize("case", range(200, 206))
def test_also_with_workers_that_are_not_forked(case, start_method):
    check(case, start_method)
