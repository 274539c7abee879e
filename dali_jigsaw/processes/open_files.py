"""Give a forked process its own position in the files that it inherits.

Otherwise workers that read one open zip, tar or TIFF would move each other's offset.
"""

from __future__ import annotations

import contextlib
import os
import stat
import sys

OpenFiles = dict[int, tuple[int, int, int]]  # by descriptor: the inode, the mode and the offset


def readable_files() -> OpenFiles:
    """Call this just before forking. Logs and the standard streams stay shared."""
    files: OpenFiles = {}
    if sys.platform == "linux":
        import fcntl

        for file in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):
                status, flags = os.fstat(file), fcntl.fcntl(file, fcntl.F_GETFL)
                mode = flags & (os.O_ACCMODE | os.O_APPEND)
                if file > 2 and stat.S_ISREG(status.st_mode) and mode in (os.O_RDONLY, os.O_RDWR):
                    files[file] = status.st_ino, mode, os.lseek(file, 0, os.SEEK_CUR)
    return files


def reopen(files: OpenFiles) -> None:
    for file, (inode, mode, offset) in files.items():
        with contextlib.suppress(OSError):
            if os.fstat(file).st_ino == inode:  # else the number has been used again
                own = os.open(f"/proc/self/fd/{file}", mode)
                os.lseek(own, offset, os.SEEK_SET)
                os.dup2(own, file, os.get_inheritable(file))
                os.close(own)
