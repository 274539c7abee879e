"""Several inputs give what each gives alone, however they are put together."""

import os
import pickle
import threading

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Subset
from torchvision.datasets import ImageFolder
from torchvision.transforms import functional as TF

from dali_jigsaw import UnreadableError, open_source
from dali_jigsaw.cli import main

from ..support import assert_same, encode, picture, puzzles, write_photos, write_tar

JPEG = encode(picture(0))


def folder_of(path, *classes):
    for at, name in enumerate(classes):
        write_photos(path / name, 2, 2 * at)
    return path


def packed(folder):
    out = folder.parent / "packs" / folder.name
    assert main(["pack", str(folder), str(out)]) == 0
    return out


def class_names(source):
    return [source.classes[target] if target >= 0 else None for target in source.targets]


def described(source):
    indices = np.arange(len(source))
    names = list(map(source.name, indices))
    return names, list(source.classes), source.targets, source.domains(indices).tolist()


@pytest.fixture
def packs(tmp_path):
    a, b = folder_of(tmp_path / "a", "cat", "dog"), folder_of(tmp_path / "b", "ant", "cat")
    return packed(a), packed(b)


TOGETHER = {
    "folders": list,
    "opened": lambda packs: list(map(open_source, packs)),
    "shards": lambda packs: [pack / "shard-000000.tar" for pack in packs],
    "their parent": lambda packs: packs[0].parent,
    "braces": lambda packs: f"{packs[0].parent}/{{a,b}}",
    "a glob": lambda packs: f"{packs[0].parent}/*/*.tar",
}


@pytest.mark.parametrize("together", TOGETHER.values(), ids=TOGETHER)
def test_packs_keep_their_own_class_names(packs, together):
    source = open_source(together(packs))
    assert source.classes == ["ant", "cat", "dog"]
    assert source.targets == [1, 1, 2, 2, 0, 0, 1, 1]


@pytest.mark.parametrize("together", TOGETHER.values(), ids=TOGETHER)
def test_an_unfinished_pack_is_refused_among_others(packs, together):
    manifest = packs[1] / "pack.json"
    manifest.write_text(manifest.read_text().replace('"complete": true', '"complete": false'))
    with pytest.raises(ValueError, match="b is unfinished"):
        open_source(together(packs))


def test_a_packs_missing_shard_is_noticed_among_others(packs, tmp_path, make_loader):
    assert main(["pack", str(tmp_path / "a"), str(tmp_path / "c"), "--shard-size", "2"]) == 0
    (tmp_path / "c" / "shard-000001.tar").unlink()
    with pytest.raises(UnreadableError, match=r"000001\.tar: it is missing from the pack"):
        len(make_loader([packs[1], tmp_path / "c"]))


def test_a_list_is_its_items_each_opened_alone(tmp_path):
    for domain in ("photo", "sketch"):
        (tmp_path / domain).mkdir()
        write_tar(tmp_path / domain / "0.tar", {f"{domain}/{c}/0.jpg": JPEG for c in "xy"})
    numbers = folder_of(tmp_path / "numbers", "1", "5")
    (tmp_path / "list.txt").write_text("numbers/1/000.jpg 3\nnumbers/5/002.jpg 0\n")
    items = [
        *(tmp_path / "photo", tmp_path / "sketch", numbers, tmp_path / "list.txt"),
        *(f"{numbers}/1/*.jpg", ImageFolder(numbers), np.zeros((2, 8, 8, 3), np.uint8)),
    ]
    for first in items:
        for second in items:
            alone = open_source(first), open_source(second)
            joined = open_source([first, second])
            assert described(joined) == described(open_source(alone))
            assert class_names(joined) == class_names(alone[0]) + class_names(alone[1])
    assert open_source(items[:2]).classes == ["x", "y"]


@pytest.mark.parametrize("opened", [lambda x: x, open_source, ImageFolder, packed])
def test_a_folders_name_is_a_name_also_when_it_is_a_number(tmp_path, opened):
    parts = folder_of(tmp_path / "c", "0", "1"), folder_of(tmp_path / "d", "1", "5")
    assert open_source(list(map(opened, parts))).targets[::2] == [0, 1, 1, 2]


def test_whole_number_labels_keep_their_values_through_packs(tmp_path):
    write_photos(tmp_path / "photos", 2)
    (tmp_path / "a.txt").write_text("photos/000.jpg 11\nphotos/001.jpg 2\n")
    assert open_source([packed(tmp_path / "a.txt")] * 2).targets == [11, 2, 11, 2]


class Shifted(ImageFolder):
    def __getitem__(self, index):
        image, target = super().__getitem__(index)
        return TF.invert(image), target + 3 * (index == 1)


class Listing:
    """It lists other targets than its items have."""

    targets = (1, 2, 1, 2)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return picture(index), self.targets[index] - 1


CHANGING = {
    "target_transform": lambda at: ImageFolder(at, target_transform=lambda target: target + 10),
    "transform": lambda at: ImageFolder(at, TF.invert, lambda target: 1 - target),
    "__getitem__": Shifted,
    "another list": lambda at: Listing(),
}


