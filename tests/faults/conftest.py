import pytest

from .control import Faults, build_shim


@pytest.fixture(scope="session")
def shim(tmp_path_factory):
    return build_shim(tmp_path_factory.mktemp("shim"))


@pytest.fixture
def faults(shim, tmp_path):
    """For the processes that are given its `environment`."""
    faults = Faults(tmp_path / "faults", shim)
    yield faults
    faults.clear()
