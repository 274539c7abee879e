"""What the native graph and the python tiler's graph have in common."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from nvidia.dali import fn

from ..options import NotGiven
from ..puzzle.plan import Plans
from ..reading.samples import Samples
from .options import DecoderOptions

Node = Any  # DALI's DataNode
NextInputs = Callable[[], Sequence[Any]] | None  # with None, inputs are given by name


class Graph(Protocol):
    @property
    def output_count(self) -> int: ...

    def pipeline(self, next_inputs: NextInputs, **arguments: Any) -> Any:
        """`arguments` are Pipeline's."""

    def inputs(self, plans: Plans, samples: Samples) -> Sequence[Any]:
        """What the pipeline is fed for one batch. It points into `samples`."""

    def tiles(self, outputs: list[torch.Tensor], plans: Plans) -> dict[str, torch.Tensor]:
        """Each cut's tiles, from the pipeline's outputs."""


def external_sources(next_inputs: NextInputs, described: list[tuple[Any, int]]) -> list[Node]:
    """A node for each (dtype, ndim). They have no layout: DALI would check it sample by sample."""
    if next_inputs is None:
        return [
            fn.external_source(name=f"input{at}", no_copy=True, dtype=dtype, ndim=ndim)
            for at, (dtype, ndim) in enumerate(described)
        ]
    dtypes, ndims = map(list, zip(*described, strict=True))
    return fn.external_source(
        lambda: next_inputs(), len(described), no_copy=True, dtype=dtypes, ndim=ndims
    )


def for_card(options: DecoderOptions, device: torch.device) -> DecoderOptions:
    """On sm_120 the hardware decoder is reported to skip images, so there it must be asked for."""
    is_default = isinstance(options.hw_decoder_load, NotGiven)
    if is_default and device.type == "cuda" and torch.cuda.get_device_capability(device)[0] == 12:
        return dataclasses.replace(options, hw_decoder_load=0)
    return options


def decode_whole(jpegs: Node, device: torch.device, options: DecoderOptions) -> Node:
    if device.type == "cpu":
        return fn.decoders.image(jpegs, device="cpu", adjust_orientation=False)
    return fn.decoders.image(
        jpegs,
        device="mixed",
        adjust_orientation=False,
        jpeg_fancy_upsampling=bool(options.fancy_upsampling),
        affine=False,  # pinning threads to cores misfires in containers
        hw_decoder_load=float(options.hw_decoder_load),
        hybrid_huffman_threshold=options.hybrid_huffman_threshold,
        preallocate_height_hint=options.preallocate[0],
        preallocate_width_hint=options.preallocate[1],
        device_memory_padding=options.device_memory_padding,
        host_memory_padding=options.host_memory_padding,
    )


def cause_of(error: Exception) -> str:
    """DALI's message, without the traceback of the graph's definition that comes first."""
    return " ".join(str(error).rpartition("encountered:")[2].split())[:300]


def abandon_pipeline(pipeline: Any) -> Any:
    """In a forked child. At exit DALI would wait for the pipeline's threads, which are not here,
    so this takes their executor out of it. What is returned must never be freed."""
    if pipeline is None:
        return None
    executor, pipeline._pipe = pipeline._pipe, None
    return executor
