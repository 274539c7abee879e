"""Those of JigsawLoader's arguments that are also flags, and so are saved with a run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..options import Flag, absolute_path, fraction, int_in_range, option
from ..storage.writing import PathLike

if TYPE_CHECKING:
    import torch

BACKENDS = ("auto", "dali", "torch")
TILERS = ("auto", "native", "python")


@dataclass(frozen=True, kw_only=True)
class LoaderFlags:
    backend: str = option(
        "auto",
        flag=Flag("the backend; auto is DALI where it imports", choices=BACKENDS, name="loader"),
    )
    drop_last: bool = option(False, flag=Flag("leave out an epoch's last, short batch", bool))
    device: torch.device | str | int | None = option(
        None,
        flag=Flag("cpu, cuda or cuda:N (default: this rank's GPU, if there is one)"),
    )
    num_workers: int | None = option(
        None,
        int_in_range(0),
        Flag("DALI threads or DataLoader workers (default: the cores)", int, name="workers"),
    )
    tiler: str = option(
        "auto",
        flag=Flag(
            "what cuts the tiles on DALI: our C++ operator (native) or torch (python)",
            choices=TILERS,
        ),
    )
    cache: str | None = option(
        None,
        flag=Flag("keep resized images after their first decode", choices=("memory", "disk")),
    )
    cache_bytes: int | None = option(
        None, int_in_range(0), Flag("the cache's budget (default: half of what is free)", int)
    )
    cache_dir: PathLike | None = option(
        None,
        absolute_path,
        Flag("where the disk cache lives (default: the cache folder)", metavar="DIR"),
    )
    on_error: str = option(
        "raise", flag=Flag("what to do with an unreadable sample", choices=("raise", "skip"))
    )
    max_bad_share: float | None = option(
        None, fraction, Flag("with skip, stop past this share of an epoch (default 0.1)", float)
    )
    shard_window: int = option(
        4, int_in_range(1), Flag("compressed or remote shards, or row groups, mixed at a time", int)
    )
    repeats: int = option(1, int_in_range(1, 1024), Flag("puzzles from each decoded image", int))
