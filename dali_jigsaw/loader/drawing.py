"""Draw puzzles as the loader makes them, and a model's attempts at them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from ..errors import FatalReadError, UnreadableError, describe
from ..images.decoding import Decoding
from ..images.resize import MAX_ASPECT, is_strip, stacked_crops
from ..images.sample import Sample
from ..machine.devices import send
from ..puzzle import Puzzle, tiler
from ..puzzle.crops import place_crops
from ..puzzle.finish import Transform, apply_transform, augmented
from ..puzzle.plan import TILES, Plan, Planner, Plans, with_grey_images
from ..puzzle.sizes import Pair, pair
from ..sources.generators import FIXED_SEEDS, Generators, seeds_for
from ..sources.source import Source

_SIDE, _GAP, _CAPTION = 256, 16, 24
_INK, _MARK, _RIGHT, _WRONG = "#222222", "#ffd400", "#1a7f37", "#cf222e"
_VIEW = "#00c2ff"
_LEAST_NUMBERED = 24  # pixels; a number would hide a smaller tile
_CPU = torch.device("cpu")

_Model = Callable[[torch.Tensor], torch.Tensor]
_Panel = tuple[Image.Image, str, str]  # the picture, its caption, and the caption's colour


def draw_puzzles(
    source: Source,
    planner: Planner,
    epoch: int,
    indices: list[int],
    model: _Model | None = None,
    transforms: Mapping[str, Transform] | None = None,
    device: torch.device = _CPU,
    keys: list[int] | None = None,
) -> tuple[Image.Image, list[str]]:
    """A row of pictures for each index, and a line of text for each.

    `device` is where `transforms` expect their tiles. All else is done on the CPU. The draws go by
    `keys`, which by default are the indices.
    """
    rows = [
        _row(source, planner, epoch, index, key, model, transforms or {}, device)
        for index, key in zip(indices, keys or indices, strict=True)
    ]
    widths = [max(row[at][0].width for row in rows) + _GAP for at in range(len(rows[0]))]
    step = _SIDE + _CAPTION + _GAP
    sheet = Image.new("RGB", (sum(widths) + _GAP, step * len(rows) + _GAP), "white")
    draw = ImageDraw.Draw(sheet)
    for number, row in enumerate(rows):
        for at, (picture, caption, colour) in enumerate(row):
            x, y = _GAP + sum(widths[:at]), _GAP + step * number
            sheet.paste(picture, (x, y + _CAPTION))
            draw.text((x, y), caption, colour, ImageFont.load_default(15))
    captions = (", ".join(caption for _, caption, _ in row[1:]) for row in rows)
    return sheet, [f"{source.name(i)}: {text}" for i, text in zip(indices, captions, strict=True)]


def _read_seeded(source: Source, index: int, seeds: Sequence[int]) -> Sample:
    part, place = source.origin(index)
    return Generators(*part.user_objects).call(lambda: part.read(place), seeds)[0]


def is_readable(source: Source, index: int) -> bool:
    try:
        sample = _read_seeded(source, index, FIXED_SEEDS)
        with Decoding.of(source.origin(index)[0].options).open(sample):
            return True
    except FatalReadError:
        raise
    except Exception:
        return False


def _row(
    source: Source,
    planner: Planner,
    epoch: int,
    index: int,
    key: int,
    model: _Model | None,
    transforms: Mapping[str, Transform],
    device: torch.device,
) -> list[_Panel]:
    puzzle = planner.puzzle
    plans = {name: planner.draw(epoch, np.array([key]), name) for name in (TILES, *planner.views)}
    try:
        options = source.origin(index)[0].options
        decoding = Decoding.of(options, planner.shared_resize(plans))
        with decoding.open(
            _read_seeded(source, index, seeds_for(planner.seed, epoch, key)[0])
        ) as image:
            plans = dict(with_grey_images(plans, np.array([image.mode == "L"])))
            crops = {name: np.array(stacked_crops(image, [plan])) for name, plan in plans.items()}
            photograph = _photograph(image, plans)
    except Exception as error:
        raise UnreadableError(
            f"Cannot read {source.name(index)}: {describe(error)}. Choose other indices."
        ) from error
    cuts = {name: _tiles(crops[name], plan) for name, plan in plans.items()}
    for name in transforms.keys() & cuts.keys():
        given = send(cuts[name], device)
        cuts[name] = apply_transform(
            transforms[name], given, planner, name, epoch, np.array([key])
        )[0].cpu()
    plan, tiles = plans[TILES], cuts[TILES]
    label, order = int(plan.labels[0]), plan.order[0]
    panels = [
        (photograph, f"sample {index}{_notes(plan)}", _INK),
        (
            _board(tiles[0], order, puzzle),
            "random order" if planner.permutations is None else f"label {label}",
            _INK,
        ),
    ]
    for name in planner.views:
        height, width = plans[name].definition.tile_shape
        picture = _picture(cuts[name][0, 0], _fitted(height, width))
        panels.append((picture, f"view {name}{_notes(plans[name])}", _INK))
    if model is not None and planner.permutations is not None:
        with torch.no_grad():
            guess = int(model(tiler.normalize(tiles, puzzle.normalize, torch.float32)).argmax())
        slots = np.argsort(
            planner.permutations[guess]
        )  # for each cell, the slot thought to hold it
        verdict = ("right", _RIGHT) if guess == label else ("wrong", _WRONG)
        caption = f"model says {guess} ({verdict[0]})"
        panels.append((_board(tiles[0][slots], order[slots], puzzle), caption, verdict[1]))
    return panels


def _tiles(crop: np.ndarray, plan: Plan) -> torch.Tensor:
    return augmented(tiler.cut_by_plan(torch.from_numpy(crop[None]), plan), plan)


def _notes(plan: Plan) -> str:
    notes = {"mirrored": plan.flip, "upside down": plan.vertical_flip, "grey": plan.grey}
    return "".join(f", {note}" for note, holds in notes.items() if holds.all())


def _photograph(image: Image.Image, plans: Plans) -> Image.Image:
    """With each tile's and each view's window. Of a strip, only the part around the puzzle."""
    boxes = {name: place_crops(plan, np.array([image.size[::-1]])) for name, plan in plans.items()}
    plan, (_, (resized,), (corner,), (extent,)) = plans[TILES], boxes[TILES]
    shown = np.minimum(resized, MAX_ASPECT * resized.min()) if is_strip(image.size) else resized
    origin = (corner + extent // 2 - shown // 2).clip(0, resized - shown)
    zoom = _SIDE / shown[0]
    part = np.concatenate([origin, origin + shown]) / np.tile(resized, 2) * (image.size[::-1] * 2)
    top, left, bottom, right = part.tolist()
    size = max(1, round(shown[1] * zoom)), _SIDE
    picture = image.resize(size, box=(left, top, right, bottom)).convert("RGB")
    draw = ImageDraw.Draw(picture)

    def outline(start: np.ndarray, sides: np.ndarray, colour: str) -> tuple[float, float]:
        (y, x), (height, width) = (start - origin) * zoom, np.maximum(1, sides * zoom - 1)
        thickness = 2 if min(height, width) >= _LEAST_NUMBERED else 1
        draw.rectangle((x, y, x + width, y + height), outline=colour, width=thickness)
        return x, y

    for name in list(plans)[1:]:
        to_puzzles = resized / boxes[name].resized[0]
        outline(boxes[name].corners[0] * to_puzzles, boxes[name].extents[0] * to_puzzles, _VIEW)
    stretch = extent / plan.definition.crop_shape
    sides = plan.definition.window_shape * stretch
    for cell, window in zip(plan.order[0], plan.tile_corners[0, :, 1], strict=True):
        x, y = outline(corner + window * stretch, sides, _MARK)
        if min(sides) * zoom >= _LEAST_NUMBERED:
            _number(draw, x, y, cell)
    return picture


def _fitted(height: int, width: int) -> Pair:
    """The size at which a picture of this shape is drawn."""
    zoom = min(_SIDE / height, 2 * _SIDE / width)
    return max(1, round(height * zoom)), max(1, round(width * zoom))


def _picture(tile: torch.Tensor, size: Pair) -> Image.Image:
    return Image.fromarray(tile.permute(1, 2, 0).numpy()).resize(size[::-1])


def _board(tiles: torch.Tensor, cells: np.ndarray, puzzle: Puzzle) -> Image.Image:
    grid = np.array(pair(puzzle.grid))
    size, gap = _fitted(*(grid * puzzle.tile_shape).tolist()), 4 if grid.max() <= 8 else 1
    pitch = np.maximum((np.array(size) + gap) // grid, gap + 1)
    board = Image.new("RGB", np.maximum(size, pitch * grid - gap)[::-1].tolist(), "white")
    height, width = (pitch - gap).tolist()
    for slot, (tile, cell) in enumerate(zip(tiles, cells, strict=True)):
        y, x = (pitch * divmod(slot, grid[1])).tolist()
        board.paste(_picture(tile, (height, width)), (x, y))
        if min(height, width) >= _LEAST_NUMBERED:
            _number(ImageDraw.Draw(board), x, y, cell)
    return board


def _number(draw: ImageDraw.ImageDraw, x: float, y: float, cell: int) -> None:
    draw.rectangle((x, y, x + 6 + 7 * len(str(cell)), y + 15), fill=_MARK)
    draw.text((x + 3, y), str(cell), _INK, ImageFont.load_default(12))
