"""The base of our read-only files, which have only to say how to read."""

import io


class SeekableFile(io.RawIOBase):
    """A subclass sets `size`, and its `readinto` reads at `position` and advances it."""

    size: int
    position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = max(0, offset + (0, self.position, self.size)[whence])
        return self.position
