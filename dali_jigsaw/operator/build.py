"""Build a library or a CUDA module once, into the user's cache folder."""

from __future__ import annotations

import atexit
import errno
import functools
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..errors import OperatorError, describe
from ..storage.locks import locked
from ..storage.retries import retrying
from ..storage.writing import cache_folder, write_atomically
from .toolchain import plugin_folder

# No -march: unlike machines may share the cache. No fused multiply-add: it would change the last
# bit of a tile from one processor to the next.
CXX_FLAGS = ("-std=c++20", "-O3", "-DNDEBUG", "-fPIC", "-pthread", "-ffp-contract=off")
LIBRARY = "built.so"


def build_library(
    name: str, command: Sequence[str], versions: Sequence[str], first: Sequence[Sequence[str]] = ()
) -> Path:
    """Run `command`, which makes LIBRARY in its working folder, unless that was done before. The
    commands in `first` run side by side before it, in the same folder."""
    # Without their folders, so that environments with the same versions share one build.
    words = [os.path.basename(word) for each in (*first, command) for word in each]
    key = [*versions, *words, platform.machine(), *platform.libc_ver()]
    return build_once(name, ".so", key, functools.partial(_run_compiler, first, command))


def build_once(name: str, suffix: str, key: Sequence[str], make: Callable[[Path], bytes]) -> Path:
    """A file with what `make(file)` returns, kept under a digest of `key` and of the sources."""
    digest = hashlib.sha256(repr(list(key)).encode())
    for source in sorted(plugin_folder().iterdir()):
        if source.suffix in (".h", ".cc", ".cuh"):
            digest.update(source.read_bytes())
    file_name = f"{name.replace(' ', '_')}-{digest.hexdigest()[:20]}{suffix}"
    try:
        return _build_in(cache_folder() / "operators" / file_name, name, make)
    except OSError:  # an unwritable cache folder only costs time
        try:
            return _build_in(_temporary_folder() / file_name, name, make)
        except OSError as error:
            raise OperatorError(
                f"it cannot be written ({describe(error)}). "
                "Point XDG_CACHE_HOME at a writable folder"
            ) from error


def _build_in(built: Path, name: str, make: Callable[[Path], bytes]) -> Path:
    if _is_whole(built):
        return built
    built.parent.mkdir(parents=True, exist_ok=True)
    with locked(built.with_suffix(".lock"), 300):  # without the lock, the work is only done twice
        if _is_whole(built):  # another rank built it while this one waited
            return built
        why = "again, since the file is damaged" if built.exists() else "once"
        print(f"dali_jigsaw: compiling the {name} ({why}) into {built}", file=sys.stderr)
        content = make(built)
        with write_atomically(built.with_suffix(".sha256")) as file:
            file.write(hashlib.sha256(content).digest())
        with write_atomically(built) as file:
            file.write(content)
    return built


def _is_whole(built: Path) -> bool:
    """Loading half a library, as a full disk or a cut-short copy leaves, kills the process."""
    try:
        content, digest = (retrying(at.read_bytes) for at in (built, built.with_suffix(".sha256")))
    except FileNotFoundError:
        return False
    return hashlib.sha256(content).digest() == digest


def _run_compiler(first: Sequence[Sequence[str]], last: Sequence[str], library: Path) -> bytes:
    with tempfile.TemporaryDirectory(dir=library.parent) as work:
        run = functools.partial(
            subprocess.run,
            cwd=work,
            env={**os.environ, "TMPDIR": work},  # so that it needs room in one place alone
            capture_output=True,
            text=True,
            errors="replace",
        )
        with ThreadPoolExecutor() as pool:
            failed = [done for done in pool.map(run, first) if done.returncode]
        done = failed[0] if failed else run(last)
        command = done.args
        if done.returncode == 0:
            if not Path(work, LIBRARY).exists():
                raise OperatorError(f"{command[0]} wrote no library. Set CXX to a C++ compiler")
            return Path(work, LIBRARY).read_bytes()
    output, log = done.stdout + done.stderr, library.with_suffix(".log")
    if os.strerror(errno.ENOSPC) in output:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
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
