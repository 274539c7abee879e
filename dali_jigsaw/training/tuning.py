"""Settings of a whole process, which a command may change and a library may not."""

import torch

from ..machine.resources import set_allocator


def tune_process(device: torch.device) -> None:
    """For training on this device."""
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
    else:  # page faults on fresh activations would take a fifth of the step
        set_allocator(reuse_large_blocks=True)
