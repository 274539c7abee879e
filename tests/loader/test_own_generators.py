"""Generators that a dataset or a mapped function holds itself."""

import functools
import pickle
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from dali_jigsaw import open_source

from ..support import picture
from ..support.datasets import WHOLE_IMAGE, Calling

AT_MODULE_LEVEL = np.random.default_rng(0)


def draw(generator):
    if isinstance(generator, torch.Generator):
        return torch.rand((), generator=generator).item()
    return generator.random()


def noise(*generators):
    numbers = [int(draw(generator) * 2**24) for generator in generators]
    return np.random.default_rng(numbers).integers(256, size=(4, 4, 3), dtype=np.uint8)


class Slotted:
    __slots__ = ("generator", "unset")

    def __init__(self, generator):
        self.generator = generator

    def __call__(self, _):
        return noise(self.generator)


def in_a_base_class(generator):
    base = type("Base", (), {"R": generator})
    return type("Transform", (base,), {"__call__": lambda self, _: noise(self.R)})()


def deep_inside(generator):
    settings = SimpleNamespace(steps=[*range(900), {"a": (generator,)}])
    return functools.partial(lambda held, _: noise(held.steps[-1]["a"][0]), settings)


HOLDERS = {
    "closure": lambda generator: lambda _: noise(generator),
    "default": lambda generator: lambda _, own=generator: noise(own),
    "slots": Slotted,
    "method": lambda generator: Slotted(generator).__call__,
    "class": in_a_base_class,
    "containers": deep_inside,
    "global": lambda _: lambda _: noise(AT_MODULE_LEVEL),
}
GENERATORS = {
    "python": lambda: random.Random(0),
    "numpy": lambda: np.random.default_rng(0),
    "philox": lambda: np.random.Generator(np.random.Philox(0)),
    "legacy": lambda: np.random.RandomState(0),
    "legacy of pcg": lambda: np.random.RandomState(np.random.PCG64(0)),
    "torch": lambda: torch.Generator().manual_seed(0),
}


def pictures(loader):
    return {int(i): x.cpu().numpy().tobytes() for b in loader for x, i in zip(*b, strict=True)}


@pytest.fixture
def check(make_loader):
    def check(source, **way):
        """Every picture differs, and comes again whatever the workers and the batch size."""
        options = {**WHOLE_IMAGE, "outputs": ("image", "indices")}
        loader = make_loader(source, **options, **way)
        epochs = pictures(loader), pictures(loader)
        assert len({*epochs[0].values(), *epochs[1].values()}) == 2 * len(source)
        assert pictures(make_loader(source, batch_size=2, **options)) == epochs[0]

    return check


@pytest.mark.parametrize("kind", GENERATORS)
def test_each_kind_is_seeded_for_each_sample_and_left_as_it_was(check, kind):
    generator = GENERATORS[kind]()
    check(Calling(Slotted(generator), 24), num_workers=2)
    assert draw(generator) == draw(GENERATORS[kind]())


@pytest.mark.parametrize("holder", HOLDERS)
def test_it_is_found_wherever_it_is_held(check, photos, holder):
    function = HOLDERS[holder](np.random.default_rng(0))
    check(Calling(function, 8))
    check(open_source(photos).map(function))


@pytest.mark.parametrize("kind", GENERATORS)
def test_two_of_them_draw_other_numbers(make_loader, kind):
    first, second = GENERATORS[kind](), GENERATORS[kind]()
    dataset = Calling(lambda _: (noise(), draw(first) == draw(second)), 8)
    assert not make_loader(dataset, **WHOLE_IMAGE).peek()[1].any()


def test_one_that_worker_init_fn_makes_is_seeded_too(make_loader, way):
    def start(_):
        dataset = torch.utils.data.get_worker_info().dataset
        dataset.function = Slotted(np.random.default_rng(0))

    options = {**WHOLE_IMAGE, "outputs": ("image", "indices"), "worker_init_fn": start, **way}
    assert len({*pictures(make_loader(Calling(None, 24), **options)).values()}) == 24


@pytest.mark.heavy
def test_albumentations_never_repeats_and_replays(check, way, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it asks the network
    A = pytest.importorskip("albumentations")
    image = np.asarray(picture(0))
    steps = A.Compose([A.RandomCrop(4, 4), A.OneOf([A.GaussNoise(p=1)], p=1)], seed=0)
    check(Calling(lambda _: steps(image=image)["image"], 24), **way)


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore")
def test_monai_never_repeats_and_replays(check, way):
    monai = pytest.importorskip("monai")
    T, image = monai.transforms, np.asarray(picture(0)).transpose(2, 0, 1) / 512 + 0.25
    crop = T.RandSpatialCropd("image", (4, 4))
    steps = T.Compose([crop, T.RandGaussianNoised("image", 1, std=0.02)])
    before = pickle.dumps(crop.cropper.R)
    check(monai.data.Dataset([{"image": image}] * 24, steps), **way)
    assert pickle.dumps(crop.cropper.R) == before
