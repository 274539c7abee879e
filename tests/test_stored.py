"""What a release stored opens in every later one. The files in stored/ are never regenerated."""

import json
import shutil

import numpy as np
import pytest
import torch

from dali_jigsaw import load_trunk, open_source
from dali_jigsaw.cli import main

from .support import metrics, order
from .support.servers import serving
from .support.stored_sources import LOADER, PETS, SCANS, SOURCES, V1, V2

STATES = [
    pytest.param(stored, kind, state, id=f"{stored.name}-{kind}")
    for stored in (V1, V2)
    for kind, state in json.loads((stored / "states.json").read_text()).items()
]


def test_a_pack_and_a_loader_state(make_loader):
    loader = make_loader(V1 / "pack", batch_size=2, seed=7)
    assert (loader.dataset.classes, loader.dataset.targets) == (["cat", "dog"], [0, 0, 0, 1, 1, 1])
    loader.load_state_dict(json.loads((V1 / "state.json").read_text()))
    batches, expected = list(loader), np.load(V1 / "rest_of_the_epoch.npz")
    assert order(batches) == expected["indices"].tolist()
    assert torch.cat([batch[1] for batch in batches]).tolist() == expected["labels"].tolist()
    assert np.array_equal(torch.cat([batch[0] for batch in batches]), expected["tiles"])


def test_a_checkpoint_resumes_and_exports_what_was_exported(tmp_path):
    shutil.copy(V1 / "last.pt", tmp_path)
    assert main(["export", str(tmp_path)]) == 0
    images = torch.randn(1, 3, 64, 64)
    assert torch.equal(
        load_trunk(tmp_path / "trunk.pt")(images), load_trunk(V1 / "trunk.pt")(images)
    )
    assert (
        main(["train", str(V1 / "pack"), "--out", str(tmp_path), "--resume", "--steps", "4"]) == 0
    )
    resumed = torch.load(tmp_path / "last.pt", weights_only=True)
    assert (resumed["step"], resumed["loader"]["epoch"], resumed["loader"]["position"]) == (4, 1, 2)
    assert resumed["optimizer"]["state"][0]["step"] == 4


@pytest.mark.filterwarnings("ignore:.*the data has no classes")
@pytest.mark.parametrize(("stored", "kind", "state"), STATES)
def test_a_state_of_each_kind_of_source_gives_the_rest_of_its_epoch(
    make_loader, stored, kind, state
):
    loader = make_loader(SOURCES[kind](), **LOADER)
    loader.load_state_dict(state)
    expected = np.load(stored / "rests_of_the_epochs.npz")
    for name, parts in zip(LOADER["outputs"], zip(*loader, strict=True), strict=True):
        assert np.array_equal(torch.cat(parts), expected[f"{kind}.{name}"]), name


def test_a_packs_indexes_spare_downloading_its_shards():
    pytest.importorskip("aiohttp")
    with serving(V1 / "indexed_pack") as server:
        source = open_source(server.url)
        assert (source.classes, source.targets) == (["cat", "dog"], [0] * 5 + [1] * 3)
        assert set(server.sent) == {"pack.json"}
        assert source.read(7) == (PETS / "dog" / "7.png").read_bytes()


def test_a_pack_that_lost_a_shard_is_completed_as_it_was(tmp_path):
    pack = shutil.copytree(V1 / "indexed_pack", tmp_path / "pack")
    lost, kept = pack / "shard-000001.tar", pack / "shard-000000.tar"
    lost.unlink()
    assert main(["pack", str(PETS), str(pack), "--shard-size", "4"]) == 0
    for shard in (lost, kept):
        assert shard.read_bytes() == (V1 / "indexed_pack" / shard.name).read_bytes()


def test_a_safetensors_export_has_its_checkpoints_trunk():
    saved = torch.load(V2 / "run" / "last.pt", weights_only=True)["model"]
    trunk = {k.removeprefix("trunk."): v for k, v in saved.items() if k.startswith("trunk.")}
    found = load_trunk(V2 / "trunk.safetensors").state_dict()
    torch.testing.assert_close(dict(found), trunk, rtol=0, atol=0)


@pytest.mark.parametrize("resumes", [True, False], ids=["resumed", "from its settings"])
@pytest.mark.parametrize(("stored", "data"), [(V1, PETS), (V2, SCANS)], ids=["split", "groups"])
def test_a_run_with_held_out_images_goes_on_as_it_did(tmp_path, stored, data, resumes):
    how, first_step = f"--config={stored / 'run' / 'settings.json'}", 1
    if resumes:
        how, first_step = "--resume", 3
        shutil.copytree(stored / "run", tmp_path, dirs_exist_ok=True)
    assert main(["train", str(data), "--out", str(tmp_path), "--steps", "6", how]) == 0
    lines = (stored / "metrics_of_the_continued_run.jsonl").read_text().splitlines()
    for found, expected in zip(metrics(tmp_path), map(json.loads, lines), strict=True):
        for key in ("step", "epoch", "val_samples"):
            assert found.get(key) == expected.get(key)
        if found["step"] == first_step:  # later losses drift with the processor's rounding
            assert found["loss"] == pytest.approx(expected["loss"], rel=1e-4)