@pytest.mark.parametrize("make", CHANGING.values(), ids=CHANGING)
@pytest.mark.parametrize(
    "wrap",
    [lambda d: d, lambda d: [d], lambda d: Subset(d, range(4)), lambda d: ConcatDataset([d])],
    ids=["bare", "in a list", "in a Subset", "in a ConcatDataset"],
)
def test_a_dataset_gives_what_its_items_have_wherever_it_stands(tmp_path, make_loader, make, wrap):
    dataset = make(folder_of(tmp_path, "cat", "dog"))
    images, targets = zip(*(dataset[index] for index in range(4)), strict=True)
    loader = make_loader(wrap(dataset))
    assert loader.dataset.targets == list(targets)
    assert_same(puzzles(loader), puzzles(make_loader(list(images))))


def test_names_in_a_concat_datasets_items_are_numbered_over_all_its_parts():
    parts = [[{"image": JPEG, "label": name} for name in names] for names in ("bc", "ab")]
    assert class_names(open_source(ConcatDataset(parts))) == list("bcab")


@pytest.mark.parametrize(
    "nest",
    [
        lambda inner, part: open_source([inner, part]),
        lambda inner, part: [inner, part],
        pytest.param(
            lambda inner, part: Subset(ConcatDataset([inner, part]), range(len(inner) + 4)),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["opened", "lists", "torch's"],
)
@pytest.mark.heavy
def test_mixtures_nest_to_any_depth(tmp_path, nest):
    nested = part = open_source(folder_of(tmp_path, "cat", "dog"))
    for _ in range(1100):
        nested = nest(nested, part)
    source = pickle.loads(pickle.dumps(open_source(nested)))
    assert source.targets == [0, 0, 1, 1] * 1101 and source.name(4403) == part.name(3)


def test_mixing_a_subset_with_shards_counts_none_of_them(tmp_path, make_loader):
    subset = open_source(folder_of(tmp_path / "a", "cat", "dog")).split(0.5)[0]
    loader = make_loader([subset, write_tar(tmp_path / "a.tar", {"0.jpg": JPEG})])
    write_tar(tmp_path / "a.tar", {"0.jpg": JPEG, "1.jpg": JPEG})
    assert len(loader.dataset) == 2 + 2


def test_balancing_a_long_tail_is_refused_before_it_takes_the_memory(tmp_path):
    (tmp_path / "a.jpg").touch()
    labels = [0] * 75_000 + list(range(75_000, 0, -1))
    (tmp_path / "list.txt").write_text("".join(f"a.jpg {label}\n" for label in labels))
    with pytest.raises(ValueError, match="5,625,075,000 out of 150,000, past the limit"):
        open_source(tmp_path / "list.txt").balanced()


@pytest.mark.parametrize("choose", [lambda source: source, lambda source: Subset(source, [0])])
def test_draft_can_be_turned_off_again(tmp_path, make_loader, choose):
    Image.fromarray(np.asarray(picture(0, 300, 400))).save(tmp_path / "0.jpg")
    drafted, plain = choose(open_source(tmp_path, draft=True)), puzzles(make_loader(tmp_path))
    assert not puzzles(make_loader(open_source(drafted)))[0][0].equal(plain[0][0])
    assert_same(puzzles(make_loader(open_source(drafted, draft=False))), plain)


def test_a_list_file_may_come_through_a_pipe_beside_other_data(tmp_path):
    folder = folder_of(tmp_path / "a", "cat")
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["a/cat/000.jpg dog\n"], daemon=True).start()
    assert class_names(open_source([folder, pipe])) == ["cat", "cat", "dog"]


def test_dots_in_members_names_lose_no_sample(tmp_path):
    names = [f"www.{site}.com_{number}.jpg" for site in ("one", "two") for number in range(3)]
    assert len(open_source(write_tar(tmp_path / "a.tar", dict.fromkeys(names, JPEG)))) == 6


def test_fields_that_may_be_samples_are_an_error_unless_a_mask_shows_them_to_be_fields(tmp_path):
    def opened(*fields, **options):
        members = {f"{key}.{field}": JPEG for key in "ab" for field in fields}
        return open_source(write_tar(tmp_path / f"{fields[1]}.tar", members), **options)

    assert len(opened("color.jpg", "seg.mask.png")) == 2
    with pytest.raises(ValueError, match=r"a\.photo\.\* and a\.scan\.\* may be two.*image_key"):
        len(opened("photo.jpg", "scan.jpg"))
    assert [len(opened("photo.jpg", "scan.jpg", image_key=k)) for k in ("scan.jpg", "jpg")] == [
        2,
        4,
    ]


def test_a_target_transform_that_changes_no_number_keeps_the_names(tmp_path):
    a, b = folder_of(tmp_path / "a", "cat", "dog"), folder_of(tmp_path / "b", "ant", "cat")
    source = open_source([ImageFolder(a, target_transform=torch.tensor), b])
    assert class_names(source)[::2] == ["cat", "dog", "ant", "cat"]


class Unlabelled(list):
    classes = 2


@pytest.mark.parametrize(
    ("labels", "targets"), [(["0.txt", "1.txt"], [-1, -1]), ({0: 1, 1: 1}, [1, 1]), (7, [-1, -1])]
)
def test_only_numbers_are_taken_from_a_list_that_no_item_confirms(labels, targets):
    dataset = Unlabelled([JPEG, JPEG])
    dataset.labels = labels
    assert open_source(dataset).targets == targets


def test_a_subset_takes_the_indices_that_nonzero_gives():
    pairs = [(JPEG, 0), (JPEG, 1), (JPEG, 2)]
    assert open_source(Subset(pairs, torch.tensor([1, 0, 1]).nonzero())).targets == [0, 2]
