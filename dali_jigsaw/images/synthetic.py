"""Synthetic landscapes, so that the commands have something to run on with no data."""

from __future__ import annotations

import random
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter


def write_scenes(folder: Path, numbers: Iterable[int], size: tuple[int, int] = (176, 160)) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        draw_scene(number, size).save(folder / f"synthetic-{number:05d}.jpg", quality=90)
    return folder


def draw_scene(number: int, size: tuple[int, int]) -> Image.Image:
    """A sun, mountains, a road and trees. Each tile holds some clue to its place."""
    rng = random.Random(number)
    width, height = size
    between = rng.uniform

    def near(*colour: int) -> tuple[int, ...]:
        return tuple(min(255, max(0, round(level + between(-25, 25)))) for level in colour)

    def polygon(colour: tuple[int, ...], *points: tuple[float, float]) -> None:
        draw.polygon([(x * width, y * height) for x, y in points], fill=colour)

    def disc(colour: tuple[int, ...], x: float, y: float, radius: float, wide: float = 1) -> None:
        across, down = radius * height * wide, radius * height
        draw.ellipse(
            (x * width - across, y * height - down, x * width + across, y * height + down), colour
        )

    horizon = between(0.46, 0.56)
    rows = np.linspace(0, 1, height)
    stops = [0, horizon, horizon + 1e-3, 1]
    colours = np.array(
        [near(50, 110, 210), near(215, 225, 240), near(140, 180, 90), near(50, 110, 45)]
    )
    column = np.stack([np.interp(rows, stops, channel) for channel in colours.T], axis=-1)
    image = Image.fromarray(column.astype(np.uint8)[:, None].repeat(width, axis=1))
    draw = ImageDraw.Draw(image)

    disc(near(255, 225, 110), between(0.12, 0.28), between(0.1, 0.22), between(0.05, 0.09))
    for _ in range(3):
        disc(
            near(250, 250, 250),
            between(0.68, 0.92),
            between(0.08, 0.24),
            between(0.025, 0.045),
            2.2,
        )
    peak, top = between(0.42, 0.58), between(0.12, 0.24)
    polygon(
        near(115, 110, 135),
        (between(-0.1, 0.1), horizon),
        (peak, top),
        (between(0.9, 1.1), horizon),
    )
    snow = top + 0.08
    polygon(
        near(250, 250, 255),
        (peak - 0.11, snow),
        (peak, top),
        (peak + 0.11, snow),
        (peak, snow + 0.03),
    )
    end = between(0.45, 0.55)
    polygon(near(95, 90, 90), (between(0.1, 0.25), 1), (end, horizon), (between(0.75, 0.9), 1))
    for dash in range(4):
        y = horizon + 0.06 + dash * 0.11
        x, half = end + (0.5 - end) * dash / 4, 0.003 * (dash + 1)
        polygon(
            near(245, 235, 170),
            (x - half, y),
            (x + half, y),
            (x + half, y + 0.06),
            (x - half, y + 0.06),
        )
    for y in sorted(between(horizon + 0.03, 0.8) for _ in range(5)):
        x, tall = rng.choice([between(0.03, 0.22), between(0.78, 0.97)]), 0.05 + (y - horizon) * 0.4
        polygon(near(25, 85, 45), (x - tall / 3, y), (x, y - tall), (x + tall / 3, y))
    return image.filter(ImageFilter.BoxBlur(0.4))
