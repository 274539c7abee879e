"""Subsets and mixtures are sources like any other."""

import collections
import json
import math

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Subset, random_split
from torchvision.datasets import ImageFolder
from torchvision.transforms import functional as TF

from dali_jigsaw import View, open_source
from dali_jigsaw.sources.shards.store import ShardStore

from ..support import assert_same, encode, order, picture, puzzles, write_photos, write_tar

SIZES = {"cat": 11, "dog": 6, "emu": 3}
WHOLE = {
    "views": {"image": View(16, resize=52, mode="stretch", normalize="none")},
    "outputs": ("image", "targets", "indices", "domains"),
}


@pytest.fixture(scope="module")
def animals(tmp_path_factory):
    folder, first = tmp_path_factory.mktemp("animals"), 0
    for name, count in SIZES.items():
        write_photos(folder / name, count, first)
        first += count
    return folder


@pytest.fixture
def shards(tmp_path):
    """Six compressed ones, of five samples each. A shard's number is its samples' class."""
    (tmp_path / "shards").mkdir()
    for shard in range(6):
        members = {}
        for number in range(100 + 5 * shard, 105 + 5 * shard):
            members |= {f"{number}.jpg": encode(picture(number)), f"{number}.cls": b"%d" % shard}
        write_tar(tmp_path / "shards" / f"{shard}.tar.gz", members)
    return tmp_path / "shards"


def names(source):
    return [source.name(index) for index in range(len(source))]


def counts(source):
    return collections.Counter(source.classes[target] for target in source.targets)


def by_index(loader):
    """(images, targets, domains) of an epoch, in the order of their indices."""
    images, targets, indices, domains = (
        torch.cat(part).cpu() for part in zip(*loader, strict=True)
    )
    assert sorted(indices.tolist()) == list(range(len(loader.dataset)))
    rows = indices.argsort()
    return images[rows], targets[rows].tolist(), domains[rows].tolist()


@pytest.mark.parametrize("fraction", [0.01, 0.25, 0.5, 0.7])
def test_a_split_takes_its_share_of_each_class_and_keeps_the_order(animals, fraction):
    source = open_source(animals)
    rest, part = source.split(fraction, seed=3)
    assert counts(part) == {k: max(1, math.floor(fraction * n + 0.5)) for k, n in SIZES.items()}
    assert sorted(names(rest) + names(part)) == names(source)
    assert names(rest) == sorted(names(rest)) and names(part) == sorted(names(part))
    assert set(names(source.split(fraction / 2, seed=3)[1])) <= set(names(part))
    assert names(source.split(fraction, seed=4)[1]) != names(part)


def test_with_classes_numbers_them_as_given(animals):
    chosen = open_source(animals).with_classes(["emu", "cat"])
    assert list(chosen.classes) == ["emu", "cat"] and list(chosen.targets) == [1] * 11 + [0] * 3
    assert [name.split("/")[-2] for name in names(chosen)] == ["cat"] * 11 + ["emu"] * 3


def test_balanced_repeats_evenly_and_each_copy_has_its_own_puzzle(make_loader, animals):
    source = open_source(animals).balanced()
    assert counts(source) == dict.fromkeys(SIZES, 11)
    copies = collections.Counter(names(source))
    assert {count for name, count in copies.items() if "/emu/" in name} == {3, 4}
    found = puzzles(make_loader(source))
    assert len({tiles.numpy().tobytes() for tiles, _ in found.values()}) == 33


def test_what_cannot_be_chosen_is_refused_up_front(animals, photos):
    source = open_source(animals)
    for choose, message in [
        (lambda: source.split(0), "between 0 and 1"),
        (lambda: source.split(0.99), "leaves the rest empty"),
        (lambda: source.with_classes(["dgo"]), "'dgo'.*such as 'dog'"),
        (lambda: open_source(photos).balanced(), "no classes to balance"),
        (lambda: open_source(Subset(source, [0, 20])), "20"),
    ]:
        with pytest.raises((ValueError, IndexError), match=message):
            choose()
    with pytest.warns(UserWarning, match="no sample in the rest, such as 'emu'"):
        source.split(0.85)


