"""Hugging Face datasets and their Parquet files."""

import pytest

datasets, pa, pq = map(pytest.importorskip, ("datasets", "pyarrow", "pyarrow.parquet"))

CLASSES = ["tench", "goldfish", "shark", "unused"]
TARGETS = [index % 3 for index in range(22)] + [-1]


def hub_dataset(files):
    """As the Hub ships ImageNet."""
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=CLASSES))
    images = [{"bytes": file, "path": "a.jpg"} for file in files]
    return datasets.Dataset.from_dict({"image": images, "label": TARGETS[: len(files)]}, features)


def write_parquet(files, folder):
    folder.mkdir(exist_ok=True)
    for number, run in enumerate([range(10), range(10, 23)]):
        table = hub_dataset(files).select(run).flatten_indices().data.table
        pq.write_table(table, folder / f"train-{number}.parquet", row_group_size=4)
    return folder
