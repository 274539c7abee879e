"""JigsawLoader's arguments. Each is checked here."""

from __future__ import annotations

import inspect
import multiprocessing
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from ..errors import InputError, one_of, whole_number
from ..options import (
    Check,
    CheckedOptions,
    boolean,
    instance_or_fields,
    int_in_range,
    not_negative,
    option,
)
from ..permutations import Permutations
from ..pipeline.options import DecoderOptions
from ..puzzle import Puzzle, View
from ..puzzle.finish import Transform
from ..puzzle.philox import MAX_SEED
from ..puzzle.tiler import TILE_DTYPES
from ..storage.writing import PathLike
from .flags import LoaderFlags

OUTPUTS = ("tiles", "labels", "indices", "targets", "mosaic", "order", "domains")

OutputShape = tuple[Any, ...] | dict[Any, Any]


class _TrueByDefault(int):
    """True, which can be told from a True that was passed."""

    def __repr__(self) -> str:
        return "True"


SHUFFLE_BY_DEFAULT: Any = _TrueByDefault(1)


def _shuffle(name: str, value: Any) -> Any:
    return value if value is SHUFFLE_BY_DEFAULT else boolean(name, value)


def _world_size(name: str, value: Any) -> int | str:
    if isinstance(value, str) and value != "auto":
        raise InputError(f'{name}={value!r} must be a number of ranks, or "auto".')
    return value if isinstance(value, str) else whole_number(name, value, 1)


def _sampler(name: str, value: Any) -> Any:
    if isinstance(value, str) or not (isinstance(value, Sized) and isinstance(value, Iterable)):
        raise TypeError(f"{name}={value!r} must be an iterable of indices that has a length.")
    return value


def _dtype(name: str, value: Any) -> torch.dtype:
    if isinstance(value, str):
        one_of(name, value := value.removeprefix("torch."), TILE_DTYPES)
        return TILE_DTYPES[value]
    one_of(name, value, TILE_DTYPES.values())
    return value


def _outputs(name: str, value: Any) -> OutputShape:
    """As plain tuples and dicts, with a name at each leaf."""
    if isinstance(value, str) or not isinstance(value, Sequence | Mapping) or not value:
        raise InputError(
            f'{name}={value!r} must be a tuple or a dict of names, such as ("tiles", "labels").'
        )

    def checked(part: Any) -> str | OutputShape:
        return part if isinstance(part, str) else _outputs(f"a part of {name}", part)

    if isinstance(value, Mapping):
        return {key: checked(part) for key, part in value.items()}
    return tuple(map(checked, value))


def _refused(equivalent: str) -> Check:
    def check(name: str, value: Any) -> None:
        raise InputError(f"A JigsawLoader makes whole batches, so it takes no {name}. {equivalent}")

    return check


def _instance_of(kind: Any, what: str) -> Check:
    def check(name: str, value: Any) -> Any:
        if not isinstance(value, kind):
            raise TypeError(f"{name}={value!r} must be {what}.")
        return value

    return check


_NO_BATCH_SAMPLER = "Pass batch_size and drop_last, and a sampler that gives the indices in turn."
_NO_COLLATE = (
    'Give the batch its shape with outputs, as in outputs={"x": "tiles", "y": "labels"}, and '
    "change its pixels with transform."
)


def check_views(name: str, value: Any) -> dict[str, View]:
    if not isinstance(value, Mapping):
        raise TypeError(f'{name}={value!r} must be a dict, such as {{"image": View(224)}}.')
    for key in value:
        if not isinstance(key, str) or key in OUTPUTS:
            raise InputError(
                f"A view cannot be called {key!r}; give it a name other than {', '.join(OUTPUTS)}."
            )
    return {key: instance_or_fields(View)(f"{name}[{key!r}]", value[key]) for key in value}


def _transforms(name: str, value: Any) -> dict[str, Transform]:
    by_name = dict(value) if isinstance(value, Mapping) else {"tiles": value}
    if not all(map(callable, by_name.values())):
        raise TypeError(
            f"{name}={value!r} must be a function of (tiles, random), or a dict of those by output."
        )
    for function in by_name.values():
        try:
            inspect.signature(getattr(function, "forward", function)).bind("tiles", "random")
        except TypeError:
            raise TypeError(
                f"{name}={function!r} must take (tiles, random), and gets a whole batch. For a "
                "function of one image, such as torchvision's, give the loader "
                "open_source(data).map(function)."
            ) from None
        except ValueError:  # it has no signature
            pass
    return by_name


def _start_method(name: str, value: Any) -> Any:
    if isinstance(value, str):
        one_of(name, value, multiprocessing.get_all_start_methods())
    return value


@dataclass(frozen=True, kw_only=True)
class LoaderOptions(LoaderFlags, CheckedOptions):
    """JigsawLoader describes each of these."""

    batch_size: int = field(metadata={"check": int_in_range(1)})
    puzzle: Puzzle | Mapping[str, Any] | None = option(None, instance_or_fields(Puzzle))
    permutations: int | PathLike | Permutations | None = None
    seed: int | None = option(None, int_in_range(0, MAX_SEED))
    fixed: bool = option(False, boolean)
    shuffle: bool = option(SHUFFLE_BY_DEFAULT, _shuffle)
    rank: int | None = option(None, int_in_range(0))
    world_size: int | Literal["auto"] | None = option(None, _world_size)
    dtype: torch.dtype | str = option(torch.float32, _dtype)
    return_indices: bool = option(False, boolean)
    max_shard_bytes: int | None = None  # open_source checks it
    multiprocessing_context: Any = option(None, _start_method)
    decoder: DecoderOptions | None = option(None, instance_or_fields(DecoderOptions))
    outputs: OutputShape | None = option(None, _outputs)
    views: Mapping[str, View | Mapping[str, Any]] | None = option(None, check_views)
    transform: Transform | Mapping[str, Transform] | None = option(None, _transforms)
    sampler: Any = option(None, _sampler)
    batch_sampler: None = option(None, _refused(_NO_BATCH_SAMPLER))
    collate_fn: None = option(None, _refused(_NO_COLLATE))
    generator: Any = option(None, _instance_of(torch.Generator, "a torch.Generator"))
    worker_init_fn: Any = option(None, _instance_of(Callable, "a function of a worker's number"))
    pin_memory: bool = option(False, boolean)
    persistent_workers: bool | None = option(None, boolean)
    prefetch_factor: int | None = option(None, int_in_range(1))
    timeout: float = option(0, not_negative)
