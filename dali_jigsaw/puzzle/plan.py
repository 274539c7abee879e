"""From (seed, epoch, index) to every random choice in a puzzle. Backends only carry plans out."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from .colour import jitter_matrices
from .definition import Definition, Puzzle, View
from .philox import RandomStream, below, chance, derived_seed, words
from .repeats import Repeats

TILES = "tiles"  # the name of the puzzle's cut; each view is a cut under its own name
CROP_ATTEMPTS = 10  # as in RandomResizedCrop


@dataclass(frozen=True)
class Plan:
    """The choices for one cut of a batch: its puzzles, or one of its views. Pairs are (y, x).

    Attributes:
        resize: The short side of the image that the crop is taken from.
        crop_random_bits: Still raw, since the crop needs the image's size: two words for its
            position, and with `scale` two more for each attempt at its area and shape.
        grey: [rows, slots].
        tile_corners: [rows, slots, 3, 2]. Each channel's corner in the crop, before any mirroring.
        colour: [rows, n, 3, 4]. The puzzle's colour matrix, if any, and then any of the tiles.
    """

    definition: Definition
    resize: int
    repeats: Repeats
    labels: np.ndarray
    crop_random_bits: np.ndarray
    flip: np.ndarray
    grey: np.ndarray
    tile_corners: np.ndarray
    colour: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def rows_of(self, images: np.ndarray | list[int]) -> np.ndarray:
        """The rows that belong to these of the batch's images."""
        return self.repeats.split(np.arange(len(self)))[:, images].ravel()

    def of_images(self, images: np.ndarray | list[int]) -> Plan:
        definition, resize, repeats, *choices = vars(self).values()
        rows = self.rows_of(images)
        return Plan(definition, resize, repeats, *(choice[rows] for choice in choices))


Plans = Mapping[str, Plan]  # of one batch, by TILES or a view's name


@dataclass(frozen=True, eq=False)
class Planner:
    """All that decides an image's puzzles and views, besides its epoch and index."""

    puzzle: Puzzle
    permutations: np.ndarray
    seed: int
    views: Mapping[str, View] = field(default_factory=dict)
    repeats: int = 1

    def __post_init__(self) -> None:
        if self.puzzle.unshuffled and len(self._identity) == 0:
            raise ValueError(
                f"unshuffled={self.puzzle.unshuffled} needs a label for tiles in order, and none "
                f"of the {len(self.permutations)} permutations is the identity; pass permutations="
                "Permutations.generate(n).with_identity(), or your own set's with_identity()."
            )
        resize = self.puzzle.resize
        for name, view in self.views.items():
            if view.scale is None and view.size > resize:
                raise ValueError(
                    f"The view {name!r} of size={view.size} does not fit in an image whose short "
                    f"side is the puzzle's resize={resize}; lower its size to {resize}, raise "
                    f"resize to {view.size}, or give the view a scale."
                )

    def definition(self, name: str) -> Definition:
        return self.puzzle if name == TILES else self.views[name]

    def draw(self, epoch: int | np.ndarray, indices: np.ndarray, name: str = TILES) -> Plan:
        definition, draw = (
            self.definition(name),
            functools.partial(self.words, epoch, indices, name),
        )
        sample = draw(RandomStream.SAMPLE, 6)
        rows, slots, tile = len(sample), definition.slots, definition.tile
        labels = self._labels(sample) if name == TILES else np.zeros(rows, np.int64)
        crop_random_bits = sample[:, 1:3]
        if definition.scale:
            shapes = draw(RandomStream.CROP, 2 * CROP_ATTEMPTS)
            crop_random_bits = np.concatenate([crop_random_bits, shapes], axis=1)
        flip = chance(sample[:, 3], definition.flip)
        grey = chance(sample[:, 4:5], definition.grayscale).repeat(slots, axis=1)
        if definition.tile_grayscale:
            grey |= chance(draw(RandomStream.TILE_GREY, slots), definition.tile_grayscale)

        # Four pairs for each cell: the tile's offset, then a shift for each channel.
        tiles, cell = draw(RandomStream.TILES, 8 * slots), definition.crop // definition.grid
        tiles = tiles.reshape(rows, slots, 4, 2)
        offsets = below(tiles[:, :, :1], cell - tile - definition.channel_shift + 1)
        shifts = below(tiles[:, :, 1:], definition.channel_shift + 1)
        shifts[grey] = 0
        cells = np.stack(np.divmod(np.arange(slots), definition.grid), axis=-1) * cell
        tile_corners = cells[:, None] + offsets + shifts
        if name == TILES:
            shuffled = np.arange(rows)[:, None], self.permutations[labels]
            tile_corners, grey = tile_corners[shuffled], grey[shuffled]
        tile_corners[flip, :, :, 1] = definition.crop - tile - tile_corners[flip, :, :, 1]

        colour = np.empty((rows, 0, 3, 4), np.float32)
        for jitter, stream, count in (
            (definition.color_jitter, RandomStream.JITTER, 1),
            (definition.tile_color_jitter, RandomStream.TILE_JITTER, slots),
        ):
            if jitter:
                matrices = jitter_matrices(jitter, draw(stream, 4 * count).reshape(rows, count, 4))
                colour = np.concatenate([colour, matrices], axis=1)
        choices = labels, crop_random_bits, flip, grey, tile_corners, colour
        return Plan(definition, self.puzzle.resize, Repeats(self.repeats), *choices)

    def draw_labels(self, epoch: int, indices: np.ndarray) -> np.ndarray:
        return self._labels(self.words(epoch, indices, TILES, RandomStream.SAMPLE, 6))

    def words(
        self,
        epoch: int | np.ndarray,
        indices: np.ndarray,
        name: str,
        stream: RandomStream,
        count: int,
        skip: int = 0,
    ) -> np.ndarray:
        """[rows, count]."""
        view = None if name == TILES else name
        seeds = (derived_seed(self.seed, repeat, view) for repeat in range(self.repeats))
        return Repeats(self.repeats).join(
            [words(s, epoch, stream, indices, count, skip) for s in seeds]
        )

    def _labels(self, sample: np.ndarray) -> np.ndarray:
        labels = below(sample[:, 0], len(self.permutations))
        if self.puzzle.unshuffled:
            labels[chance(sample[:, 5], self.puzzle.unshuffled)] = self._identity[0]
        return labels

    @functools.cached_property
    def _identity(self) -> np.ndarray:
        return np.flatnonzero((self.permutations == np.arange(self.puzzle.slots)).all(axis=1))
