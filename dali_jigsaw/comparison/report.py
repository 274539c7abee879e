"""A comparison's figures as advice, as text for the terminal, and as Markdown."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping
from typing import Any

from ..display.terminal import printable, table
from .chart import times
from .parity import Parity

TORCH, USUAL = "torch DataLoader", "torchvision, tile by tile"

Report = Mapping[str, Any]

_LEAST_GAIN = 1.05  # less than this is a machine's noise
_SECTIONS = {"loading": "Loading", "training": "Training", "knobs": "Decoder settings"}
_DELIVERS = "What a batch holds"
_PARITY = "Parity with the reference (Pillow and torch on the CPU), in grey levels"


def advice(report: Report) -> str:
    """Whether training gets faster, which loader to use, and what that gains in loading."""
    sound = [name for name, parity in report["parity"].items() if parity["holds"]]
    ours = _best_of_each(report["loading"], sound)
    if not ours:
        return "No loader both ran and gave the right puzzles here; see `dali-jigsaw doctor`."
    best = max(ours.values(), key=_speed)
    others = _best_of_each(report["baselines"])
    if best["loader"] != TORCH and TORCH in ours:
        others["our torch backend"] = ours[TORCH]
    gains = [
        f"{times(_speed(best) / _speed(row))} as fast as {name}{_if_unequal(report, name)}"
        for name, row in others.items()
    ]
    flags = "--loader torch" if best["loader"] == TORCH else "--loader dali"
    flags += " --tiler python" if "python" in best["loader"] else ""
    if isinstance(report["workers"], list):
        flags += f" --workers {best['workers']}"
        gains[-1:] = [f"{gain}, each at its best number of workers" for gain in gains[-1:]]
    choose = "Of ours, use" if any(_speed(r) > _speed(best) for r in others.values()) else "Use"
    where = "from a warm cache" if report["cache"] else "here"
    loads = f"{where} it loads {'; '.join(gains)}" if gains else "nothing else works here"
    verdict = f"{choose} {best['loader']} ({flags}): {loads}."
    if knobs := _timed(report.get("knobs", {})):
        verdict += f" The best decoder settings are {max(knobs, key=lambda k: _speed(knobs[k]))}."
    if "training" not in report:
        return f"{verdict} --train tells whether training gets faster."
    return f"{_training_verdict(report['training'], sound)} {verdict}"


def _training_verdict(rows: Mapping[str, Any], sound: list[str]) -> str:
    """Against the user's own loader, or else the usual one."""
    best = _best_of_each(rows)
    ours = [row for name, row in best.items() if name in sound]
    theirs = [row for name, row in best.items() if name == USUAL or row.get("is_yours")]
    if not (ours and theirs):
        return "Training could not be compared."
    new, old = max(ours, key=_speed), theirs[0]
    gain = _speed(new) / _speed(old)
    is_faster = gain > max(_LEAST_GAIN, max(old["images_per_s_rounds"]) / old["images_per_s"])
    rows_a_step = [row["puzzles_per_s"] / row["images_per_s"] for row in (new, old)]
    has_same_rows = math.isclose(*rows_a_step)
    unequal = "" if has_same_rows else " That counts puzzles, and only ours has repeats."
    return (
        f"Training gets {'faster' if is_faster else 'no faster'}: with {new['loader']} it runs "
        f"{gain:.2f}× as fast as with {old['loader']}, which keeps it waiting "
        f"{old['data_wait']:.0%} of the time.{unequal}"
    )


def _speed(row: Mapping[str, Any]) -> float:
    return row["puzzles_per_s"]


def _best_of_each(rows: Mapping[str, Any], among: list[str] | None = None) -> dict[str, Any]:
    """Each loader's quickest row, over the counts of workers."""
    best: dict[str, Any] = {}
    for row in _timed(rows).values():
        if among is None or row["loader"] in among:
            best[row["loader"]] = max(row, best.get(row["loader"], row), key=_speed)
    return best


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
    unequal = {report["baselines"][row]["loader"] for row in unequal_work(report)}
    return warning if name in unequal else ""


def conditions(report: Report) -> dict[str, str]:
    puzzle = _as_text(report["puzzle"])
    reading = f", {_as_text(report['reading'])}" if report["reading"] else ""
    threads, workers = report["dali_threads"], str(report["workers"]).strip("[]")
    workers = workers.replace(",", " or")
    return {
        "Data": f"{report['data']}, {report['samples']:,} images{reading}",
        "Puzzle": f"{puzzle}; {report['permutations']} permutations, {report['dtype']}",
        "Outputs": ", ".join(report["outputs"]),
        **({"Network": f"the CFN with {report['backbone']}"} if report["backbone"] else {}),
        **{f"View {name}": _as_text(fields) for name, fields in report["views"].items()},
        "Loading": f"batch size {report['batch_size']}, {workers} workers"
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
    for title, items in _lists(report).items():
        lines += ["", title, *(f"  {printable(line).replace('`', '')}" for line in items)]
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
    for title, items in _lists(report).items():
        lines += ["", f"{title}:", "", *(f"- {_escaped(line)}" for line in items)]
    return "\n".join([*lines, ""])


def _as_text(fields: Mapping[str, Any]) -> str:
    """With round brackets, since square ones are Markdown's."""
    text = ", ".join(f"{name}={value!r}" for name, value in fields.items())
    return text.replace("[", "(").replace("]", ")")


def _lists(report: Report) -> dict[str, list[str]]:
    shapes = {_DELIVERS: _delivery_lines(report)} if unequal_work(report) else {}
    return {**shapes, _PARITY: _parity_lines(report)}


def _label(name: str) -> str:
    return name.replace(TORCH, f"{TORCH} (our backend)")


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
        if report["repeats"] == 1:
            del columns["puzzles/s"]
        if key == "training":
            del columns["first batch"], columns["CPU ms/image"]
            columns["data wait"] = "{data_wait:.1%}"
        lines = [[heading, *columns]]
        for name, row in timed.items():
            rounds, minutes = row["images_per_s_rounds"], row["minutes_an_epoch"]
            more = {"low": min(rounds), "high": max(rounds)}
            more["minutes"] = f"{minutes:,.0f}" if minutes >= 100 else f"{minutes:.3g}"
            lines.append([name, *(cell.format(**row, **more) for cell in columns.values())])
        word = "could not train" if key == "training" else "FAILED"
        failures = [
            f"{name} {word}: {row['error']}" for name, row in rows.items() if "error" in row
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
    only a code span prevents. A message's own code spans are kept, and an underscore inside a word
    is no markup."""

    def as_code(found: re.Match[str]) -> str:
        word = found[1] or found[0]
        fence = "`" * (1 + max(map(len, re.findall("`+", word)), default=0))
        pad = " " * (len(fence) > 1)
        return f"{fence}{pad}{word}{pad}{fence}".replace("|", "\\|")

    markup = r"[\\`*\[\]<>|#&~$!]|(?<![^\W_])_|_(?![^\W_])|@\w|://|www\."
    return re.sub(rf"`([^`]+)`(?=[.,;:)]?(?: |$))|\S*(?:{markup})\S*", as_code, printable(text))
