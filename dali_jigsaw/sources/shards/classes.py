"""The classes of tars and tensor shards: from their labels, or else from names."""

from __future__ import annotations

import itertools
import os
import re
from typing import Any

from ..labels import ClassTable, joined_codes, read_labels
from ..options import SourceOptions
from ..splits import is_named_for, split_in, splits_of_paths
from ..strays import excluded_by
from .index import ShardIndex

_WORDNET = re.compile(r"n\d{8}(\D|$)")  # as in ImageNet
_GENERATED = re.compile(r"[-_]\d+$|^tmp|(^|[-_])(?=[a-f]*\d)[0-9a-f]{6,}([-_]|$)", re.IGNORECASE)


def tar_classes(
    files: list[tuple[str, ShardIndex]], pack: dict[str, Any] | None, options: SourceOptions
) -> ClassTable:
    """`files` are names with their indexes, all from one `pack` or from none."""
    labels, codes = joined_codes((index.label_names, index.label_codes) for _, index in files)
    if not pack and not any(labels):
        return _classes_from_names(files, options)
    table = read_labels(labels, codes, files[0][0], options.label_key is not None)
    if not pack:
        return table
    table = table.with_names(pack["classes"])
    return table._replace(numbered=pack.get("numbered_classes", table.numbered))


def _classes_from_names(files: list[tuple[str, ShardIndex]], options: SourceOptions) -> ClassTable:
    """From the members' folders, or else from the tars' own names."""
    members = [member for _, index in files for member in index.names]
    is_excluded, split = excluded_by(options.exclude), options.split
    kept = [at for at, member in enumerate(members) if not is_excluded(member)]
    paths = [members[at].rpartition("/")[0] for at in kept]
    wanted = None if all(is_named_for(name, split) for name, _ in files) else split
    if split != "all" and (tops := splits_of_paths(set(paths), wanted)):  # then those are the roots
        paths = [path.removeprefix(tops.get(path, (path,))[0]).lstrip("/") for path in paths]
    folders = [path.split("/") if path else [] for path in paths]
    levels = zip(*folders, strict=False)
    depth = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, levels)))
    names = [""] * len(members)
    for at, parts in zip(kept, folders, strict=True):
        names[at] = parts[depth] if len(parts) > depth else ""
    filled = [(name, len(index.names)) for name, index in files if len(index.names)]
    stems = [os.path.basename(name).partition(".")[0] for name, _ in filled]
    if not any(names) and stems and _name_classes(stems):
        return ClassTable.of_names(stems, [count for _, count in filled])
    return ClassTable.of_names(names)


def _name_classes(stems: list[str]) -> bool:
    """Not if they differ only in digits, or are all numbered, hashes, temporary names or splits."""
    if all(map(_WORDNET.match, stems)):
        return True
    if len({re.sub(r"\d+", "", stem) for stem in stems}) == 1:
        return False
    return not all(_GENERATED.search(stem) or split_in(stem) for stem in stems)