@pytest.mark.parametrize("cache", [None, "memory", "disk"])
def test_a_subset_gives_the_puzzles_of_a_list_of_its_files(
    make_loader, animals, way, cache, tmp_path
):
    part, _ = random_split(open_source(animals), [13, 7], torch.Generator().manual_seed(0))
    nested = Subset(part, [12, 0, 3, 3, -2, 7])
    listed = make_loader(
        [sorted(map(str, animals.glob("*/*")))[part.indices[i]] for i in nested.indices]
    )
    loader = make_loader(
        nested, cache=cache, cache_dir=tmp_path if cache == "disk" else None, **way
    )
    for _ in range(2):
        assert_same(puzzles(loader), puzzles(listed), loader)


@pytest.mark.parametrize("cache", [None, "memory", "disk"])
def test_a_mixture_holds_its_parts_in_turn(make_loader, animals, shards, way, cache, tmp_path):
    (tmp_path / "list.csv").write_text(f"path,label\n{animals}/dog/011.jpg,ant\n")
    parts = [open_source(animals).with_classes(["emu"]), shards, tmp_path / "list.csv", animals]
    folder = tmp_path / "cache" if cache == "disk" else None
    loader = make_loader(open_source(parts), cache=cache, cache_dir=folder, **WHOLE, **way)
    alone = [by_index(make_loader(part, **WHOLE))[0] for part in parts]
    for _ in range(2):
        images, targets, domains = by_index(loader)
        assert (images - torch.cat(alone)).abs().mean() <= (
            0 if loader.tiler != "python" and loader.device.type == "cpu" else 2
        )
        assert domains == [0] * 3 + [1] * 30 + [2] + [3] * 20
        assert [loader.dataset.classes[target] for target in targets] == [
            *["emu"] * 3,
            *(str(shard) for shard in range(6) for _ in range(5)),
            "ant",
            *(name for name, count in SIZES.items() for _ in range(count)),
        ]


def test_each_part_keeps_its_own_value_range(make_loader, tmp_path):
    Image.fromarray(np.full((60, 60), 1000, np.uint16)).save(tmp_path / "deep.png")
    parts = [open_source([tmp_path / "deep.png"], value_range=(0, top)) for top in (1000, 5000)]
    images = by_index(make_loader(open_source(parts), cache="memory", **WHOLE))[0]
    assert [image.unique().tolist() for image in images] == [[255], [51]]


def test_a_concat_dataset_gives_what_its_items_have(make_loader, animals, way):
    dataset = ConcatDataset(
        [Subset(ImageFolder(animals), [19, 2]), ImageFolder(animals, transform=TF.invert)]
    )
    called = [dataset[index] for index in range(len(dataset))]
    found, expected = (make_loader(data, **WHOLE, **way) for data in (dataset, called))
    (images, targets, domains), (same_images, *_) = by_index(found), by_index(expected)
    assert (images - same_images).abs().mean() <= (2 if found.device.type == "cuda" else 0)
    assert targets == [target for _, target in called] and domains == [0] * 2 + [1] * 20


def test_a_state_is_refused_by_another_subset_and_taken_by_the_same(make_loader, animals):
    loader = make_loader(open_source(animals).split(0.5)[1])
    next(iter(loader))
    state = json.loads(json.dumps(loader.state_dict()))
    make_loader(open_source(animals).split(0.5)[1]).load_state_dict(state)
    with pytest.raises(ValueError, match="another loader"):
        make_loader(open_source(animals).split(0.5, seed=1)[1]).load_state_dict(state)


