"""The check runs the same graph on either device, so the CPU stands in for a GPU."""

import dataclasses
import subprocess

import pytest
import torch

from dali_jigsaw import OperatorError

pytest.importorskip("nvidia.dali")

from dali_jigsaw.backends.dali import libraries, native_graph, self_check, tiler_choice
from dali_jigsaw.native import driver, layout, nvrtc

CPU, CARD = torch.device("cpu"), torch.device("cuda", 77)


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Loaded, and linked into a folder where nothing is remembered yet."""
    libraries.load(libraries.build_operators())
    monkeypatch.setattr(native_graph, "DECODES_REGIONS", ())
    (tmp_path / "operators.so").symlink_to(libraries.build_operators())
    return tmp_path / "operators.so"


def test_a_right_operator_passes_and_is_remembered(library, monkeypatch):
    self_check.require_pass(library, CPU, "a card", "kernels")
    monkeypatch.setattr(subprocess, "run", None)
    self_check.require_pass(library, CPU, "a card", "kernels")
    with pytest.raises(TypeError):
        self_check.require_pass(library, CPU, "a card", "other kernels")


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
    monkeypatch.setattr(
        native_graph, "decode_whole", lambda jpegs, *_: native_graph.fn.decoders.image(jpegs[9:])
    )


def spoil_resampling(monkeypatch):
    def plan_rows(plan, crop_boxes, *images, right=layout.plan_rows):
        rows = right(plan, crop_boxes, *images)
        rows[:, layout.RESIZED] += crop_boxes.sizes > crop_boxes.resized
        return rows

    monkeypatch.setattr(layout, "plan_rows", plan_rows)


@pytest.mark.parametrize("spoil", [spoil_flip, spoil_decoder, break_decoder, spoil_resampling])
def test_a_fault_anywhere_in_the_graph_fails(library, monkeypatch, spoil):
    spoil(monkeypatch)
    with pytest.raises(OperatorError, match=r"not the reference's|failed on sound JPEGs"):
        self_check.compare_with_reference(CPU)


@pytest.fixture
def exclusive(monkeypatch):
    check = self_check.compare_with_reference
    monkeypatch.setattr(driver, "is_exclusive", lambda card: True)
    monkeypatch.setattr(subprocess, "run", None)
    monkeypatch.setattr(
        self_check, "compare_with_reference", lambda device, tiler: check(CPU, tiler)
    )


def test_in_exclusive_process_mode_it_runs_in_this_process(library, exclusive):
    self_check.require_pass(library, CARD, "a card", "kernels")
    assert len(list(library.parent.glob("*.passed-*"))) == 1
    assert not list(library.parent.glob("*.failed-*"))


def test_there_a_failure_is_not_risked_twice(library, exclusive, monkeypatch):
    spoil_flip(monkeypatch)
    for cause in ("not the reference's", r"earlier start; delete .*\.failed-"):
        with pytest.raises(OperatorError, match=cause):
            self_check.require_pass(library, CARD, "a card", "kernels")


def test_a_crash_makes_auto_fall_back_and_native_raise(tmp_path, monkeypatch):
    (tmp_path / "crash.cc").write_text("#include <cstdlib>\nint x = (std::abort(), 0);\n")
    subprocess.run(
        ["g++", "-shared", "-fPIC", "crash.cc", "-o", "crash.so"], cwd=tmp_path, check=True
    )
    monkeypatch.setattr(libraries, "build_operators", lambda: tmp_path / "crash.so")
    monkeypatch.setattr(nvrtc, "build_kernels", lambda card: tmp_path / "kernels.cubin")
    monkeypatch.setattr(driver, "is_exclusive", lambda card: False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "a card")
    with pytest.raises(OperatorError, match=r'Nor is the python tiler.*backend="torch"'):
        tiler_choice.choose_tiler("auto", CARD)  # there is no such card, so its decoder fails too
    child = self_check._try_in_a_child
    monkeypatch.setattr(
        self_check, "_try_in_a_child", lambda path, _, tiler: child(path, CPU, tiler)
    )
    with pytest.warns(UserWarning, match=r"self-check on a card \(exit status -6\).*python"):
        assert tiler_choice.choose_tiler("auto", CARD) == "python"
    with pytest.raises(OperatorError, match="self-check"):
        tiler_choice.choose_tiler("native", CARD)
