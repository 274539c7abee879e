"""Predict held-out images' classes from their features."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional as F

_PENALTY = 0.01  # L2, on standardised features; the same for every trunk, and not tuned


def linear_fit(
    train: torch.Tensor, targets: torch.Tensor, val: torch.Tensor, classes: int
) -> torch.Tensor:
    mean, deviation = train.mean(0), train.std(0, correction=0).clamp(min=1e-6)
    train, val = (train - mean) / deviation, (val - mean) / deviation
    weight = torch.zeros(classes, train.shape[1], device=train.device, requires_grad=True)
    bias = torch.zeros(classes, device=train.device, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=200, line_search_fn="strong_wolfe")

    def objective() -> Any:
        optimizer.zero_grad()
        loss = (
            F.cross_entropy(F.linear(train, weight, bias), targets)
            + _PENALTY * weight.square().sum() / 2
        )
        loss.backward()
        return loss

    optimizer.step(objective)
    return F.linear(val, weight, bias).argmax(1)
