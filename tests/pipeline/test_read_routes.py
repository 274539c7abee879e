"""Which samples DALI decodes, and what the others cost."""

import shutil
import sys
import threading

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from dali_jigsaw import UnreadableError

from ..support import WAYS, assert_same, encode, order, picture, puzzles, write_tar
from ..support.odd_images import odd_files, spoil_tables

dali = pytest.importorskip("nvidia.dali")

from dali_jigsaw.pipeline import budget, fallback_graph, native_graph
from dali_jigsaw.reading import stage

from ..support.decoder import count_pipelines, failing_decoder


@pytest.fixture(params=["native reader", "python reader"])
def through_pillow(request, monkeypatch):
    """The indices that DALI was not given to decode."""
    if request.param == "python reader":
        monkeypatch.setattr(stage, "native_library", lambda: None)
    indices, read = set(), stage.ImageStage.read

    def noted(self, request, *rest):
        samples = read(self, request, *rest)
        if threading.current_thread() is not threading.main_thread():  # where the reference reads
            indices.update(request.job.indices[samples.file_bytes == 0].tolist())
        return samples

    monkeypatch.setattr(stage.ImageStage, "read", noted)
    return indices


@pytest.fixture
def mixed(photos, tmp_path):
    folder, odd = shutil.copytree(photos, tmp_path / "data"), odd_files()
    for index, name in {3: "cmyk", 9: "bmp", 10: "gif", 17: "tall strip"}.items():
        (folder / f"{index:03d}.jpg").write_bytes(odd[name])
    return folder


@pytest.mark.parametrize("suffix", ["", ".tar", ".tar.gz"])
@pytest.mark.heavy
def test_only_odd_files_leave_the_fast_path(make_loader, mixed, tmp_path, through_pillow, suffix):
    members = {path.name: path.read_bytes() for path in sorted(mixed.iterdir())}
    source = write_tar(tmp_path / f"a{suffix}", members) if suffix else mixed
    assert_same(puzzles(make_loader(source, **WAYS["native"])), puzzles(make_loader(mixed)))
    progressive = set() if stage.native_library() else {4, 14, 19}
    assert through_pillow == {3, 9, 10, 17} | progressive


