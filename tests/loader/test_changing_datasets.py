"""Each epoch has the dataset as the script has left it, and the targets that its items have."""

import json
import os
import random

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms
from torchvision.datasets import ImageFolder

from dali_jigsaw import open_source

from ..support import encode, python
from ..support.datasets import WHOLE_IMAGE, Calling, worker_processes


def flat(level):
    return np.full((4, 4, 3), level, np.uint8)


class Levels(data.Dataset):
    def __init__(self, count=6):
        self.items, self.epoch = list(range(count)), 0

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return flat(self.items[index] + 100 * self.epoch), self.items[index] % 2


@pytest.fixture
def make(make_loader, way):
    def make(source, **options):
        usual = {**way, **WHOLE_IMAGE, "shuffle": False, "return_indices": False, "batch_size": 4}
        return make_loader(source, **usual | options)

    return make


def seen(batches):
    """Each row's level and target."""
    return [(int(x[0, 0, 0]), int(y)) for batch in batches for x, y in zip(*batch, strict=True)]


def as_they_are(dataset):
    items = (dataset[index] for index in range(len(dataset)))
    return [(int(np.asarray(image)[0, 0, 0]), int(target)) for image, target in items]


@pytest.fixture
def folder(tmp_path):
    for level in range(6):
        (tmp_path / "ab"[level % 2]).mkdir(exist_ok=True)
        Image.fromarray(flat(level)).save(tmp_path / "ab"[level % 2] / f"{level}.png")
    return ImageFolder(tmp_path)


def test_an_image_folder_is_followed_until_it_has_to_be_called(make, folder):
    loader = make(folder)
    for change in (
        folder.samples.reverse,
        folder.samples.pop,
        lambda: setattr(folder, "target_transform", lambda target: 5 + target),
        lambda: setattr(loader.dataset, "transform", transforms.RandomInvert(1)),
    ):
        loader.peek(), change()
        assert seen(loader) == as_they_are(folder)
    assert loader.stats()["samples"]["workers"] == 5


def test_arrays_and_lists_that_are_changed_in_place_are_followed(make):
    tensors = data.TensorDataset(torch.zeros(5, 3, 4, 4, dtype=torch.uint8), torch.arange(5))
    dicts = [{"image": flat(n), "label": n} for n in range(5)]
    loaders = make(tensors), make(dicts)
    for loader in loaders:
        seen(loader)
    tensors.tensors[0][1], tensors.tensors[1][2] = 9, 0
    dicts[0]["label"] = 3
    dicts.append({"image": flat(8), "label": 1})
    assert seen(loaders[0]) == as_they_are(tensors)
    assert seen(loaders[1]) == as_they_are([tuple(item.values()) for item in dicts])


def test_a_hugging_face_dataset_that_gets_a_transform_is_followed(make):
    datasets = pytest.importorskip("datasets")
    images = [Image.fromarray(flat(n)) for n in range(3)]
    dataset = datasets.Dataset.from_dict({"image": images, "label": [0, 1, 0]})
    loader = make(dataset)
    source = loader.dataset
    assert seen(loader) == seen(loader) == [(0, 0), (1, 1), (2, 0)] and loader.dataset is source
    dataset.set_transform(lambda rows: {**rows, "image": [flat(7) for _ in rows["image"]]})
    assert seen(loader) == [(7, 0), (7, 1), (7, 0)]


def test_a_split_keeps_its_samples_while_a_dataset_before_them_grows(make):
    first, second = Levels(), Levels()
    second.epoch = 1
    loader = make(open_source([first, second]).split(0.5)[1])
    before = seen(loader)
    first.items += [50, 51]
    assert seen(loader) == before
    second.items = second.items[:1]
    with pytest.raises(ValueError, match="has lost samples"):
        seen(loader)


def test_a_subset_of_another_dataset_is_an_error(make):
    loader = make(subset := data.Subset(Levels(), [0, 1]))
    subset.dataset = Levels()
    with pytest.raises(ValueError, match="make a new loader"):
        seen(loader)


def test_an_epoch_under_way_keeps_its_length(make):
    loader = make(dataset := Levels())
    batches = iter(loader)
    found = seen([next(batches)])
    dataset.items += [6, 7, 8]
    assert len(loader) == 3 and len(found + seen(batches)) == 6
    assert seen(loader) == as_they_are(dataset)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_state_resumes_in_a_script_that_changes_its_dataset_after_loading(make, workers):
    def advance(dataset):
        dataset.epoch += 1
        dataset.items.reverse()
        dataset.items += [20, 21, 22]

    loader = make(dataset := Levels(), num_workers=workers)
    seen(loader), advance(dataset)
    batches = iter(loader)
    next(batches), next(batches)
    state = json.loads(json.dumps(loader.state_dict()))
    assert (dataset.epoch, len(dataset)) == (1, 9)
    resumed = make(again := Levels())
    resumed.load_state_dict(state)
    with pytest.raises(ValueError, match="had 9 samples, and it now has 6"):
        seen(resumed)
    advance(again)
    assert seen(resumed) == seen(batches) == as_they_are(dataset)[8:]
    (other := Levels()).epoch = 2
    with pytest.raises(ValueError, match="other content"):
        make(other).load_state_dict(state)


def test_the_memory_cache_keeps_targets_and_is_dropped_with_a_change(make):
    (dataset := Levels()).targets = [0] * 6
    loader = make(dataset, cache="memory")
    for epoch, cached in ((0, 0), (0, 6), (1, 0), (1, 6)):
        dataset.epoch = epoch
        assert seen(loader) == as_they_are(dataset)
        assert loader.stats()["samples"]["cache"] == cached


