"""Where a loader stands, and where its next `iter` begins."""

from __future__ import annotations

from ..errors import whole_number
from ..puzzle.philox import MAX_EPOCH
from ..schedule.schedules import following_epoch


class Cursor:
    """An epoch begins at an iterator's first batch and not at `iter`, because Lightning calls
    `iter`, then `set_epoch`, then `next`. Only the newest iterator moves the cursor."""

    def __init__(self, fixed: bool) -> None:
        self.epoch = 0
        self.position = 0
        self._fixed = fixed
        self._begun = False
        self._iterator_id = 0

    def following(self, epoch: int) -> int:
        return following_epoch(epoch, self._fixed)

    def upcoming(self) -> tuple[int, int]:
        """An epoch that was begun and left, as by `break`, is not gone back to."""
        return (self.following(self.epoch), 0) if self._begun else (self.epoch, self.position)

    def begin(self) -> tuple[int, int, int]:
        """The new iterator's id, epoch and position."""
        self.move_to(*self.upcoming())
        self._begun = True
        return self._iterator_id, self.epoch, self.position

    def advance(self, iterator_id: int, position: int, last: bool) -> None:
        if iterator_id != self._iterator_id:
            return
        if last:
            self.move_to(self.following(self.epoch), 0)
        else:
            self.position = position

    def set_epoch(self, epoch: int) -> None:
        epoch = whole_number("epoch", epoch, 0, MAX_EPOCH)
        # A fixed loader ignores it, since Lightning calls it on validation loaders too.
        if not self._fixed and (self._begun or epoch != self.epoch):
            self.move_to(epoch, 0)

    def move_to(self, epoch: int, position: int) -> None:
        self.epoch, self.position, self._begun = epoch, position, False
        self._iterator_id += 1
