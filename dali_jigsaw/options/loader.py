"""Those of JigsawLoader's arguments that are also flags, and so are saved with a run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._system.options import Flag, choice, flagged, option, share, truth, whole
from .decoder import DecoderOptions
from .source import DEFAULT_SHARD_BYTES

if TYPE_CHECKING:
    import torch

BACKENDS = ("auto", "dali", "torch")
TILERS = ("auto", "native", "python")
_CACHES, _ON_ERROR = ("memory",), ("raise", "skip")


@dataclass(frozen=True, kw_only=True)
class LoaderFlags:
    backend: str = option(
        "auto",
        choice(BACKENDS),
        Flag("the backend; auto is DALI where it imports", choices=BACKENDS, name="loader"),
    )
    drop_last: bool = option(False, truth, Flag("leave out an epoch's last, short batch", bool))
    device: torch.device | str | int | None = option(
        None,
        flag=Flag("cpu, cuda or cuda:N (default: this rank's GPU, if there is one)"),
    )
    num_workers: int | None = option(
        None,
        whole(0),
        Flag("DALI threads or DataLoader workers (default: the cores)", int, name="workers"),
    )
    tiler: str = option(
        "auto",
        choice(TILERS),
        Flag(
            "what cuts the tiles on DALI: our C++ operator (native) or torch (python)",
            choices=TILERS,
        ),
    )
    cache: str | None = option(
        None,
        choice((None, *_CACHES)),
        Flag("keep resized images after their first decode", choices=_CACHES),
    )
    cache_bytes: int | None = option(
        None, whole(0), Flag("the cache's budget (default: half of the free memory)", int)
    )
    on_error: str = option(
        "raise", choice(_ON_ERROR), Flag("what to do with an unreadable sample", choices=_ON_ERROR)
    )
    max_bad_share: float | None = option(
        None, share, Flag("with skip, stop past this share of an epoch (default 0.1)", float)
    )
    shard_window: int = option(
        4, whole(1), Flag("compressed or remote shards, or row groups, mixed at a time", int)
    )
    max_shard_bytes: int = option(
        DEFAULT_SHARD_BYTES,
        whole(1),
        Flag("refuse a shard that takes more memory than this (default 2 GiB)", int),
    )
    repeats: int = option(1, whole(1, 1024), Flag("puzzles from each decoded image", int))


FLAGGED = flagged(LoaderFlags) | flagged(DecoderOptions)


def from_flags(values: Mapping[str, Any]) -> dict[str, Any]:
    """JigsawLoader's arguments, from values under the flags' names. None means the default."""
    loader, decoder = (
        {
            field.name: values[name]
            for name, field in flagged(kind).items()
            if values.get(name) is not None
        }
        for kind in (LoaderFlags, DecoderOptions)
    )
    return {**loader, "decoder": DecoderOptions(**decoder)}