def test_labels_that_a_target_transform_draws_are_drawn_again(make, folder):
    folder.target_transform = lambda target: random.randrange(10**6) if target else target
    loader = make(folder)
    assert len({target for _, target in seen(loader) + seen(loader)}) == 7


def test_items_labels_are_numbered_as_the_source_numbers_its_classes(make, folder):
    names, hidden = ["b", "c", "b", "c"], []
    named = Calling(lambda at: {"image": flat(at), "label": "" if at in hidden else names[at]}, 4)
    loader = make(open_source([folder, named]).with_classes(["c", "b"]))
    assert [target for _, target in seen(loader)] == loader.dataset.targets == [1, 1, 1, 1, 0, 1, 0]
    hidden.append(0)
    names[1] = "b"
    assert [target for _, target in seen(loader)][3:] == [-1, 1, 1, 0]
    names[1] = "d"
    with pytest.raises(ValueError, match="none of the 2 classes"):
        seen(loader)


def test_whole_numbers_stay_as_they_are_and_need_no_other_call(make, tmp_path):
    def item(index):
        (tmp_path / f"{index} {os.urandom(4).hex()}").touch()
        return flat(index), [-100, 7, np.int32(2), torch.tensor([3.0]), True][index]

    assert seen(make(Calling(item, 5))) == list(enumerate([-100, 7, 2, 3, 1]))
    assert len(list(tmp_path.iterdir())) == 5


@pytest.mark.parametrize("form", [np.array, torch.tensor])
def test_a_files_bytes_may_be_a_row_of_uint8(make, form):
    file = np.frombuffer(encode(Image.fromarray(flat(9)), "PNG"), np.uint8)
    assert seen(make(Calling(lambda _: (form(file), 1), 2))) == [(9, 1)] * 2


@pytest.mark.parametrize("form", [np.array, torch.tensor, Image.fromarray])
def test_floats_from_a_transform_are_never_stretched(make, folder, form):
    dark = np.linspace(0.02, 0.03, 16, dtype=np.float32).reshape(4, 4)
    images, _ = make(open_source(folder).map(lambda _: form(dark))).peek()
    assert np.array_equal(images[0, 0].cpu(), (dark * 255).round())


def test_the_loaders_dataset_has_the_attributes_that_scripts_read(make_loader, folder):
    whole, subset = make_loader(folder).dataset, data.Subset(folder, [4, 0])
    assert whole.samples is folder.samples and whole.root == folder.root
    assert whole.class_to_idx == open_source(folder.root).class_to_idx == folder.class_to_idx
    part = make_loader(subset).dataset
    assert (part.dataset, part.indices, part.root) == (folder, [4, 0], folder.root)
    with pytest.raises(AttributeError, match="would not go by its indices"):
        _ = part.samples
    assert not hasattr(whole, "nothing")
    for source, name in ((part, "transform"), (whole, "targets"), (whole, "transfrom")):
        with pytest.raises(AttributeError, match="no effect"):
            setattr(source, name, None)


def test_a_worker_knows_its_dataset_and_has_a_seed_of_its_own(make):
    def start(worker):
        info = data.get_worker_info()
        assert info.seed == torch.initial_seed() and info.id == worker
        info.dataset.dataset.seed = info.seed

    inner = Calling(lambda _: (flat(0), inner.seed), 16)
    options = {"worker_init_fn": start, "batch_size": 2, "world_size": 2}
    subset, seeds = data.Subset(inner, range(16)), []
    for seed, rank in ((0, 0), (0, 1), (1, 0), (0, 0)):
        loader = make(subset, seed=seed, rank=rank, fixed=False, **options)
        seeds += [{target for _, target in seen(loader)} for _ in range(2)]
    assert len(set().union(*seeds[:6])) == 12 and seeds[6:] == seeds[:2]


def test_no_worker_outlives_its_epoch(make):
    before, loader = worker_processes(), make(Levels())
    for use in (list, lambda it: it.peek(), lambda it: next(iter(it))):
        use(loader)
        assert worker_processes() == before


class InLmdb(Levels):
    def __init__(self, path):
        super().__init__(8)
        self.path, self.reader = path, None

    def __getitem__(self, index):
        import lmdb

        self.reader = self.reader or lmdb.open(self.path, readonly=True, max_readers=4).begin()
        return flat(self.reader.get(b"level")[0]), 0


@pytest.mark.heavy
def test_lmdb_keeps_its_reader_slots_through_many_epochs(make, tmp_path):
    lmdb = pytest.importorskip("lmdb")
    with lmdb.open(str(tmp_path), max_readers=4) as store, store.begin(write=True) as writer:
        writer.put(b"level", b"\x07")
    loaders = [make(InLmdb(str(tmp_path)), batch_size=2) for _ in range(2)]
    assert all(seen(loader) == [(7, 0)] * 8 for _ in range(4) for loader in loaders)


SPAWNED = """
import sys
from tests.loader.test_changing_datasets import Levels, WHOLE_IMAGE, seen
from dali_jigsaw import JigsawLoader
print("imported", flush=True)
if __name__ == "__main__":
    dataset = Levels(1)
    options = {"backend": sys.argv[1], "num_workers": 1, "multiprocessing_context": "spawn"}
    loader = JigsawLoader(dataset, 1, device="cpu", **options, **WHOLE_IMAGE)
    loader.peek()
    for dataset.epoch in (0, 0, 1, 1):
        print(seen(loader)[0][0], flush=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "auto"])
def test_spawned_workers_start_again_only_for_a_changed_dataset(tmp_path, backend):
    (script := tmp_path / "script.py").write_text(SPAWNED)
    said = python(script, backend).stdout.split()
    assert said == ["imported", "imported", "0", "0", "imported", "100", "100"]
