"""Small layers that the networks need."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional as F


class SmallBatchNorm(nn.BatchNorm1d):
    """Batch norm that uses its running statistics for a batch of one, which has none of its own."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if self.training and len(input) == 1:
            mean, variance = self.running_mean, self.running_var
            return F.batch_norm(input, mean, variance, self.weight, self.bias, eps=self.eps)
        return super().forward(input)


class Float32LocalResponseNorm(nn.LocalResponseNorm):
    """In float16 the square of an activation above 255 overflows, which zeroes its neighbours."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        wide = input.to(torch.promote_types(input.dtype, torch.float32))
        return super().forward(wide).to(input.dtype)
