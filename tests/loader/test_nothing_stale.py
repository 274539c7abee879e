"""No sample comes from an object, a file or a position that has moved on."""

import os
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

from dali_jigsaw import UnreadableError, open_source
from dali_jigsaw.loader.batches import BatchStream
from dali_jigsaw.loader.cursor import Cursor
from dali_jigsaw.loader.loader import JigsawLoader
from dali_jigsaw.schedule.schedules import Schedule

from ..support import assert_same, encode, order, picture, puzzles, write_photos
from ..support.servers import serving

pa, pq = map(pytest.importorskip, ("pyarrow", "pyarrow.parquet"))

PICTURES = [picture(seed) for seed in range(40)]


class Redrawing(list):
    def __getitem__(self, index):
        self.canvas = getattr(self, "canvas", None) or Image.new("RGB", (90, 70))
        self.canvas.paste(super().__getitem__(index))
        return self.canvas


def test_a_dataset_may_return_the_same_image_each_time(make_loader, way):
    loader = make_loader(Redrawing(PICTURES), **way)
    assert_same(puzzles(loader), puzzles(make_loader(PICTURES)), loader)


def test_swapped_rows_are_noticed_and_a_touch_is_not(tmp_path, make_loader):
    rows, path = [encode(image, "BMP") for image in PICTURES], tmp_path / "a.parquet"
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"image": rows}), path, **options)
    len(touched := make_loader(path)), len(swapped := make_loader(path))
    os.utime(path, (1, 1))
    assert len(order(touched)) == 40
    pq.write_table(pa.table({"image": [rows[1], rows[0], *rows[2:]]}), path, **options)
    with pytest.raises(UnreadableError, match="has changed"):
        list(swapped)


def test_another_revision_at_a_url_has_its_own_labels(files, tmp_path, monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving(tmp_path) as server:
        for revision, labels in enumerate([[0, 1], [1, 0]]):
            pq.write_table(pa.table({"image": files[:2], "label": labels}), tmp_path / "a.parquet")
            os.utime(tmp_path / "a.parquet", (1, 1))
            assert open_source(f"{server.url}/a.parquet?rev={revision}").targets == labels


@pytest.mark.heavy
def test_a_table_of_paths_is_known_by_its_images_wherever_they_are(tmp_path, make_loader, way):
    names = [path.name for path in sorted(write_photos(tmp_path / "clean", 4).iterdir())]
    (tmp_path / "noisy").mkdir()
    for name, image in zip(names, PICTURES[9:], strict=False):
        image.save(tmp_path / "noisy" / name)
    shutil.copytree(tmp_path / "clean", tmp_path / "moved")
    pq.write_table(pa.table({"image": names}), table := tmp_path / "a.parquet")
    loaders = {
        root: make_loader(open_source(table, root=tmp_path / root), cache="memory", **way)
        for root in ("clean", "noisy", "moved")
    }
    for root, loader in loaders.items():
        assert_same(puzzles(loader), puzzles(make_loader(tmp_path / root)), loader)
    loaders["moved"].load_state_dict(state := loaders["clean"].state_dict())
    with pytest.raises(ValueError, match="data set"):
        loaders["noisy"].load_state_dict(state)
    del state["data"]["image_probes"]  # as a released state has none
    loaders["noisy"].load_state_dict(state)


def test_ctrl_c_at_any_call_in_an_epochs_last_batch_leaves_the_right_place(make_loader):
    def interrupt_at(count):
        def trace(frame, event, argument):
            nonlocal count
            if isinstance(
                frame.f_locals.get("self"), JigsawLoader | Cursor | BatchStream | Schedule
            ):
                count -= 1
                if count == 0:
                    raise KeyboardInterrupt

        return trace

    images = [np.asarray(image) for image in PICTURES[:4]]
    for count in range(1, 999):
        loader, reference = make_loader(images, batch_size=2), make_loader(images, batch_size=2)
        next(batches := iter(loader))
        try:
            sys.settrace(interrupt_at(count))
            next(batches)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        for each in (loader, reference):
            each.load_state_dict(loader.state_dict())
        assert_same(puzzles(loader), puzzles(reference))
    assert count > 10
