"""Call something in a forked process, so that what it opens is not left open in this one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, get_worker_info

_Result = TypeVar("_Result")


def call_in_a_fork(call: Callable[[], _Result]) -> _Result:
    if get_worker_info():
        return call()
    calls: Any = [call]
    (result,) = DataLoader(
        calls,
        batch_size=None,
        collate_fn=_call,
        num_workers=1,
        multiprocessing_context="fork",
        generator=torch.Generator(),  # or it would draw from the global one
    )
    return result


def _call(given: Any) -> Any:
    return given()
