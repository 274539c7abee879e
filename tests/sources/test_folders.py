import os
import shutil

import pytest
from torch.utils.data import Subset
from torchvision.datasets import ImageFolder

from dali_jigsaw import open_source

from ..support import assert_same, encode, picture, puzzles


def fill(root, *names):
    for number, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encode(picture(number)))
    return root


def names(source):
    return [source.name(index) for index in range(len(source))]


@pytest.fixture
def classes(tmp_path):
    return fill(
        tmp_path / "data",
        "b/2.jpg",
        "b/10.jpg",
        "a b/1.jpg",
        "a/z.jpg",
        "a/c/d/1.jpg",
        "a/c-d/1.jpg",
        "A/1.jpg",
    )


def test_order_and_classes_are_imagefolders(classes):
    source, expected = open_source(classes), ImageFolder(classes)
    assert list(zip(names(source), source.targets, strict=True)) == expected.samples
    assert source.classes == expected.classes


def test_an_imagefolder_and_its_subsets_are_read_by_path(classes, make_loader, way):
    dataset = ImageFolder(classes)
    loader = make_loader(Subset(Subset(dataset, [6, 4, 2, 0]), [1, 3]), **way)
    assert isinstance(loader.dataset.read(0), bytes)
    paths, targets = zip(dataset.samples[4], dataset.samples[0], strict=True)
    assert loader.dataset.targets == list(targets)
    assert_same(puzzles(loader), puzzles(make_loader(paths)), loader)


def test_any_case_and_any_name_count_and_clutter_does_not(tmp_path, make_loader, way):
    wanted = ["A.JPEG", "b.jfif", os.fsdecode(b"caf\xe9.jpg"), "写真 🧩.Jpg"]
    clutter = ["._A.JPEG", ".cache/a.jpg", "Thumbs.db", "__MACOSX/a.jpg", "notes.txt"]
    loader = make_loader(fill(tmp_path, *wanted, *clutter), **way)
    assert sorted(names(loader.dataset)) == sorted(str(tmp_path / name) for name in wanted)
    assert (len(puzzles(loader)), loader.dataset.classes, loader.dataset.targets) == (
        4,
        [],
        [-1] * 4,
    )


def test_links_work_and_loops_end(tmp_path):
    fill(tmp_path, "data/real/1.jpg", "elsewhere/2.jpg", "neighbour/3.jpg")
    links = {
        "alias": "real",
        "far": "../elsewhere",
        "real/loop": "..",
        "up": "..",
        "knot": "knot",
        "real/4.jpg": "1.jpg",
    }
    for name, target in links.items():
        (tmp_path / "data" / name).symlink_to(target)
    found = [
        os.path.relpath(name, tmp_path / "data") for name in names(open_source(tmp_path / "data"))
    ]
    assert found == ["far/2.jpg", "real/1.jpg", "real/4.jpg"]


def test_unreadable_formats_are_bad_samples_unless_a_jpeg_lies_beside(tmp_path, make_loader):
    fill(tmp_path, "a.HEIC", "c.cr2", "c.jpg")
    with pytest.raises(OSError, match=r"a\.HEIC: Pillow cannot read this format"):
        len(make_loader(tmp_path))
    loader = make_loader(tmp_path, on_error="skip")
    with pytest.warns(UserWarning, match="Skipping"):
        assert (len(loader), list(loader.skipped)) == (1, [str(tmp_path / "a.HEIC")])


def test_a_pipe_with_an_images_name_does_not_hang(tmp_path, make_loader, way):
    os.mkfifo(tmp_path / "pipe.jpg")
    with pytest.raises(OSError, match=r"pipe\.jpg: it is not a regular file"):
        list(make_loader(tmp_path, **way))


def test_relative_paths_survive_a_change_of_folder(photos, tmp_path, monkeypatch, make_loader, way):
    shutil.copytree(photos, tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    loaders = [make_loader(source, **way) for source in ("data", ["data/000.jpg"], "data/00*.jpg")]
    monkeypatch.chdir("/")
    assert [len(puzzles(loader)) for loader in loaders] == [23, 1, 10]


def test_missing_and_empty_sources_are_explained(tmp_path):
    for missing in (tmp_path / "nowhere", ""):
        with pytest.raises(FileNotFoundError, match="no folder or file"):
            open_source(missing)
    with pytest.raises(ValueError, match=rf"no images or shards in {tmp_path}.*\.jpg"):
        open_source(tmp_path)
    with pytest.raises(ValueError, match="empty"):
        open_source([])
    with pytest.raises(TypeError, match="by index"):
        open_source(iter([]))


def test_a_subfolder_that_cannot_be_listed_is_raised_or_skipped(classes, make_loader, monkeypatch):
    def scandir(path, real=os.scandir):
        return real(path + "gone" if str(path).endswith("/b/") else path)

    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(OSError, match=r"data/b/: .*skip"):
        len(make_loader(classes))
    with pytest.warns(UserWarning, match="data/b/"):
        assert len(puzzles(make_loader(classes, on_error="skip"))) == 5
