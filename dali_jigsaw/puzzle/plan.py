"""From (seed, epoch, index) to every random choice in a puzzle. Backends only carry plans out."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from ..errors import InputError
from .colour import jitter_matrices
from .definition import Definition, Puzzle, View
from .effects import draw_effects, effect_columns
from .fields import ORIGINAL
from .philox import RandomStream, below, chance, derived_seed, words
from .repeats import Repeats
from .sizes import Resizing, Size, pair

TILES = "tiles"  # the name of the puzzle's cut; each view is a cut under its own name
UNCUT = "uncut"  # the puzzle's crop as one picture, unless a view has that name
BOXES = "boxes"  # the windows in that picture, likewise
CROP_ATTEMPTS = 10  # as in RandomResizedCrop


@dataclass(frozen=True)
class Plan:
    """The choices for one cut of a batch: its puzzles, or one of its views. Pairs are (y, x).

    Attributes:
        order: [rows, slots]. Slot j holds the tile from cell order[j].
        crop_random_bits: Still raw, since the crop needs the image's size: two words for its
            position, and with `scale` two more for each attempt at its area and shape.
        grey: [rows, slots].
        tile_corners: [rows, slots, 3, 2]. Each channel's corner in the crop, before any mirroring.
        grey_corners: [rows, slots, 1, 2]. The same for a grey tile, which has no channel shift.
        colour: [rows, n, 3, 4]. The puzzle's colour matrix, if any, and then any of the tiles.
        effects: [rows, n]. Its blur and solarisation, as effects.py lays them out.
    """

    definition: Definition
    repeats: Repeats
    labels: np.ndarray
    order: np.ndarray
    crop_random_bits: np.ndarray
    flip: np.ndarray
    vertical_flip: np.ndarray
    grey: np.ndarray
    tile_corners: np.ndarray
    grey_corners: np.ndarray
    colour: np.ndarray
    effects: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def flips(self) -> np.ndarray:
        """[rows, 2]: whether y and x run backwards."""
        return np.stack([self.vertical_flip, self.flip], axis=1)

    @property
    def resize(self) -> Size | None:
        """That of the image that the crop is taken from, or None for its own size."""
        resize = self.definition.resize
        return None if resize == ORIGINAL else resize

    @property
    def boxes(self) -> np.ndarray:
        """[rows, slots, 4]: each window's top, left, height and width in the mirrored crop."""
        corners = _mirrored(self.grey_corners, self.flips, self.definition)[:, :, 0]
        return np.concatenate([corners, np.full_like(corners, self.definition.window_shape)], -1)

    def rows_of(self, images: np.ndarray | list[int]) -> np.ndarray:
        """The rows that belong to these of the batch's images."""
        return self.repeats.split(np.arange(len(self)))[:, images].ravel()

    def of_images(self, images: np.ndarray | list[int]) -> Plan:
        definition, repeats, *choices = vars(self).values()
        rows = self.rows_of(images)
        return Plan(definition, repeats, *(choice[rows] for choice in choices))


Plans = Mapping[str, Plan]  # of one batch, by TILES or a view's name


def with_grey_images(plans: Plans, is_grey: np.ndarray) -> Plans:
    """An image that is stored grey gets the puzzle of `grayscale=1`, since shifting its equal
    channels would give it coloured fringes."""
    if TILES not in plans or not is_grey.any():
        return plans
    plan = plans[TILES]
    rows = plan.repeats.for_each_row(is_grey)[:, None]
    corners = np.where(rows[:, None, None], plan.grey_corners, plan.tile_corners)
    return {**plans, TILES: dataclasses.replace(plan, grey=plan.grey | rows, tile_corners=corners)}


