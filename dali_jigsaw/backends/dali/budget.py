"""How much of a batch DALI may decode at once."""

from __future__ import annotations

import torch

from ..._system.machine import free_memory
from ...reading import DecodeBudget
from .prefetcher import AHEAD

_LEAST_PIXELS, _PIXELS_A_SAMPLE = 2**27, 2**19
_SHARE = 4  # the loader takes up to a quarter of what is free, and leaves the rest to the model


def decode_budget(batch_size: int, device: torch.device, prefetch: int) -> DecodeBudget:
    pixels = max(_LEAST_PIXELS, batch_size * _PIXELS_A_SAMPLE)
    if device.type != "cuda":
        return DecodeBudget(pixels, pixels // 2)
    # The card holds `prefetch` batches of RGB. The host holds their files twice (as read, and
    # pinned), and those of the batches being read.
    on_card = torch.cuda.mem_get_info(device)[0] // _SHARE // (3 * prefetch)
    on_host = free_memory() // _SHARE // (2 * prefetch + AHEAD)
    return DecodeBudget(max(_LEAST_PIXELS, on_card), max(pixels // 2, min(on_card // 2, on_host)))
