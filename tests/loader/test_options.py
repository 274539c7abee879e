"""A loader option is declared once, and keeps its released name, default and flag."""

import inspect
import json
import pickle
from functools import partial

import pytest
import torch

import dali_jigsaw
from dali_jigsaw import DecoderOptions, JigsawLoader
from dali_jigsaw.cli import main
from dali_jigsaw.training import data

from ..support import TINY

RELEASED = {
    **dict.fromkeys(["puzzle", "permutations", "device", "num_workers", "rank", "world_size"]),
    **dict.fromkeys(
        ["cache", "cache_bytes", "max_bad_share", "multiprocessing_context", "decoder"]
    ),
    **dict.fromkeys(["fixed", "drop_last", "return_indices"], False),
    **{"backend": "auto", "tiler": "auto", "seed": None, "shuffle": True, "dtype": torch.float32},
    **{"on_error": "raise", "shard_window": 4, "max_shard_bytes": None},
}


def test_the_signature_shows_the_released_arguments():
    parameters = inspect.signature(JigsawLoader).parameters
    assert list(parameters)[:2] == ["source", "batch_size"]
    assert {name: parameters[name].default for name in RELEASED} == RELEASED


@pytest.mark.heavy
def test_flags_reach_the_loader_are_saved_and_come_back_on_resume(photos, tmp_path, monkeypatch):
    made = []
    monkeypatch.setattr(
        data, "JigsawLoader", lambda *a, **k: made.append(k) or JigsawLoader(*a, **k)
    )
    flags = (
        "--loader torch --shard-window 7 --on-error skip --preallocate 3x4 --fancy-upsampling off"
    )
    common = ["train", str(photos), "--out", str(tmp_path), "--resume", "--device", "cpu"]
    assert (
        main([*common, "--steps", "1", *TINY, *flags.split()])
        == main([*common, "--steps", "2"])
        == 0
    )
    for given in made:
        assert (given["backend"], given["shard_window"], given["on_error"]) == ("torch", 7, "skip")
        assert given["decoder"] == DecoderOptions(preallocate=(3, 4), fancy_upsampling=False)
    saved = json.loads((tmp_path / "settings.json").read_text())
    assert (len(made), saved["loader"], saved["workers"], saved["prefetch"]) == (2, "torch", 1, 2)


def test_released_pickles_find_their_classes():
    homes = {
        "puzzle": ["Puzzle"],
        "permutations.table": ["Permutations"],
        "model.cfn": ["CFN"],
        "model.trunks": ["AlexNetTrunk", "load_trunk"],
    }
    for module, names in homes.items():
        for name in names:
            found = pickle.loads(f"cdali_jigsaw.{module}\n{name}\n.".encode())
            assert found is getattr(dali_jigsaw, name)


@pytest.mark.parametrize("name", ["shuffle", "drop_last", "fixed", "return_indices", "draft"])
def test_text_is_no_truth_value(photos, name):
    make = dali_jigsaw.open_source if name == "draft" else partial(JigsawLoader, batch_size=1)
    with pytest.raises(ValueError, match=f"{name}='false' must be true or false"):
        make(photos, **{name: "false"})
