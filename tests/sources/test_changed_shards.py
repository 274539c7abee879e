"""Shards that change while a loader has them, or that pass a limit."""

import os
import shutil

import pytest

from dali_jigsaw import UnreadableError

from ..support import assert_same, encode, picture, puzzles, write_tar
from ..support.shards import IMAGES, save

KINDS = [".tar", ".tar.gz", ".pt", ".pt.gz"]


def write_shard(path, first):
    """Whatever `first` is, a plain one has the same names, offsets and size."""
    if ".pt" in path.name:
        return save(path, IMAGES[first : first + 6].clone())
    write_tar(
        path,
        {
            f"{n}.bmp" if n % 2 else f"{n}.jpg": encode(
                picture(first + n), "BMP" if n % 2 else "JPEG"
            ).ljust(20_000, b"\0")
            for n in range(6)
        },
    )


@pytest.mark.parametrize("how", ["rename", "overwrite, keeping its time"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_replaced_shard_is_an_error_that_names_it(make_loader, way, tmp_path, kind, how):
    (tmp_path / "data").mkdir()
    shard, other = tmp_path / "data" / f"a{kind}", tmp_path / f"a{kind}"
    write_shard(shard, 0), write_shard(other, 6)
    loader, status = make_loader(shard, on_error="skip", **way), shard.stat()
    loader.peek()
    loader.close()
    if how == "rename":
        other.replace(shard)
    else:
        shutil.copyfile(other, shard)
        os.utime(shard, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(UnreadableError, match=f"shard {shard} has changed"):
        next(iter(loader))


def test_one_changed_row_of_an_uncompressed_image_is_noticed(make_loader, tmp_path):
    image = encode(picture(0, 200, 200), "BMP")
    loader = make_loader(write_tar(tmp_path / "a.tar", {"0.bmp": image}))
    assert len(loader) == 1
    write_tar(tmp_path / "b.tar", {"0.bmp": image[:-600] + bytes(600)}).replace(tmp_path / "a.tar")
    with pytest.raises(UnreadableError, match="has changed"):
        loader.peek()


@pytest.mark.parametrize("kind", KINDS)
def test_a_shard_that_is_only_touched_or_restored_goes_on(make_loader, way, tmp_path, kind):
    shard = tmp_path / f"a{kind}"
    write_shard(shard, 0)
    loader, reference = make_loader(shard, batch_size=1, **way), make_loader(shard)
    expected = [puzzles(reference) for _ in range(3)]
    changes = [
        shard.touch,
        lambda: shard.chmod(0o400),
        lambda: shutil.copyfile(shard, tmp_path / "b").replace(shard),
    ]
    for change, epoch in zip(changes, expected, strict=True):
        assert len(loader) == 6
        change()
        assert_same(puzzles(loader), epoch, loader)


@pytest.mark.filterwarnings("ignore:Skipping")
@pytest.mark.parametrize("kind", [".tar.gz", ".pt", ".pt.gz"])
def test_the_length_does_not_depend_on_the_index_cache(make_loader, tmp_path, kind):
    write_shard(tmp_path / f"a{kind}", 0)
    save(tmp_path / "b.pt", IMAGES[:1].clone())

    def limited():
        loader = make_loader(tmp_path, max_shard_bytes=6000, on_error="skip")
        return len(loader), len(loader.dataset), loader.skipped

    cold = limited()
    assert (cold[1], len(make_loader(tmp_path).dataset)) == (1, 7)
    assert limited() == cold
