"""Parquet, Hugging Face datasets, HTTP, and phone photographs, each against its plain twin."""

from __future__ import annotations

import contextlib
import dataclasses
import http.server
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dali_jigsaw import open_source
from dali_jigsaw.comparison.timing import Contender, ratio
from dali_jigsaw.preparation.options import PackOptions
from dali_jigsaw.preparation.pack import pack

from .bench import BATCH, THREADS, Bench, ours, rate
from .report import markdown

_IMAGES, _ROW_GROUP, _SHARD, _DELAY = 2048, 100, 128, 0.05
_PHONE_PHOTOGRAPHS, _PHONE_BATCH = 12, 8


def sources(bench: Bench) -> str:
    rows = []

    def add(pairs: dict[str, tuple[str, str]], contenders: dict[str, Contender]) -> None:
        timings = bench.race(contenders)
        for name, (new, plain) in pairs.items():
            pair = timings[new], timings[plain]
            rows.append([name, *map(rate, pair), f"{ratio(*pair):.2f}×"])

    folder = bench.links("photographs", _IMAGES)
    table, dataset = _as_tables(folder, bench.scratch)
    add(
        {
            f"Parquet in row groups of {_ROW_GROUP}, against a folder": ("table", "folder"),
            "a `datasets.Dataset`, against a folder": ("dataset", "folder"),
        },
        {"folder": ours(folder), "table": _by_window(table, _ROW_GROUP), "dataset": ours(dataset)},
    )
    pack(
        open_source(folder),
        tars := bench.scratch / "tars",
        PackOptions(shard_size=_SHARD),
        "raise",
        THREADS,
    )
    with _serving(tars) as url:
        name = f"tars over loopback HTTP with {1000 * _DELAY:.0f} ms a request, against on disk"
        add({name: ("http", "disk")}, {"disk": ours(tars), "http": _by_window(url, _SHARD)})
    add(
        {"JPEGs with EXIF orientation 6, against the same without it": ("turned", "upright")},
        {"upright": ours(bench.data), "turned": ours(_turned(bench))},
    )
    large = _large(bench)
    add(
        {"12-megapixel JPEGs with `draft`, against without": ("draft", "whole")},
        {
            "whole": ours(large, batch_size=_PHONE_BATCH),
            "draft": ours(open_source(large, draft=True), batch_size=_PHONE_BATCH),
        },
    )
    return markdown(["DALI, native operator", "images/s", "against", "ratio"], rows)


def _by_window(source: Any, shard: int) -> Contender:
    """A turn covers whole windows, so that it pays for as many shards as it uses."""
    return dataclasses.replace(ours(source), burst=-(-4 * shard // BATCH))


def _as_tables(folder: Path, scratch: Path) -> tuple[Path, Any]:
    import datasets

    datasets.disable_progress_bars()
    cells = [{"bytes": path.read_bytes(), "path": path.name} for path in sorted(folder.iterdir())]
    dataset = datasets.Dataset.from_dict(
        {"image": cells}, datasets.Features(image=datasets.Image())
    )
    dataset.to_parquet(scratch / "table.parquet", batch_size=_ROW_GROUP)
    dataset.save_to_disk(scratch / "dataset")
    return scratch / "table.parquet", datasets.load_from_disk(scratch / "dataset")


def _turned(bench: Bench) -> Path:
    """The same bytes, behind one more EXIF block in place of any that they had."""
    (folder := bench.scratch / "turned").mkdir()
    (exif := Image.Exif())[0x112] = 6
    block = b"\xff\xe1" + (len(exif.tobytes()) + 2).to_bytes(2, "big") + exif.tobytes()
    for number, path in enumerate(bench.paths):
        data = Path(path).read_bytes()[2:].replace(b"Exif\0\0", b"None\0\0", 1)
        (folder / f"{number}.jpg").write_bytes(b"\xff\xd8" + block + data)
    return folder


def _large(bench: Bench) -> Path:
    """Each is 16 photographs at twice their size, which gives a phone's bytes for a pixel."""
    paths, images = (
        [],
        [Image.open(path).convert("RGB").resize((1008, 756)) for path in bench.paths[:64]],
    )
    for number in range(_PHONE_PHOTOGRAPHS):
        chosen = np.random.default_rng(number).choice(len(images), (4, 4))
        sheet = np.vstack([np.hstack([images[at] for at in row]) for row in chosen])
        paths.append(str(bench.scratch / f"large{number}.jpg"))
        Image.fromarray(sheet).save(paths[-1], quality=92)
    return bench.links("large", 8 * _PHONE_PHOTOGRAPHS, paths)


class _Delayed(http.server.SimpleHTTPRequestHandler):
    def send_head(self) -> Any:
        time.sleep(_DELAY)
        return super().send_head()

    def copyfile(self, source: Any, outputfile: Any) -> None:
        with contextlib.suppress(OSError):
            self.connection.sendfile(source)

    def log_message(self, *arguments: Any) -> None:
        pass


@contextlib.contextmanager
def _serving(folder: Path) -> Iterator[str]:
    handler = partial(_Delayed, directory=str(folder))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
