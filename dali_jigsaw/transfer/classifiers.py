"""Predict held-out images' classes from their features."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional as F

_PENALTY = 0.01  # L2, on standardised features; the same for every trunk, and not tuned
_TEMPERATURE = 0.07
_ROWS_AT_ONCE = 256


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


def nearest_neighbours(
    train: torch.Tensor, targets: torch.Tensor, val: torch.Tensor, classes: int, count: int
) -> torch.Tensor:
    """By cosine similarity, with each vote weighted as Wu et al. (2018) and DINO have it."""
    train, predicted = F.normalize(train), []
    for rows in F.normalize(val).split(_ROWS_AT_ONCE):
        similarities, nearest = (rows @ train.T).topk(min(count, len(train)))
        weights = (similarities / _TEMPERATURE).exp()
        votes = (F.one_hot(targets[nearest], classes) * weights[..., None]).sum(1)
        predicted.append(votes.argmax(1))
    return torch.cat(predicted)
