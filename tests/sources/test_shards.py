import collections
import gzip
import os
from unittest import mock

import numpy as np
import pytest
import torch

from dali_jigsaw import UnreadableError, open_source
from dali_jigsaw.reading.shard_window import ShardWindow
from dali_jigsaw.sources.shards import inflate

from ..support import assert_same, order, puzzles, snapshot, wait_for, write_tar
from ..support.shards import IMAGES, RUNS, save, tar_shards


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_tars_give_the_folders_puzzles(photos, tmp_path, make_loader, way, suffix):
    before = snapshot(tar_shards(photos, tmp_path, suffix))
    loader, reference = make_loader(tmp_path, shard_window=2, **way), make_loader()
    plain = make_loader(tmp_path, shard_window=2)
    for _ in range(2):
        found, expected = list(loader), list(reference)
        assert_same(puzzles(found), puzzles(expected), loader)
        assert order(found) == order(expected if suffix == ".tar" else plain)
    assert loader.dataset.name(6) == f"{tmp_path}/shard-1{suffix}:6.jpg"
    assert loader.dataset.targets == [index % 3 for index in range(23)]
    assert snapshot(tmp_path) == before


def test_tensor_shards_of_every_form(tmp_path, make_loader, way):
    forms = {
        "0.pt": lambda x: x,
        "1.pt.gz": lambda x: x.permute(0, 3, 1, 2).contiguous(),
        "2.pt.gz": list,
        "3.pt": lambda x: [(image.permute(2, 0, 1), 1) for image in x],
        "4.pt.gz": lambda x: {"images": x, "labels": torch.full((len(x),), 2)},
        "5.pt": lambda x: (x, [0] * len(x)),
    }
    for (name, form), run in zip(forms.items(), RUNS, strict=True):
        save(tmp_path / name, form(IMAGES[list(run)]))
    loader = make_loader(tmp_path, **way)
    assert_same(puzzles(loader), puzzles(make_loader(IMAGES)), loader)
    assert loader.dataset.targets == [-1] * 12 + [1] * 3 + [2] * 4 + [0] * 4


def test_shards_may_be_a_pattern_a_range_or_a_list(photos, tmp_path):
    tar_shards(photos, tmp_path, ".tar")
    (tmp_path / "list.txt").write_text("shard-0.tar\nshard-1.tar\n")
    two = [tmp_path / "shard-0.tar", tmp_path / "shard-1.tar"]
    ways = [
        f"{tmp_path}/shard-[01].tar",
        f"{tmp_path}/shard-{{0..1}}.tar",
        two,
        tmp_path / "list.txt",
    ]
    assert [len(open_source(source)) for source in ways] == [7] * 4


def test_classes_come_from_imagenets_tar_names_or_from_folders(tmp_path):
    for name in ("n01443537", "n01440764"):
        write_tar(tmp_path / f"{name}.tar", {f"{name}_{n}.JPEG": b"x" for n in range(2)})
    source = open_source(tmp_path)
    assert (source.classes, source.targets) == (["n01440764", "n01443537"], [0, 0, 1, 1])
    members = dict.fromkeys(
        ["./train/dog/a.1.jpg", "./train/dog/a.2.jpg", "./train/cat/a.jpg"], b"x"
    )
    source = open_source(write_tar(tmp_path / "all.tgz", members))
    assert (source.classes, source.targets) == (["cat", "dog"], [1, 1, 0])


def test_each_shard_is_inflated_about_once_an_epoch(tmp_path, make_loader, way, monkeypatch):
    for number in range(20):
        save(tmp_path / f"{number:02d}.pt.gz", IMAGES[:6].clone())
    loaders = [
        make_loader(tmp_path, rank=rank, world_size=2, shard_window=2, **way) for rank in (0, 1)
    ]
    assert [len(loader) for loader in loaders] == [12, 12]
    loads, load = collections.Counter(), inflate.load
    monkeypatch.setattr(
        inflate, "load", lambda path, *rest: loads.update([path]) or load(path, *rest)
    )
    holdings, hold = [], ShardWindow.request
    monkeypatch.setattr(
        ShardWindow, "request", lambda *given: holdings.append(hold(*given)) or holdings[-1]
    )
    for loader in loaders:
        for _ in range(3):
            assert max(len(held.shards) for _ in loader for held in holdings) <= 6
        loader.close()  # Python 3.11 can crash if a method is unpatched while a thread calls it
    assert 40 <= loads.total() <= 3 * 20 + 2 * 10  # and what two ranks read ahead


