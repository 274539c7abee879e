"""A comparison's figures as advice, as text for the terminal, and as Markdown."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from typing import Any

from .._system.terminal import printable, table
from .chart import times
from .parity import Parity

TORCH, USUAL = "torch DataLoader", "torchvision, tile by tile"

Report = Mapping[str, Any]

_SECTIONS = {"loading": "Loading", "training": "Training", "knobs": "Decoder settings"}
_DELIVERS = "What a batch holds"
_PARITY = "Parity with the reference (Pillow and torch on the CPU), in grey levels"


def advice(report: Report, flags: Mapping[str, str]) -> str:
    """Which loader to use, and what that gains over what the user would otherwise run."""
    speeds = {
        name: row["puzzles_per_s"]
        for name, row in _timed(report["loading"]).items()
        if report["parity"][name]["holds"]
    }
    if not speeds:
        return "No loader both ran and gave the right puzzles here; see `dali-jigsaw doctor`."
    best = max(speeds, key=lambda name: speeds[name])
    others = {name: row["puzzles_per_s"] for name, row in _timed(report["baselines"]).items()}
    if best != TORCH and TORCH in speeds:
        others["our torch backend"] = speeds[TORCH]
    gains = [
        f"{times(speeds[best] / speed)} as fast as {name}{_if_unequal(report, name)}"
        for name, speed in others.items()
    ]
    if not gains:
        return f"Use {best} ({flags[best]}): it is the quickest that works here."
    choose = "Of ours, use" if max(others.values()) > speeds[best] else "Use"
    where = "from a warm cache" if report["cache"] else "here"
    sentence = f"{choose} {best} ({flags[best]}): {where} it loads {'; '.join(gains)}"
    waits = [row.get("data_wait", 1) for row in report.get("training", {}).values()]
    if waits and max(waits) < 0.02:
        return f"{sentence}, though training waits for none of ours."
    return f"{sentence}."


def all_loaders(report: Report) -> dict[str, Any]:
    """What the user would otherwise run comes first."""
    rows = dict(report["baselines"])
    for name, row in report["loading"].items():
        if report["cache"]:
            rows[f"{_label(name)}, first epoch"] = report["first_epoch"][name]
        rows[f"{_label(name)}, later epochs" if report["cache"] else _label(name)] = row
    return rows


def unequal_work(report: Report) -> list[str]:
    """The baselines whose batches are not like ours, leaving aside how many rows they have."""

    def kinds(row: Mapping[str, Any]) -> list[str]:
        return sorted(re.sub(r"\[\d+", "[", each) for each in row["delivers"])

    ours = list(map(kinds, _timed(report["loading"]).values()))
    return [name for name, row in _timed(report["baselines"]).items() if kinds(row) not in ours]


def _if_unequal(report: Report, name: str) -> str:
    warning = " (WARNING: that delivers other shapes or dtypes, so the work is not equal)"
    return warning if name in unequal_work(report) else ""


def conditions(report: Report) -> dict[str, str]:
    puzzle = _as_text(report["puzzle"])
    reading = "".join(f", {name}={value!r}" for name, value in report["reading"].items())
    threads = report["dali_threads"]
    return {
        "Data": f"{report['data']}, {report['samples']:,} images{reading}",
        "Puzzle": f"{puzzle}; {report['permutations']} permutations, {report['dtype']}",
        **{f"View {name}": _as_text(fields) for name, fields in report["views"].items()},
        "Loading": f"batch size {report['batch_size']}, {report['workers']} workers"
        + f" ({threads} threads for DALI)" * (threads != report["workers"])
        + f", repeats={report['repeats']}" * (report["repeats"] > 1)
        + (f", ours with cache={report['cache']!r}" if report["cache"] else ""),
        "Hardware": f"{report['hardware']}; batches on {report['device']}",
        "Versions": ", ".join(f"{name} {version}" for name, version in report["versions"].items()),
        "Timing": f"the mean of {report['rounds']} turns of at least {report['seconds']:g} s each",
    }


def as_text(report: Report) -> str:
    lines = [f"{printable(name):<9} {printable(text)}" for name, text in conditions(report).items()]
    for rows, failures in _tables(report):
        lines += ["", table([[printable(cell) for cell in row] for row in rows])]
        lines += map(printable, failures)
    lines += ["", _DELIVERS, *(f"  {printable(line)}" for line in _delivery_lines(report))]
    lines += ["", _PARITY, *(f"  {printable(line)}" for line in _parity_lines(report))]
    return "\n".join([*lines, "", printable(report["advice"])])


def as_markdown(report: Report) -> str:
    lines = ["### Loader comparison", "", _escaped(report["advice"])]
    for (heading, *rows), failures in _tables(report):
        rule = ["---"] + ["---:"] * (len(heading) - 1)
        cells = [heading, rule, *([_escaped(name), *rest] for name, *rest in rows)]
        lines += ["", *(f"| {' | '.join(row)} |" for row in cells)]
        lines += [line for failure in failures for line in ("", _escaped(failure))]
    lines += [
        "",
        *(f"- **{_escaped(name)}:** {_escaped(text)}" for name, text in conditions(report).items()),
    ]
    for title, items in ((_DELIVERS, _delivery_lines(report)), (_PARITY, _parity_lines(report))):
        lines += ["", f"{title}:", "", *(f"- {_escaped(line)}" for line in items)]
    return "\n".join([*lines, ""])


def _as_text(fields: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in fields.items())


def _label(name: str) -> str:
    return f"{name} (our backend)" if name == TORCH else name


def _timed(rows: Mapping[str, Any]) -> dict[str, Any]:
    return {name: row for name, row in rows.items() if "error" not in row}


def _tables(report: Report) -> list[tuple[list[list[str]], list[str]]]:
    """For each section: its heading and rows, and a line for each loader that failed."""
    tables = []
    for key, heading in _SECTIONS.items():
        if key not in report:
            continue
        rows = (
            all_loaders(report)
            if key == "loading"
            else {_label(n): r for n, r in report[key].items()}
        )
        timed = _timed(rows)
        columns = {
            "puzzles/s": "{puzzles_per_s:,.0f}",
            "images/s": "{images_per_s:,.0f}",
            "range": "{low:,.0f}-{high:,.0f}",
            "minutes/epoch": "{minutes}",
            "CPU ms/image": "{cpu_ms_per_image:.2f}",
            "first batch": "{first_batch_s:.2f} s",
            "peak memory": "{peak_memory_mb:,.0f} MB",
        }
        if timed and all(row["peak_gpu_memory_mb"] is not None for row in timed.values()):
            columns["GPU memory"] = "{peak_gpu_memory_mb:,.0f} MB"
        if key == "training":
            columns["data wait"] = "{data_wait:.1%}"
        lines = [[heading, *columns]]
        for name, row in timed.items():
            rounds, minutes = row["images_per_s_rounds"], row["minutes_an_epoch"]
            more = {"low": min(rounds), "high": max(rounds)}
            more["minutes"] = f"{minutes:,.0f}" if minutes >= 100 else f"{minutes:.3g}"
            lines.append([name, *(cell.format(**row, **more) for cell in columns.values())])
        failures = [
            f"{name} FAILED: {row['error']}" for name, row in rows.items() if "error" in row
        ]
        tables.append((lines, failures))
    return tables


def _delivery_lines(report: Report) -> list[str]:
    lines = []
    for name, row in _timed({**report["baselines"], **report["loading"]}).items():
        runs = [(shape, len(list(run))) for shape, run in itertools.groupby(row["delivers"])]
        shapes = ", ".join(f"{count} of {shape}" if count > 1 else shape for shape, count in runs)
        lines.append(f"{_label(name)}: {f'`{shapes}`' if shapes else 'no tensor or array'}")
    return lines


def _parity_lines(report: Report) -> list[str]:
    return [
        *(
            f"{'ok' if parity['holds'] else 'FAILED'}  {_label(name)}: {Parity(**parity)}"
            for name, parity in report["parity"].items()
        ),
        *(f"not run  {name}: {reason}" for name, reason in report["unavailable"].items()),
    ]


def _escaped(text: str) -> str:
    """A path or a message stays text. GitHub would also make links of @name, #1 and URLs, which
    only a code span prevents. A message's own code spans are kept."""

    def as_code(found: re.Match[str]) -> str:
        word = found[1] or found[0]
        fence = "`" * (1 + max(map(len, re.findall("`+", word)), default=0))
        pad = " " * (len(fence) > 1)
        return f"{fence}{pad}{word}{pad}{fence}".replace("|", "\\|")

    markup = r"[\\`*_\[\]<>|#&~$!]|@\w|://|www\."
    return re.sub(rf"`([^`]+)`(?=[.,;)]?(?: |$))|\S*(?:{markup})\S*", as_code, printable(text))
