"""`--against`: the user's own loader, from a function in a file or a module."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError, describe


def load_function(given: str) -> Callable[..., Any]:
    place, _, name = given.rpartition(":")
    if not place or not name.isidentifier():
        raise InputError(f"--against {given} must be FILE.py:FUNCTION or module:function.")
    if place.endswith(".py") and not os.path.isfile(place):
        raise FileNotFoundError(f"There is no file {place}, which --against names.")
    try:
        module = _import_file(Path(place).resolve()) if place.endswith(".py") else _import(place)
    except (Exception, SystemExit) as error:
        raise ImportError(
            f"Importing {place} for --against failed ({describe(error)}). If it is a script, keep "
            'its work under `if __name__ == "__main__":`.'
        ) from error
    if not callable(function := getattr(module, name, None)):
        raise InputError(
            f"{place} has no function {name}; write `def {name}(data, batch_size, num_workers):` "
            "there, which returns an iterable of batches."
        )
    return function


def own_batches(given: str, data: str, batch_size: int, workers: int) -> Iterator[Any]:
    """Epoch after epoch. The function is called again only if its result has run dry."""
    function, loader = load_function(given), ()
    while True:
        if (first := next(batches := iter(loader), None)) is None:
            loader = function(data, batch_size, workers)
            if (first := next(batches := iter(loader), None)) is None:
                raise InputError(f"{given} gave no batch")
        yield first
        yield from batches


def first_part(batch: Any) -> Any:
    """The first tensor, array or plain list in a batch, whose length is the batch's size."""
    if isinstance(batch, Mapping):
        arrays = [value for value in batch.values() if getattr(value, "ndim", 0) > 0]
        return first_part((arrays or list(batch.values()))[0])
    if isinstance(batch, tuple | list) and batch:
        is_part = isinstance(batch[0], Mapping | Sequence) and not isinstance(batch[0], str | bytes)
        if is_part or getattr(batch[0], "ndim", 0) > 0:
            return first_part(batch[0])
    return batch


def arrays_in(batch: Any) -> list[Any]:
    """Its tensors and arrays, however they are nested."""
    if isinstance(batch, Mapping | tuple | list):
        parts = batch.values() if isinstance(batch, Mapping) else batch
        return [array for part in parts for array in arrays_in(part)]
    return [batch] if getattr(batch, "ndim", 0) > 0 else []


def _import(name: str) -> Any:
    sys.path.append(os.getcwd())
    return importlib.import_module(name)


@functools.cache
def _import_file(path: Path) -> Any:
    """By its own name where that is free, so that spawned DataLoader workers can import it too."""
    sys.path.insert(0, str(path.parent))
    name = path.stem
    if (loaded := sys.modules.get(name)) and getattr(loaded, "__file__", None) != str(path):
        name = f"against_{name}"
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
