"""How much of a batch DALI may decode at once."""

from __future__ import annotations

import torch

from ..machine.resources import free_memory
from ..reading.stage import BackendAccepts
from .options import BATCHES_BEING_READ

_LEAST_PIXELS, _PIXELS_A_SAMPLE = 2**27, 2**19
MOST_UNRESIZED_PIXELS = 2**18  # of an image that is decoded already; Pillow resizes larger ones
_SHARE = 4  # the loader takes up to a quarter of what is free, and leaves the rest to the model


def accepted_by_dali(
    batch_size: int, device: torch.device, prefetch: int, threads: int
) -> BackendAccepts:
    pixels = max(_LEAST_PIXELS, batch_size * _PIXELS_A_SAMPLE)
    file_bytes = pixels // 2
    if device.type == "cuda":
        # The card holds `prefetch` batches of RGB. The host holds their files twice (as read, and
        # pinned), and those of the batches being read.
        on_card = torch.cuda.mem_get_info(device)[0] // _SHARE // (3 * prefetch)
        on_host = free_memory() // _SHARE // (2 * prefetch + BATCHES_BEING_READ)
        pixels = max(_LEAST_PIXELS, on_card)
        file_bytes = max(file_bytes, min(on_card // 2, on_host))
    return BackendAccepts(pixels, MOST_UNRESIZED_PIXELS, file_bytes, max(1, threads))
