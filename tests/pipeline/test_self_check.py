"""The check runs the same graph on either device, so the CPU stands in for a GPU."""

import dataclasses
import functools
import io
import itertools
import re
import subprocess
import threading
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image, JpegImagePlugin

from dali_jigsaw import DecoderOptions, OperatorError

dali = pytest.importorskip("nvidia.dali")

from dali_jigsaw.operator import driver, layout, libraries, nvrtc
from dali_jigsaw.pipeline import graph_check, native_graph, self_check, tiler_choice
from dali_jigsaw.pipeline.self_check import Trial

from ..support import assert_same, puzzles
from ..support.decoder import failing_decoder

pytestmark = pytest.mark.heavy

CPU, CARD = torch.device("cpu"), torch.device("cuda", 77)
OPTIONS = DecoderOptions()


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Loaded, and with nothing remembered yet."""
    libraries.load(built := libraries.build_operators())
    monkeypatch.setattr(native_graph, "DECODES_REGIONS", ())
    monkeypatch.setattr(self_check, "cache_folder", lambda: tmp_path)
    return built


def test_a_pass_is_remembered_for_the_same_kernels_and_options_alone(library, monkeypatch):
    trial, tried = Trial(CPU, OPTIONS, library), []
    self_check.require_pass(trial, "a card", "kernels")
    monkeypatch.setattr(self_check, "call_in_a_child", lambda *given, log: tried.append(given[-1]))
    self_check.require_pass(trial, "a card", "kernels")
    assert tried == []
    other = Trial(CPU, DecoderOptions(hw_decoder_load=1), library)
    self_check.require_pass(trial, "a card", "other kernels")
    self_check.require_pass(other, "a card", "kernels")
    assert tried == [trial, other]


def spoil_flip(monkeypatch):
    def plan_rows(plan, *more, right=layout.plan_rows):
        return right(dataclasses.replace(plan, flip=~plan.flip), *more)

    monkeypatch.setattr(layout, "plan_rows", plan_rows)


def spoil_decoder(monkeypatch):
    def decode(jpegs, *_):
        swapped = native_graph.types.BGR
        return native_graph.fn.decoders.image(jpegs, output_type=swapped, adjust_orientation=False)

    monkeypatch.setattr(native_graph, "decode_whole", decode)


def break_decoder(monkeypatch):
    failing_decoder(monkeypatch, lambda file: True)


def spoil_resampling(monkeypatch):
    def plan_rows(plan, crop_boxes, *images, right=layout.plan_rows):
        rows = right(plan, crop_boxes, *images)
        rows[:, layout.RESIZED] += crop_boxes.sizes > crop_boxes.resized
        return rows

    monkeypatch.setattr(layout, "plan_rows", plan_rows)


def after_decoding(monkeypatch, change):
    def decode(jpegs, *rest, right=native_graph.decode_whole):
        images = right(jpegs, *rest)
        return dali.fn.python_function(images, function=change, batch_processing=True)

    monkeypatch.setattr(native_graph, "decode_whole", decode)


def skip_one_image_of_a_large_batch(monkeypatch):
    after_decoding(monkeypatch, lambda images: [x * (at != 40) for at, x in enumerate(images)])


def leave_one_image_stale(monkeypatch):
    """In the fourth batch alone, as a buffer that the first one filled would."""
    numbers, first = itertools.count(), []

    def change(images):
        first.append(images[-1].copy())
        stale = np.asarray(Image.fromarray(first[0]).resize(images[-1].shape[1::-1]))
        return [*images[:-1], stale.copy()] if next(numbers) == 3 else images

    after_decoding(monkeypatch, change)


@pytest.mark.filterwarnings("ignore:DALI failed")
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (spoil_flip, "not the reference's"),
        (spoil_decoder, "not the reference's"),
        (spoil_resampling, "not the reference's"),
        (break_decoder, "DALI failed on sound files"),
        (skip_one_image_of_a_large_batch, "^2 of 128 rows .* try hw_decoder_load=0"),
        (leave_one_image_stale, "^2 of 128 rows .* try hw_decoder_load=0"),
    ],
)
def test_a_fault_anywhere_in_the_graph_fails(library, monkeypatch, spoil, message):
    spoil(monkeypatch)
    with pytest.raises(OperatorError, match=message):
        graph_check.compare_with_reference(CPU, "native", OPTIONS)


def test_the_decoder_gets_the_users_options_and_a_batch_like_a_real_one(library, monkeypatch):
    options, seen, batches = DecoderOptions(hw_decoder_load=0.2, prefetch=1), set(), []

    def note(files):
        batches.append([JpegImagePlugin.get_sampling(Image.open(io.BytesIO(x))) for x in files])
        return files

    def decode(jpegs, device, given, right=native_graph.decode_whole):
        seen.add(given)
        noted = dali.fn.python_function(jpegs, function=note, batch_processing=True)
        return right(noted, device, given)

    monkeypatch.setattr(native_graph, "decode_whole", decode)
    graph_check.compare_with_reference(CPU, "native", options)
    assert seen == {options}
    assert all(batches[0].count(subsampling) >= 13 for subsampling in (0, 1, 2))
    assert [2] * 64 in batches


def test_a_sound_decoder_that_repeats_chroma_passes(library, monkeypatch):
    def repeat_chroma(pixels):
        if pixels.shape[:2] in graph_check._ODD_SIZES[1::2]:  # the PNGs
            return pixels
        luma, *chroma = Image.fromarray(pixels).convert("YCbCr").split()
        coarse = (plane.reduce(2).resize(luma.size, Image.Resampling.NEAREST) for plane in chroma)
        return np.array(Image.merge("YCbCr", [luma, *coarse]).convert("RGB"))

    after_decoding(monkeypatch, lambda images: list(map(repeat_chroma, images)))
    graph_check.compare_with_reference(CPU, "native", OPTIONS)


def test_a_failure_gives_dalis_cause_and_a_file_with_all_the_output(library):
    with pytest.raises(OperatorError, match="its output is in") as caught:
        self_check.require_pass(Trial(torch.device("meta"), OPTIONS, library), "a card")
    assert "Traceback" in Path(re.search(r"is in (\S+\.log)", str(caught.value))[1]).read_text()
    dalis = "Critical error in pipeline:\n" + "  File x\n" * 200 + "encountered:\nnvJPEG error 6"
    fails = mock.patch.object(self_check, "compare_with_reference", side_effect=RuntimeError(dalis))
    with fails, pytest.raises(OperatorError, match=r"^nvJPEG error 6$"):
        self_check._try(Trial(CPU, OPTIONS, None))


@pytest.fixture
def failing(monkeypatch):
    """Makes the self-check fail for the decoder's settings that `fails` picks."""

    def prepare(tiler, device, options, fails, real=tiler_choice._prepare):
        if fails(options):
            raise self_check.SelfCheckError("it skips images")
        real(tiler, device, options)

    monkeypatch.setattr(tiler_choice, "_chosen", {})
    return lambda fails: monkeypatch.setattr(
        tiler_choice, "_prepare", functools.partial(prepare, fails=fails)
    )


