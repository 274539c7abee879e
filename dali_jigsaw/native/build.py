"""Build a shared library once, into the user's cache folder."""

from __future__ import annotations

import atexit
import functools
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from .._system.storage import cache_folder
from ..errors import OperatorError, describe
from .toolchain import plugin_folder

# No -march: unlike machines may share the cache. No fused multiply-add: it would change the last
# bit of a tile from one processor to the next.
CXX_FLAGS = ("-std=c++20", "-O3", "-DNDEBUG", "-fPIC", "-pthread", "-ffp-contract=off")
LIBRARY = "built.so"


def build(name: str, commands: Sequence[Sequence[str]], versions: Sequence[str]) -> Path:
    """Run `commands`, which make LIBRARY in their working folder, unless that was done before.

    The result is keyed by the sources, the commands, the platform and `versions`.
    """
    sources = plugin_folder()
    key = hashlib.sha256(repr((versions, platform.machine(), platform.libc_ver())).encode())
    # Without their folders, so that environments with the same versions share one build.
    key.update(repr([[os.path.basename(word) for word in line] for line in commands]).encode())
    for source in sorted(sources.iterdir()):
        if source.suffix in (".h", ".cc", ".cu", ".cuh"):
            key.update(source.read_bytes())
    file_name = f"{name.replace(' ', '_')}-{key.hexdigest()[:20]}.so"
    try:
        return _build_in(cache_folder() / "operators" / file_name, name, commands)
    except (OSError, NotImplementedError):  # an unwritable cache folder only costs time
        try:
            return _build_in(_temporary_folder() / file_name, name, commands)
        except OSError as error:
            raise OperatorError(
                f"it cannot be written ({describe(error)}). "
                "Point XDG_CACHE_HOME at a writable folder"
            ) from error


def _build_in(library: Path, name: str, commands: Sequence[Sequence[str]]) -> Path:
    if library.exists():
        return library
    library.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(library.with_suffix(".lock")):
        if library.exists():  # another rank built it while this one waited
            return library
        print(f"dali_jigsaw: compiling the {name} (once) into {library}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=library.parent) as work:
            for command in commands:
                _run(command, Path(work), library.with_suffix(".log"))
            if not Path(work, LIBRARY).exists():
                raise OperatorError(
                    f"{commands[-1][0]} wrote no library. Set CXX to a C++ compiler"
                )
            with open(Path(work, LIBRARY), "rb") as built:
                os.fsync(built.fileno())
            os.replace(Path(work, LIBRARY), library)
    return library


def _run(command: Sequence[str], work: Path, log: Path) -> None:
    done = subprocess.run(command, cwd=work, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        output = done.stdout + done.stderr
        log.write_text(f"{' '.join(command)}\n{output}", errors="replace")
        cause = next((line for line in output.splitlines() if "error" in line), output[-200:])
        raise OperatorError(
            f"{command[0]} failed ({cause.strip()[-200:] or f'exit status {done.returncode}'}); "
            f"its output is in {log}. It needs C++20: set CXX to g++ 10 or newer"
        )


@functools.cache
def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="dali_jigsaw-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
