"""SIGTERM and Ctrl-C ask for a stop between steps, where the run can be saved."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass
class StopRequest:
    number: int = 0  # of the signal, once one has come


@contextlib.contextmanager
def stop_on_signals(insist: bool) -> Iterator[StopRequest]:
    """With `insist`, a second Ctrl-C stops at once. torchrun relays one Ctrl-C as two."""
    request = StopRequest()

    def note(number: int, frame: object) -> None:
        if insist and request.number == number == signal.SIGINT:
            raise KeyboardInterrupt
        request.number = number

    on_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
