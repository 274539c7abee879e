"""Fixtures for tests of the disk cache."""

import shutil

import pytest

from . import (
    NEEDS_DALI,
    WAYS,
)

IN_PROCESS = [{}, pytest.param(WAYS["native"], marks=NEEDS_DALI)]
each_reader = pytest.mark.parametrize("reader", IN_PROCESS, ids=["python", "native"])


def write_parquet(files, folder):
    pa, pq = map(pytest.importorskip, ("pyarrow", "pyarrow.parquet"))
    folder.mkdir(exist_ok=True)
    for number, some in enumerate([files[:10], files[10:]]):
        table = pa.table({"image": [{"bytes": file, "path": "a.jpg"} for file in some]})
        pq.write_table(table, folder / f"train-{number}.parquet", row_group_size=4)
    return folder


@pytest.fixture
def folder(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "data")


@pytest.fixture
def cached(make_loader, tmp_path):
    return lambda *source, **more: make_loader(
        *source, cache="disk", cache_dir=tmp_path / "cache", **more
    )


@pytest.fixture
def entries(tmp_path):
    return lambda: sorted((tmp_path / "cache").glob("images-v3-*/??/*"))
