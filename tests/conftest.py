import os
from pathlib import Path

import pytest
import torch

from dali_jigsaw import JigsawLoader
from dali_jigsaw.pipeline import why_no_dali

from .support import NO_GPU, SMALL, WAYS, write_photos


@pytest.fixture(scope="session", autouse=True)
def private_cache_folder(tmp_path_factory):
    """One for the whole test run, so that the operator is really compiled, and only once."""
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
        patch.setenv("XDG_CACHE_HOME", os.environ.get("TEST_CACHE") or str(shared / "cache"))
        # Tests run side by side, and idle OpenMP threads would spin on each other's cores.
        patch.setenv("OMP_NUM_THREADS", "1")
        torch.set_num_threads(1)
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, NO_GPU])])
def device(request):
    return request.param


@pytest.fixture(params=["torch", "native", pytest.param("python", marks=pytest.mark.heavy)])
def way(request, device):
    """The arguments that choose one backend and tiler, on one device."""
    if request.param != "torch" and why_no_dali():
        pytest.skip("DALI is not installed")
    return {**WAYS[request.param], "device": device}


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Twenty-three small JPEGs of unlike sizes and kinds."""
    return write_photos(tmp_path_factory.mktemp("photos"), 23)


@pytest.fixture
def files(photos):
    return [path.read_bytes() for path in sorted(photos.iterdir())]


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("DALI_JIGSAW_TEST_DATA")
    if not folder:
        pytest.skip("DALI_JIGSAW_TEST_DATA does not name a folder of real photographs")
    return Path(folder).resolve()


@pytest.fixture
def make_loader(photos):
    """By default the reference: the torch backend, in this process, on the CPU."""
    made = []

    def make(source=photos, **options):
        defaults = {"batch_size": 5, "puzzle": SMALL, "return_indices": True, "device": "cpu"}
        defaults |= {"backend": "torch", "num_workers": 0}
        made.append(JigsawLoader(source, **{**defaults, **options}))
        return made[-1]

    yield make
    for loader in made:
        loader.close()


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    write_photos(tmp_path / "photos" / "cat", 11)
    monkeypatch.chdir(tmp_path)
    return tmp_path
