"""The types of `train`'s keywords, for editors. settings.py declares and checks each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

import torch

from ..puzzle import Puzzle
from ..storage.writing import PathLike


class TrainKeywords(TypedDict, total=False):
    format_version: int
    puzzle: Puzzle | Mapping[str, Any] | None
    val: Any
    val_root: PathLike | None
    val_split: str | int | None
    val_fraction: float | None
    fraction: float | None
    balance: bool
    recipe: Literal["default", "paper", "demo"]
    epochs: int | None
    steps: int | None
    batch_size: int
    accumulate: int
    seed: int
    permutations: int | PathLike | None
    log_every: int | None
    val_every: int | None
    checkpoint_every: int | None
    keep_every: int | None
    probe: Any
    probe_every: int | None
    probe_size: int | None
    root: PathLike | None
    image_key: str | None
    label_key: str | None
    split: str | int | None
    exclude: str | Sequence[str] | None
    group_key: str | None
    value_range: tuple[float, float] | Literal["image"] | None
    bands: Sequence[int] | None
    draft: bool
    storage_options: Mapping[str, Any] | None
    max_shard_bytes: int
    loader: Literal["auto", "dali", "torch"]
    drop_last: bool
    device: torch.device | str | int | None
    workers: int | None
    tiler: Literal["auto", "native", "python"]
    cache: Literal["memory", "disk"] | None
    cache_bytes: int | None
    cache_dir: PathLike | None
    on_error: Literal["raise", "skip"]
    max_bad_share: float | None
    shard_window: int
    repeats: int
    prefetch: int
    hw_decoder_load: float | None
    hybrid_huffman_threshold: int
    preallocate: Sequence[int]
    fancy_upsampling: bool
    backbone: str
    init: PathLike | None
    weights_key: str | None
    variant: Literal["default", "paper"]
    width: float
    optimizer: Literal["adamw", "sgd"]
    lr: float | None
    momentum: float
    weight_decay: float | None
    warmup: int
    schedule: Literal["step", "cosine", "constant"]
    decay_every: int
    precision: Literal["auto", "float32", "bfloat16", "float16"]
    compile: bool
