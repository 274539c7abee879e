"""Statistics and digests of random choices."""

import hashlib

import numpy as np

from dali_jigsaw import Permutations

COUNT = 40_000
TABLE = np.asarray(Permutations.generate(100))


def digest(*arrays):
    return hashlib.sha256(b"".join(np.asarray(a, "<i8").tobytes() for a in arrays)).hexdigest()[:16]


def is_uniform(values, cells):
    """Pearson's chi-squared lies within five standard deviations of its mean."""
    counts = np.bincount(values, minlength=cells)
    expected = len(values) / cells
    statistic = ((counts - expected) ** 2 / expected).sum()
    return len(counts) == cells and abs(statistic - (cells - 1)) < 5 * np.sqrt(2 * (cells - 1))
