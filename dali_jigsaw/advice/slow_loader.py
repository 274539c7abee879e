"""What would help a run that waits for its data, from `loader.stats()`."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from ..loader.flags import LoaderFlags
from ..loader.loader import JigsawLoader
from ..loader.placement import default_workers
from ..pipeline import why_no_dali
from ..pipeline.options import BATCHES_BEING_READ
from .small_images import Size

_STAGES = {
    "read": "reading",
    "workers": "your dataset's code",
    "pillow": "Pillow's decoding and resizing",
    "dali": "DALI's pipeline",
    "cut": "cutting tiles",
    "finish": "finishing batches on the training thread",
}


def slow_loader_advice(
    loader: JigsawLoader,
    flags: LoaderFlags,
    stats: Mapping[str, Any],
    sizes: Sequence[Size],
    is_first_pass: bool,
) -> str:
    """`sizes` are those of a few of the images. A cache is filled in a process's first pass."""
    source, resize, routes = loader.dataset, loader.puzzle.resize, stats["samples"]
    stage = max(_STAGES, key=lambda name: stats["seconds"][name] / _side_by_side(loader, name))
    at_hand = routes["cache"] + (0 if stage == "read" else routes["array"])
    loads_images = at_hand < 0.9 * sum(routes.values())
    may_cache = loads_images and not flags.cache and None not in source.probe()
    is_in_files = not source.user_objects
    least = 2 * resize if isinstance(resize, int) else math.inf
    large = [size for size in sizes if size.is_jpeg and size.short_side >= least]
    is_large = loads_images and 2 * len(large) > len(sizes)
    has_idle_cores = loader.num_workers < default_workers(loader.backend == "torch")
    drafts = all(part.options.draft for part in source.parts)
    remedies = {
        "--loader dali": loader.backend == flags.backend == "torch" and not why_no_dali(),
        "the native tiler (see `dali-jigsaw doctor`)": loader.tiler == "python",
        "more --workers": has_idle_cores or stage == "workers",
        "--cache memory": may_cache and sys.platform == "linux",
        "--cache disk": may_cache and is_in_files,
        "a larger --cache-bytes": flags.cache and loads_images and not is_first_pass,
        "--draft": is_large and stage != "read" and not drafts,
        f"`dali-jigsaw pack --resize {resize}`": is_large and is_in_files,
        "a quicker disk for the data or the cache": stage == "read",
        f"--repeats {2 * loader.repeats} (more puzzles from each image)": loads_images,
    }
    tries = ", ".join(remedy for remedy, helps in remedies.items() if helps) or "more cores"
    filling = " The cache is still filling." if flags.cache and is_first_pass else ""
    return f"Its slowest stage is {_STAGES[stage]}.{filling if loads_images else ''} Try {tries}."


def _side_by_side(loader: JigsawLoader, stage: str) -> int:
    """How many batches a stage works on at once. Its seconds are summed over those."""
    if stage in ("dali", "finish"):
        return 1
    if loader.backend == "dali" and stage != "workers":
        return BATCHES_BEING_READ
    return max(1, loader.num_workers)
