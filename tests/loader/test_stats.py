"""`loader.stats()`."""

import json
import time

import numpy as np
import pytest

from dali_jigsaw import open_source

from ..support import picture
from ..support.datasets import Calling


def routes(loader):
    list(loader)
    return {route: count for route, count in loader.stats()["samples"].items() if count}


def test_each_sample_is_counted_once_by_its_route(make_loader, way, photos, tmp_path):
    for number in range(3):
        picture(number).save(tmp_path / f"{number}.bmp")
    (tmp_path / "broken.jpg").write_bytes(b"no image")
    array = np.zeros((4, 60, 60, 3), np.uint8)
    source = open_source([photos, tmp_path, array, open_source(Calling(picture, 5))])
    decoded = {"pillow": 26} if way["backend"] == "torch" else {"dali": 23, "pillow": 3}
    with pytest.warns(UserWarning, match="broken.jpg"):
        assert routes(make_loader(source, on_error="skip", **way)) == {
            **decoded,
            "array": 4,
            "workers": 5,
        }


@pytest.mark.parametrize("cache", ["memory", "disk"])
def test_a_filled_cache_is_the_only_route(make_loader, way, cache, tmp_path):
    folder = {"cache_dir": tmp_path} if cache == "disk" else {}
    loader = make_loader(cache=cache, batch_size=2, **folder, **way)
    assert sum(routes(loader).values()) == 23
    routes(loader)  # its first batches were read before the cache was full
    assert routes(loader) == {"cache": 23}


def test_it_counts_from_the_last_call_and_leaves_out_peeks(make_loader):
    loader = make_loader()
    loader.peek()
    assert loader.stats()["batches"] == loader.stats()["wait_share"] == 0
    list(loader)
    assert json.loads(json.dumps(loader.stats()))["batches"] == 5
    assert loader.stats()["batches"] == 0


def test_the_wait_is_a_share_of_the_callers_time(make_loader, monkeypatch):
    """On a clock that only the dataset, the transform and the step move."""
    now = [100.0]

    def after(seconds, result):
        now[0] += seconds
        return result

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    dataset = Calling(lambda index: after(1, picture(index)), 10)
    loader = make_loader(dataset, transform=lambda tiles, _: after(2, tiles))
    after(1000, "building the model")
    for batch in loader:
        after(3, batch)
    stats = loader.stats()
    assert stats["wait_share"] == pytest.approx((5 + 2) / (5 + 2 + 3))
    busy = {stage: seconds for stage, seconds in stats["seconds"].items() if seconds}
    assert busy == {"wait": 10, "workers": 10, "finish": 4}
