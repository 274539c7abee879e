"""The fixed set of permutations whose members are the labels."""

from .table import Permutations, resolve_permutations

__all__ = ["Permutations", "resolve_permutations"]
