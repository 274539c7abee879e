"""Whatever goes wrong in a worker is an error that says so, and never a hang or a false alarm."""

import gc
import os
import signal
import threading
import time
import traceback
from concurrent.futures import CancelledError

import numpy as np
import psutil
import pytest
from PIL import Image, ImageOps
from torch.utils.data import DataLoader

from dali_jigsaw import JigsawLoader, UnreadableError, open_source

from ..support import NEEDS_DALI, WAYS, assert_same, order, picture, puzzles, python, wait_for
from ..support.datasets import Calling, worker_processes

IMAGES = [np.asarray(picture(seed)) for seed in range(23)]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV], ids=["killed", "crashed"])
def test_a_worker_that_dies_in_a_long_step_is_an_error_at_a_later_batch(make_loader, way, number):
    """The replies are long, and wait for the loop. The step itself is never interrupted."""
    before = worker_processes()
    loader = make_loader(Calling(lambda index: IMAGES[index % 23], 2000), batch_size=64, **way)
    next(batches := iter(loader))
    worker = psutil.Process((worker_processes() - before).pop())
    wait_for(lambda: worker.cpu_percent(0.05) == 0)
    worker.send_signal(number)
    wait_for(lambda: worker.pid not in worker_processes())
    with pytest.raises(RuntimeError, match="worker died"):
        list(batches)
    assert worker_processes() == before
    assert len(loader.peek()[0]) == 64


@pytest.mark.heavy
def test_a_frozen_worker_times_out_and_is_ended(make_loader, way):
    before = worker_processes()
    loader = make_loader(Calling(lambda index: IMAGES[index % 23], 500), timeout=1, **way)
    next(batches := iter(loader))
    os.kill((worker_processes() - before).pop(), signal.SIGSTOP)
    with pytest.raises(RuntimeError, match="timed out"):
        list(batches)
    assert worker_processes() == before


@pytest.mark.parametrize("name", ["torch", pytest.param("native", marks=NEEDS_DALI)])
@pytest.mark.heavy
def test_refilling_the_prefetch_after_a_break_is_no_timeout(make_loader, name):
    """A batch takes a quarter of the timeout, and ten of them are prefetched."""
    dataset = Calling(lambda index: time.sleep(0.25) or IMAGES[index])
    options = {"batch_size": 1, "num_workers": 1, "timeout": 1, "prefetch_factor": 4}
    plain, loader = DataLoader(dataset, **options), make_loader(dataset, **WAYS[name] | options)
    for each in (plain, loader):
        assert all(len(next(iter(each))) for _ in range(2))


@pytest.mark.heavy
def test_a_slow_batch_that_nobody_waits_for_is_no_timeout(make_loader, tmp_path):
    def item(index):
        if index == 1:
            time.sleep(1.5)
            (tmp_path / "made").touch()
        return IMAGES[index]

    options = {"batch_size": 1, "shuffle": False, "num_workers": 1, "timeout": 1}
    next(batches := iter(make_loader(Calling(item), **options)))
    wait_for((tmp_path / "made").exists)
    assert order(batches) == list(range(1, 23))


@pytest.mark.heavy
def test_a_signal_that_the_waiting_thread_missed_is_heard(make_loader, way):
    """A signal to another thread wakes no wait, just like one that comes as the wait begins."""

    class Heard(Exception):
        pass

    def handle(*_):
        raise Heard

    loader = make_loader(Calling(lambda _: time.sleep(600)), **way)
    timer = threading.Timer(1, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, handle)
    try:
        assert loader.tiler == way.get("tiler")  # asking may compile, which is not the wait
        timer.start()
        with pytest.raises(Heard):
            loader.peek()
    finally:
        signal.signal(signal.SIGUSR1, before)


@pytest.mark.heavy
def test_closing_from_another_thread_ends_a_wait(make_loader, way, tmp_path):
    loader = make_loader(Calling(lambda _: (tmp_path / "in").touch() or time.sleep(600)), **way)
    closer = threading.Thread(target=lambda: (wait_for((tmp_path / "in").exists), loader.close()))
    closer.start()
    with pytest.raises(CancelledError):
        loader.peek()
    closer.join()


def test_no_batch_lies_in_dev_shm(make_loader, way, photos):
    """Docker gives it 64 MB. Only multiprocessing's semaphores may be there."""
    loader = make_loader(open_source(photos).map(ImageOps.invert), **way)
    mapped = set()
    for _ in loader:
        for process in map(psutil.Process, [os.getpid(), *worker_processes()]):
            mapped |= {each.path for each in process.memory_maps()}
    assert any("memfd:dali_jigsaw-batch" in path for path in mapped)
    assert {path for path in mapped if path.startswith("/dev/shm/torch")} == set()


def test_without_memfd_a_batch_goes_through_torchs_shared_memory(make_loader, way, monkeypatch):
    monkeypatch.setattr("dali_jigsaw.processes.memory_files.SUPPORTED", False)
    monkeypatch.setattr("dali_jigsaw.processes.memory_files.create", None)
    loader = make_loader(Calling(IMAGES.__getitem__), **way)
    assert_same(puzzles(loader), puzzles(make_loader(IMAGES)), loader)