def test_auto_tries_without_the_hardware_decoder_unless_its_share_was_given(failing):
    failing(lambda options: options.hw_decoder_load > 0)
    with pytest.warns(UserWarning, match="skips images.*operator with hw_decoder_load=0"):
        chosen = tiler_choice.choose_graph("auto", CPU, None)
    assert chosen == ("native", DecoderOptions(hw_decoder_load=0))
    with pytest.raises(OperatorError, match="skips images"):
        tiler_choice.choose_graph("auto", CPU, DecoderOptions(hw_decoder_load=0.65))


def test_auto_then_takes_the_torch_backend_and_dali_by_name_does_not(failing, make_loader):
    failing(lambda options: True)
    loader = make_loader(backend="auto")
    with pytest.warns(UserWarning, match="skips images.*Using that backend"):
        assert_same(puzzles(loader), puzzles(make_loader()))
    assert (loader.backend, loader.tiler) == ("torch", None)
    with pytest.raises(OperatorError, match="skips images"):
        make_loader(backend="dali").peek()


def test_the_thread_that_fills_a_cache_takes_the_ranks_card_first(make_loader, monkeypatch):
    from dali_jigsaw.pipeline import resizer

    events, build = [], resizer.JpegResizer._build
    monkeypatch.setattr(resizer, "take_device", lambda _: events.append(threading.get_ident()))
    monkeypatch.setattr(
        resizer.JpegResizer,
        "_build",
        lambda self: events.append(threading.get_ident() in events) or build(self),
    )
    make_loader(backend="dali", tiler="native", cache="memory").peek()
    assert any(event is True for event in events) and False not in events