@dataclass(frozen=True, eq=False)
class Planner:
    """All that decides an image's puzzles and views, besides its epoch and index.

    With no `permutations`, each puzzle is shuffled uniformly over all orders, and its label is 0.
    """

    puzzle: Puzzle
    permutations: np.ndarray | None
    seed: int
    views: Mapping[str, View] = field(default_factory=dict)
    repeats: int = 1

    def __post_init__(self) -> None:
        if self.permutations is not None and self.puzzle.unshuffled and self._identity is None:
            raise InputError(
                f"unshuffled={self.puzzle.unshuffled} needs a label for tiles in order, and none "
                f"of the {len(self.permutations)} permutations is the identity; pass permutations="
                "Permutations.generate(n).with_identity(), or your own set's with_identity()."
            )
        for name in self.views:
            try:
                self.definition(name)
            except ValueError as error:
                raise InputError(f"The view {name!r} takes the puzzle's resize. {error}") from None

    def shared_resize(self, names: Iterable[str]) -> Resizing | None:
        """That of the one image that all these cuts are taken from, unless it is the original."""
        ways = {(each.resize, each.interpolation) for each in map(self.definition, names)}
        size, interpolation = ways.pop()
        if ways or size is None or size == ORIGINAL or interpolation is None:
            return None
        return Resizing(size, interpolation)

    @property
    def cut_names(self) -> list[str]:
        return list(dict.fromkeys([TILES, *self.views, UNCUT]))

    def definition(self, name: str) -> Definition:
        """A view's has the puzzle's resize and interpolation, where it has none of its own."""
        if name not in self._definitions:
            puzzle, view = (
                self.puzzle,
                self.views[name] if name in self.views else self.puzzle.uncut(),
            )
            self._definitions[name] = dataclasses.replace(
                view,
                resize=view.resize or puzzle.resize,
                interpolation=view.interpolation or puzzle.interpolation,
            )
        return self._definitions[name]

    @functools.cached_property
    def _definitions(self) -> dict[str, Definition]:
        return {TILES: self.puzzle}

    def draw(self, epoch: int | np.ndarray, indices: np.ndarray, name: str = TILES) -> Plan:
        definition, draw = (
            self.definition(name),
            functools.partial(self.words, epoch, indices, name),
        )
        sample = draw(RandomStream.SAMPLE, 6)
        rows, slots = len(sample), definition.slots
        labels, order = np.zeros(rows, np.int64), np.zeros((rows, 1), np.int64)
        if name == TILES:
            labels, order = self._shuffles(epoch, indices, sample)
        crop_random_bits = sample[:, 1:3]
        if definition.scale:
            shapes = draw(RandomStream.CROP, 2 * CROP_ATTEMPTS)
            crop_random_bits = np.concatenate([crop_random_bits, shapes], axis=1)
        flip = chance(sample[:, 3], definition.flip)
        grey = chance(sample[:, 4:5], definition.grayscale).repeat(slots, axis=1)
        if definition.tile_grayscale:
            grey |= chance(draw(RandomStream.TILE_GREY, slots), definition.tile_grayscale)

        tile_corners = _draw_corners(definition, draw(RandomStream.TILES, 8 * slots), grey)
        if name == TILES:
            shuffled = np.arange(rows)[:, None], order
            tile_corners, grey = tile_corners[shuffled], grey[shuffled]
        vertical_flip = np.zeros(rows, bool)
        if definition.vertical_flip:
            drawn = draw(RandomStream.VERTICAL_FLIP, 1)[:, 0]
            vertical_flip = chance(drawn, definition.vertical_flip)
        if definition.flip or definition.vertical_flip:
            tile_corners = _mirrored(tile_corners, np.stack([vertical_flip, flip], 1), definition)
        corners = np.split(tile_corners, [3], axis=2)

        colour = _draw_colour(definition, draw, rows)
        effects = np.empty((rows, 0), np.int32)
        if effect_columns(definition):
            effects = draw_effects(definition, draw(RandomStream.EFFECTS, 3))
        flips = flip, vertical_flip
        choices = labels, order, crop_random_bits, *flips, grey, *corners, colour, effects
        return Plan(definition, Repeats(self.repeats), *choices)

    def draw_shuffles(self, epoch: int, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The puzzles' labels and orders alone."""
        sample = self.words(epoch, indices, TILES, RandomStream.SAMPLE, 6)
        return self._shuffles(epoch, indices, sample)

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
        view = name if name in self.views else None  # so "uncut" has the puzzle's own draws
        seeds = (derived_seed(self.seed, repeat, view) for repeat in range(self.repeats))
        return Repeats(self.repeats).join(
            [words(s, epoch, stream, indices, count, skip) for s in seeds]
        )

    def _shuffles(
        self, epoch: int | np.ndarray, indices: np.ndarray, sample: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        in_order, slots = chance(sample[:, 5], self.puzzle.unshuffled), self.puzzle.slots
        if self.permutations is None:
            drawn = self.words(epoch, indices, TILES, RandomStream.TILE_ORDER, 2 * slots)
            order = np.argsort(drawn[:, ::2] << np.uint64(32) | drawn[:, 1::2], kind="stable")
            order[in_order] = np.arange(slots)
            return np.zeros(len(order), np.int64), order
        labels = below(sample[:, 0], len(self.permutations))
        if self.puzzle.unshuffled:
            labels[in_order] = self._identity
        return labels, self.permutations[labels].astype(np.int64)

    @functools.cached_property
    def _identity(self) -> int | None:
        is_identity = np.all(self.permutations == np.arange(self.puzzle.slots), axis=1)
        return int(is_identity.argmax()) if is_identity.any() else None


def _draw_corners(definition: Definition, drawn: np.ndarray, grey: np.ndarray) -> np.ndarray:
    """[rows, cells, 4, 2]: each channel's corner, and then the corner with no channel shift.

    A cell has four pairs of words: its window's offset, and then a shift for each channel.
    """
    starts, choices = window_ranges(definition)
    drawn = drawn.reshape(len(drawn), definition.slots, 4, 2)
    shifts = np.zeros(drawn.shape, np.int64)
    if definition.channel_shift:
        shifts[:, :, :3] = below(drawn[:, :, 1:], definition.channel_shift + 1)
        shifts[grey] = 0
    return starts[:, None] + below(drawn[:, :, :1], choices) + shifts


@functools.lru_cache(maxsize=64)
def window_ranges(definition: Definition) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's first possible corner, and how many there are along each axis."""
    starts, choices = [], []
    sides = definition.crop_shape, pair(definition.grid), definition.window_shape
    for crop, count, window in zip(*sides, strict=True):
        room = crop // count - window - definition.channel_shift
        if room < 0:  # they overlap
            starts.append(np.arange(count) * (crop - window) // (count - 1))
            choices.append(1)
            continue
        reach = room if definition.max_offset is None else definition.max_offset
        least, most = max(0, room // 2 - reach), min(room, room // 2 + reach)
        starts.append(np.arange(count) * (crop // count) + least)
        choices.append(most - least + 1)
    return np.stack(np.meshgrid(*starts, indexing="ij"), -1).reshape(-1, 2), np.array(choices)


def _mirrored(corners: np.ndarray, flips: np.ndarray, definition: Definition) -> np.ndarray:
    """[rows, slots, n, 2], from the mirrored crop to the image's own way round, or back."""
    room = np.subtract(definition.crop_shape, definition.window_shape)
    return np.where(flips[:, None, None], room - corners, corners)


def _draw_colour(
    definition: Definition, draw: Callable[[RandomStream, int], np.ndarray], rows: int
) -> np.ndarray:
    colour, slots = np.empty((rows, 0, 3, 4), np.float32), definition.slots
    for jitter, stream, count in (
        (definition.color_jitter, RandomStream.JITTER, 1),
        (definition.tile_color_jitter, RandomStream.TILE_JITTER, slots),
    ):
        if jitter:
            matrices = jitter_matrices(jitter, draw(stream, 4 * count).reshape(rows, count, 4))
            colour = np.concatenate([colour, matrices], axis=1)
    if colour.size and definition.jitter_probability < 1:
        drawn = draw(RandomStream.JITTER_CHANCE, 1 + slots)
        jittered = chance(drawn, definition.jitter_probability)
        first = 0 if definition.color_jitter else 1
        colour[~jittered[:, first:][:, : colour.shape[1]]] = np.eye(3, 4)
    return colour
