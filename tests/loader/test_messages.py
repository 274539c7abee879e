"""A refusal names the real cause, and a config library's values are no cause."""

import re
import shutil

import pytest
import torch

from dali_jigsaw import Permutations, UnreadableError, open_source, train

from ..support import SMALL, assert_same, encode, picture, puzzles, write_photos


def test_a_refused_state_says_what_differs(make_loader, photos, tmp_path):
    state, paths = make_loader().state_dict(), sorted(photos.iterdir())
    rewritten = shutil.copytree(photos, tmp_path / "rewritten")
    for path in rewritten.iterdir():
        path.write_bytes(encode(picture(99)))
    for options, difference in [
        ({"source": paths[1:]}, "23 samples in the state, 22 here"),
        ({"source": paths[::-1]}, "names or their order differ"),
        ({"source": rewritten}, "other content"),
        ({"permutations": 50}, "permutations: 100 in the state, 50 here"),
        ({"permutations": Permutations.generate(100, seed=1)}, "both sets have 100"),
    ]:
        with pytest.raises(ValueError, match=difference) as refusal:
            make_loader(**options).load_state_dict(state)
        assert not re.search("[0-9a-f]{8}", str(refusal.value))


def test_pairs_with_one_other_file_are_other_data(make_loader, photos, tmp_path):
    pairs = [(str(path), 0) for path in sorted(photos.iterdir())]
    state = make_loader(pairs).state_dict()
    pairs[1] = (str(write_photos(tmp_path, 1, first=50) / "050.jpg"), 0)
    with pytest.raises(ValueError, match="names or their order differ"):
        make_loader(pairs).load_state_dict(state)
    make_loader(pairs).load_state_dict(state | {"format_version": 1})  # which goes by the count
    with pytest.raises(ValueError, match="23 samples in the state, 22 here"):
        make_loader(pairs[1:]).load_state_dict(state | {"format_version": 1})


class Mistaken:
    def __len__(self):
        return 10

    def __getitem__(self, index):
        return "image" + index


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize(
    ("dataset", "cause"),
    [(Mistaken(), r"TypeError.*test_messages\.py:\d+"), ([1.5] * 9, "a float")],
)
@pytest.mark.filterwarnings("ignore:Skipping")
def test_a_mistake_in_a_dataset_is_no_bad_file(make_loader, way, on_error, dataset, cause):
    with pytest.raises(UnreadableError, match=f"{cause}.*own __getitem__") as failure:
        list(make_loader(dataset, on_error=on_error, **way))
    assert not re.search("Mend|storage", str(failure.value))


def test_a_transform_of_the_wrong_shape_is_not_advised_about_dtypes(make_loader):
    with pytest.raises(ValueError, match=r"returned uint8 \[5, 3, 12, 12\]") as failure:
        make_loader(transform=lambda tiles, random: tiles[:, 0]).peek()
    assert "clamp" not in str(failure.value)


@pytest.mark.heavy
def test_omegaconfs_lists_and_dicts_are_taken(make_loader, photos, tmp_path):
    create = pytest.importorskip("omegaconf").OmegaConf.create
    puzzle = SMALL.as_dict() | {"scale": [0.5, 1], "color_jitter": [[0.5, 1], 0.1, 0, 0]}
    options = {
        "puzzle": puzzle,
        "views": {"image": {"size": 20, "normalize": {"mean": [0.5] * 3, "std": [0.2] * 3}}},
        "outputs": ["image", "labels", "indices"],
        "permutations": [list(range(9)), list(range(9))[::-1]],
        "decoder": {"preallocate": [10, 10]},
    }
    reading = {"value_range": [0, 9], "bands": [0, 0, 0], "storage_options": {"a": {"b": 1}}}
    (tmp_path / "list.txt").write_text(f"{photos}/000.jpg\n")
    pairs = [[f"{photos}/000.jpg", 1], [f"{photos}/001.jpg", 0]]
    for data in ([str(photos)] * 2, [str(photos), str(tmp_path / "list.txt")], pairs):
        source = open_source(create(data), **create(reading))
        plain = open_source(data, **reading)
        found, expected = make_loader(source, **create(options)), make_loader(plain, **options)
        assert_same(puzzles(found), puzzles(expected))
        assert (found.state_dict(), source.targets) == (expected.state_dict(), plain.targets)
        assert type(source.parts[0].options.storage_options["a"]) is dict
    settings = {"data": [str(photos)], "puzzle": puzzle, "steps": 1, "width": 0.03, "workers": 0}
    train(out=tmp_path / "run", **create(settings | reading))
    saved = torch.load(tmp_path / "run" / "last.pt", weights_only=True)["settings"]
    assert (saved["data"], saved["puzzle"]["scale"]) == ([str(photos)], [0.5, 1])