@pytest.mark.parametrize("tiler", ["native", "native, whole images", "python"])
def test_turned_jpegs_stay_on_the_fast_path(
    make_loader, tmp_path, through_pillow, monkeypatch, tiler
):
    if "whole" in tiler:  # as on a GPU
        monkeypatch.setattr(native_graph, "DECODES_REGIONS", ())
    upright = []
    for number in range(24):
        (exif := Image.Exif())[0x112] = number % 8 + 1
        size, path = [(203, 310), (131, 77), (52, 60)][number // 8], tmp_path / f"{number:02}.jpg"
        picture(number, *size).save(path, exif=exif, subsampling=number % 3)
        upright.append(np.asarray(ImageOps.exif_transpose(Image.open(path))))
    loader = make_loader(tmp_path, **WAYS[tiler.partition(",")[0]])
    assert_same(puzzles(loader), puzzles(make_loader(upright)), loader)
    assert through_pillow == set()


@pytest.mark.filterwarnings("ignore:Skipping")
@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_cut_short_and_closed_is_the_same_on_both(
    make_loader, tmp_path, through_pillow, progressive
):
    jpeg = encode(picture(0, 150, 250), progressive=progressive, quality=90)
    for cut in range(700, len(jpeg), len(jpeg) // 90):
        (tmp_path / f"{cut:05}.jpg").write_bytes(jpeg[:cut] + b"\xff\xd9")
    found = puzzles(make_loader(tmp_path, on_error="skip", **WAYS["native"]))
    assert len(found) > 70
    assert_same(found, puzzles(make_loader(tmp_path, on_error="skip")))


@pytest.mark.parametrize("kind", ["bytes", "rows", "Dataset", "Parquet"])
@pytest.mark.heavy
def test_encoded_jpegs_reach_dali_undecoded(make_loader, mixed, tmp_path, through_pillow, kind):
    files = [path.read_bytes() for path in sorted(mixed.iterdir())]
    source = files if kind == "bytes" else [{"bytes": file, "path": None} for file in files]
    if kind in ("Dataset", "Parquet"):
        from ..support.tables import hub_dataset  # which skips without the datasets library

        source = hub_dataset(files)
    if kind == "Parquet":
        source.to_parquet(source := tmp_path / "a.parquet", batch_size=4)
    assert_same(puzzles(make_loader(source, **WAYS["native"])), puzzles(make_loader(mixed)))
    assert through_pillow - {4, 14, 19} == {3, 9, 10, 17}


@pytest.mark.parametrize("graph", [native_graph, fallback_graph])
def test_the_decoder_gets_the_jpegs_and_nothing_else(make_loader, mixed, monkeypatch, graph):
    batches, decode = [], graph.decode_whole

    @dali.pipeline.do_not_convert
    def watched(jpegs, *rest):
        def note(files):
            batches.append([file.tobytes() for file in files])
            return files

        return decode(dali.fn.python_function(jpegs, function=note, batch_processing=True), *rest)

    monkeypatch.setattr(native_graph, "DECODES_REGIONS", ())
    monkeypatch.setattr(graph, "decode_whole", watched)
    paths = [mixed / f"{index:03d}.jpg" for index in (0, 3, 9, 10, 1, 2)]
    way = WAYS["native" if graph is native_graph else "python"]
    with make_loader(paths, batch_size=2, shuffle=False, **way) as loader:
        assert_same(puzzles(loader), puzzles(make_loader(paths)), loader)
    files = [path.read_bytes() for path in paths]
    assert batches[:2] == [files[:1], files[4:]]


def test_of_cached_pixels_only_the_tiles_patches_enter_the_graph(make_loader, monkeypatch):
    sizes, cut = [], native_graph.cut_tiles

    def watched(inputs, *rest):
        def note(patches):
            sizes.append(patches.size)
            return patches

        return cut([*inputs[:2], dali.fn.python_function(inputs[2], function=note)], *rest)

    monkeypatch.setattr(native_graph, "cut_tiles", watched)
    monkeypatch.setattr(native_graph, "GATHERS_PIXELS", ("cpu",))
    with make_loader(batch_size=23, cache="memory", **WAYS["native"]) as loader:
        assert [len(order(loader)) for _ in range(3)] == [23] * 3
    assert all(12**2 <= size / (23 * 9 * 3) <= 14**2 for size in sizes) and sizes


@pytest.mark.parametrize("kind", ["files", "a.tar", "a.tar.gz", "cache"])
@pytest.mark.heavy
def test_no_python_runs_for_each_sample(make_loader, tmp_path, kind, monkeypatch):
    """Counts the lines of Python that run, on any thread, in epochs of equally many batches."""
    jpeg, counts = encode(picture(0, 52, 52)), []
    monkeypatch.setattr("dali_jigsaw.concurrency.threads._SLOW", 1e9)  # or timing adds threads

    def trace(frame, event, argument):
        counts[-1] += 1
        return trace

    for batch_size in (1100, 2200):
        members = {f"{number}.jpg": jpeg for number in range(2 * batch_size)}
        (tmp_path / "a.jpg").write_bytes(jpeg)
        source = (
            write_tar(tmp_path / kind, members)
            if "tar" in kind
            else [tmp_path / "a.jpg"] * len(members)
        )
        options = {"cache": "memory" if kind == "cache" else None, **WAYS["native"]}
        with make_loader(source, batch_size=batch_size, **options) as first:
            list(first)  # counts the shard, fills the cache, and keeps it alive
            loader = make_loader(first.dataset, batch_size=batch_size, **options)
            counts.append(0)
            threading.settrace(trace), sys.settrace(trace)
            try:
                assert len(list(loader)) == 2
                loader.close()
            finally:
                threading.settrace(None), sys.settrace(None)
    # Up to eight batches are prepared, so one line a sample would add several thousand.
    assert counts[0] > 0 and counts[1] - counts[0] < 2 * 1100


def test_a_batch_over_budget_leaves_its_largest_images_to_pillow(
    make_loader, through_pillow, monkeypatch
):
    monkeypatch.setattr(budget, "_LEAST_PIXELS", 110_000)
    monkeypatch.setattr(budget, "_PIXELS_A_SAMPLE", 0)
    assert_same(puzzles(make_loader(batch_size=23, **WAYS["native"])), puzzles(make_loader()))
    assert {4, 10, 16, 22} <= through_pillow
    assert len(through_pillow) < 10


@pytest.mark.parametrize(("free_gigabytes", "fit"), [(80, range(256, 300)), (6, range(15, 25))])
def test_on_a_gpu_the_budget_follows_its_free_memory(monkeypatch, free_gigabytes, fit):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_gigabytes * 10**9, 0))
    monkeypatch.setattr(budget, "free_memory", lambda: 100 * 10**9)
    allowed = budget.accepted_by_dali(256, torch.device("cuda", 0), prefetch=2, threads=2)
    assert min(allowed.jpeg_pixels // (4032 * 3024), allowed.file_bytes // 5_000_000) in fit


@pytest.mark.filterwarnings("ignore:Skipping")
@pytest.mark.parametrize("tiler", ["native", "python"])
@pytest.mark.heavy
def test_a_file_that_dali_fails_on_costs_one_rebuild(make_loader, mixed, monkeypatch, tiler):
    (mixed / "005.jpg").write_bytes(spoil_tables((mixed / "005.jpg").read_bytes()))
    builds = count_pipelines(monkeypatch)
    loader = make_loader(mixed, on_error="skip", batch_size=3, shuffle=False, **WAYS[tiler])
    assert np.array_equal([order(loader) for _ in range(4)], [[*range(5), *range(6, 23)]] * 4)
    assert len(builds) == 2


def test_a_decoder_that_fails_on_every_batch_warns_and_then_raises(make_loader, monkeypatch):
    failing_decoder(monkeypatch, lambda file: True)
    loader, delivered = make_loader(on_error="skip", **WAYS["native"]), []
    with (
        pytest.warns(UserWarning, match="DALI failed on a batch .*decode sample") as caught,
        pytest.raises(UnreadableError, match=r"3 batches in a row .*decode sample.*loader torch"),
    ):
        delivered.extend(loader)
    assert (len(caught), len(delivered), loader.skipped) == (1, 2, {})


def test_a_file_in_each_batch_that_dali_alone_refuses_stops_nothing(
    make_loader, files, monkeypatch
):
    failing_decoder(monkeypatch, lambda file: file.tobytes() in files[::5])
    with pytest.warns(UserWarning, match="DALI failed on a batch"):
        found = puzzles(make_loader(shuffle=False, **WAYS["native"]))
    assert_same(found, puzzles(make_loader()))


def test_a_header_that_dali_cannot_parse_never_reaches_it(make_loader, files, through_pillow):
    at = files[0].index(b"\xff\xdb")
    sloppy = [files[0][:at] + junk + files[0][at:] for junk in (b"junk", b"\xff\x00", b"\xff\xd0")]
    assert_same(puzzles(make_loader(sloppy, **WAYS["native"])), puzzles(make_loader(files[:1] * 3)))
    assert through_pillow == {0, 1, 2}
