"""Our loaders against the usual one and the user's own, on one data set."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import itertools
import platform
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import __version__
from .._system.machine import describe_hardware
from ..errors import OperatorError
from ..loader.loader import JigsawLoader
from ..loader.placement import default_workers
from ..pipeline import GET_DALI, why_no_dali
from ..pipeline.options import DecoderOptions
from ..puzzle import View
from ..puzzle.tiler import dtype_name
from ..reading.cache import disk_folder
from .contenders import (
    first_epoch_contender,
    loader_contender,
    own_contender,
    sweep_contender,
    usual_contender,
)
from .parity import measure_parity
from .report import TORCH, USUAL, advice
from .timing import Contender, race

_LOADERS = {
    "DALI, native operator": {"backend": "dali", "tiler": "native"},
    "DALI, python tiler": {"backend": "dali", "tiler": "python"},
    TORCH: {"backend": "torch"},
}
_PARITY_IMAGES = 256


def compare(
    source: Any,
    options: dict[str, Any],
    *,
    rounds: int,
    seconds: float,
    train: bool,
    knobs: Mapping[str, Sequence[Any]],
    against: tuple[str, str] | None = None,
) -> dict[str, Any]:
    """Time and check each loader. `knobs` lists values of DecoderOptions to try in combination,
    and `against` is the user's function with the data to call it on."""
    options = {**options, "world_size": 1}
    sample_loader = JigsawLoader(source, **options, backend="torch")
    report: dict[str, Any] = {
        "format_version": 1,
        "hardware": describe_hardware(sample_loader.device),
        "device": str(sample_loader.device),
        "samples": len(sample_loader.dataset),
        "batch_size": sample_loader.batch_size,
        "repeats": sample_loader.repeats,
        "puzzle": sample_loader.puzzle.as_dict(),
        "views": {name: _fields_set(view) for name, view in sample_loader.views.items()},
        "permutations": len(sample_loader.permutations),
        "dtype": dtype_name(sample_loader.dtype),
        "cache": options.get("cache"),
        "reading": sample_loader.dataset.pixel_options,
        "workers": sample_loader.num_workers,
        "dali_threads": options.get("num_workers", default_workers(are_processes=False)),
        "rounds": rounds,
        "seconds": seconds,
        "versions": _versions(),
        "unavailable": {},
    }
    loaders = {}
    for name, choice in _LOADERS.items():
        if obstacle := _obstacle(sample_loader, choice):
            report["unavailable"][name] = obstacle
        else:
            loaders[name] = {**options, **choice}
    checked = {
        name: measure_parity(sample_loader.dataset, _PARITY_IMAGES, **o)
        for name, o in loaders.items()
    }
    report["parity"] = {name: dataclasses.asdict(parity) for name, parity in checked.items()}

    yours = f"yours ({against[0]})" if against else ""

    def timed(
        chosen: Mapping[str, dict[str, Any]],
        train: bool = False,
        others: Mapping[str, Contender] | None = None,
        turns: int = rounds,
    ) -> dict[str, Any]:
        ours = {name: loader_contender(source, train=train, **o) for name, o in chosen.items()}
        rows = {}
        for name, timing in race(
            {**ours, **(others or {})}, rounds=turns, seconds=seconds * rounds / turns
        ).items():
            row = rows[name] = timing.summary(1 if name == yours else report["repeats"])
            if "error" not in row:
                row["minutes_an_epoch"] = report["samples"] / row["images_per_s"] / 60
        return rows

    workers, skip = sample_loader.num_workers, options.get("on_error") == "skip"
    baselines = {yours: own_contender(sample_loader, workers, *against)} if against else {}
    baselines[USUAL] = usual_contender(sample_loader, workers, skip)
    report["loading"] = timed(loaders, others=baselines)
    report["baselines"] = {name: report["loading"].pop(name) for name in baselines}
    for name, chosen in loaders.items() if report["cache"] else ():
        # One at a time, since loaders that run at once would share a memory cache. In one long
        # turn, since a short one may fall mostly on a loader's start.
        with _scratch_beside_the_cache(sample_loader, options) as scratch:
            filling = first_epoch_contender(source, Path(scratch, "cache"), **chosen)
            report.setdefault("first_epoch", {}).update(timed({}, others={name: filling}, turns=1))
    if train:
        report["training"] = timed(loaders, train=True)
    if knobs and (best := next(iter(loaders))) != TORCH:
        swept = {}
        for values in itertools.product(*knobs.values()):
            setting = dict(zip(knobs, values, strict=True))
            name = " ".join(f"{knob}={value}" for knob, value in setting.items())
            swept[name] = sweep_contender(
                source, **loaders[best], decoder=DecoderOptions(**setting)
            )
        report["knobs"] = timed({}, others=swept)
    report["advice"] = advice(report, {name: _flags(choice) for name, choice in _LOADERS.items()})
    return report


def _scratch_beside_the_cache(
    loader: JigsawLoader, options: dict[str, Any]
) -> tempfile.TemporaryDirectory[str]:
    """On the same disk, so that it is as quick."""
    if options["cache"] != "disk":
        return tempfile.TemporaryDirectory()
    root = disk_folder(loader.dataset, options.get("cache_dir")).root
    return tempfile.TemporaryDirectory(prefix="first-epoch-", dir=root)


def _fields_set(view: View) -> dict[str, Any]:
    fields = {field.name: field.default for field in dataclasses.fields(view)}
    return {name: value for name, value in vars(view).items() if value != fields[name]}


def _flags(choice: Mapping[str, str]) -> str:
    return " ".join(f"--{key.replace('backend', 'loader')} {name}" for key, name in choice.items())


def _versions() -> dict[str, str]:
    versions = {"dali_jigsaw": __version__, "Python": platform.python_version()}
    if why_no_dali() is None:
        versions["DALI"] = importlib.import_module("nvidia.dali").__version__
    return versions | {
        name: importlib.metadata.version(name)
        for name in ("torch", "torchvision", "Pillow", "NumPy")
    }


def _obstacle(sample_loader: JigsawLoader, choice: dict[str, Any]) -> str | None:
    if choice["backend"] == "torch":
        return None
    if obstacle := why_no_dali():
        return f"DALI does not import ({obstacle}); {GET_DALI}."
    try:  # compiles the operator now, so that the time to the first batch does not include it
        _ = JigsawLoader(
            sample_loader.dataset,
            batch_size=1,
            device=sample_loader.device,
            backend="dali",
            tiler=choice["tiler"],
        ).tiler
    except (OperatorError, ValueError) as error:
        return str(error)
    return None