def test_only_the_wanted_shards_are_loaded_and_each_once(make_loader, shards, monkeypatch):
    loads, load = [], ShardStore.load_shard
    monkeypatch.setattr(ShardStore, "load_shard", lambda *a: loads.append(a[1]) or load(*a))
    source = Subset(open_source(shards), [0, 1, 1, 12, 14, 20, 21, 22, 29])
    with make_loader(source, batch_size=2, shard_window=2) as loader:
        batches = iter(loader)
        assert len(order(next(batches) for _ in range(5))) == 9
    assert sorted(loads[:4]) == [0, 2, 4, 5] and set(loads) == {0, 2, 4, 5}


@pytest.mark.parametrize("world_size", [1, 2, 3])
@pytest.mark.parametrize("shuffle", [True, False])
def test_a_mixture_with_whole_shards_has_exact_epochs_and_resumes(
    make_loader, animals, shards, world_size, shuffle
):
    source = open_source([animals, shards]).split(0.2)[0].balanced()
    options = {"batch_size": 4, "shard_window": 2, "world_size": world_size, "shuffle": shuffle}
    seen = []
    for rank in range(world_size):
        loader, resumed = (make_loader(source, rank=rank, **options) for _ in range(2))
        batches = iter(loader)
        first = [next(batches) for _ in range(3)]
        resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
        rest, again = list(batches), list(resumed)
        assert order(rest) == order(again) and len(first + rest) == len(loader)
        assert_same(puzzles(again), puzzles(rest))
        seen += order(first + rest)
    assert sorted(seen) == list(range(len(source)))


def test_loose_samples_are_spread_over_the_shard_windows(make_loader, animals, shards):
    loader = make_loader(open_source([animals, shards]), shard_window=2)
    is_loose = np.array(order(loader)) < 20
    assert all(5 <= third.sum() <= 8 for third in np.array_split(is_loose, 3))


class Named:
    """As torchvision's CIFAR has its classes."""

    classes = ("emu", "cat", "ant")

    def __init__(self, labels):
        self._labels = labels

    def __len__(self):
        return len(self._labels)

    def __getitem__(self, index):
        return {"image": picture(index), "label": self._labels[index]}


@pytest.mark.parametrize("labels", [[1, 0, 1, 0], ["cat", "emu", "cat", "emu"]])
def test_a_datasets_own_class_names_go_with_its_samples(animals, labels):
    source = open_source(Named(labels))
    assert counts(source.split(0.5)[1]) == {"cat": 1, "emu": 1}
    assert names(source.with_classes(["cat"])) == ["Named[0]", "Named[2]"]
    assert counts(open_source([source, animals])) == {"cat": 13, "dog": 6, "emu": 5}


def test_other_members_or_class_numbers_refuse_a_state(make_loader, animals, files):
    datasets = pytest.importorskip("datasets")
    table = datasets.Dataset.from_dict({"image": [{"bytes": f, "path": None} for f in files]})
    table, source = table.cast_column("image", datasets.Image()), open_source(animals)
    for one, other in [
        (Subset(table, range(20)), Subset(table, [*range(19), 22])),
        (source.with_classes(["cat", "dog"]), source.with_classes(["dog", "cat"])),
    ]:
        state = make_loader(one).state_dict()
        make_loader(one).load_state_dict(state)
        with pytest.raises(ValueError, match="other subsets"):
            make_loader(other).load_state_dict(state)


@pytest.mark.parametrize("as_given", [list, np.array, torch.tensor])
def test_a_mask_is_no_list_of_indices(animals, as_given):
    with pytest.raises(ValueError, match="flatnonzero"):
        open_source(Subset(open_source(animals), as_given([True, False] * 10)))


def test_a_list_of_lists_loses_nothing_silently(animals, shards):
    tars, images = sorted(shards.iterdir()), sorted(animals.glob("*/*"))
    assert len(open_source([tars[:2], tars[2:], animals])) == 30 + 20
    for lists in ([images[:2], images[2:4]], [tars, images], [np.array(list(map(str, images)))]):
        with pytest.raises(ValueError, match=r"could be one sample or a part.*open_source"):
            open_source(lists)
