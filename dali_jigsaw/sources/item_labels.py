"""A dataset item's label as one int64, in which form it passes through workers and the cache."""

from __future__ import annotations

import functools
import hashlib
from typing import Any

from .columns import ColumnError
from .items import label_cell, one_label
from .labels import NO_LABEL, label_text

UNLABELLED = -(2**63)  # the item has no label, so the source's own list holds
LEAST_NUMBER = -(2**62)  # codes from here up are the labels themselves, and lower ones hash a name


def label_code(item: Any, key: str | None) -> int:
    try:
        label = one_label(label_cell(item, key))
    except ColumnError:  # it is raised again for whoever asks for targets
        return UNLABELLED
    if isinstance(label, int) or (isinstance(label, float) and label.is_integer()):
        return int(label) if LEAST_NUMBER <= label < 2**63 else UNLABELLED
    if not isinstance(label, str | bytes | float):
        return UNLABELLED
    return -1 if (name := label_text(label)) in NO_LABEL else name_code(name)


@functools.lru_cache(maxsize=2**16)
def name_code(name: str) -> int:
    digest = hashlib.blake2b(ascii(name).encode(), digest_size=7).digest()
    return UNLABELLED + 1 + int.from_bytes(digest, "little")
