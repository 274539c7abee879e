"""`dali_jigsaw.train`, and what a run can start from, accumulate, keep and probe."""

import json
import os
import random
import signal

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.utils.data import Subset

from dali_jigsaw import CFN, Puzzle, load_trunk, open_source, train
from dali_jigsaw.cli import main
from dali_jigsaw.training.step import Stepper

from ..support import TINY, copy_of, metrics, python, write_stripes
from ..support.runs import LOOPBACK, TORCHRUN, TWO, load

PUZZLE = Puzzle(resize=52, crop=49, tile=12)
SMALL_RUN = {"puzzle": PUZZLE, "width": 0.03, "workers": 0, "loader": "torch", "batch_size": 5}
SMALL_RUN |= {"device": torch.device("cpu"), "precision": "float32", "log_every": 2}
PLAIN_SGD = {"optimizer": "sgd", "lr": 0.1, "momentum": 0, "weight_decay": 0, "warmup": 0}


def run(data, out, **settings):
    return train(data, out=out, **{**SMALL_RUN, **settings})


def without_timings(out):
    return [
        {k: v for k, v in m.items() if k[-2:] != "_s" and k != "data_wait"} for m in metrics(out)
    ]


def assert_same_weights(found, expected):
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.heavy
def test_it_trains_what_the_command_trains_and_leaves_the_process_alone(photos, tmp_path):
    def process():
        handlers = [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)]
        numpy_state = np.random.get_state()[1].tobytes()
        return handlers, random.getstate(), numpy_state, torch.get_rng_state().tolist()

    before, lines = process(), []
    model = run(photos, tmp_path / "a", steps=5, variant="paper", on_log=lines.append)
    assert process() == before and lines == metrics(tmp_path / "a") and len(lines) == 3
    config = str(tmp_path / "a" / "settings.json")
    assert main(["train", "--config", config, "--out", str(tmp_path / "b")]) == 0
    torch.testing.assert_close(model.state_dict(), load(tmp_path / "b")["model"], rtol=0, atol=0)
    saved = json.loads((tmp_path / "a" / "settings.json").read_text())
    assert_same_weights(train(out=tmp_path / "c", **saved), model)


@pytest.mark.heavy
def test_data_with_no_path_must_be_given_again(photos, tmp_path, capsys):
    part, out = Subset(open_source(photos), range(9)), tmp_path / "run"
    run(part, out, steps=1, val=np.zeros((3, 52, 52, 3), np.uint8))
    assert main(["train", "--out", str(out), "--resume"]) == 1
    assert main(["train", "--config", str(out / "settings.json"), "--out", str(tmp_path)]) == 1
    assert capsys.readouterr().err.count("data was given in Python") == 2
    with pytest.raises(ValueError, match="val was given in Python"):
        run(part, out, steps=2, resume=True)
    run(part, out, steps=2, resume=True, val=copy_of(photos))
    assert load(out)["step"] == 2


@torch.no_grad()
def test_a_list_of_paths_is_saved_and_may_be_under_a_root(photos, tmp_path):
    run(["000.jpg", "001.jpg"], tmp_path, steps=1, root=photos)
    assert main(["train", "--out", str(tmp_path), "--resume", "--steps", "2"]) == 0


def test_an_unknown_setting_is_named(photos, tmp_path):
    with pytest.raises(ValueError, match="'num_workers'; did you mean 'workers'"):
        train(photos, out=tmp_path, num_workers=1)
    with pytest.raises(ValueError, match="epochs and steps"):
        train(photos, out=tmp_path, epochs=1, steps=1)


@pytest.mark.parametrize("count", [2, 5, 7])  # an epoch has batches of 5, 5, 5, 5 and 3
def test_a_step_is_taken_on_the_mean_loss_of_all_its_puzzles(photos, tmp_path, make_loader, count):
    found = run(photos, tmp_path, steps=1, accumulate=count, **PLAIN_SGD)
    torch.manual_seed(0)
    model, loader = CFN(100, tile=12, width=0.03), make_loader(puzzle=PUZZLE)
    batches = [*loader, *loader][:count]
    losses = [F.cross_entropy(model(x), y, reduction="none") for x, y, _ in batches]
    (loss := torch.cat(losses).mean()).backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    torch.testing.assert_close(found.state_dict(), model.state_dict(), rtol=1e-3, atol=1e-4)
    assert metrics(tmp_path)[0]["loss"] == pytest.approx(loss.item(), rel=1e-5)


