import asyncio
import gc
import os
import random
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import aioloader as al
from tests.support import (
    assert_same,
    check_resume_at_every_step,
    encode,
    epoch,
    eventually,
    flat,
    picture,
    run_script,
    script,
    with_draw,
)

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the process executor needs POSIX")

KINDS = {
    "dataset": lambda samples, function: al.as_dataset(samples).transform(function),
    "stream's map": lambda samples, function: al.Stream(samples).map(function),
    "stream's transform": lambda samples, function: al.Stream(samples).transform(function),
    "transform before a step": lambda samples, function: (
        al.Stream(samples).transform(function).filter(lambda _: True)
    ),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def in_processes(data, batch_size=4, workers=2, **options):
    return al.DataLoader(data, batch_size, executor="process", num_workers=workers, **options)


def workers(parent=None):
    children = psutil.Process(parent).children()
    living = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in living if "processes.child" in " ".join(child.cmdline())]


def shared_memory():
    links = [os.path.realpath(path) for path in Path("/proc/self/fd").glob("*")]
    return [link for link in links if "memfd:aioloader" in link]


def named_memory():
    return set(Path("/dev/shm").glob("*"))


async def no_workers_left():
    """An earlier test's may still be ending, and must not count as what was there before."""

    def gone():
        gc.collect()
        return not (workers() or shared_memory())

    await eventually(gone)


@every_kind
def test_lambdas_run_elsewhere_and_give_what_threads_give(kind):
    data = KINDS[kind](range(30), lambda n, rng: (n, rng.random(3), os.getpid()))
    found, expected = list(in_processes(data)), list(al.DataLoader(data, 4))
    assert_same([batch[:2] for batch in found], [batch[:2] for batch in expected])
    assert os.getpid() not in flat(batch[2] for batch in found)


def test_draws_go_on_from_those_made_while_decoding():
    photos = al.as_dataset([al.EncodedImage(encode(picture(90, 120, n))) for n in range(6)])
    steps = [
        al.RandomResizedCrop(32),
        lambda image: image[::-1],
        al.ColorJitter(0.5),
        al.ToTensor(),
    ]
    data = photos.transform(al.Compose(steps))
    assert_same(list(in_processes(data)), list(al.DataLoader(data, 4)))


@every_kind
def test_global_generators_are_seeded_for_each_sample(kind):
    data = KINDS[kind](range(12), lambda _: np.array([random.random(), np.random.random()]))
    loader = in_processes(data)
    first, second = epoch(loader), epoch(loader)
    assert len(np.unique([first, second])) == 48
    assert epoch(in_processes(data, workers=1)) == first


def test_torch_is_seeded_even_if_the_function_imports_it(torch):
    def draw(_):
        import torch

        return torch.rand(()).item()

    loader = in_processes(al.as_dataset(range(4)).transform(draw), workers=1)
    first = epoch(loader)
    loader.set_epoch(0)
    assert epoch(loader) == first
    assert len(set(flat(first))) == 4


def test_it_resumes_exactly():
    data = al.as_dataset(range(5)).transform(with_draw)
    batches = check_resume_at_every_step(lambda: in_processes(data, 3, 1, shuffle=True), epochs=1)
    assert batches == epoch(al.DataLoader(data, 3, shuffle=True))


def test_workers_last_across_epochs_and_see_what_changed_between_them():
    settings = {"factor": 1}
    data = al.as_dataset([1]).transform(lambda n: (n * settings["factor"], os.getpid()))
    loader = in_processes(data, workers=1)
    [(before, worker)] = epoch(loader)
    settings["factor"] = 5
    assert (before, epoch(loader)) == ([1], [[[5], worker]])


def test_a_function_may_use_aioloader_itself():
    data = al.as_dataset([np.ones(2)]).transform(lambda values: al.Add(1)(values))
    assert epoch(in_processes(data)) == [[[2, 2]]]


