"""A checked, read-only table of permutations."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..errors import InputError
from ..puzzle import Puzzle
from ..puzzle.sizes import Size, area, simplest, spelled
from ..storage.writing import PathLike
from .files import read_rows, write_rows
from .generate import generate


class Permutations:
    """N permutations of the tiles. In a puzzle with label n, slot j holds tile `table[n][j]`.

    Make one with `generate` or `load`, or from rows numbered from 0 or from 1.
    """

    def __init__(self, rows: ArrayLike) -> None:
        self._table = _checked(np.asarray(rows), "The permutation table", None)

    @classmethod
    def generate(
        cls, count: int, tiles: int = 9, seed: int = 0, method: str = "max-mean"
    ) -> Permutations:
        """Choose greedily for the largest mean ("max-mean") or least ("max-min") distance."""
        return cls(generate(count, tiles, seed, method))

    @classmethod
    def load(cls, path: PathLike) -> Permutations:
        """Read .npy, the authors' .bin, or text such as .csv, numbered from 0 or from 1."""
        rows, lines = read_rows(Path(path).expanduser())
        return cls(_checked(rows, os.fspath(path), lines))

    def save(self, path: PathLike) -> None:
        """Write .npy, .csv, .tsv or .txt (from 0), or the authors' .bin (from 1)."""
        write_rows(Path(path).expanduser(), self._table)

    def with_identity(self) -> Permutations:
        """The identity at label 0, then the other rows in their order."""
        identity = np.arange(self.tiles)
        return Permutations(np.vstack([identity, self._table[(self._table != identity).any(1)]]))

    @property
    def tiles(self) -> int:
        return int(self._table.shape[1])

    def distances(self) -> tuple[int, float]:
        """The least and the mean Hamming distance over all pairs."""
        count, table = len(self), self._table.astype(np.uint16)
        if count < 2:
            return 0, 0.0
        holders = np.stack([np.bincount(slot, minlength=self.tiles) for slot in self._table.T])
        mean = self.tiles - (holders * (holders - 1)).sum() / (count * (count - 1))
        least = self.tiles
        for row in range(1, count):
            least = min(least, int((table[:row] != table[row]).sum(axis=1).min()))
            if least == 2:  # no two permutations are closer
                break
        return least, float(mean)

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, label: Any) -> np.ndarray:
        return self._table[label]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._table, dtype=dtype)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Permutations) and np.array_equal(self._table, other._table)

    def __hash__(self) -> int:
        return hash(self._table.tobytes())

    def __repr__(self) -> str:
        return f"<Permutations: {len(self)} of {self.tiles} tiles>"


def count_or_file(text: str | None) -> int | str | None:
    """A `--permutations` flag's value as `permutations=` takes it."""
    return int(text) if text and text.removeprefix("-").isdecimal() else text


def means_random(given: object) -> bool:
    """Whether each puzzle is to have any order. A file of that name is still read."""
    return isinstance(given, str) and given == "random" and not os.path.isfile(given)


def permutations_from_flag(text: str | None, puzzle: Puzzle) -> Permutations:
    """A command line cannot call `with_identity`, so that is done where it is needed."""
    if means_random(text):
        raise InputError(
            "--permutations random gives no labels, and the CFN learns by classifying among a set "
            "of permutations; give a count or a file. JigsawLoader takes it, for your own model."
        )
    found = resolve_permutations(count_or_file(text), puzzle.grid)
    grown = found.with_identity() if puzzle.unshuffled else found
    return grown if len(grown) > len(found) else found


def resolve_permutations(given: int | PathLike | Permutations | None, grid: Size) -> Permutations:
    """The set that a `permutations=` argument stands for."""
    slots = area(grid)
    if given is None:
        given = min(100, math.factorial(slots))
    if isinstance(given, str | os.PathLike):
        found, origin = Permutations.load(given), os.fspath(given)
    elif isinstance(given, Permutations | np.ndarray | Sequence):
        found, origin = Permutations(given), "The permutation table"
    else:
        return Permutations.generate(given, slots)
    if found.tiles != slots:
        raise InputError(
            f"{origin}: row 1 and every other row has {found.tiles} tiles, but a {spelled(grid)} "
            f"grid has {slots}; use grid={_a_grid_of(found.tiles)} or another set."
        )
    return found


def _a_grid_of(tiles: int) -> Size:
    rows = max(count for count in range(1, math.isqrt(tiles) + 1) if tiles % count == 0)
    return simplest(rows, tiles // rows)


def _checked(rows: np.ndarray, origin: str, lines: list[int] | None) -> np.ndarray:
    def place(row: int) -> str:
        moved = lines is not None and lines[row] != row + 1
        return f"row {row + 1}" + (f" (line {lines[row]})" if lines and moved else "")

    if rows.ndim != 2 or rows.size == 0 or rows.dtype.kind not in "iuf":
        raise InputError(
            f"{origin} holds {rows.dtype} values of shape {rows.shape}; "
            "it must be a table of whole numbers with one permutation in each row."
        )
    width = rows.shape[1]
    ordered = np.sort(rows, axis=1)
    fits = [(ordered == np.arange(base, base + width)).all(axis=1) for base in (0, 1)]
    base = int(fits[1].sum() > fits[0].sum())
    if not fits[base].all():
        row = int(np.argmin(fits[base]))
        raise InputError(
            f"{origin}: {place(row)} is {' '.join(f'{value:g}' for value in rows[row])}, which "
            f"is no permutation; it must hold each of {base} to {base + width - 1} once."
        )
    table = np.ascontiguousarray(rows, dtype=np.int64) - base
    seen: dict[bytes, int] = {}
    for row, values in enumerate(table):
        first = seen.setdefault(values.tobytes(), row)
        if first != row:
            raise InputError(
                f"{origin}: {place(row)} repeats {place(first)}, so two labels would mean the "
                "same puzzle; remove one."
            )
    table.flags.writeable = False
    return table
