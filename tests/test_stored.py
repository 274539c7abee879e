"""What a release stored opens in every later one. The files in stored/ are never regenerated."""

import json
import shutil

import numpy as np
import torch

from dali_jigsaw import load_trunk
from dali_jigsaw.cli import main

from .support import ROOT, order

STORED = ROOT / "tests" / "stored" / "v1"


def test_a_pack_and_a_loader_state(make_loader):
    loader = make_loader(STORED / "pack", batch_size=2, seed=7)
    assert (loader.dataset.classes, loader.dataset.targets) == (["cat", "dog"], [0, 0, 0, 1, 1, 1])
    loader.load_state_dict(json.loads((STORED / "state.json").read_text()))
    batches, expected = list(loader), np.load(STORED / "rest_of_the_epoch.npz")
    assert order(batches) == expected["indices"].tolist()
    assert torch.cat([batch[1] for batch in batches]).tolist() == expected["labels"].tolist()
    assert np.array_equal(torch.cat([batch[0] for batch in batches]), expected["tiles"])


def test_a_checkpoint_resumes_and_exports_what_was_exported(tmp_path):
    shutil.copy(STORED / "last.pt", tmp_path)
    assert main(["export", str(tmp_path)]) == 0
    images = torch.randn(1, 3, 64, 64)
    assert torch.equal(
        load_trunk(tmp_path / "trunk.pt")(images), load_trunk(STORED / "trunk.pt")(images)
    )
    assert (
        main(["train", str(STORED / "pack"), "--out", str(tmp_path), "--resume", "--steps", "4"])
        == 0
    )
    resumed = torch.load(tmp_path / "last.pt", weights_only=True)
    assert (resumed["step"], resumed["loader"]["epoch"], resumed["loader"]["position"]) == (4, 1, 2)
    assert resumed["optimizer"]["state"][0]["step"] == 4
