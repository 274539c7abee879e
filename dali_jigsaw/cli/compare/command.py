"""Compare DALI with a torch DataLoader on your own data: speed, memory and parity.

Exits with 1 where a loader fails, or does not give the reference's puzzles. A cache is timed once
it is warm.
"""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._system.options import flagged
from ..._system.storage import refuse_inside
from ..._system.urls import shown
from ...backends import DecoderOptions
from ...loader.options import from_flags
from ...permutations import permutations_from_flag
from ...puzzle.overrides import overridden
from ...puzzle.tiler import DTYPES
from ..flags import (
    DATA_HELP,
    add_loader_flags,
    add_puzzle_flags,
    add_source_flags,
    data_or_scenes,
    given_puzzle,
    positive,
)
from ..output import printable, table, write_json
from .chart import draw_chart
from .comparison import compare
from .parity import Parity

_LOADER_FLAGS = ("workers", "device", "cache", "on_error", "repeats")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", nargs="?", metavar="DATA", help=f"{DATA_HELP}; by default synthetic scenes")
    add(
        "--out",
        type=Path,
        default=Path("reports"),
        metavar="DIR",
        help="for compare.json and compare.png (default reports)",
    )
    add("--batch-size", type=positive, default=64, metavar="N", help="(default 64)")
    add("--dtype", choices=DTYPES, default="float32", help="(default float32)")
    add_loader_flags(parser, _LOADER_FLAGS)
    add("--rounds", type=positive, default=5, metavar="N", help="turns for each loader (default 5)")
    add(
        "--seconds", type=float, default=1.5, metavar="X", help="the length of a turn (default 1.5)"
    )
    add("--train", action="store_true", help="also time each loader with the CFN training")
    sweep = parser.add_argument_group(
        "DALI's knobs; every combination of the values given is timed"
    )
    add_loader_flags(sweep, flagged(DecoderOptions), nargs="+")
    add_source_flags(parser)
    add_puzzle_flags(parser)


def run(options: argparse.Namespace) -> int:
    if not 0 < options.seconds < 3600:
        raise ValueError(f"--seconds {options.seconds} must lie between 0 and 3600.")
    knobs = {name: values for name in flagged(DecoderOptions) if (values := getattr(options, name))}
    for name, values in knobs.items():
        for value in values:
            DecoderOptions(**{name: value})
    puzzle = overridden({}, given_puzzle(options))
    loader_options = {
        "batch_size": options.batch_size,
        **from_flags({name: getattr(options, name) for name in _LOADER_FLAGS}),
        "dtype": DTYPES[options.dtype],
        "puzzle": puzzle,
        "permutations": permutations_from_flag(
            options.permutations, puzzle.grid, puzzle.unshuffled > 0
        ),
    }
    with data_or_scenes(options, 256, (500, 375)) as source:
        refuse_inside(options.out, source.folders)
        options.out.mkdir(parents=True, exist_ok=True)
        what = f"{len(source):,} {'images' if options.data else 'synthetic scenes'}"
        print(f"Comparing the loaders on {what}, at batch size {options.batch_size}.", flush=True)
        report = compare(
            source,
            loader_options,
            rounds=options.rounds,
            seconds=options.seconds,
            train=options.train,
            knobs=knobs,
        )

    report["data"] = shown(options.data or "synthetic")
    write_json(options.out / "compare.json", report)
    title = f"{what}, batch size {options.batch_size}\n{report['hardware']}"
    draw_chart(report["loading"], title, options.out / "compare.png")
    _print(report)
    print(f"The figures and the chart are in {options.out}/compare.json and compare.png.")
    ran = all("error" not in row for row in report["loading"].values())
    return 0 if ran and all(parity["holds"] for parity in report["parity"].values()) else 1


def _print(report: Mapping[str, Any]) -> None:
    print(f"On {report['hardware']}.")
    for key, heading in (("loading", "Loading"), ("training", "Training"), ("knobs", "Knobs")):
        if key in report:
            print(f"\n{_timing_table(heading, report[key], key == 'training')}")
    print("\nParity with the reference (Pillow and torch on the CPU), in grey levels")
    for name, parity in report["parity"].items():
        print(f"  {'ok' if parity['holds'] else 'FAILED'}  {name}: {Parity(**parity)}")
    for name, reason in report["unavailable"].items():
        print(f"  not run  {name}: {printable(reason)}")
    print(f"\n{report['advice']}")


def _timing_table(heading: str, rows: Mapping[str, Any], with_wait: bool) -> str:
    timed = {name: row for name, row in rows.items() if "error" not in row}
    columns = {
        "puzzles/s": "{puzzles_per_s:,.0f}",
        "images/s": "{images_per_s:,.0f}",
        "range": "{low:,.0f}-{high:,.0f}",
        "CPU ms/image": "{cpu_ms_per_image:.2f}",
        "first batch": "{first_batch_s:.2f} s",
        "peak memory": "{peak_memory_mb:,.0f} MB",
    }
    if any(row["peak_gpu_memory_mb"] is not None for row in timed.values()):
        columns["GPU memory"] = "{peak_gpu_memory_mb:,.0f} MB"
    if with_wait:
        columns["data wait"] = "{data_wait:.1%}"
    lines = [[heading, *columns]]
    for name, row in timed.items():
        spread = {"low": min(row["images_per_s_rounds"]), "high": max(row["images_per_s_rounds"])}
        lines.append([name, *(cell.format(**row, **spread) for cell in columns.values())])
    failures = [
        f"{name} FAILED: {printable(row['error'])}" for name, row in rows.items() if "error" in row
    ]
    return "\n".join([table(lines), *failures])
