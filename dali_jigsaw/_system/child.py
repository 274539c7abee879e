"""Call a function in a fresh Python, so that a crash or a hang there spares this one."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ..errors import OperatorError, describe

_Result = TypeVar("_Result")


def call_in_a_child(seconds: float, function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Any failure is an OperatorError. Unlike multiprocessing, it imports no user's script."""
    path = [str(Path(__file__).resolve().parents[2]), os.environ.get("PYTHONPATH", "")]
    try:
        done = subprocess.run(
            [sys.executable, "-m", __name__],
            input=pickle.dumps((function, arguments)),
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, path))},
            capture_output=True,
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise OperatorError(f"no answer in {seconds} s") from None
    if done.returncode != 0:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:300]
        raise OperatorError(f"exit status {done.returncode}: {last_words}".rstrip(": "))
    result, failure = pickle.loads(done.stdout)
    if failure:
        raise OperatorError(failure)
    return result


def _serve() -> None:
    with open(os.dup(1), "wb") as reply:
        os.dup2(2, 1)  # so that nothing that a library prints gets into the reply
        outcome: tuple[Any, str | None]
        try:
            function, arguments = pickle.load(sys.stdin.buffer)
            outcome = function(*arguments), None
        except Exception as error:
            outcome = (
                None,
                str(error) if isinstance(error, OperatorError) else describe(error)[:600],
            )
        pickle.dump(outcome, reply)


if __name__ == "__main__":
    _serve()
