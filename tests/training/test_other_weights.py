"""Weights from other projects, and for them."""

import argparse
import json
import shutil
import sys
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision import models

from dali_jigsaw import load_trunk, open_source
from dali_jigsaw.cli import main
from dali_jigsaw.transfer import probe
from dali_jigsaw.transfer.weights import read_weights

from ..support import SMALL, write_stripes
from ..support.runs import fit

safetensors = pytest.importorskip("safetensors.torch")
RESNET = models.resnet18().state_dict()
TRUNK = {name: value for name, value in RESNET.items() if not name.startswith("fc.")}


def under(prefix, weights=RESNET):
    return {prefix + name: value for name, value in weights.items()}


class Settings(dict):
    pass


LAYOUTS = {
    "": RESNET,
    "state_dict.module.encoder_q": {"arch": "x", "state_dict": under("module.encoder_q.")},
    "student.module.backbone": {
        "student": under("module.backbone."),
        "teacher": under("backbone."),
        "hyper_parameters": [Settings(lr=1), defaultdict(list, a=[1]), deque([1, 2])],
        "args": argparse.Namespace(out=Path("x"), best=np.float64(1)),
    },
    "classy_state_dict.trunk._feature_blocks": {
        "classy_state_dict": {"trunk": under("_feature_blocks.", TRUNK), "heads": {}}
    },
}


@pytest.mark.parametrize("place", LAYOUTS)
def test_the_trunk_is_found_under_any_key_and_prefix(tmp_path, place):
    torch.save(LAYOUTS[place], tmp_path / "a.pth")
    found = read_weights(str(tmp_path / "a.pth"), "resnet18", 64, None)
    assert found["found_under"] == place
    torch.testing.assert_close(found["state_dict"], TRUNK, rtol=0, atol=0)


@pytest.mark.heavy
def test_two_different_trunks_need_a_key_and_another_network_is_refused(tmp_path):
    other = models.resnet18().state_dict()
    both = under("encoder_k.", other) | under("encoder_q.")
    torch.save(both, path := str(tmp_path / "a.pth"), _use_new_zipfile_serialization=False)
    with pytest.raises(ValueError, match=r"'encoder_k' and under 'encoder_q'.*--weights-key"):
        read_weights(path, "resnet18", 64, None)
    torch.testing.assert_close(read_weights(path, "resnet18", 64, "encoder_q")["state_dict"], TRUNK)
    with pytest.raises(ValueError, match="with --backbone"):
        read_weights(path, "alexnet", 64, None)


def test_a_checkpoint_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return shutil.copyfile, (__file__, str(tmp_path / "sprung"))

    torch.save({"model": RESNET, "trap": Trap()}, tmp_path / "a.pth")
    assert read_weights(str(tmp_path / "a.pth"), "resnet18", 64, None)["found_under"] == "model"
    assert not (tmp_path / "sprung").exists()


@pytest.mark.heavy
def test_safetensors_go_in_and_come_out(photos, tmp_path, capsys):
    safetensors.save_file(RESNET, tmp_path / "in.safetensors")
    more = {"steps": 1, "lr": 0, "puzzle": {**vars(SMALL), "normalize": "imagenet"}}
    fit(photos, tmp_path / "run", init=tmp_path / "in.safetensors", backbone="resnet18", **more)
    assert "from the top of the file" in capsys.readouterr().out
    out = tmp_path / "out.safetensors"
    for _ in range(2):
        assert main(["export", str(tmp_path / "run"), "--out", str(out)]) == 0
    with safetensors.safe_open(out, "pt") as file:
        assert (file.metadata()["backbone"], json.loads(file.metadata()["step"])) == ("resnet18", 1)
        assert torch.equal(file.get_tensor("conv1.weight"), RESNET["conv1.weight"])
    assert load_trunk(out).normalization == "imagenet"
    again = fit(photos, tmp_path / "again", init=out, **more)
    assert torch.equal(again.trunk.conv1.weight, RESNET["conv1.weight"])


def test_a_vits_position_embedding_is_interpolated_to_the_tiles(photos, tmp_path):
    weights = pytest.importorskip("timm").create_model("test_vit").state_dict()
    weights["pos_embed"][:] = 7
    torch.save(weights, tmp_path / "a.pth")
    more = {"steps": 1, "lr": 0, "puzzle": {"image_size": 128, "normalize": "imagenet"}}
    model = fit(photos, tmp_path / "run", init=tmp_path / "a.pth", backbone="timm:test_vit", **more)
    torch.testing.assert_close(model.trunk.pos_embed.data, torch.full((1, 5, 64), 7.0))


@pytest.mark.heavy
def test_a_probe_keeps_published_statistics_and_refuses_a_deeper_network(
    tmp_path, monkeypatch, capsys
):
    stripes, kept = str(write_stripes(tmp_path / "stripes", 10)), []

    def noting(trunk, *rest, real=probe.features_of):
        kept.append(bool((trunk.bn1.running_var == 3).all()))
        return real(trunk, *rest)

    monkeypatch.setattr(probe, "features_of", noting)
    flags = stripes, "--backbone", "resnet18", "--size", "32", "--knn", "1"
    torch.save({**RESNET, "bn1.running_var": torch.full((64,), 3.0)}, tmp_path / "a.pth")
    assert main(["probe", str(tmp_path / "a.pth"), *flags]) == 0
    assert kept == [True] * 2 + [False] * 6
    torch.save(models.resnet34().state_dict(), tmp_path / "b.pth")
    assert main(["probe", str(tmp_path / "b.pth"), *flags]) == 1
    assert "layer1.2.conv1.weight" in capsys.readouterr().err


def test_a_broken_pyarrow_is_reported_with_its_cause(tmp_path, monkeypatch):
    (tmp_path / "a.parquet").touch()
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(ImportError, match=r"does not import \(import of pyarrow.parquet halted"):
        open_source(tmp_path / "a.parquet")
