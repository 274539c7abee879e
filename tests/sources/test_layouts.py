"""Shards and folders as other projects lay them out."""

import io
import uuid

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.datasets import ImageFolder

from dali_jigsaw import UnreadableError, open_source
from dali_jigsaw.loader import state

from ..support import assert_same, encode, order, picture, puzzles, write_photos, write_tar
from ..support.shards import IMAGES, save

JPEG = encode(picture(0))


def names(source, folder):
    return [source.name(i).removeprefix(f"{folder}/") for i in range(len(source))]


@pytest.fixture
def ranges(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for part in "ab":
        (tmp_path / part).mkdir()
        for number in range(2):
            write_tar(tmp_path / part / f"{number:02}.tar", {"x.jpg": JPEG})
    return tmp_path


@pytest.mark.parametrize(
    "pattern",
    [
        "a/{00..01}.tar::b/{00..01}.tar",
        "{a,b}/{00..01}.tar",
        "*/{00..01}.tar",
        "{a,b}/*.tar",
        "{a,b}",
        ["a/{00..01}.tar", "b/*.tar"],
        ["a", "b/00.tar", "b/01.tar"],
    ],
    ids=str,
)
def test_webdatasets_patterns(ranges, pattern):
    expected = [f"{part}/{number:02}.tar:x.jpg" for part in "ab" for number in range(2)]
    assert names(open_source(pattern), ranges) == expected


def test_a_gap_in_a_range_is_an_error_or_a_skipped_shard(ranges, make_loader):
    with pytest.raises(FileNotFoundError, match=r"no shard .*a/02\.tar.*skip"):
        make_loader("{a,b}/{00..02}.tar")
    with pytest.warns(UserWarning, match=r"[ab]/02\.tar: it does not exist"):
        assert len(order(make_loader("{a,b}/{00..02}.tar", on_error="skip"))) == 4
    with pytest.raises(FileNotFoundError, match=r"c/\{00\.\.01\}"):
        make_loader("c/{00..01}.tar", on_error="skip")


def test_hidden_folders_count_where_a_pattern_names_them(tmp_path):
    write_photos(tmp_path / ".hidden", 1)
    (tmp_path / ".hidden" / "._000.jpg").touch()
    assert names(open_source(f"{tmp_path}/.hidden/*.jpg"), tmp_path) == [".hidden/000.jpg"]


def test_names_that_look_like_patterns_are_just_names(tmp_path):
    paths = sorted(write_photos(tmp_path / "{a,b} [1]::x", 2).iterdir())
    for source in (paths, paths[0].parent):
        assert list(map(open_source(source).name, (0, 1))) == list(map(str, paths))
    assert len(open_source([*paths, paths[0].with_name("gone.jpg")])) == 3


def test_a_list_of_folders_shares_classes_by_name(tmp_path, make_loader, way):
    for at, folder in enumerate(["one/cat", "one/dog", "two/ant", "two/dog"]):
        write_photos(tmp_path / folder, 2, 2 * at)
    loader = make_loader([tmp_path / "one", tmp_path / "two"], **way)
    assert_same(puzzles(loader), puzzles(make_loader(tmp_path)), loader)
    assert loader.dataset.classes == ["ant", "cat", "dog"]
    assert loader.dataset.targets == [1, 1, 2, 2, 0, 0, 2, 2]


@pytest.mark.filterwarnings("ignore:Skipping")
def test_a_stray_checkpoint_leaves_the_full_shuffle_and_old_states_go_on(
    tmp_path, make_loader, way
):
    for number in range(3):
        write_tar(tmp_path / f"{number}.tar", {f"{n}.jpg": JPEG for n in range(9)})
    expected = order(make_loader(tmp_path))
    torch.save({"weight": torch.zeros(3)}, tmp_path / "model.pt")
    loader = make_loader(tmp_path, on_error="skip", shard_window=1, **way)
    assert (order(loader), loader.dataset.classes) == (expected, [])
    windows = {"schedule": state.WINDOWED, "shard_window": 1, "world_size": 1, "position": 9}
    loader.load_state_dict(loader.state_dict() | windows)
    rest = order(loader)
    assert [len({index // 9 for index in part}) for part in (rest[:9], rest[9:])] == [1, 1]
    assert len(set(rest)) == 18


@pytest.mark.parametrize(
    ("stems", "are_classes"),
    [
        ("cat cow dog", True),
        ("01_daisy 02_tulips", True),
        ("a320neo b737max", True),
        ("baseball football swimming", True),
        ("lightswitch watchstrap", True),
        (" ".join(str(uuid.UUID(int=n * 3**77)) for n in (1, 2)), False),
        ("part-3f9a2c part-b71e04", False),
        ("tmpwaokeuab tmpqenuicol tmpboaxilet", False),
        ("laion-000 laion-001 coco-000", False),
    ],
)
def test_only_meaningful_shard_names_are_classes(tmp_path, stems, are_classes):
    for stem in stems.split():
        write_tar(tmp_path / f"{stem}.tar", {"0.jpg": JPEG})
    assert open_source(tmp_path).classes == (stems.split() if are_classes else [])


def test_members_may_be_chosen_by_their_extension(tmp_path):
    fields = {"left.rgb.jpg": b"l", "right.rgb.jpg": b"r", "cls": b"3", "json": b'{"label": 5}'}
    path = write_tar(tmp_path / "a.tar", {f"{k}.{f}": v for k in "ab" for f, v in fields.items()})
    plain, chosen = (
        open_source(path),
        open_source(path, image_key="right.rgb.jpg", label_key="json"),
    )
    assert (plain.read(1), plain.targets, chosen.read(1), chosen.targets) == (
        b"l",
        [3, 3],
        b"r",
        [5, 5],
    )
    for key in ("image_key", "label_key"):
        with pytest.raises(ValueError, match=rf"{key}='webp'.*cls, json, left\.rgb\.jpg"):
            len(open_source(path, **{key: "webp"}))


SCENES = IMAGES[:20].reshape(4, 5, 20, 24, 3)


@pytest.mark.parametrize(
    "content",
    [
        [(scene.numpy(), np.zeros((5, 7), "f")) for scene in SCENES],
        [(scene.permute(0, 3, 1, 2), torch.zeros(5, 7)) for scene in SCENES],
        [{"frames": scene.numpy(), "cameras": np.zeros((5, 7))} for scene in SCENES],
        (SCENES.numpy(), np.zeros((4, 5, 7))),
        list(SCENES),
        SCENES,
        SCENES.numpy(),
        IMAGES[:20].numpy(),
    ],
    ids=range(8),
)
def test_scene_shards_give_each_view(tmp_path, make_loader, content):
    save(tmp_path / "0.pt.gz", content)
    loader = make_loader(tmp_path)
    assert_same(puzzles(loader), puzzles(make_loader(IMAGES[:20])))
    assert loader.dataset.classes == []
    loader.close()
    assert np.ndarray not in torch.serialization.get_safe_globals()


def test_an_array_of_objects_is_not_unpickled(tmp_path, make_loader):
    save(tmp_path / "0.pt", np.array([io.BytesIO(), 1], object))
    with pytest.raises(UnreadableError, match="could run code"):
        len(make_loader(tmp_path))


def mirrored(path):
    return Image.open(path).convert("RGB").transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def test_an_image_folders_own_loader_is_used(tmp_path, make_loader, way):
    paths = sorted(write_photos(tmp_path / "cat", 7).iterdir())
    loader = make_loader(ImageFolder(tmp_path, loader=mirrored), **way)
    assert_same(puzzles(loader), puzzles(make_loader(list(map(mirrored, paths)))), loader)
    assert (loader.dataset.classes, loader.dataset.name(3)) == (["cat"], str(paths[3]))


@pytest.mark.parametrize(
    ("files", "line", "root", "targets"),
    [
        (
            "train/n01/n01_10.JPEG train/n02/n02_7.JPEG",
            "n01/n01_10 1\nn02/n02_7 2",
            "train",
            [-1, -1],
        ),
        (
            "data_256/a/abbey/1.jpg data_256/b/bar/1.jpg",
            "/a/abbey/1.jpg 0\n/b/bar/1.jpg 1",
            "data_256",
            [0, 1],
        ),
        (
            "pacs/photo/dog/056_1.jpg pacs/photo/house/p.jpg",
            "photo/dog/056_1.jpg 1\nphoto/house/p.jpg 6",
            "pacs",
            [1, 6],
        ),
        ("train/n01/images/n01_0.JPEG train/n02/images/n02_0.JPEG", None, "train", [0, 1]),
    ],
    ids=["Kaggle's ImageNet", "Places365", "PACS", "Tiny ImageNet"],
)
def test_the_manuals_data_sets(tmp_path, files, line, root, targets):
    for name in files.split():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    (listed := tmp_path / "list.txt").write_text(line or "")
    source = open_source(listed, root=tmp_path / root) if line else open_source(tmp_path / root)
    assert (names(source, tmp_path), source.targets) == (files.split(), targets)