@pytest.fixture
def ctrl_c():
    """A process that was started in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize("batches", [1, 3, 5, 6, 7, 11])
@pytest.mark.heavy
def test_a_stop_after_any_batch_resumes_exactly(photos, tmp_path, monkeypatch, batches):
    more = {
        "epochs": 3,
        "accumulate": 2,
        "keep_every": 4,
        "val": copy_of(photos),
        "checkpoint_every": 3,
    }
    more |= {"probe": write_stripes(tmp_path / "stripes", 10), "resume": True}
    whole, step, taken = run(photos, tmp_path / "whole", **more), Stepper.step, []

    def stopping(*arguments):
        taken.append(None)
        if len(taken) == batches:
            os.kill(os.getpid(), signal.SIGINT)
        return step(*arguments)

    monkeypatch.setattr(Stepper, "step", stopping)
    with pytest.raises(KeyboardInterrupt):
        run(photos, tmp_path / "parts", **more)
    assert load(tmp_path / "parts")["step"] == batches // 2
    assert_same_weights(run(photos, tmp_path / "parts", **more), whole)
    assert without_timings(tmp_path / "parts") == without_timings(tmp_path / "whole")
    # Fifteen batches take eight steps, of which the third and the fifth end an epoch.
    assert [m["step"] for m in metrics(tmp_path / "parts") if "knn_accuracy" in m] == [0, 3, 5, 8]
    assert_same_weights(load_trunk(tmp_path / "parts" / "trunk-8.pt"), whole.trunk)


@pytest.mark.heavy
def test_kept_trunks_are_exports_and_probing_changes_no_weight(photos, tmp_path):
    stripes = write_stripes(tmp_path / "stripes", 40)
    options = {"width": 0.1, "variant": "paper"}
    probed = run(
        photos, tmp_path / "a", steps=4, keep_every=2, probe=stripes, probe_every=3, **options
    )
    assert sorted(p.name for p in tmp_path.glob("a/trunk*")) == ["trunk-2.pt", "trunk-4.pt"]
    earlier = run(photos, tmp_path / "b", steps=2, **options)
    assert_same_weights(load_trunk(tmp_path / "a" / "trunk-2.pt"), earlier.trunk)
    assert_same_weights(run(photos, tmp_path / "b", steps=4, resume=True, **options), probed)
    logged = {m["step"]: m["knn_accuracy"] for m in metrics(tmp_path / "a") if "knn_accuracy" in m}
    words = ["probe", tmp_path / "a", stripes, "--size", 49, "--knn", 20, "--json", tmp_path / "p"]
    assert main(list(map(str, words))) == 0 and list(logged) == [0, 3, 4]
    assert json.loads((tmp_path / "p").read_text())["pretrained"]["accuracy"] == logged[4]


@pytest.mark.parametrize("file", ["", "trunk-2.pt"])
@pytest.mark.heavy
def test_init_sets_the_network_and_its_trunk_and_is_ignored_on_resume(photos, tmp_path, file):
    first = run(photos, tmp_path / "a", steps=2, keep_every=2, width=0.05, variant="paper")
    options = {"init": tmp_path / "a" / file, "lr": 0, "seed": 1, "width": None, "resume": True}
    second = run(photos, tmp_path / "b", steps=1, **options)
    assert_same_weights(second.trunk, first.trunk)
    assert not second.fc8.weight.equal(first.fc8.weight)
    (tmp_path / "a").rename(tmp_path / "gone")
    assert_same_weights(run(photos, tmp_path / "b", steps=2, **options), second)


@pytest.mark.heavy
def test_init_names_what_does_not_fit(photos, tmp_path):
    run(photos, tmp_path / "a", steps=1)
    with pytest.raises(ValueError, match=r"conv1\.weight.*would stay random"):
        run(photos, tmp_path / "b", steps=1, init=tmp_path / "a", width=0.1)
    with pytest.warns(UserWarning, match=r"do not fit.*layers\.conv1\.bias"):
        run(photos, tmp_path / "b", steps=1, init=tmp_path / "a", recipe="paper")


@pytest.mark.heavy
def test_published_weights_come_from_init_and_not_from_a_tag(photos, tmp_path, monkeypatch):
    timm = pytest.importorskip("timm")
    name, create = "timm:test_resnet.r160_in1k", timm.create_model

    def offline(name, pretrained, **options):
        model = create(name, **options)
        if pretrained:
            torch.nn.init.constant_(model.layer1[0].conv1.weight, 0.25)
        return model

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.warns(UserWarning, match=f"fresh weights.*--init {name}"):
        run(photos, tmp_path / "a", steps=1, backbone=name)
    with pytest.warns(UserWarning, match="another normalisation"):
        model = run(photos, tmp_path / "b", steps=1, init=name, lr=0)
    assert (model.trunk.layer1[0].conv1.weight == 0.25).all()


RANKS = """
import sys, torch, torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from dali_jigsaw import Puzzle, train
from dali_jigsaw.training import step

exchanges = []

class Counting(step.DistributedDataParallel):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.register_comm_hook(None, lambda state, bucket: note(bucket))

def note(bucket):
    exchanges.extend([None] * bucket.is_last())
    return allreduce_hook(None, bucket)

step.DistributedDataParallel = Counting
dist.init_process_group("gloo")
photos, folder = sys.argv[1:]
options = dict(puzzle=Puzzle(resize=52, crop=49, tile=12), batch_size=5, workers=0, loader="torch")
options |= dict(accumulate=2, init=f"{folder}/first", probe=f"{folder}/stripes", keep_every=1)
whole = train(photos, out=f"{folder}/whole", steps=4, **options)
assert len(exchanges) == 4, exchanges
for steps in (2, 4):
    parts = train(photos, out=f"{folder}/parts", steps=steps, resume=True, **options)
torch.testing.assert_close(parts.state_dict(), whole.state_dict(), rtol=0, atol=0)
dist.destroy_process_group()
"""


@pytest.mark.heavy
def test_two_ranks_exchange_gradients_once_a_step_and_resume_exactly(photos, tmp_path):
    assert (
        main(["train", str(photos), "--out", str(tmp_path / "first"), "--steps", "1", *TINY]) == 0
    )
    write_stripes(tmp_path / "stripes", 10)
    (tmp_path / "script.py").write_text(RANKS)
    python(TORCHRUN, *TWO, tmp_path / "script.py", photos, tmp_path, **LOOPBACK)
    assert [m["step"] for m in metrics(tmp_path / "whole") if "knn_accuracy" in m] == [0, 2, 3, 4]
