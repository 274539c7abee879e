"""Parquet files, Hugging Face datasets, and rows that are dicts."""

import collections
import io
import sys

import pytest
from PIL import Image
from torch.utils.data import Subset

from dali_jigsaw import UnreadableError, open_source
from dali_jigsaw.sources.shards import parquet

from ..support import assert_same, encode, order, picture, puzzles, snapshot, write_tar
from ..support.tables import CLASSES, TARGETS, hub_dataset, write_parquet

datasets, pa, pq = map(pytest.importorskip, ("datasets", "pyarrow", "pyarrow.parquet"))


def test_parquet_gives_the_folders_puzzles_and_resumes(files, tmp_path, make_loader, way):
    before = snapshot(write_parquet(files, tmp_path))
    loader, reference = make_loader(tmp_path, shard_window=2, **way), make_loader()
    epoch = [(batch, loader.state_dict()) for batch in loader]
    assert_same(puzzles(batch for batch, _ in epoch), puzzles(reference), loader)
    assert_same(puzzles(loader), puzzles(reference), loader)
    resumed = make_loader(f"{tmp_path}/*.parquet", shard_window=2)
    resumed.load_state_dict(epoch[1][1])
    assert order(resumed) == order(batch for batch, _ in epoch[2:])
    assert (loader.dataset.classes, loader.dataset.targets) == (CLASSES, TARGETS)
    assert loader.dataset.name(12) == f"{tmp_path}/train-1.parquet:2"
    assert snapshot(tmp_path) == before


def test_each_row_group_is_read_about_once_an_epoch(files, tmp_path, make_loader, monkeypatch):
    pq.write_table(pa.table({"jpg": files * 8}), tmp_path / "a.parquet", row_group_size=4)
    reads, read = collections.Counter(), parquet.ParquetFormat.load
    monkeypatch.setattr(parquet.ParquetFormat, "load", lambda *a: reads.update([a[3]]) or read(*a))
    options = {"world_size": 2, "shard_window": 2, "batch_size": 4}
    found = [order(make_loader(tmp_path, rank=rank, **options)) for rank in (0, 1)]
    assert sorted(found[0] + found[1]) == list(range(184))
    assert len(reads) == 46 and reads.total() <= 46 + 2 * 4  # and what two ranks read ahead


def test_a_dataset_gives_the_folders_puzzles(files, make_loader, way):
    loader = make_loader(hub_dataset(files).with_format("torch"), **way)
    assert_same(puzzles(loader), puzzles(make_loader()), loader)


def test_a_datasets_targets_decode_nothing_and_follow_its_order(files, monkeypatch):
    dataset = hub_dataset(files)
    monkeypatch.setattr(Image, "open", None)
    for chosen in (dataset.select([22, 4, 2]), Subset(dataset, [22, 4, 2])):
        source = open_source(chosen)
        assert (source.classes, source.targets, source.read(1)) == (CLASSES, [-1, 1, 2], files[4])


def test_a_datasets_transform_is_used(files, make_loader):
    images = [Image.open(io.BytesIO(file)) for file in files]
    turned = hub_dataset(files).with_transform(
        lambda b: {"image": [i.rotate(180) for i in b["image"]]}
    )
    expected = puzzles(make_loader([image.rotate(180) for image in images]))
    assert_same(puzzles(make_loader(turned)), expected)


@pytest.mark.parametrize("kind", ["Parquet", "Dataset", "dicts"])
def test_an_unclear_column_is_an_error_that_lists_them(files, tmp_path, make_loader, kind):
    table = pa.table({"left": files[:2], "right": files[2:4], "kind": ["b", "a"]})
    pq.write_table(table, tmp_path / "a.parquet")
    source = {"Parquet": tmp_path, "Dataset": datasets.Dataset(table), "dicts": table.to_pylist()}[
        kind
    ]
    for key in (None, "middle"):
        with pytest.raises(
            (ValueError, UnreadableError), match="'left', 'right', 'kind'"
        ) as caught:
            list(make_loader(open_source(source, image_key=key)))
        assert "image_key" in str(caught.value) and "Mend" not in str(caught.value)
    chosen = open_source(source, image_key="right", label_key="kind")
    assert (chosen.read(1), chosen.classes, chosen.targets) == (files[3], ["a", "b"], [1, 0])
    with pytest.raises(ValueError, match="image_key"):
        make_loader(chosen).load_state_dict(
            make_loader(open_source(source, image_key="left")).state_dict()
        )


def test_a_transforms_own_labels_and_named_classes_in_dicts(files):
    flipped = hub_dataset(files[:3]).with_transform(
        lambda b: b | {"label": [2 - n for n in b["label"]]}
    )
    assert open_source(flipped).targets == [2, 1, 0]
    source = open_source(
        [{"image": file, "class": name} for file, name in zip(files, "bab", strict=False)]
    )
    assert (source.classes, source.targets) == (["a", "b"], [1, 0, 1])


def test_hashes_and_captions_are_neither_images_nor_labels(files, tmp_path):
    columns = {
        "md5": [b"1", b"2"],
        "bytes": pa.array(files[:2]).dictionary_encode(),
        "target_text": ["a", "b"],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    source = open_source(tmp_path)
    assert (source.read(1), source.classes) == (files[1], [])


def test_rows_may_hold_paths_and_a_null_is_a_bad_sample(photos, files, tmp_path, make_loader, way):
    cells = [{"bytes": files[0], "path": None}, {"bytes": None, "path": "001.jpg"}, None]
    pq.write_table(pa.table({"image": cells}), tmp_path / "a.parquet")
    loader = make_loader(open_source(tmp_path, root=photos), on_error="skip", **way)
    with pytest.warns(UserWarning, match=r"a\.parquet:2: its row has no image"):
        assert_same(puzzles(loader), puzzles(make_loader(files[:2])), loader)


def test_damaged_oversized_and_replaced_files_are_named(files, tmp_path, make_loader):
    second = write_parquet(files, tmp_path) / "train-1.parquet"
    with pytest.raises(UnreadableError, match=r"train-0\.parquet: .*max_shard_bytes"):
        len(make_loader(open_source(tmp_path), max_shard_bytes=3000))
    len(loader := make_loader(tmp_path, on_error="skip"))
    write_parquet(files[::-1], tmp_path)
    with pytest.raises(UnreadableError, match=r"train-.\.parquet has changed"):
        list(loader)
    second.write_bytes(second.read_bytes()[:-100])
    with pytest.warns(UserWarning, match=r"train-1\.parquet: it is damaged"):
        assert len(order(make_loader(tmp_path, on_error="skip"))) == 10


def test_a_row_group_that_inflates_too_far_is_refused(files, tmp_path, make_loader):
    pq.write_table(pa.table({"image": files[:1] * 5000}), tmp_path / "a.parquet")
    with pytest.raises(UnreadableError, match=r"a\.parquet:.*max_shard_bytes"):
        list(make_loader(tmp_path, max_shard_bytes=10**6))


def test_img2datasets_tables_beside_its_tars_are_passed_over(tmp_path):
    write_tar(
        tmp_path / "00000.tar", {"0.jpg": encode(picture(0)), "0.txt": b"a cat", "0.json": b"{}"}
    )
    pq.write_table(pa.table({"caption": ["a cat", "it failed"]}), tmp_path / "00000.parquet")
    source = open_source(tmp_path)
    assert (len(source), source.classes) == (1, [])


def test_without_pyarrow_the_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "a.parquet").touch()
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(ImportError, match=r"dali-jigsaw\[parquet\]"):
        open_source(tmp_path)
