"""Call a function in a fresh Python, so that a crash or a hang there spares this one."""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ..errors import OperatorError, describe

_Result = TypeVar("_Result")


def call_in_a_child(
    seconds: float, function: Callable[..., _Result], *arguments: Any, log: Path | None = None
) -> _Result:
    """Any failure is an OperatorError, and all that the child printed is then kept in `log`.
    Unlike multiprocessing, it imports no user's script."""
    path = [str(Path(__file__).resolve().parents[2]), os.environ.get("PYTHONPATH", "")]
    try:
        done = subprocess.run(
            [sys.executable, "-m", __name__],
            input=pickle.dumps((function, arguments)),
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, path))},
            capture_output=True,
            timeout=seconds,
        )
        output = done.stderr
        if done.returncode == 0:
            result, failure = pickle.loads(done.stdout)
        else:
            last_words = output.decode(errors="replace").strip().rpartition("\n")[2][:300]
            failure = f"exit status {done.returncode}: {last_words}".rstrip(": ")
    except subprocess.TimeoutExpired as error:
        output, failure = error.stderr or b"", f"no answer in {seconds} s"
    if not failure:
        return result
    if log:
        with contextlib.suppress(OSError):
            log.write_bytes(output)
            failure += f"; its output is in {log}"
    raise OperatorError(failure)


def _serve() -> None:
    with open(os.dup(1), "wb") as reply:
        os.dup2(2, 1)  # so that nothing that a library prints gets into the reply
        outcome: tuple[Any, str | None]
        try:
            function, arguments = pickle.load(sys.stdin.buffer)
            outcome = function(*arguments), None
        except Exception as error:
            traceback.print_exc()
            cause = str(error) if isinstance(error, OperatorError) else describe(error)[:600]
            outcome = None, cause
        pickle.dump(outcome, reply)


if __name__ == "__main__":
    _serve()
