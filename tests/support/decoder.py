"""Make DALI's decoder fail, and count the pipelines that are built."""

import numpy as np
import pytest

dali = pytest.importorskip("nvidia.dali")

from dali_jigsaw.pipeline import adapter, native_graph

from .odd_images import spoil_tables


def failing_decoder(monkeypatch, refuses):
    """DALI's own decoder, which is given garbage in place of the files that it is to refuse."""

    def spoil(file):
        return (
            np.frombuffer(spoil_tables(file.tobytes()), np.uint8).copy() if refuses(file) else file
        )

    def decode(jpegs, *rest, right=native_graph.decode_whole):
        return right(dali.fn.python_function(jpegs, function=spoil), *rest)

    monkeypatch.setattr(native_graph, "DECODES_REGIONS", ())
    monkeypatch.setattr(native_graph, "decode_whole", decode)


def count_pipelines(monkeypatch):
    """A list that gets an item for each pipeline that is built from now on."""
    builds, build = [], adapter.DALIGenericIterator
    monkeypatch.setattr(
        adapter, "DALIGenericIterator", lambda *a, **k: builds.append(1) or build(*a, **k)
    )
    return builds
