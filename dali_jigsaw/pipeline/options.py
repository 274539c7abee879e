"""The settings of DALI's decoder."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import InputError, whole_number
from ..options import (
    CheckedOptions,
    Flag,
    NotGiven,
    choice,
    fraction,
    height_by_width,
    int_in_range,
    on_or_off,
    option,
)

BATCHES_BEING_READ = 3  # at once, ahead of those in DALI's pipeline
MOST_PREFETCH = 64


def _size(name: str, value: Any) -> tuple[int, ...]:
    if isinstance(value, str) or not isinstance(value, Sequence) or len(value) != 2:
        raise InputError(f"{name}={value!r} must be (height, width).")
    return tuple(whole_number(name, side, 0) for side in value)


@dataclass(frozen=True, kw_only=True)
class DecoderOptions(CheckedOptions):
    """DALI's settings. All but `prefetch` act only on a GPU.

    Attributes:
        prefetch: How many batches DALI works on ahead of the caller.
        hw_decoder_load: The share of JPEGs given to the hardware decoder, on cards with one.
            Unless it is given, it is 0 on RTX 50 cards and their kin (sm_120).
        hybrid_huffman_threshold: The CUDA decoder leaves Huffman decoding to the host for images of
            up to this many pixels.
        preallocate: (height, width) of the largest image expected, so that the hardware decoder
            takes its memory at the start and not in the middle of a run.
        device_memory_padding, host_memory_padding: nvJPEG's buffers for each thread, in bytes.
        fancy_upsampling: Interpolate subsampled chroma, as the CPU does. Without it, pixels are
            further from the CPU's, and the hardware decoder may be quicker.
    """

    prefetch: int = option(
        2, int_in_range(1, MOST_PREFETCH), Flag("batches that DALI works ahead", int)
    )
    hw_decoder_load: float = option(
        NotGiven(0.65),
        fraction,
        Flag("the hardware decoder's share of JPEGs (default 0.65; 0 on sm_120)", float),
    )
    hybrid_huffman_threshold: int = option(
        1_000_000, int_in_range(0), Flag("pixels up to which the host does Huffman decoding", int)
    )
    preallocate: tuple[int, int] = option(
        (0, 0),
        _size,
        Flag(
            "the largest image expected by a GPU's decoder (default: none)",
            height_by_width,
            metavar="HxW",
        ),
    )
    device_memory_padding: int = option(16 * 2**20, int_in_range(0))
    host_memory_padding: int = option(8 * 2**20, int_in_range(0))
    fancy_upsampling: bool = option(
        True,
        choice((True, False)),
        Flag(
            "whether a GPU's decoder interpolates chroma as the CPU does (default on)",
            on_or_off,
            metavar="on|off",
        ),
    )


class GraphChoice(NamedTuple):
    tiler: str
    options: DecoderOptions