@pytest.mark.parametrize(
    "error", [FileNotFoundError(2, "No such file", "a.cfg"), RuntimeError("no"), EOFError("no")]
)
def test_worker_init_fns_error_is_raised_as_by_a_dataloader(make_loader, way, error):
    def set_up(worker):
        raise error

    dataset = Calling(IMAGES.__getitem__)
    for loader in (
        DataLoader(dataset, num_workers=1, worker_init_fn=set_up),
        make_loader(dataset, worker_init_fn=set_up, **way),
    ):
        with pytest.raises(type(error)) as caught:
            next(iter(loader))
        assert type(caught.value) is type(error) and str(error) in str(caught.value)
        assert "in set_up" in "".join(traceback.format_exception(caught.value))


def test_an_error_that_cannot_be_pickled_keeps_its_words(make_loader, way):
    class Local(Exception):
        pass

    def set_up(worker):
        raise Local("no licence")

    with pytest.raises(RuntimeError, match="Local: no licence"):
        make_loader(Calling(IMAGES.__getitem__), worker_init_fn=set_up, **way).peek()


def opens_a_wrong_path(_):
    return Image.open("/no/such/cat.jpg")


def raises(_):
    raise RuntimeError("the value_range of our scanner is unknown")


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("as_map", [False, True], ids=["dataset", "map"])
@pytest.mark.parametrize(
    ("function", "words"), [(opens_a_wrong_path, "/no/such/cat.jpg"), (raises, "of our scanner")]
)
def test_a_fault_in_the_users_code_has_its_message_and_traceback(
    make_loader, way, workers, as_map, function, words
):
    source = open_source(IMAGES).map(function) if as_map else Calling(function)
    with pytest.raises(UnreadableError) as caught:
        make_loader(source, **way | {"num_workers": workers}).peek()
    message = str(caught.value)
    assert words in message.splitlines()[0] and "fix it there" in message
    assert f'File "{__file__}"' in message and f"in {function.__name__}" in message


@NEEDS_DALI
@pytest.mark.heavy
def test_a_worker_never_finalises_its_parents_garbage(photos):
    code = """
        import gc, sys
        from nvidia.dali import Pipeline, fn
        from dali_jigsaw import JigsawLoader, open_source
        source = open_source(sys.argv[1]).map(lambda image: (gc.collect(), image)[1])
        for backend in ("dali", "torch"):
            loader = JigsawLoader(source, 8, backend=backend, num_workers=1, device="cpu")
            loader.tiler
            gc.disable()
            with (pipeline := Pipeline(2, 2, None)):
                pipeline.set_outputs(fn.random.uniform())
            pipeline.run()
            pipeline.itself = pipeline
            del pipeline
            print(len(list(loader)))
            loader.close()
    """
    assert python(code, photos).stdout.split() == ["3", "3"]


def test_forking_leaves_the_collector_and_the_signals_as_they_were(make_loader, way):
    def item(index):
        assert gc.isenabled() and not signal.pthread_sigmask(signal.SIG_BLOCK, [])
        return IMAGES[index]

    assert len(order(make_loader(Calling(item), **way))) == 23
    assert item(0) is IMAGES[0]


@NEEDS_DALI
@pytest.mark.parametrize(("fixed", "forks"), [("forkserver", True), ("spawn", False)])
@pytest.mark.heavy
def test_a_start_method_that_a_lock_has_fixed_is_no_choice(
    make_loader, photos, monkeypatch, fixed, forks
):
    """As on Python 3.14, where tqdm's lock fixes the default, which is the fork server."""
    methods = ["forkserver", "fork", "spawn"]
    monkeypatch.setattr("multiprocessing.get_all_start_methods", lambda: methods)
    monkeypatch.setattr("multiprocessing.get_start_method", lambda allow_none=False: fixed)
    loader = make_loader(open_source(photos).map(lambda image: image), **WAYS["native"])
    if forks:
        assert len(order(loader)) == 23
    else:
        with pytest.raises(Exception, match=r"(?i)pickle|local object"):
            loader.peek()


@NEEDS_DALI
@pytest.mark.parametrize("workers", [{"num_workers": 0}, {"persistent_workers": False}])
@pytest.mark.parametrize("batch_size", [2, 23])
def test_the_users_code_is_not_called_past_an_epochs_end(
    make_loader, monkeypatch, tmp_path, workers, batch_size
):
    from ..support.decoder import count_pipelines

    def item(index):
        with open(tmp_path / "calls", "a") as file:
            file.write(".")
        return IMAGES[index]

    builds = count_pipelines(monkeypatch)
    loader = make_loader(Calling(item), batch_size=batch_size, **WAYS["native"] | workers)
    reference = make_loader(IMAGES)
    for epoch in range(3):
        assert_same(puzzles(loader), puzzles(reference))
        assert (tmp_path / "calls").read_text() == "." * 23 * (epoch + 1)
    for each in (loader, reference):
        next(iter(each))
    assert_same(puzzles(loader), puzzles(reference))
    assert len(builds) == 1


def test_a_loader_changes_neither_its_source_nor_itself(way):
    calls = []
    source = open_source(Calling(lambda index: calls.append(index) or (IMAGES[index], index % 2)))
    loader = JigsawLoader(source, 5, **way)
    backend = loader.backend
    assert (loader.tiler, loader.backend) == (way.get("tiler"), backend)
    assert (source.targets[:2], len(calls)) == ([0, 1], 23)  # here, and not in a child
    with pytest.raises(AttributeError):
        loader.batch_size = 2
