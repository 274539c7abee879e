"""Settings for property tests, apart so that the others run without Hypothesis."""

import pytest

hypothesis = pytest.importorskip("hypothesis")
given, st = hypothesis.given, pytest.importorskip("hypothesis.strategies")

QUICK = hypothesis.settings(max_examples=150, deadline=None, derandomize=True, database=None)
