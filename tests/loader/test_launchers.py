"""Ranks under torchrun, Lightning and SLURM."""

import json
import os
import shutil
import socket
import subprocess
import sys
import warnings

import pytest

from dali_jigsaw.cli import main
from dali_jigsaw.loader import placement

from ..support import NEEDS_DALI, ROOT, TINY, copy_of, metrics, python
from ..support.runs import LOOPBACK, TORCHRUN, TWO

pytestmark = pytest.mark.heavy

LIGHTNING = """
import json, sys, lightning, torch
from dali_jigsaw import JigsawLoader
from tests.support import SMALL
torch.set_num_threads(1)
del __file__  # as in a notebook, there is no script for spawned workers to import
class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []
    def training_step(self, batch):
        self.seen += batch[2].tolist()
        return self.weight.sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
    def on_train_end(self):
        with open(f"{sys.argv[2]}/{self.global_rank}.json", "w") as file:
            json.dump([self.seen, loader.rank, loader.world_size, len(loader)], file)
options = {"batch_size": 4, "puzzle": SMALL, "return_indices": True, "backend": sys.argv[4]}
loader = JigsawLoader(sys.argv[1], **options)
len(loader), loader.peek()
lightning.Trainer(
    accelerator="cpu", devices=2, strategy=sys.argv[3], max_epochs=1, logger=False,
    enable_checkpointing=False, enable_progress_bar=False, use_distributed_sampler=False,
).fit(Recorder(), loader)
"""


@pytest.mark.parametrize(
    ("strategy", "backend"),
    [
        pytest.param("ddp", "dali", marks=NEEDS_DALI),
        pytest.param("ddp_notebook", "dali", marks=NEEDS_DALI),
        ("ddp_notebook", "torch"),
    ],
)
@pytest.mark.slow
def test_ranks_follow_a_group_that_lightning_forms_after_a_peek(
    photos, tmp_path, strategy, backend
):
    pytest.importorskip("lightning")
    (tmp_path / "script.py").write_text(LIGHTNING)
    python(tmp_path / "script.py", photos, tmp_path, strategy, backend, timeout=150, **LOOPBACK)
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)]
    assert [rank[1:] for rank in ranks] == [[0, 2, 3], [1, 2, 3]]
    assert sorted(ranks[0][0] + ranks[1][0]) == list(range(23))


@pytest.fixture
def environment(monkeypatch):
    def set_up(variables):
        for setting in variables.split():
            monkeypatch.setenv(*setting.split("="))

    monkeypatch.setattr(placement, "usable_cores", lambda: 16)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    return set_up


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("WORLD_SIZE=2 NODE_RANK=0 LOCAL_RANK=1", (1, 2, 8)),
        ("WORLD_SIZE=8 NODE_RANK=1 LOCAL_RANK=0", (4, 8, 4)),
        ("WORLD_SIZE=4 NODE_RANK=1 LOCAL_RANK=1", (3, 4, 8)),
        ("WORLD_SIZE=8 RANK=5 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2", (5, 8, 8)),
        ("LOCAL_RANK=1", (0, 1, 16)),
        ("SLURM_STEP_NUM_TASKS=8 SLURM_STEP_NUM_NODES=2 SLURM_CPUS_ON_NODE=16", (0, 1, 4)),
        ("SLURM_NTASKS=8 SLURM_PROCID=0 SLURM_CPUS_PER_TASK=2", (0, 1, 16)),
    ],
)
def test_a_launchers_variables_give_the_rank_and_its_cores(
    make_loader, environment, variables, expected
):
    environment(variables)
    loader = make_loader(num_workers=None)
    assert (loader.rank, loader.world_size, loader.num_workers) == expected