def test_a_sweep_does_not_check_each_setting(photos, monkeypatch):
    from dali_jigsaw.comparison.contenders import sweep_contender

    monkeypatch.setattr(tiler_choice, "only_timed", set())
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(tiler_choice, "require_pass", None)
    options = DecoderOptions(hybrid_huffman_threshold=5)
    sweep_contender(photos, backend="dali", device="cpu", decoder=options).make()
    assert tiler_choice.choose_graph("python", CARD, options) == ("python", options)


@pytest.fixture
def exclusive(monkeypatch):
    check = graph_check.compare_with_reference
    monkeypatch.setattr(driver, "is_exclusive", lambda card: True)
    monkeypatch.setattr(subprocess, "run", None)
    monkeypatch.setattr(self_check, "compare_with_reference", lambda _, *rest: check(CPU, *rest))


def test_in_exclusive_process_mode_it_runs_in_this_process(library, exclusive, tmp_path):
    self_check.require_pass(Trial(CARD, OPTIONS, library), "a card")
    assert {path.suffix for path in tmp_path.glob("checks/*")} - {".lock"} == {".passed"}


def test_there_a_failure_is_not_risked_twice(library, exclusive, monkeypatch):
    spoil_flip(monkeypatch)
    for cause in ("not the reference's", r"earlier start; delete .*\.failed"):
        with pytest.raises(OperatorError, match=cause):
            self_check.require_pass(Trial(CARD, OPTIONS, library), "a card")


@pytest.mark.slow
def test_a_crash_makes_auto_fall_back_and_native_raise(tmp_path, monkeypatch):
    (tmp_path / "crash.cc").write_text("#include <cstdlib>\nint x = (std::abort(), 0);\n")
    subprocess.run(
        ["g++", "-shared", "-fPIC", "crash.cc", "-o", "crash.so"], cwd=tmp_path, check=True
    )
    monkeypatch.setattr(self_check, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(libraries, "build_operators", lambda: tmp_path / "crash.so")
    monkeypatch.setattr(nvrtc, "build_kernels", lambda card: tmp_path / "kernels.cubin")
    monkeypatch.setattr(driver, "is_exclusive", lambda card: False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "a card")
    with pytest.raises(OperatorError, match=r'python tiler is not .*self-check.*backend="torch"'):
        tiler_choice.choose_graph(
            "python", CARD, None
        )  # there is no such card, so its decoder fails
    child = self_check.call_in_a_child
    monkeypatch.setattr(
        self_check,
        "call_in_a_child",
        lambda most, call, trial, log: child(most, call, dataclasses.replace(trial, device=CPU)),
    )
    with pytest.warns(UserWarning, match=r"self-check on a card \(exit status -6.*python"):
        assert tiler_choice.choose_graph("auto", CARD, None).tiler == "python"
    with pytest.raises(OperatorError, match="self-check"):
        tiler_choice.choose_graph("native", CARD, None)
