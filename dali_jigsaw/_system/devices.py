"""Move tensors without making the host wait."""

from __future__ import annotations

import torch


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    if tensor.is_cpu and device.type == "cuda":  # from pageable memory the copy would block
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
