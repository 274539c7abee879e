"""Divide an epoch into steps, and each step between the ranks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..errors import InputError


@dataclass(frozen=True)
class Dealing:
    """Deal `size` positions to the ranks: each exactly once, and no batch empty.

    position   0 1 2 3 | 4 5 6 | 7 8        size=9, batch_size=2, world_size=2
    rank 0     0 1     | 4 5   | 7
    rank 1         2 3 |     6 |   8

    A last step too small to give every rank a sample borrows from the step before it, as here.
    Every step ends on a prefix of the epoch, so one number says how far all ranks have come.
    """

    size: int
    batch_size: int
    rank: int
    world_size: int
    drop_last: bool

    def count(self, start: int = 0) -> int:
        """How many steps are left from position `start`."""
        left, step = self.size - start, self.batch_size * self.world_size
        if self.drop_last:
            if start == 0 and left < step:
                raise InputError(
                    f"{left} samples do not fill one batch of {self.batch_size} on each of "
                    f"{self.world_size} rank(s), so drop_last=True would drop them all; "
                    "lower batch_size or pass drop_last=False."
                )
            return left // step
        steps = -(-left // step)
        if left < steps * self.world_size:
            raise InputError(
                f"The {left} samples {'left in this epoch' if start else 'of an epoch'} cannot "
                f"give each of {self.world_size} ranks {steps} non-empty batch(es) of at most "
                f"{self.batch_size} without repeating some; pass drop_last=True (--drop-last), "
                "or use "
                f"{'fewer ranks' if left < self.world_size else 'a batch_size of 2 or more'}."
            )
        return steps

    def steps(self, start: int = 0) -> Iterator[tuple[int, int, bool]]:
        """Yield (first position, end position, whether it is the last step)."""
        for later in reversed(range(self.count(start))):
            end = min(
                start + self.batch_size * self.world_size, self.size - later * self.world_size
            )
            yield start, end, later == 0
            start = end

    def share(self, start: int, end: int) -> tuple[int, int]:
        """This rank's part of the positions from `start` to `end`."""
        each, extra = divmod(end - start, self.world_size)
        first = start + self.rank * each + min(self.rank, extra)
        return first, first + each + (self.rank < extra)

    def dealt(self, position: int) -> int:
        """How many samples this rank has had when all ranks together have had `position`."""
        first, end = self.share(0, position)
        return end - first
