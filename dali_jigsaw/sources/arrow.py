"""Arrow's columns, as Parquet files and Hugging Face datasets both have them."""

from __future__ import annotations

import contextlib
import json
import re
from typing import Any

import numpy as np

from . import columns
from .labels import ClassTable, read_labels

_NO_IMAGES = re.compile(r"md5|sha\d|hash|embedding|^(uu)?id$|^(label|class)$", re.IGNORECASE)


def require_pyarrow(place: str) -> None:
    try:
        import pyarrow.parquet  # noqa: F401
    except ImportError as error:
        raise ImportError(
            f"Reading {place} needs pyarrow, which does not import ({error}); run `pip install -U "
            "pyarrow`, which is the extra dali-jigsaw[parquet]."
        ) from None


def file_columns(schema: Any) -> list[str]:
    return [f.name for f in schema if _holds_files(f.type) and not _NO_IMAGES.search(f.name)]


def image_column(place: str, schema: Any, key: str | None) -> str:
    files = file_columns(schema)
    lists = [f.name for f in schema if _is_list(f.type) and _holds_files(f.type.value_type)]
    texts = [f.name for f in schema if "string" in str(f.type).partition("<")[0]]
    paths = [name for name in texts if key or not columns.is_label_heading(name)]
    name = columns.image_column(
        place, schema.names, key, files + lists if key else files or lists, paths
    )
    if name in lists:
        raise columns.ColumnError(
            f"{place} has a list of images in each row of {name!r}, and a sample is one image; "
            "save it with a row for each, or read it in a dataset of your own."
        )
    return name


def label_column(place: str, schema: Any, key: str | None) -> str | None:
    import pyarrow as pa

    def holds_labels(kind: Any) -> bool:
        return not pa.types.is_nested(kind.value_type if _is_list(kind) else kind)

    files = file_columns(schema)
    candidates = [f.name for f in schema if holds_labels(f.type) and f.name not in files]
    return columns.label_column(place, schema.names, key, candidates, list(class_names(schema)))


def class_names(schema: Any) -> dict[str, list[str]]:
    """By column, for each `ClassLabel` that the datasets library has recorded."""
    with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            name: list(map(str, feature["names"]))
            for name, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    return {}


def class_table(
    labels: list[str], codes: np.ndarray, declared: list[str], place: str, key: str | None
) -> ClassTable:
    table = read_labels(labels, codes, place, is_chosen=key is not None)
    if declared and len(table.names) > len(declared):
        raise columns.ColumnError(
            f"{place} has the label {table.names[-1]}, but names only {len(declared)} classes; "
            "mend its ClassLabel."
        )
    return table.with_names(declared)


def _holds_files(kind: Any) -> bool:
    """As bytes, or as {"bytes", "path"}, which is how the datasets library stores images."""
    import pyarrow as pa

    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return str(kind) in ("binary", "large_binary", "binary_view")


def _is_list(kind: Any) -> bool:
    return "list" in str(kind).partition("<")[0]
