"""One source of each kind, over the files in stored/. Each has a stored state."""

import numpy as np
import pytest
from PIL import Image
from torch.utils.data import ConcatDataset, Subset
from torchvision.datasets import ImageFolder

from dali_jigsaw import Puzzle, open_source

from . import ROOT

V1, V2 = (ROOT / "tests" / "stored" / version for version in ("v1", "v2"))
DATA = V1 / "data"
PETS, WILD = DATA / "pets", DATA / "wild"
SCANS = V2 / "data" / "scans"  # class/patient/image, with every patient in both classes
LOADER = {
    "batch_size": 3,
    "seed": 7,
    "shard_window": 2,
    "puzzle": Puzzle(grid=2, resize=12, crop=12, tile=3, normalize="none"),
    "dtype": "uint8",
    "outputs": ("tiles", "labels", "indices", "targets", "domains"),
}


def paths():
    return sorted(map(str, PETS.glob("*/*")))


def rgb(path):
    return Image.open(path).convert("RGB")


class Pets:
    def __len__(self):
        return len(paths())

    def __getitem__(self, index):
        return rgb(paths()[index]), index % 3


def hugging_face():
    datasets = pytest.importorskip("datasets")
    table = datasets.Dataset.from_dict({"image": paths(), "label": [0, 1] * 4})
    return table.cast_column("image", datasets.Image())


def parquet(name):
    pytest.importorskip("pyarrow")
    return DATA / name


SOURCES = {
    "folder": lambda: PETS,
    "pattern": lambda: f"{PETS}/*/*.png",
    "pattern_of_folders": lambda: f"{DATA}/{{pets,wild}}",
    "paths": paths,
    "array_of_paths": lambda: np.array(paths()),
    "list_file": lambda: DATA / "pets.csv",
    "list_file_of_shards": lambda: DATA / "shards.txt",
    "tars": lambda: DATA / "tars",
    "compressed_tars": lambda: DATA / "compressed",
    "tensor_shards": lambda: DATA / "tensors",
    "parquet": lambda: parquet("images.parquet"),
    "parquet_of_paths": lambda: parquet("paths.parquet"),
    "pack": lambda: V1 / "indexed_pack",
    "array": lambda: np.stack([np.asarray(rgb(path)) for path in paths()]),
    "pairs": lambda: [(path, at % 2) for at, path in enumerate(paths())],
    "dataset": Pets,
    "subset_of_a_dataset": lambda: Subset(Pets(), [7, 1, 4, 2, 0]),
    "hugging_face": hugging_face,
    "image_folder": lambda: ImageFolder(PETS),
    "image_folder_with_a_loader": lambda: ImageFolder(PETS, loader=rgb),
    "subset_of_an_image_folder": lambda: Subset(ImageFolder(PETS), [7, 1, 4, 2, 0]),
    "concat_dataset": lambda: ConcatDataset([ImageFolder(PETS), ImageFolder(WILD)]),
    "split": lambda: open_source(PETS, draft=True).split(0.25)[0],
    "with_classes": lambda: open_source([PETS, WILD]).with_classes(["emu", "cat"]),
    "balanced": lambda: open_source(PETS).balanced(),
    "folders": lambda: open_source([PETS, WILD], draft=True),
    "mixture": lambda: open_source([open_source(WILD), DATA / "pets.csv"], draft=True),
    "folders_of_compressed_shards": lambda: [DATA / "compressed", DATA / "tensors"],
    "folders_of_plain_and_compressed_tars": lambda: [DATA / "tars", DATA / "compressed"],
    "mixture_with_plain_and_compressed_tars": lambda: [WILD, DATA / "tars", DATA / "compressed"],
    "split_of_compressed_tars": lambda: open_source(DATA / "compressed").split(0.25)[0],
    "split_by_folders": lambda: open_source(SCANS, group_key="folder_path").split(0.25)[0],
}
