"""The fixed set of permutations whose members are the labels."""

from .table import (
    Permutations,
    count_or_file,
    means_random,
    permutations_from_flag,
    resolve_permutations,
)

__all__ = [
    "Permutations",
    "count_or_file",
    "means_random",
    "permutations_from_flag",
    "resolve_permutations",
]
