"""`jigsaw` in a user's own pipeline."""

import numpy as np
import pytest
import torch

import dali_jigsaw

from ..support import AUGMENTED, SMALL, assert_same, puzzles

dali = pytest.importorskip("nvidia.dali")


@pytest.mark.parametrize("tiler", ["native", "python"])
@pytest.mark.parametrize(("epoch_as_node", "augmented"), [(False, False), (True, True)])
def test_it_makes_the_loaders_puzzles(make_loader, photos, device, tiler, epoch_as_node, augmented):
    puzzle = AUGMENTED if augmented else SMALL

    @dali.pipeline_def(batch_size=23, num_threads=2, device_id=0 if device == "cuda" else None)
    def pipeline():
        jpegs, indices = dali.fn.readers.file(files=sorted(map(str, photos.iterdir())))
        images = dali.fn.decoders.image(
            jpegs, device="mixed" if device == "cuda" else "cpu", jpeg_fancy_upsampling=True
        )
        epoch = dali.fn.external_source(lambda: np.full(23, 4)) if epoch_as_node else 4
        channels = dali.fn.peek_image_shape(jpegs, image_type=dali.types.ANY_DATA)[2]
        options = {"channels": channels, "puzzle": puzzle, "tiler": tiler}
        return dali_jigsaw.jigsaw(images, indices, epoch, seed=9, **options)

    tiles, labels = (
        torch.from_numpy(np.array(out.as_cpu().as_tensor())) for out in pipeline().run()
    )
    reference = make_loader(seed=9, puzzle=puzzle)
    reference.set_epoch(4)
    like = make_loader(backend="dali", tiler=tiler, device=device)
    assert_same(puzzles([(tiles, labels, torch.arange(23))]), puzzles(reference), like)


@pytest.mark.parametrize(
    ("images", "corner", "message"),
    [
        (np.zeros((1, 49, 49, 3), np.uint8), 38, "points outside the image"),
        (np.zeros((1, 20, 49, 3), np.uint8), 30, "points outside the image"),
        (np.zeros((1, 49, 49, 1), np.uint8), 0, "uint8 RGB"),
        (np.zeros((1, 49, 49, 3), np.float32), 0, "uint8 RGB"),
    ],
)
def test_the_operator_checks_its_inputs(make_loader, device, images, corner, message):
    from dali_jigsaw.operator import layout
    from dali_jigsaw.pipeline import native_graph
    from dali_jigsaw.puzzle.crops import place_batch
    from dali_jigsaw.puzzle.finish import Cut
    from dali_jigsaw.puzzle.plan import Planner

    loader = make_loader(backend="dali", tiler="native", device=device)
    assert loader.tiler == "native"
    plan = Planner(loader.puzzle, np.asarray(loader.permutations), 0).draw(0, np.arange(1))
    crop_boxes = place_batch({"": plan}, np.array([[49, 49]]), is_cropped=np.array([True]))[""]
    rows = layout.plan_rows(plan, crop_boxes, np.arange(1))
    rows[:, layout.FIRST_SLOT :] = corner
    pipeline = dali.Pipeline(1, 1, loader.device.index, prefetch_queue_depth=1)
    with pipeline:
        plans, decoded = dali.fn.external_source(lambda: (rows, images), 2)
        inputs = [plans, decoded.gpu() if device == "cuda" else decoded]
        pipeline.set_outputs(
            native_graph.cut_tiles(inputs, Cut(SMALL, "none", torch.float32), loader.device)
        )
    with pytest.raises((RuntimeError, ValueError), match=message):
        pipeline.run()
