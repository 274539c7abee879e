"""Compressed shards against the usual Dataset, and what packing gains."""

from __future__ import annotations

import contextlib
import gzip
import io
import itertools
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.utils.data import DataLoader, Dataset

from dali_jigsaw import open_source
from dali_jigsaw.comparison.contenders import endless
from dali_jigsaw.comparison.timing import Batches, Contender, Taken, ratio
from dali_jigsaw.preparation.options import PackOptions
from dali_jigsaw.preparation.pack import pack
from dali_jigsaw.reading.fetcher import Fetcher
from dali_jigsaw.reading.shard_window import ShardWindow
from dali_jigsaw.schedule import Job, WindowedSchedule
from dali_jigsaw.schedule.dealing import Dealing

from .bench import BATCH, THREADS, Bench, ours, rate
from .report import markdown

_SHARDS, _EACH, _SIDE = 24, 2000, 64


class OneShardOpen(Dataset[torch.Tensor]):
    """Keeps the last shard that it read. It must be read in order: shuffled, it inflates a shard
    for nearly every sample."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths, self.number, self.images = paths, -1, torch.empty(0)

    def __len__(self) -> int:
        return len(self.paths) * _EACH

    def __getitem__(self, index: int) -> torch.Tensor:
        number, row = divmod(index, _EACH)
        if number != self.number:
            content = gzip.decompress(self.paths[number].read_bytes())
            self.number, self.images = number, torch.load(io.BytesIO(content), weights_only=True)
        return self.images[row]


def compressed(bench: Bench) -> str:
    folder = write_shards(bench)
    paths = sorted(folder.iterdir())
    # A turn must cover whole windows, or it would time only what was inflated during the pause.
    window = 4 * _EACH // BATCH
    timings = bench.race(
        {
            "a Dataset with one shard open, in order, 0 workers": Contender(
                partial(_dataset_batches, paths, 0), 0, window
            ),
            "the same, 2 workers": Contender(partial(_dataset_batches, paths, 2), 0, window),
            "our shard window, shuffled, 1 thread": Contender(
                partial(_window_batches, folder, 1), window, window
            ),
            "our shard window, shuffled, 2 threads": Contender(
                partial(_window_batches, folder, 2), window, window
            ),
            "the whole loader (DALI), making puzzles too": ours(folder),
        }
    )
    one, two = list(timings.values())[2:4]
    rows = [[name, rate(t), f"{t.peak_memory / 1e6:,.0f}"] for name, t in timings.items()]
    table = markdown(["", "samples/s", "memory, MB"], rows)
    alone = bench.race(
        {str(n): Contender(partial(_opened_shards, folder, n), n, n) for n in (1, 2)}
    )
    return (
        f"{table}\n\nTwo threads inflate and load shards {ratio(alone['2'], alone['1']):.2f}× as "
        "fast as one.\nWith the caller taking the samples on the same two cores, as "
        f"in the table, the gain is {ratio(two, one):.2f}×."
    )


def packs(bench: Bench) -> str:
    sources = {"the folder": bench.data}
    for name, options in {
        "`pack`": PackOptions(),
        "`pack --resize 256`": PackOptions(resize=256),
        "`pack --resize 256 --format png`": PackOptions(resize=256, format="png"),
    }.items():
        sources[name] = bench.scratch / f"pack{len(sources)}"
        pack(open_source(bench.data), sources[name], options, "raise", THREADS)
    timings = bench.race(
        {
            f"{name} {backend}": ours(path, backend)
            for name, path in sources.items()
            for backend in ("dali", "torch")
        }
    )
    rows = [
        [
            name,
            f"{sum(file.stat().st_size for file in path.rglob('*')) / 1e6:,.0f}",
            *(
                f"{rate(timings[f'{name} {backend}'])} "
                f"({ratio(timings[f'{name} {backend}'], timings[f'the folder {backend}']):.2f}×)"
                for backend in ("dali", "torch")
            ),
        ]
        for name, path in sources.items()
    ]
    return markdown(["", "size, MB", "DALI, images/s", "torch, images/s"], rows)


def write_shards(bench: Bench) -> Path:
    folder = bench.scratch / "compressed"
    folder.mkdir()
    small = [ImageOps.fit(Image.open(path).convert("RGB"), (_SIDE, _SIDE)) for path in bench.paths]
    images = np.stack([np.asarray(small[row % len(small)]) for row in range(_EACH)])
    file = io.BytesIO()
    torch.save(torch.from_numpy(images), file)
    content = gzip.compress(file.getvalue(), 6)
    for number in range(_SHARDS):
        (folder / f"{number:03d}.pt.gz").write_bytes(content)
    return folder


def _dataset_batches(paths: list[Path], workers: int) -> Batches:
    loader = DataLoader(
        OneShardOpen(paths), BATCH, num_workers=workers, persistent_workers=workers > 0
    )
    return endless((batch,) for _ in itertools.count() for batch in loader)


def _opened_shards(folder: Path, threads: int) -> Batches:
    with contextlib.closing(ShardWindow(open_source(folder), threads)) as window:
        for first in itertools.count():
            shards = tuple((first + step) % _SHARDS for step in range(threads + 1))
            window.request(Job(0, 0, 0, False, np.arange(0), shards)).shards[shards[0]].result()
            yield Taken(_EACH)


def _window_batches(folder: Path, threads: int) -> Batches:
    source, bounds = open_source(folder), np.arange(_SHARDS + 1) * _EACH
    dealing = Dealing(len(source), BATCH, 0, 1, False)
    fetcher = Fetcher(source)
    with contextlib.closing(ShardWindow(source, threads)) as window:
        for job in WindowedSchedule(dealing, 0, True, False, bounds, 4).jobs(0, 0):
            request = window.request(job)
            yield Taken(len([fetcher.fetch(request, row) for row in range(len(job.indices))]))