def test_a_filters_verdict_need_not_pickle():
    stream = al.Stream(["ab", "cd", "eb"]).filter(lambda text: re.search("b", text))
    assert list(in_processes(stream)) == [["ab", "eb"]]


def test_large_and_odd_arrays_make_the_round_trip():
    arrays = {
        "large": np.random.default_rng(0).integers(0, 255, 40_000_000, np.uint8),
        "fortran": np.asfortranarray(np.arange(12.0).reshape(3, 4)),
        "strided": np.arange(12)[::-2],
        "empty": np.zeros((0, 2)),
    }
    loader = in_processes(al.as_dataset([arrays]).transform(dict), collate_fn=list)
    assert_same(loader.peek(), [arrays])


class Fussy(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


@every_kind
def test_an_error_names_its_sample_and_keeps_its_type_and_traceback(kind):
    with pytest.raises(al.SampleError, match="transform failed for sample 7") as caught:
        list(in_processes(KINDS[kind](range(9), lambda n: 1 // (n - 7))))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert "in <lambda>" in caught.value.__cause__.__notes__[0]


def test_what_cannot_be_pickled_fails_its_own_sample_alone():
    def awkward(n):
        if n == 2:
            raise Fussy("this", "that")
        return threading.Lock() if n == 1 else n

    data = al.as_dataset([0, 1, 2, threading.Lock(), 4]).transform(awkward)
    loader = in_processes(data, 5, on_error="skip")
    assert epoch(loader) == [[0, 4]]
    assert ["pickle" in str(failure) for failure in loader.failures] == [True, False, True]
    assert "Fussy: this and that" in str(loader.failures[1])


class Unloadable:
    def __init__(self, load):
        self.load = load

    def __call__(self, sample):
        return sample

    def __reduce__(self):
        return self.load


@pytest.mark.parametrize("kind", ["dataset", "stream's map"])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda n, lock=threading.Lock(): n, "can't be pickled"),  # noqa: B008
        (Unloadable((int, ("x",))), "can't be loaded.*ValueError"),
        (Unloadable((os._exit, (4,))), "can't be loaded.*exit code 4"),
    ],
)
def test_a_function_that_cannot_be_sent_raises_under_any_policy(kind, function, message):
    with pytest.raises(al.SampleError, match=f'{message}.*executor="thread"'):
        list(in_processes(KINDS[kind](range(9), function), on_error="skip"))


def dying(how):
    return lambda n: how() if n == 37 else n


def killed():
    os.kill(os.getpid(), signal.SIGKILL)


@every_kind
@pytest.mark.parametrize(("how", "said"), [(killed, "signal 9"), (lambda: os._exit(3), "code 3")])
async def test_a_dead_worker_names_its_sample_and_leaves_nothing_behind(kind, how, said):
    await no_workers_left()
    before = named_memory()  # other programs' files may go meanwhile
    async with in_processes(KINDS[kind](range(60), dying(how))) as loader:
        with pytest.raises(
            al.SampleError, match=f"sample 37.*worker process died.*{said}"
        ) as error:
            list(loader)
        assert (error.value.index, loader.step) == (37, 9)
    await eventually(lambda: not (shared_memory() or workers()))
    await eventually(lambda: named_memory() <= before)


def test_skipping_a_sample_that_kills_its_worker_loses_no_other():
    loader = in_processes(KINDS["dataset"](range(60), dying(killed)), on_error="skip")
    assert flat(epoch(loader)) == [n for n in range(60) if n != 37]


def test_a_worker_killed_between_epochs_is_replaced():
    loader = in_processes(al.as_dataset([0]).transform(lambda _: os.getpid()), workers=1)
    [[first]] = epoch(loader)
    os.kill(first, signal.SIGKILL)
    assert epoch(loader) != [[first]]


@every_kind
async def test_break_ends_a_stuck_worker_and_dropping_the_loader_ends_the_rest(kind, tmp_path):
    def stick(n):
        if n == 1:
            (tmp_path / str(os.getpid())).touch()
            time.sleep(3600)
        return n

    await no_workers_left()
    before, loader = workers(), in_processes(KINDS[kind](range(3), stick), 1)
    batches = aiter(loader)
    waiting = asyncio.ensure_future(anext(batches))
    await eventually(lambda: any(tmp_path.iterdir()))
    waiting.cancel()
    await batches.aclose()
    assert not psutil.pid_exists(int(next(tmp_path.iterdir()).name))
    del loader, batches, waiting
    await eventually(lambda: workers() == before)


def test_a_script_needs_no_main_guard_and_its_workers_prints_are_seen():
    source = """
        print("started", flush=True)
        class Point:
            def __init__(self, x): self.x = x
        def shout(n):
            print("saw", n)
            return Point(n)
        loader = al.DataLoader(al.as_dataset([7]).transform(shout), executor="process")
        print([(type(point) is Point, point.x) for [point] in loader])
    """
    assert run_script(source).splitlines() == ["started", "saw 7", "[(True, 7)]"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
async def test_no_worker_outlives_its_script(ending):
    source = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        def stick(n):
            print("stuck", flush=True)
            time.sleep(3600)
        list(al.DataLoader(al.as_dataset([0]).transform(stick), executor="process"))
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(script(source), start_new_session=True, **pipes) as parent:  # noqa: ASYNC220
        assert parent.stdout.readline() == "stuck\n"
        assert len(workers(parent.pid)) == 1
        os.killpg(parent.pid, ending)
        _, errors = parent.communicate(timeout=10)  # the worker holds these pipes too
    assert errors.count("Traceback") == (ending == signal.SIGINT)


def test_a_module_that_was_put_on_the_path_later_is_found(tmp_path, monkeypatch):
    steps = [abs]
    loader = in_processes(al.as_dataset([-2]).transform(lambda n: steps[0](n)), workers=1)
    assert epoch(loader) == [[2]]
    (tmp_path / "late_module.py").write_text("def double(n): return 2 * n")
    monkeypatch.syspath_prepend(tmp_path)
    steps[0] = __import__("late_module").double
    assert epoch(loader) == [[-4]]
    del sys.modules["late_module"]


def test_an_unknown_executor_is_refused():
    with pytest.raises(ValueError, match="executor must be one of 'thread', 'process'"):
        al.DataLoader([1], executor="fork")


def test_a_scripts_own_classes_are_left_as_they_are_and_its_cached_functions_travel():
    source = """
        import enum, functools
        FACTOR = 1
        class Side(enum.Enum):
            LEFT = 1
            def scaled(self): return FACTOR
        class Box:
            def scaled(self): return FACTOR
        @functools.cache
        def fibonacci(n): return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
        data = al.as_dataset([Side.LEFT]).transform(lambda side: (side, Box(), fibonacci(30)))
        [([side], [box], number)] = al.DataLoader(data, executor="process")
        FACTOR = 100
        print(side is Side.LEFT, side.scaled(), box.scaled(), number)
    """
    assert run_script(source) == "True 100 100 [832040]\n"


def test_a_row_of_a_tensor_travels_without_the_rest(torch):
    rows = torch.utils.data.TensorDataset(torch.arange(4000.0).reshape(1000, 4))
    data = al.as_dataset(rows)[1:2].transform(lambda s: (s[0], s[0].untyped_storage().nbytes()))
    assert epoch(in_processes(data)) == [[[[4, 5, 6, 7]], [16]]]


def test_an_exception_that_a_map_returns_is_a_sample():
    [[sample]] = in_processes(al.Stream(["why"]).map(KeyError))
    assert (type(sample), sample.args) == (KeyError, ("why",))


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_a_map_may_be_an_empty_container_of_steps(executor):
    class Steps(list):
        def __call__(self, sample):
            return sample + 1

    assert epoch(al.DataLoader(al.Stream([1]).map(Steps()), executor=executor)) == [[2]]
