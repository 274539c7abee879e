"""Move and copy tensors, without making the host wait and without torch's CPU threads.

Those threads would spin on the cores that the decoders need. And once a process has used them, its
forked children hang in their first parallel operation.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch

from .resources import free_memory

_SERIAL = 2**15  # up to this many values, torch works on the calling thread


def take_device(device: torch.device) -> None:
    """A new thread starts on card 0, where even DALI's CPU decoder would make a context."""
    if device.type == "cuda":
        torch.cuda.set_device(device)


def free_memory_on(device: torch.device) -> int | None:
    """Bytes, with those that torch's allocator holds unused. None where it cannot be told."""
    if device.type != "cuda":
        return free_memory() if device.type == "cpu" else None
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    if tensor.is_cpu and device.type == "cuda":  # from pageable memory the copy would block
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def copy_rows(tensor: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
    if not tensor.is_cpu:
        return tensor[send(torch.from_numpy(rows), tensor.device)]
    return rearranged(tensor, lambda array: array[rows])


def join_rows(tensors: list[torch.Tensor]) -> torch.Tensor:
    if len(tensors) == 1:
        return tensors[0]
    if not tensors[0].is_cpu:
        return torch.cat(tensors)
    return torch.from_numpy(np.concatenate([tensor.numpy() for tensor in tensors]))


def rearranged(tensor: torch.Tensor, arrange: Callable[[np.ndarray], np.ndarray]) -> torch.Tensor:
    """For a CPU tensor. NumPy has no bfloat16, so that goes as its bits."""
    bits = tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor
    return torch.from_numpy(np.ascontiguousarray(arrange(bits.numpy()))).view(tensor.dtype)


def convert_into(out: torch.Tensor, values: np.ndarray) -> None:
    """Both are contiguous, and on the CPU."""
    parts = (tensor.view(-1).split(_SERIAL) for tensor in (out, torch.from_numpy(values)))
    for target, source in zip(*parts, strict=True):
        target.copy_(source)
