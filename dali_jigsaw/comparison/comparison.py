"""Our loaders against the usual one and the user's own, on one data set."""

from __future__ import annotations

import dataclasses
import functools
import importlib.metadata
import itertools
import platform
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import __version__
from ..errors import InputError, OperatorError
from ..loader.loader import JigsawLoader
from ..loader.placement import default_workers
from ..machine.resources import describe_hardware
from ..operator import driver
from ..pipeline import why_no_dali
from ..pipeline.options import DecoderOptions
from ..puzzle import View
from ..puzzle.tiler import dtype_name
from ..reading.cache import disk_folder
from .against import load_function
from .contenders import (
    first_epoch_contender,
    loader_contender,
    own_contender,
    sweep_contender,
    training_contender,
    usual_contender,
)
from .parity import measure_parity
from .report import TORCH, USUAL, advice
from .timing import Contender, Timing, race

_DALI = {"native": "DALI, native operator", "python": "DALI, python tiler"}
_TILERS = {name: tiler for tiler, name in _DALI.items()}
_PARITY_IMAGES = 256


@dataclasses.dataclass(frozen=True, kw_only=True)
class Comparison:
    """What to time.

    Attributes:
        workers: The counts to try each loader with. With none, it has its default.
        backbone: That of the network to train, if any.
        knobs: Values of DecoderOptions to try in combination.
        against: The user's function, and the data to call it on.
        say: Gets each figure as it is measured.
    """

    rounds: int
    seconds: float
    workers: Sequence[int]
    backbone: str | None
    knobs: Mapping[str, Sequence[Any]]
    against: tuple[str, str] | None
    say: Callable[[str], object]


def compare(source: Any, options: dict[str, Any], how: Comparison) -> dict[str, Any]:
    """Check and time each loader. `options` are JigsawLoader's."""
    options = {**options, "world_size": 1}
    like = JigsawLoader(source, **options, backend="torch")
    _refuse_what_cannot_run(like, how)
    report = _describe(like, options, how)
    loaders = {TORCH: {**options, "backend": "torch"}}
    try:  # compiles the operator now, so that the time to the first batch does not include it
        tiler = JigsawLoader(source, **options, backend="dali").tiler or ""
        loaders = {_DALI[tiler]: {**options, "backend": "dali", "tiler": tiler}, **loaders}
    except (ImportError, OperatorError, InputError) as error:
        report["unavailable"]["DALI"] = str(error)
    for name, chosen in loaders.items():
        parity = measure_parity(like.dataset, _PARITY_IMAGES, **chosen)
        report["parity"][name] = dataclasses.asdict(parity)
        how.say(f"Parity, {name}: {parity}")

    counts: list[int | None] = [*how.workers] or [None]
    ours, baselines = {}, {}
    for count in counts:
        workers = like.num_workers if count is None else count
        if how.against:
            name = f"yours ({how.against[0]})"
            baselines[name, count] = own_contender(like, workers, *how.against)
        baselines[USUAL, count] = usual_contender(like, workers, options.get("on_error") == "skip")
        for name, chosen in loaders.items():
            ours[name, count] = loader_contender(source, **chosen, num_workers=count)
    timed = functools.partial(_timed, report, how)
    rows = timed("Loading", ours | baselines)
    report["loading"] = {name: row for name, row in rows.items() if row["loader"] in loaders}
    report["baselines"] = {name: row for name, row in rows.items() if row["loader"] not in loaders}
    for name, count in ours if report["cache"] else ():
        # One at a time, since loaders that run at once would share a memory cache. In one long
        # turn, since a short one may fall mostly on a loader's start.
        with _scratch_beside_the_cache(like, options) as scratch:
            folder, chosen = Path(scratch, "cache"), {**loaders[name], "num_workers": count}
            filling = {(name, count): first_epoch_contender(source, folder, **chosen)}
            report.setdefault("first_epoch", {}).update(timed("First epoch", filling, turns=1))
    if how.backbone:
        everyone = (baselines | ours).items()
        trained = {key: training_contender(each, like, how.backbone) for key, each in everyone}
        report["training"] = timed("Training", trained)
    if how.knobs and (dali := next(iter(loaders))) != TORCH:
        swept = {}
        for count, *values in itertools.product(counts, *how.knobs.values()):
            setting = dict(zip(how.knobs, values, strict=True))
            name = " ".join(f"{knob}={value}" for knob, value in setting.items())
            decoder = {"decoder": DecoderOptions(**setting), "num_workers": count}
            swept[name, count] = sweep_contender(source, **loaders[dali], **decoder)
        report["knobs"] = timed("Decoder settings", swept)
    report["advice"] = advice(report)
    return report


