"""JigsawLoader's arguments. Its signature, the flags and a run's saved settings come from here."""

from __future__ import annotations

import multiprocessing
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import torch

from .._system.options import (
    Flag,
    check_options,
    choice,
    flagged,
    instance_or_fields,
    option,
    share,
    truth,
    whole,
)
from .._system.storage import PathLike
from ..backends import DecoderOptions
from ..errors import one_of
from ..permutations import Permutations
from ..puzzle import Puzzle, View
from ..puzzle.finish import Transform
from ..puzzle.philox import MAX_SEED
from ..puzzle.tiler import TILE_DTYPES
from ..sources import DEFAULT_SHARD_BYTES

BACKENDS = ("auto", "dali", "torch")
TILERS = ("auto", "native", "python")
OUTPUTS = ("tiles", "labels", "indices", "targets", "mosaic")  # and each view
_CACHES, _ON_ERROR = ("memory",), ("raise", "skip")


def _dtype(name: str, value: Any) -> torch.dtype:
    if isinstance(value, str):
        one_of(name, value := value.removeprefix("torch."), TILE_DTYPES)
        return TILE_DTYPES[value]
    one_of(name, value, TILE_DTYPES.values())
    return value


def _outputs(name: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, str) or not isinstance(value, Sequence) or not value:
        raise ValueError(f'{name}={value!r} must be a tuple of names, such as ("tiles", "labels").')
    return tuple(value)


def check_views(name: str, value: Any) -> dict[str, View]:
    if not isinstance(value, Mapping):
        raise TypeError(f'{name}={value!r} must be a dict, such as {{"image": View(224)}}.')
    for key in value:
        if not isinstance(key, str) or key in OUTPUTS:
            raise ValueError(
                f"A view cannot be called {key!r}; give it a name other than {', '.join(OUTPUTS)}."
            )
    return {key: instance_or_fields(View)(f"{name}[{key!r}]", value[key]) for key in value}


def _callable(name: str, value: Any) -> Any:
    if not callable(value):
        raise TypeError(f"{name}={value!r} must be a function of (tiles, random).")
    return value


def _start_method(name: str, value: Any) -> Any:
    if isinstance(value, str):
        one_of(name, value, multiprocessing.get_all_start_methods())
    return value


@dataclass(frozen=True)
class LoaderOptions:
    """JigsawLoader describes each of these."""

    source: Any
    _: KW_ONLY
    batch_size: int = field(metadata={"check": whole(1)})
    backend: str = option(
        "auto",
        choice(BACKENDS),
        Flag("the backend; auto is DALI where it imports", choices=BACKENDS, name="loader"),
    )
    puzzle: Puzzle | Mapping[str, Any] | None = option(None, instance_or_fields(Puzzle))
    permutations: int | PathLike | Permutations | None = None
    seed: int = option(0, whole(0, MAX_SEED))
    fixed: bool = option(False, truth)
    shuffle: bool = option(True, truth)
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
    rank: int | None = option(None, whole(0))
    world_size: int | None = option(None, whole(1))
    tiler: str = option(
        "auto",
        choice(TILERS),
        Flag("DALI's tiler; auto is native where it can be built", choices=TILERS),
    )
    dtype: torch.dtype | str = option(torch.float32, _dtype)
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
    return_indices: bool = option(False, truth)
    multiprocessing_context: Any = option(None, _start_method)
    shard_window: int = option(
        4, whole(1), Flag("compressed or remote shards, or row groups, mixed at a time", int)
    )
    max_shard_bytes: int = option(
        DEFAULT_SHARD_BYTES,
        whole(1),
        Flag("refuse a shard that takes more memory than this (default 2 GiB)", int),
    )
    decoder: DecoderOptions | None = option(None, instance_or_fields(DecoderOptions))
    outputs: Sequence[str] | None = option(None, _outputs)
    views: Mapping[str, View | Mapping[str, Any]] | None = option(None, check_views)
    repeats: int = option(1, whole(1, 1024), Flag("puzzles from each decoded image", int))
    transform: Transform | None = option(None, _callable)

    def __post_init__(self) -> None:
        check_options(self)


FLAGGED = flagged(LoaderOptions) | flagged(DecoderOptions)


def from_flags(values: Mapping[str, Any]) -> dict[str, Any]:
    """JigsawLoader's arguments, from values under the flags' names. None means the default."""
    loader, decoder = (
        {
            field.name: values[name]
            for name, field in flagged(kind).items()
            if values.get(name) is not None
        }
        for kind in (LoaderOptions, DecoderOptions)
    )
    return {**loader, "decoder": DecoderOptions(**decoder)}
