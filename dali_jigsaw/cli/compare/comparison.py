"""DALI against the DataLoader, on one data set."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from ..._system.machine import describe_hardware
from ...backends import GET_DALI, DecoderOptions, why_no_dali
from ...errors import OperatorError
from ...loader import JigsawLoader
from .contenders import loader_contender
from .parity import measure_parity
from .timing import race

TORCH = "torch DataLoader"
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
) -> dict[str, Any]:
    """Time and check each loader. `knobs` lists values of DecoderOptions to try in combination."""
    options = {**options, "world_size": 1}
    sample_loader = JigsawLoader(source, **options, backend="torch")
    report: dict[str, Any] = {
        "format_version": 1,
        "hardware": describe_hardware(sample_loader.device),
        "device": str(sample_loader.device),
        "samples": len(sample_loader.dataset),
        "batch_size": sample_loader.batch_size,
        "repeats": sample_loader.repeats,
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

    def timed(chosen: Mapping[str, dict[str, Any]], train: bool = False) -> dict[str, Any]:
        contenders = {
            name: loader_contender(source, train=train, **o) for name, o in chosen.items()
        }
        timings = race(contenders, rounds=rounds, seconds=seconds)
        return {name: timing.summary(sample_loader.repeats) for name, timing in timings.items()}

    report["loading"] = timed(loaders)
    if train:
        report["training"] = timed(loaders, train=True)
    if knobs and (best := next(iter(loaders))) != TORCH:
        settings = [
            dict(zip(knobs, values, strict=True)) for values in itertools.product(*knobs.values())
        ]
        report["knobs"] = timed(
            {
                " ".join(f"{k}={v}" for k, v in s.items()): {
                    **loaders[best],
                    "decoder": DecoderOptions(**s),
                }
                for s in settings
            }
        )
    report["advice"] = advice(report)
    return report


def advice(report: Mapping[str, Any]) -> str:
    """One sentence on which loader to use."""
    speeds = {
        name: row["images_per_s"]
        for name, row in report["loading"].items()
        if "error" not in row and report["parity"][name]["holds"]
    }
    if not speeds:
        return "No loader both ran and gave the right puzzles here; see `dali-jigsaw doctor`."
    best = max(speeds, key=lambda name: speeds[name])
    flags = " ".join(
        f"--{key.replace('backend', 'loader')} {value}" for key, value in _LOADERS[best].items()
    )
    if len(speeds) == 1:
        return f"Use {best} ({flags}): it is the only one that works here."
    other = (
        TORCH
        if best != TORCH and TORCH in speeds
        else max(set(speeds) - {best}, key=lambda name: speeds[name])
    )
    gain = speeds[best] / speeds[other]
    sentence = f"Use {best} ({flags}): here it loads {gain:.1f}× as fast as {other}"
    waits = [row.get("data_wait", 1) for row in report.get("training", {}).values()]
    if waits and max(waits) < 0.02:
        return f"{sentence}, though training waits for none of them."
    return f"{sentence}."


def _obstacle(sample_loader: JigsawLoader, choice: dict[str, str]) -> str | None:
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