@pytest.mark.parametrize(
    ("variables", "options", "said"),
    [
        ("SLURM_NTASKS=4 SLURM_PROCID=0 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4", {}, 1),
        ("SLURM_NTASKS=4 SLURM_PROCID=2", {}, 1),
        ("SLURM_NTASKS=4 SLURM_PROCID=2", {"world_size": 1}, 0),
        ("SLURM_NTASKS=4 SLURM_PROCID=0", {}, 0),  # the batch script itself
        ("SLURM_NTASKS=4 SLURM_PROCID=0 SLURM_STEP_ID=3 SLURM_STEP_NUM_TASKS=1", {}, 0),
    ],
)
def test_plain_srun_tasks_stay_independent_and_are_warned_once(
    make_loader, environment, variables, options, said
):
    placement._warn_of_independent_tasks.cache_clear()
    environment(variables)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [len(list(make_loader(**options))) for _ in range(2)] == [5, 5]
    assert sum("--slurm" in str(warning.message) for warning in caught) == said


def srun(tasks, words, **more):
    """The tasks' exit statuses and outputs."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    job = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_NTASKS": "8", "MASTER_PORT": port}
    job |= {"SLURM_STEP_NUM_TASKS": str(tasks), "SLURM_STEP_NODELIST": "127.0.0.[1-2,9],other"}
    command = [sys.executable, "-m", "dali_jigsaw", *map(str, words)]
    started = [
        subprocess.Popen(
            command,
            cwd=ROOT,
            env=os.environ | LOOPBACK | job | {"SLURM_PROCID": task, "SLURM_LOCALID": task} | more,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for task in map(str, range(tasks))
    ]
    try:
        return [(task.communicate(timeout=150)[0], task.returncode)[::-1] for task in started]
    finally:
        for task in started:
            task.kill()


@pytest.mark.parametrize(("tasks", "steps"), [(1, 6), (2, 3)])
@pytest.mark.slow
def test_train_forms_its_job_from_slurms_variables(photos, tmp_path, tasks, steps):
    words = [
        "train",
        photos,
        "--val",
        copy_of(photos),
        "--out",
        tmp_path,
        "--epochs",
        1,
        "--batch-size",
        4,
    ]
    done = srun(tasks, [*words, "--slurm", "--loader", "torch", *TINY])
    assert [status for status, _ in done] == [0] * tasks, done
    assert f"{tasks} rank(s)" in done[0][1] and "SLURM tasks" not in done[0][1]
    assert (metrics(tmp_path)[-1]["step"], metrics(tmp_path)[-1]["val_samples"]) == (steps, 23)


def test_a_job_that_cannot_form_says_why(photos, tmp_path, capsys):
    words = ["train", str(photos), "--out", str(tmp_path), "--slurm"]
    for status, output in srun(2, words, GLOO_SOCKET_IFNAME="no-such-card"):
        assert status == 1 and "set GLOO_SOCKET_IFNAME" in output and "Traceback" not in output
    assert main(words) == 1
    assert "start the command with srun" in capsys.readouterr().err


DISAGREEING = """
import json, sys, torch.distributed as dist
from dali_jigsaw import JigsawLoader
dist.init_process_group("gloo")
rank, errors = dist.get_rank(), []
if rank == 0:  # a look at other data, by one rank alone, must not upset the pairing
    JigsawLoader(sys.argv[3], batch_size=2, backend="torch", num_workers=0).peek()
dist.barrier()
for source, batch_size in [(sys.argv[2 + rank], 4), (sys.argv[2], 4 + rank), (sys.argv[2], 4)]:
    try:
        list(JigsawLoader(source, batch_size=batch_size, backend="torch", num_workers=0))
    except ValueError as error:
        errors.append(str(error))
with open(f"{sys.argv[1]}/{rank}.json", "w") as file:
    json.dump(errors, file)
dist.barrier()
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_ranks_that_see_different_data_name_both_sides(photos, tmp_path):
    fewer = shutil.copytree(photos, tmp_path / "fewer")
    (fewer / "004.jpg").unlink()
    (tmp_path / "script.py").write_text(DISAGREEING)
    python(TORCHRUN, *TWO, tmp_path / "script.py", tmp_path, photos, fewer, **LOOPBACK)
    for rank in (0, 1):
        data, batch_size = json.loads((tmp_path / f"{rank}.json").read_text())
        assert "rank 0 has 23 samples" in data and "rank 1 has 22 samples" in data
        assert "batch_size=4" in batch_size and "batch_size=5" in batch_size
