"""One optimisation step, in which the host waits for the device only to stay near it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import math
import warnings
from collections import deque
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

from ..model.cfn import memory_format
from ..model.timm_trunks import is_timm
from ..puzzle.tiler import DTYPES
from ..transfer.checkpoint import Checkpoint
from .distributed import DistContext
from .settings import Settings

_MOST_STEPS_AHEAD = 2  # of a GPU; each step that waits there holds its batch's memory
_BACKBONE_STRIDE = 32  # of ResNets, and of most of timm's convolutional networks


def choose_precision(settings: Settings, device: torch.device) -> torch.dtype:
    """bfloat16 only where the hardware has it: emulated, it is slower than float32."""
    # On a feature map of one pixel, torch's bfloat16 convolutions on a CPU can give a weight
    # gradient of garbage. Our AlexNet never convolves so small a map.
    tile = min(settings.puzzle.tile_shape)
    unsafe = device.type == "cpu" and settings.backbone != "alexnet" and tile <= _BACKBONE_STRIDE
    if settings.precision == "bfloat16" and unsafe:
        warnings.warn(
            f"{settings.backbone} may shrink {tile}-pixel tiles to one pixel, where torch's "
            "bfloat16 gradients can be wrong on a CPU. Use --precision float32, or larger tiles.",
            stacklevel=1,
        )
    if settings.precision != "auto":
        return DTYPES[settings.precision]
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    has_bfloat16 = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    usable = device.type == "cpu" and has_bfloat16() and not unsafe
    return torch.bfloat16 if usable else torch.float32


def seed_generators(seed: int, device: torch.device) -> None:
    """The CPU's and this device's. torch.manual_seed would seed every other GPU's too."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def rate_factor(settings: Settings, step: int, total: int) -> float:
    """The learning rate's factor for the step after `step` finished ones."""
    warm = min(1.0, (step + 1) / max(1, settings.warmup))
    if settings.schedule == "cosine":
        progress = max(0, step - settings.warmup) / max(1, total - settings.warmup)
        return warm * (1 + math.cos(math.pi * min(1, progress))) / 2
    return warm * (0.1 ** (step // settings.decay_every) if settings.schedule == "step" else 1)


class Stepper:
    """The model, its optimiser, and the precision that they run in."""

    def __init__(
        self, model: nn.Module, settings: Settings, dist: DistContext, dtype: torch.dtype
    ) -> None:
        self._settings, self._dist = settings, dist
        device = dist.device
        layout = memory_format(settings.backbone, device)
        self.model = model.to(device).to(memory_format=layout)
        self.schedule_offset = 0  # how many steps further the schedule is than the run
        self.dtype = dtype
        self.optimizer = _make_optimizer(self.model, settings, device.type in ("cpu", "cuda"))
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        self._forward: Any = self.model
        self._no_sync: Any = contextlib.nullcontext
        if dist.world_size > 1:
            self._forward = DistributedDataParallel(
                self.model, process_group=dist.device_group, gradient_as_bucket_view=True
            )
            # See the loop for when they are needed. The argument for this is another one in
            # newer releases of torch, and the attribute is the same.
            self._forward.broadcast_buffers = False
            self._no_sync = self._forward.no_sync
        self._results: list[torch.Tensor] = []  # these three are of the step under way
        self._buffers: list[torch.Tensor] = []
        self._rows = 0
        self._queued: deque[torch.cuda.Event] = deque()
        # Only full batches take it. Another size would compile again, or leave a dynamic graph
        # for all later batches, for which Inductor chooses no convolution layouts.
        self._compiled = torch.compile(self._forward, dynamic=False) if settings.compile else None

    def autocast(self) -> torch.autocast:
        mixed = self.dtype != torch.float32
        return torch.autocast(self._dist.device.type, self.dtype if mixed else None, enabled=mixed)

    @property
    def is_mid_step(self) -> bool:
        """Whether gradients have been accumulated that the optimiser has not yet taken."""
        return bool(self._results)

    def step(
        self, tiles: torch.Tensor, labels: torch.Tensor, step: int, total: int, all_rows: int = 0
    ) -> torch.Tensor | None:
        """Take one batch. If that ends the step, return its loss and accuracy, on the device.

        `all_rows` counts the batches of all ranks. Each batch is weighed as a part of a full step,
        and a step that turns out shorter is scaled up at its end.
        """
        settings = self._settings
        accumulates = settings.accumulate > 1
        rows_a_batch = settings.batch_size * settings.repeats
        full_rows = settings.accumulate * rows_a_batch
        is_compiled = self._compiled is not None and len(labels) == rows_a_batch
        forward: Any = self._compiled if is_compiled else self._forward
        if not self.is_mid_step:
            self._begin_step(step, total)
        is_last = len(self._results) + 1 == settings.accumulate
        with contextlib.nullcontext() if is_last else self._no_sync():
            with self.autocast():
                scores = forward(tiles)
                loss = F.cross_entropy(scores, labels)
            accuracy = (scores.argmax(1) == labels).float().mean()
            if accumulates:
                loss, accuracy = (mean * (len(labels) / full_rows) for mean in (loss, accuracy))
            self.scaler.scale(loss).backward()
        self._results.append(torch.stack([loss.detach(), accuracy]))
        self._rows += all_rows or len(labels)
        result = None
        if is_last:
            result = self._end_step(
                full_rows * self._dist.world_size / self._rows if accumulates else 1
            )
        if self._dist.device.type == "cuda":
            self._stay_near_the_device()
        return result

    def learning_rate(self, step: int, total: int) -> float:
        factor = rate_factor(self._settings, step + self.schedule_offset, total)
        return self.optimizer.defaults["lr"] * factor

    def drop_partial_step(self) -> None:
        """Put batch norm's statistics back to where the last whole step left them."""
        if self.is_mid_step:
            for buffer, before in zip(self.model.buffers(), self._buffers, strict=True):
                buffer.copy_(before)
            self._results = []

    def _begin_step(self, step: int, total: int) -> None:
        settings = self._settings
        if settings.variant == "paper" or is_timm(settings.backbone):
            # Dropout and stochastic depth then depend on the step, and resume exactly.
            digest = hashlib.sha256(f"{settings.seed} {self._dist.rank} {step}".encode()).digest()
            seed_generators(int.from_bytes(digest[:8], "little"), self._dist.device)
        for group in self.optimizer.param_groups:
            group["lr"] = self.learning_rate(step, total)
        self.optimizer.zero_grad()
        self._rows = 0
        if settings.accumulate > 1:
            self._buffers = [buffer.clone() for buffer in self.model.buffers()]

    def _end_step(self, scale: float) -> torch.Tensor:
        result, self._results = functools.reduce(torch.add, self._results), []
        if scale != 1:
            result = result * scale
            for parameter in self.model.parameters():
                if parameter.grad is not None:
                    parameter.grad.mul_(scale)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return result

    def _stay_near_the_device(self) -> None:
        done = torch.cuda.Event(blocking=True)  # which sleeps, and so leaves the core to the loader
        done.record(torch.cuda.current_stream(self._dist.device))
        self._queued.append(done)
        if len(self._queued) > _MOST_STEPS_AHEAD:
            self._queued.popleft().synchronize()

    def is_finite(self) -> bool:
        values = self.model.state_dict().values()
        return bool(torch.stack([value.isfinite().all() for value in values]).all())

    def state_dict(self) -> dict[str, Any]:
        """All on the CPU, so that the file opens anywhere."""
        optimizer = self.optimizer.state_dict()
        optimizer["state"] = {
            number: {name: value.cpu() for name, value in state.items()}
            for number, state in optimizer["state"].items()
        }
        return {
            "model": {k: v.cpu().contiguous() for k, v in self.model.state_dict().items()},
            "optimizer": optimizer,
            "scaler": self.scaler.state_dict(),
        }

    def restore(self, checkpoint: Checkpoint) -> None:
        self.model.load_state_dict(checkpoint.model)
        # The groups hold this device's options, such as `fused`, and not the saving one's.
        groups = self.optimizer.state_dict()["param_groups"]
        self.optimizer.load_state_dict({**checkpoint.optimizer, "param_groups": groups})
        # A fused optimiser needs its state to have the parameters' strides, which go by the device.
        for parameter, moments in self.optimizer.state.items():
            for name in (name for name in moments if moments[name].ndim):
                moments[name] = torch.empty_like(parameter).copy_(moments[name])
        if checkpoint.scaler:
            self.scaler.load_state_dict(checkpoint.scaler)


def _make_optimizer(model: nn.Module, settings: Settings, fused: bool) -> torch.optim.Optimizer:
    groups: list[dict[str, Any]] = [
        {"params": [p for p in model.parameters() if p.ndim > 1]},
        {"params": [p for p in model.parameters() if p.ndim <= 1], "weight_decay": 0.0},
    ]
    common: dict[str, Any] = {
        "lr": settings.lr,
        "weight_decay": settings.weight_decay,
        "fused": fused,
    }
    if settings.optimizer == "sgd":
        optimizer = torch.optim.SGD(groups, momentum=settings.momentum, **common)
        # Fused SGD leaves these uninitialised if its first step overflows float16 and is skipped.
        for parameter in model.parameters() if settings.momentum else ():
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimizer
    return torch.optim.AdamW(groups, **common)