@pytest.mark.parametrize("suffix", [".tar.gz", ".pt.gz"])
def test_with_a_warm_cache_no_shard_is_inflated(
    photos, tmp_path, make_loader, way, monkeypatch, suffix
):
    if suffix == ".tar.gz":
        tar_shards(photos, tmp_path, suffix)
    for number, run in enumerate(RUNS if suffix == ".pt.gz" else ()):
        save(tmp_path / f"{number}.pt.gz", IMAGES[list(run)])
    filler, options = make_loader(tmp_path, cache="memory"), {"shard_window": 1, "cache": "memory"}
    expected = [puzzles(filler) for _ in range(3)]
    loads = []
    monkeypatch.setattr(inflate, "load", lambda path, *rest: loads.append(path))
    loader = make_loader(tmp_path, **options, **way)
    for epoch in expected:
        assert_same(puzzles(loader), epoch, loader)
    assert loads == []


def test_compressed_shards_resume_and_refuse_another_world_size(photos, tmp_path, make_loader, way):
    first = make_loader(tar_shards(photos, tmp_path, ".tar.gz"))
    epoch = [(batch, first.state_dict()) for batch in first]
    second = make_loader(tmp_path, batch_size=3, **way)
    for step, (_, state) in enumerate(epoch[:-1], 1):
        second.load_state_dict(state)
        assert order(second) == order(batch for batch, _ in epoch[step:])
    wider = make_loader(tmp_path, rank=0, world_size=2)
    with pytest.raises(ValueError, match=r"another world_size \(1 in the state, 2 here\)"):
        wider.load_state_dict(epoch[0][1])
    wider.load_state_dict(epoch[-1][1])
    assert wider.epoch == 1


