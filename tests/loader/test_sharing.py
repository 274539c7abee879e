"""What a loader shares with the rest of its process: datasets, a GPU's memory, and settings."""

import itertools
import time

import numpy as np
import pytest
import torch
from torch.utils.data import Subset

from ..support import NEEDS_DALI, NO_GPU, WAYS, assert_same, picture, puzzles, python


class Seeking:
    """It keeps a position, as a dataset with a file handle does."""

    def __init__(self, images):
        self.images = images

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        self.position = index
        time.sleep(0.001)
        return self.images[self.position]


@NEEDS_DALI
@pytest.mark.parametrize("wrap", [lambda data: data, lambda data: Subset(data, range(40))])
@pytest.mark.heavy
def test_two_loaders_never_call_one_dataset_at_once(make_loader, wrap):
    images = [np.asarray(picture(seed)) for seed in range(40)]
    dataset = Seeking(images)
    loaders = [make_loader(wrap(dataset), seed=seed, **WAYS["native"]) for seed in (0, 1)]
    for seed, batches in enumerate(zip(*zip(*loaders, strict=True), strict=True)):
        assert_same(puzzles(batches), puzzles(make_loader(images, seed=seed)))


@pytest.mark.gpu
@NO_GPU
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=NEEDS_DALI if n != "torch" else ()) for n in WAYS]
)
def test_a_dropped_batch_is_not_reused_while_a_slow_kernel_reads_it(make_loader, name):
    def epochs():
        loader = make_loader(device="cuda", decoder={"hw_decoder_load": 0}, **WAYS[name])
        return itertools.chain(*[loader] * 4)

    expected, copies = [tiles.cpu() for tiles, _, _ in epochs()], []
    for tiles, _, _ in epochs():
        torch.cuda._sleep(100_000_000)  # cycles, so the copy runs long after the batch is dropped
        copies.append(tiles.clone())
        del tiles
    torch.testing.assert_close([copy.cpu() for copy in copies], expected, rtol=0, atol=0)


@pytest.mark.heavy
def test_the_library_leaves_its_host_process_as_it_found_it(photos, tmp_path):
    code = """
        import csv, pathlib, sys, numpy, torch
        from PIL import Image
        from dali_jigsaw import JigsawLoader, train
        photos, scratch = map(pathlib.Path, sys.argv[1:])
        (scratch / "a.csv").write_text(f"file,label\\n{photos}/000.jpg,1\\n")
        torch.save(numpy.zeros((2, 9, 9, 3), "uint8"), scratch / "a.pt")
        Image.MAX_IMAGE_PIXELS = 1000
        csv.field_size_limit(999)

        def settings():
            allowed = set(map(repr, torch.serialization.get_safe_globals()))
            return Image.MAX_IMAGE_PIXELS, csv.field_size_limit(), allowed

        before, looked_up = settings(), []
        sys.addaudithook(lambda what, given: what == "ctypes.dlsym" and looked_up.append(given[1]))
        for source in (scratch / "a.csv", scratch / "a.pt"):
            list(JigsawLoader(source, batch_size=2))
        assert settings() == before
        Image.MAX_IMAGE_PIXELS = None
        train(photos, out=scratch / "run", steps=1, width=0.03, batch_size=2, workers=0)
        assert "mallopt" not in looked_up and not torch.backends.cudnn.benchmark
    """
    python(code, photos, tmp_path)


@pytest.mark.heavy
def test_a_worker_does_not_inherit_the_commands_allocator():
    code = """
        import ctypes, sys, numpy, torch
        from dali_jigsaw import JigsawLoader
        from dali_jigsaw.training.tuning import tune_process

        held = []  # A freed block would be handed out again, whatever the allocator's settings.

        def is_mapped():
            block = numpy.empty(2**28, "uint8")  # glibc flags such a block in the word before it
            held.append(block)
            return bool(ctypes.c_size_t.from_address(block.ctypes.data - 8).value & 2)

        class Asking(list):
            def __getitem__(self, index):
                return numpy.full((9, 9, 3), is_mapped(), "uint8")

        tune_process(torch.device("cpu"))
        options = {"backend": "torch", "num_workers": 1, "multiprocessing_context": "fork"}
        loader = JigsawLoader(Asking([0]), batch_size=1, puzzle={"normalize": "none"}, **options)
        in_the_worker = bool(loader.peek()[0].all())
        print(is_mapped(), in_the_worker)
    """
    assert python(code).stdout == "False True\n"
