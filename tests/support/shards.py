"""Tar and tensor shards of the test photographs."""

import gzip
import io

import numpy as np
import torch

from . import picture, write_tar

RUNS = [range(0, 6), range(6, 7), range(7, 12), range(12, 15), range(15, 19), range(19, 23)]
IMAGES = torch.from_numpy(np.stack([picture(seed, 20, 24) for seed in range(23)]))


def tar_shards(photos, folder, suffix):
    for number, run in enumerate(RUNS):
        members = {}
        for index in run:
            members[f"{index}.cls"] = b"%d" % (index % 3)
            members[f"{index}.jpg"] = (photos / f"{index:03d}.jpg").read_bytes()
            members[f"{index}.seg.png"] = members[f"._{index}.jpg"] = b"no sample"
        write_tar(folder / f"shard-{number}{suffix}", members)
    return folder


def save(path, content):
    file = io.BytesIO()
    torch.save(content, file)
    path.write_bytes(gzip.compress(file.getvalue()) if path.suffix == ".gz" else file.getvalue())
