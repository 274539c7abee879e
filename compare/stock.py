"""Supervised and multi-crop recipes, against the pipelines that a DALI user would write."""

from __future__ import annotations

import textwrap
from functools import partial
from typing import Any, NamedTuple

from nvidia.dali import fn, math, pipeline_def, types

from dali_jigsaw import Puzzle, View
from dali_jigsaw.comparison.timing import Batches, Contender, Taken, ratio
from dali_jigsaw.machine.resources import processor_name
from dali_jigsaw.puzzle.fields import IMAGENET_MEAN, IMAGENET_STD
from dali_jigsaw.puzzle.sizes import INTERPOLATIONS

from .bench import BATCH, THREADS, Bench, ours, rate
from .report import fill, markdown

_FILTERS = {"bilinear": types.INTERP_LINEAR, "bicubic": types.INTERP_CUBIC}
_JITTER = 0.4, 0.4, 0.2, 0.1


class _Crop(NamedTuple):
    size: int
    scale: tuple[float, float]
    blur: float
    solarize: float = 0


_DINO = [
    _Crop(224, (0.4, 1), 1),
    _Crop(224, (0.4, 1), 0.1, 0.2),
    *[_Crop(96, (0.05, 0.4), 0.5)] * 8,
]


def stock(bench: Bench) -> str:
    rows = []
    for name, is_dino in (("a random resized crop to 224", False), ("DINO's ten views", True)):
        contenders = {}
        for method in INTERPOLATIONS:
            views = our_views(is_dino, method)
            theirs = partial(stock_batches, is_dino, bench.paths, method)
            contenders[method] = ours(bench.data, views=views, outputs=tuple(views))
            contenders[f"stock {method}"] = Contender(theirs, prefetched=2)
        timings = bench.race(contenders)
        for method in INTERPOLATIONS:
            our, their = timings[method], timings[f"stock {method}"]
            rows.append([f"{name}, {method}", rate(our), rate(their), f"{ratio(our, their):.2f}×"])
    fill(bench.docs.parent / "README.md", "stock", _summary([row[3] for row in rows]))
    return markdown(["images/s", "dali_jigsaw", "stock DALI", "ratio"], rows)


def _summary(ratios: list[str]) -> str:
    crop, bicubic_crop, dino, bicubic_dino = ratios
    text = (
        f"That crop loads **{crop} as fast as [stock DALI's best pipeline]"
        f"(docs/performance.md#against-stock-dali)** for it, and DINO's ten views **{dino}**. "
        f"With bicubic resampling it is {bicubic_crop} and {bicubic_dino}. "
        f"Measured on {THREADS} cores of {processor_name()}, no GPU."
    )
    return textwrap.fill(text, 100, break_on_hyphens=False)


def bicubic(bench: Bench) -> str:
    puzzles = {method: Puzzle(interpolation=method) for method in INTERPOLATIONS}
    puzzles["64-pixel windows resized to 75"] = Puzzle(window=64, tile=75, channel_shift=0)
    timings = bench.race({name: ours(bench.data, puzzle=each) for name, each in puzzles.items()})
    plain = timings["bilinear"]
    rows = [[name, rate(each), f"{ratio(each, plain):.2f}×"] for name, each in timings.items()]
    return markdown(["the puzzle", "images/s", "÷ the first row"], rows)


def our_views(is_dino: bool, method: str) -> dict[str, View]:
    fields: dict[str, Any] = {"resize": "original", "interpolation": method, "flip": 0.5}
    if not is_dino:
        return {"image": View(224, scale=(0.08, 1), **fields)}
    fields |= {"color_jitter": _JITTER, "jitter_probability": 0.8, "grayscale": 0.2}
    return {
        str(at): View(size, scale=scale, blur=blur, solarize=solarize, **fields)
        for at, (size, scale, blur, solarize) in enumerate(_DINO)
    }


def stock_pipeline(is_dino: bool, paths: list[str], method: str) -> Any:
    definition = _multi_crop if is_dino else _supervised
    return definition(paths, method, batch_size=BATCH, num_threads=THREADS, device_id=None)


def stock_batches(is_dino: bool, paths: list[str], method: str) -> Batches:
    """The batches stay DALI's own, which spares the baseline a copy into torch's tensors."""
    pipeline = stock_pipeline(is_dino, paths, method)
    while True:
        yield Taken(len(pipeline.run()[0]))


@pipeline_def
def _supervised(paths: list[str], method: str) -> Any:
    """As in NVIDIA's ResNet-50 example, it decodes only the crop."""
    images = fn.decoders.image_random_crop(_files(paths), random_area=[0.08, 1])
    return _finished(fn.resize(images, size=[224, 224], interp_type=_FILTERS[method]))


@pipeline_def(enable_conditionals=True)
def _multi_crop(paths: list[str], method: str) -> Any:
    """One decode serves all views, and each step runs only on the images that draw it."""
    images = fn.decoders.image(_files(paths))
    return tuple([_view(images, crop, method) for crop in _DINO])


def _view(images: Any, crop: _Crop, method: str) -> Any:
    how = {"size": [crop.size] * 2, "random_area": crop.scale, "interp_type": _FILTERS[method]}
    view = fn.random_resized_crop(images, **how)
    is_jittered, is_coloured = (
        fn.random.coin_flip(probability=0.8),
        fn.random.coin_flip(probability=0.8),
    )

    def around(middle: float, reach: float) -> Any:
        return middle + is_jittered * fn.random.uniform(range=(-reach, reach))

    brightness, contrast, saturation, hue = _JITTER
    view = fn.color_twist(  # one pass for the jitter and for grey
        view,
        brightness=around(1.0, brightness),
        contrast=around(1.0, contrast),
        saturation=around(1.0, saturation) * is_coloured,
        hue=around(0.0, 360 * hue),
    )
    if fn.random.coin_flip(probability=float(crop.blur), dtype=types.BOOL):
        view = fn.gaussian_blur(view, sigma=fn.random.uniform(range=(0.1, 2)))
    if crop.solarize:  # noqa: SIM102, since the second test is DALI's, for each image
        if fn.random.coin_flip(probability=crop.solarize, dtype=types.BOOL):
            view = math.min(view, types.Constant(255, types.UINT8) - view)
    return _finished(view)


def _files(paths: list[str]) -> Any:
    return fn.readers.file(files=paths, shuffle_after_epoch=True)[0]


def _finished(images: Any) -> Any:
    mean, std = ([255 * value for value in each] for each in (IMAGENET_MEAN, IMAGENET_STD))
    return fn.crop_mirror_normalize(images, mean=mean, std=std, mirror=fn.random.coin_flip())
