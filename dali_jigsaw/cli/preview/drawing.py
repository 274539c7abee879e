"""Draw puzzles as the loader makes them, and a model's attempts at them."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from ..._system.storage import write_atomically
from ...errors import UnreadableError, describe
from ...model import CFN
from ...puzzle import Puzzle, tiler
from ...puzzle.plan import Plan, Planner, crop_corners
from ...reading.decode import decoded
from ...reading.resize import is_strip, resize_whole, resized_crop
from ...sources import Source

_SIDE, _GAP, _CAPTION = 256, 16, 24
_INK, _MARK, _RIGHT, _WRONG = "#222222", "#ffd400", "#1a7f37", "#cf222e"

_Panel = tuple[Image.Image, str, str]  # the picture, its caption, and the caption's colour


def preview(
    source: Source, planner: Planner, epoch: int, indices: list[int], model: CFN | None, out: Path
) -> list[str]:
    """Write one row of pictures for each index. Returns a line of text for each."""
    formats = Image.registered_extensions()
    if formats.get(out.suffix.lower()) not in ("PNG", "JPEG", "WEBP"):
        raise ValueError(f"{out} must end in .png, .jpg or .webp.")
    rows = [_row(source, planner, epoch, index, model) for index in indices]
    widths = [max(row[at][0].width for row in rows) + _GAP for at in range(len(rows[0]))]
    step = _SIDE + _CAPTION + _GAP
    sheet = Image.new("RGB", (sum(widths) + _GAP, step * len(rows) + _GAP), "white")
    draw = ImageDraw.Draw(sheet)
    for number, row in enumerate(rows):
        for at, (picture, caption, colour) in enumerate(row):
            x, y = _GAP + sum(widths[:at]), _GAP + step * number
            sheet.paste(picture, (x, y + _CAPTION))
            draw.text((x, y), caption, colour, ImageFont.load_default(15))
    out.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(out) as file:
        sheet.save(file, formats[out.suffix.lower()])
    captions = (", ".join(caption for _, caption, _ in row[1:]) for row in rows)
    return [f"{source.name(i)}: {text}" for i, text in zip(indices, captions, strict=True)]


def _row(
    source: Source, planner: Planner, epoch: int, index: int, model: CFN | None
) -> list[_Panel]:
    puzzle, plan = planner.puzzle, planner.draw(epoch, np.array([index]))
    try:
        with decoded(source.read(index)) as image:
            crop = np.array(resized_crop(image, puzzle, plan.crop_random_bits[0]))
            whole = crop if is_strip(image.size) else resize_whole(image, puzzle)
    except Exception as error:
        raise UnreadableError(
            f"Cannot read {source.name(index)}: {describe(error)}. Choose others with --indices."
        ) from error
    tiles = tiler.cut_by_plan(torch.from_numpy(crop[None]), plan, puzzle.tile)
    label = int(plan.labels[0])
    order = planner.table[label]
    notes = ", mirrored" * bool(plan.flip[0]) + ", grey" * bool(plan.grey[0])
    panels = [
        (_photograph(whole, puzzle, plan, order), f"sample {index}{notes}", _INK),
        (_board(tiles[0], order, puzzle), f"label {label}", _INK),
    ]
    if model is not None:
        with torch.no_grad():
            guess = int(model(tiler.normalize(tiles, puzzle.normalize, torch.float32)).argmax())
        slots = np.argsort(planner.table[guess])  # for each cell, the slot thought to hold it
        verdict = ("right", _RIGHT) if guess == label else ("wrong", _WRONG)
        caption = f"model says {guess} ({verdict[0]})"
        panels.append((_board(tiles[0][slots], order[slots], puzzle), caption, verdict[1]))
    return panels


def _photograph(pixels: np.ndarray, puzzle: Puzzle, plan: Plan, order: np.ndarray) -> Image.Image:
    scale = _SIDE / len(pixels)
    picture = Image.fromarray(pixels).resize((max(1, round(pixels.shape[1] * scale)), _SIDE))
    draw = ImageDraw.Draw(picture)
    corner = crop_corners(puzzle, plan.crop_random_bits[0], np.array(pixels.shape[:2]))
    for cell, window in zip(order, plan.tile_corners[0, :, 1], strict=True):
        y, x = ((corner + window) * scale).tolist()
        side = max(1, puzzle.tile * scale - 1)
        draw.rectangle((x, y, x + side, y + side), outline=_MARK, width=2)
        _number(draw, x, y, cell)
    return picture


def _board(tiles: torch.Tensor, cells: np.ndarray, puzzle: Puzzle) -> Image.Image:
    board = Image.new("RGB", (_SIDE, _SIDE), "white")
    pitch = (_SIDE + 4) // puzzle.grid
    for slot, (tile, cell) in enumerate(zip(tiles, cells, strict=True)):
        y, x = (pitch * place for place in divmod(slot, puzzle.grid))
        board.paste(Image.fromarray(tile.permute(1, 2, 0).numpy()).resize((pitch - 4,) * 2), (x, y))
        _number(ImageDraw.Draw(board), x, y, cell)
    return board


def _number(draw: ImageDraw.ImageDraw, x: float, y: float, cell: int) -> None:
    draw.rectangle((x, y, x + 6 + 7 * len(str(cell)), y + 15), fill=_MARK)
    draw.text((x + 3, y), str(cell), _INK, ImageFont.load_default(12))