def test_indexes_are_kept_rebuilt_and_dispensable(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    path = write_tar(tmp_path / "a.tar.gz", {"0.jpg": b"x"})
    assert len(open_source(path)) == 1
    with monkeypatch.context() as patch:
        patch.setattr(inflate, "load", None)
        assert len(open_source(path)) == 1
    assert len(open_source(write_tar(path, {"0.jpg": b"x", "1.jpg": b"y"}))) == 2
    (index,) = (tmp_path / "cache").rglob("*.npz")
    index.write_bytes(b"damaged")
    assert len(open_source(path)) == 2
    monkeypatch.setenv("XDG_CACHE_HOME", str(path / "not a folder"))
    assert len(open_source(path)) == 2


@pytest.mark.parametrize(
    ("suffix", "spoil", "kept"),
    [
        (".tar", lambda data: data[: data.index(b"11.jpg") + 700], range(7, 11)),
        (".tar", lambda data: data.replace(b"8.jpg\0", b"8.j!!\0", 2), [7, 9, 10, 11]),
        (".tar", lambda data: b"<html>404</html>", []),
        (".tar.gz", lambda data: data[:-400], range(7, 11)),
        (".tar.gz", lambda data: b"", []),
    ],
)
def test_a_damaged_shard_is_named_and_its_good_samples_are_kept(
    photos, tmp_path, make_loader, way, suffix, spoil, kept
):
    shard = tar_shards(photos, tmp_path, suffix) / f"shard-2{suffix}"
    shard.write_bytes(spoil(shard.read_bytes()))
    with pytest.raises(UnreadableError, match=rf"shard-2{suffix}: .*skip"):
        list(make_loader(tmp_path, **way))
    loader = make_loader(tmp_path, on_error="skip", **way)
    with pytest.warns(UserWarning, match="shard-2"):
        members = {loader.dataset.name(index).rpartition(":")[2] for index in order(loader)}
    assert members == {f"{index}.jpg" for index in [*range(7), *kept, *range(12, 23)]}
    assert str(shard) in loader.skipped


@pytest.mark.filterwarnings("ignore:Skipping")
def test_a_shard_deleted_after_counting_is_skipped(photos, tmp_path, make_loader, way):
    loader = make_loader(tar_shards(photos, tmp_path, ".tar.gz"), on_error="skip", **way)
    assert len(loader) == 5
    (tmp_path / "shard-3.tar.gz").unlink()
    assert sorted(order(loader)) == [*range(12), *range(15, 23)]


def test_a_shard_that_inflates_too_far_is_refused_by_name(tmp_path, make_loader):
    part = gzip.compress(bytes(2**20))
    (tmp_path / "bomb.pt.gz").write_bytes(part * 50)  # its trailer tells of the last part alone
    with pytest.raises(UnreadableError, match=r"bomb\.pt\.gz: .*4,000,000 bytes.*max_shard_bytes"):
        len(make_loader(tmp_path, max_shard_bytes=4_000_000))


def test_gzip_in_several_parts(tmp_path):
    content = np.random.default_rng(0).bytes(700_000) + bytes(5_000_000)
    (tmp_path / "a.gz").write_bytes(
        gzip.compress(content[:10]) + gzip.compress(content[10:]) + bytes(9)
    )
    found, damage = inflate.load(str(tmp_path / "a.gz"), 2**30)
    assert (found.tobytes() == content, damage) == (True, "")


def test_a_tensor_shard_is_never_unpickled(tmp_path, make_loader):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    save(tmp_path / "a.pt", Trap())
    with pytest.raises(UnreadableError, match=r"a\.pt: it holds more than tensors"):
        len(make_loader(tmp_path))
    assert not (tmp_path / "ran").exists()
    save(tmp_path / "a.pt", IMAGES.float())
    with pytest.raises(UnreadableError, match=r"a\.pt: .*float32.*must be uint8"):
        len(make_loader(tmp_path))


@pytest.mark.parametrize(
    ("members", "samples"),
    [
        ("cat.jpg cat.0.jpg cat.1.jpg dog.0.jpg", "cat.jpg cat.0.jpg cat.1.jpg dog.0.jpg"),
        ("j.smith.jpg j.doe.jpg j.jpg", "j.smith.jpg j.doe.jpg j.jpg"),
        ("0.depth.png 0.rgb.png 1.depth.png 1.rgb.png", "0.rgb.png 1.rgb.png"),
        (
            "0.seg.mask.png 0.left.rgb.png 1.seg.mask.png 1.left.rgb.png",
            "0.left.rgb.png 1.left.rgb.png",
        ),
        ("a.left.rgb.jpg a.cls b.jpg b.seg.mask.png __meta__/logo.jpg", "a.left.rgb.jpg b.jpg"),
        ("0.png 0.jpg 0.json 0.seg.png 0.cls", "0.jpg"),
    ],
)
def test_which_members_are_samples(tmp_path, members, samples):
    source = open_source(write_tar(tmp_path / "a.tar", dict.fromkeys(members.split(), b"1")))
    assert [source.name(i).rpartition(":")[2] for i in range(len(source))] == samples.split()


@pytest.mark.filterwarnings("ignore:Skipping")
def test_a_bad_gzip_checksum_loses_nothing_and_many_lost_shards_stop(photos, tmp_path, make_loader):
    shards = sorted(tar_shards(photos, tmp_path, ".tar.gz").iterdir())
    data = shards[0].read_bytes()
    shards[0].write_bytes(data[:-8] + bytes(4) + data[-4:])
    assert len(order(make_loader(tmp_path, on_error="skip"))) == 23
    for shard in shards[2:]:
        shard.write_text("<html>403</html>")
    with pytest.raises(UnreadableError, match=r"4 of 6 shards .*storage fault"):
        len(make_loader(tmp_path, on_error="skip"))


def test_archives_that_cannot_be_used_say_why(tmp_path, make_loader):
    with pytest.raises(UnreadableError, match="unpack this outer one"):
        len(make_loader(write_tar(tmp_path / "all.tar", {"n01440764.tar": b"x"})))
    (tmp_path / "a.tar.xz").touch()
    with pytest.raises(UnreadableError, match="only gzip"):
        len(make_loader(tmp_path / "a.tar.xz"))


def test_shards_of_the_same_names_and_sizes_are_other_data(tmp_path, make_loader):
    for name, images in (("a", IMAGES), ("b", 255 - IMAGES)):
        (tmp_path / name).mkdir()
        save(tmp_path / name / "0.pt", (list(images.clone()), torch.zeros(23, 1, dtype=int)))
    with pytest.raises(ValueError, match="data set"):
        make_loader(tmp_path / "a").load_state_dict(make_loader(tmp_path / "b").state_dict())


def test_a_shard_that_failed_to_load_is_loaded_again(photos, tmp_path, make_loader, monkeypatch):
    loader = make_loader(tar_shards(photos, tmp_path, ".tar.gz"), shard_window=9)
    expected = order(make_loader(tmp_path, shard_window=9))
    with monkeypatch.context() as patch:
        patch.setattr(inflate, "load", mock.Mock(side_effect=PermissionError(13, "Not now")))
        with pytest.raises(UnreadableError, match="Not now"):
            next(iter(loader))
        wait_for(lambda: inflate.load.call_count >= len(RUNS))
    loader.set_epoch(0)
    assert order(loader) == expected
