"""Compare our loaders with torchvision's and with your own, on your data: speed, memory, parity.

Exits with 1 where one of ours or yours fails, or ours does not give the reference's puzzles. With
--cache, the first epoch and later ones are timed apart.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from ..comparison.against import load_function
from ..comparison.chart import draw_chart
from ..display.terminal import printable
from ..errors import InputError, whole_number
from ..loader.flags import LoaderFlags
from ..model.names import backbone_name
from ..options import arguments_for, flagged
from ..permutations import permutations_from_flag
from ..pipeline.options import DecoderOptions
from ..storage.writing import write_atomically
from ..training.data_paths import DATA_OR_SCENES, data_name
from ..training.settings import puzzle_of
from .flags import (
    add_data_argument,
    add_flags,
    add_puzzle_flags,
    add_source_flags,
    add_views_flag,
    data_or_scenes,
    given_flags,
    given_settings,
    positive,
)
from .output import write_json

_LOADER_FLAGS = ("tiler", "device", "cache", "cache_dir", "cache_bytes", "on_error", "repeats")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_data_argument(parser, DATA_OR_SCENES, "*")
    add(
        "--out",
        type=Path,
        default=Path("reports"),
        metavar="DIR",
        help="for compare.md, compare.png and compare.json (default reports)",
    )
    add(
        "--against",
        metavar="FILE.py:FUNCTION",
        help="also time your own loader: FUNCTION(data, batch_size, num_workers) returns an "
        "iterable of batches; module:function works too",
    )
    add("--batch-size", type=positive, default=64, metavar="N", help="(default 64)")
    add(
        "--dtype",
        choices=("float32", "float16", "bfloat16"),
        default="float32",
        help="(default float32)",
    )
    add_flags(parser, _LOADER_FLAGS)
    text = "threads or workers for each loader; with several, each is timed (default: the cores)"
    add("--workers", type=int, nargs="+", default=[], dest="counts", metavar="N", help=text)
    text = "what a batch holds, such as mosaic labels (default: tiles, labels and each view)"
    add("--outputs", nargs="+", metavar="NAME", help=text)
    add("--rounds", type=positive, default=5, metavar="N", help="turns for each loader (default 5)")
    add("--seconds", type=float, default=2, metavar="X", help="the length of a turn (default 2)")
    add("--train", action="store_true", help="also time each loader with the CFN training")
    add_flags(parser, ["backbone"])
    sweep = parser.add_argument_group(
        "DALI's decoder settings; every combination of the values given is timed"
    )
    add_flags(sweep, flagged(DecoderOptions), nargs="+")
    add_source_flags(parser)
    add_puzzle_flags(parser)
    add_views_flag(parser)


def run(options: argparse.Namespace) -> int:
    from ..comparison.comparison import Comparison, compare
    from ..comparison.report import (
        USUAL,
        all_loaders,
        as_markdown,
        as_text,
        conditions,
        unequal_work,
    )
    from ..loader.options import check_views
    from ..sources.read_only import refuse_outputs

    if not 0 < options.seconds < 3600:
        raise InputError(f"--seconds {options.seconds} must lie between 0 and 3600.")
    knobs = given_flags(options, flagged(DecoderOptions))
    for name, values in knobs.items():
        for value in values:
            DecoderOptions(**{name: value})
    counts = [whole_number("--workers", count, 0) for count in dict.fromkeys(options.counts)]
    backbone = backbone_name("--backbone", getattr(options, "backbone", "alexnet"))
    if "backbone" in options and not options.train:
        raise InputError("--backbone is the network of --train; pass both.")
    if options.against:
        load_function(options.against)
    puzzle = puzzle_of(given := given_settings(options))
    loader_options = {
        "batch_size": options.batch_size,
        **arguments_for(LoaderFlags, given),
        "dtype": options.dtype,
        "puzzle": puzzle,
        "outputs": options.outputs,
        "views": check_views("views", options.views),
        "permutations": permutations_from_flag(given.get("permutations"), puzzle),
    }
    with data_or_scenes(options, 256, (500, 375)) as source:
        refuse_outputs(source, *(options.out / f"compare.{end}" for end in ("md", "png", "json")))
        options.out.mkdir(parents=True, exist_ok=True)
        what = f"{len(source):,} {'images' if options.data else 'synthetic scenes'}"
        print(f"Comparing the loaders on {what}, at batch size {options.batch_size}.", flush=True)
        data = options.data or source.scan_report().folders[0]
        how = Comparison(
            rounds=options.rounds,
            seconds=options.seconds,
            workers=counts,
            backbone=backbone if options.train else None,
            knobs=knobs,
            against=options.against and (options.against, data),
            say=lambda line: print(f"  {printable(line)}", flush=True),
        )
        report = compare(source, loader_options, how)

    report["data"] = data_name(options.data or "synthetic")
    write_json(options.out / "compare.json", report)
    with write_atomically(options.out / "compare.md") as file:
        file.write(as_markdown(report).encode())
    caption = [printable(f"{name}: {text}") for name, text in conditions(report).items()]
    unit = "puzzles" if report["repeats"] > 1 else "images"
    rows = {printable(name): row for name, row in all_loaders(report).items()}
    unequal = list(map(printable, unequal_work(report)))
    draw_chart(rows, f"Loading {what}", options.out / "compare.png", caption, unit, unequal)
    print(f"\n{as_text(report)}")
    written = ", ".join(sorted(path.name for path in options.out.glob("compare.*")))
    print(f"The report is in {printable(str(options.out))}: {written}.")
    ran = all("error" not in row for row in rows.values() if row["loader"] != USUAL)
    return 0 if ran and all(parity["holds"] for parity in report["parity"].values()) else 1