def _refuse_what_cannot_run(like: JigsawLoader, how: Comparison) -> None:
    if like.device.type == "cuda" and driver.is_exclusive(like.device.index):
        raise InputError(
            f"{like.device} is in exclusive-process mode, and each loader is timed in a process of "
            "its own, so all would fail. Use a card in the default mode, or --device cpu."
        )
    if how.backbone and tuple(like.outputs)[:2] != ("tiles", "labels"):
        raise InputError("--train needs --outputs to begin with tiles and labels.")


def _describe(like: JigsawLoader, options: dict[str, Any], how: Comparison) -> dict[str, Any]:
    workers = how.workers[0] if len(how.workers) == 1 else how.workers or None
    return {
        "format_version": 1,
        "hardware": describe_hardware(like.device),
        "device": str(like.device),
        "samples": len(like.dataset),
        "batch_size": like.batch_size,
        "repeats": like.repeats,
        "puzzle": like.puzzle.as_dict(),
        "views": {name: _fields_set(view) for name, view in like.views.items()},
        "outputs": like.outputs,
        "permutations": len(like.permutations),
        "dtype": dtype_name(like.dtype),
        "backbone": how.backbone,
        "cache": options.get("cache"),
        "reading": like.dataset.pixel_options,
        "workers": workers if how.workers else like.num_workers,
        "dali_threads": workers if how.workers else default_workers(are_processes=False),
        "rounds": how.rounds,
        "seconds": how.seconds,
        "versions": _versions(),
        "unavailable": {},
        "parity": {},
    }


def _timed(
    report: dict[str, Any],
    how: Comparison,
    title: str,
    contenders: Mapping[tuple[str, int | None], Contender],
    turns: int = 0,
) -> dict[str, Any]:
    """A row for each loader and count of workers."""
    turns, is_sweep = turns or how.rounds, len(how.workers) > 1
    keys = {f"{name}, workers={n}" if is_sweep else name: (name, n) for name, n in contenders}

    def say(name: str, timing: Timing) -> None:
        figure = timing.error or f"first batch in {timing.first_batch_s:.2f} s"
        if timing.rates and not timing.error:
            figure = f"{timing.rates[-1]:,.0f} images/s in turn {len(timing.rates)} of {turns}"
        how.say(f"{title}, {name}: {figure}")

    timings = race(
        {name: contenders[key] for name, key in keys.items()},
        rounds=turns,
        seconds=how.seconds * how.rounds / turns,
        imports=functools.partial(_import_everything, how.against and how.against[0]),
        on_turn=say,
    )
    rows = {}
    for name, (loader, workers) in keys.items():
        is_users = contenders[loader, workers].is_users
        row = rows[name] = timings[name].summary(1 if is_users else report["repeats"])
        row |= {"loader": loader, "workers": workers, "is_yours": is_users}
        row["tiler"] = _TILERS.get(loader)
        if "error" not in row:
            row["minutes_an_epoch"] = report["samples"] / row["images_per_s"] / 60
    return rows


def _import_everything(against: str | None) -> None:
    """In each contender's process, so that none is charged for imports, in time or in memory."""
    importlib.import_module("torchvision")
    if why_no_dali() is None:
        importlib.import_module("..pipeline.tiler_choice", __package__)
    if against:
        load_function(against)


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


def _versions() -> dict[str, str]:
    versions = {"dali_jigsaw": __version__, "Python": platform.python_version()}
    if why_no_dali() is None:
        versions["DALI"] = importlib.import_module("nvidia.dali").__version__
    return versions | {
        name: importlib.metadata.version(name)
        for name in ("torch", "torchvision", "Pillow", "NumPy")
    }
