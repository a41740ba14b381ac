"""With executor="process", other libraries' datasets and iterables run in the workers too."""

import os
import queue
import random
import threading
import time

import numpy as np
import pytest

import aioloader as al
from tests.runtime.test_processes import in_processes, workers
from tests.support import check_resume_at_every_step, epoch, eventually, flat, run_script

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the process executor needs POSIX")


def dataset_of(function, length=16, **attributes):
    """Its class is local, and so goes to the workers by value."""
    methods = {"__len__": lambda _: length, "__getitem__": function}
    return type("Foreign", (), {**methods, **attributes})()


def drawing():
    own = [np.random.default_rng(), random.Random(), np.random.RandomState()]
    return lambda *_: [random.random(), np.random.rand(), *(one.random() for one in own)]


def draws_of(loader, epochs=2):
    return flat(sample for _ in range(epochs) for batch in loader for sample in batch)


SOURCES = {
    "__getitem__": lambda draw: dataset_of(draw),
    "__getitems__": lambda draw: dataset_of(None, __getitems__=lambda _, all: list(map(draw, all))),
    "a dataset's stream": lambda draw: al.as_dataset(dataset_of(draw)).stream(),
    "iterable": lambda draw: al.Stream(lambda: (draw() for _ in range(16))),
    "transform": lambda draw: al.as_dataset(range(16)).transform(draw),
    "map": lambda draw: al.Stream(range(16)).map(draw),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_global_and_own_generators_never_repeat_and_follow_the_seed_alone(kind):
    def run(workers, seed=0):
        return draws_of(in_processes(SOURCES[kind](drawing()), 4, workers, seed=seed))

    draws = run(2)
    assert len(set(draws)) == 2 * 16 * 5
    assert draws == run(1)
    assert set(draws).isdisjoint(run(1, seed=1))


def test_torchs_generators_repeat_and_the_models_is_left_alone(torch):
    own = torch.Generator()
    dataset = dataset_of(lambda *_: [torch.rand(()).item(), torch.rand((), generator=own).item()])
    before, loader = torch.get_rng_state(), in_processes(dataset, workers=1)
    draws = draws_of(loader)
    loader.set_epoch(0)
    assert (len(set(draws)), draws_of(loader)) == (64, draws)
    assert torch.equal(before, torch.get_rng_state())


def test_a_generator_at_the_top_of_a_module_does_not_repeat_either(put, monkeypatch):
    source = "import numpy\nRNG = numpy.random.default_rng(0)\ndef draw(_): return RNG.random()"
    monkeypatch.syspath_prepend(put("module_with_a_generator.py", source).parent)
    data = al.as_dataset(range(8)).transform(__import__("module_with_a_generator").draw)
    first, second = (flat(epoch(in_processes(data, workers=1, seed=seed))) for seed in (0, 1))
    assert len({*first, *second}) == 16


def test_each_round_of_a_cycled_dataset_draws_anew():
    stream = al.as_dataset(dataset_of(drawing(), 4)).stream()
    assert len(set(draws_of(in_processes(stream, workers=1, steps_per_epoch=3), 1))) == 12 * 5


@pytest.mark.parametrize("kind", ["__getitem__", "iterable"])
def test_they_run_elsewhere_and_resume_exactly(kind):
    def make():
        source = SOURCES[kind](lambda *_: (os.getppid(), random.random()))
        return in_processes(source, 8, workers=1)

    assert {*flat(batch[0] for batch in check_resume_at_every_step(make, 1))} == {os.getpid()}


def test_all_copies_share_what_set_epoch_drew():
    def set_epoch(self, epoch):
        self.order = random.Random().sample(range(64), 64)

    dataset = dataset_of(lambda self, n: time.sleep(0.01) or self.order[n], 64, set_epoch=set_epoch)
    loader = in_processes(dataset)
    first, second = flat(epoch(loader)), flat(epoch(loader))
    assert (sorted(first), second, first != second) == (list(range(64)), dataset.order, True)


@pytest.mark.parametrize("kind", ["__getitem__", "iterable"])
def test_what_cannot_be_pickled_stays_on_its_thread_and_is_counted(kind):
    lock = threading.Lock()
    loader = in_processes(SOURCES[kind](lambda *_: os.getpid() + lock.locked()))
    assert flat(epoch(loader)) == [os.getpid()] * 16
    assert loader.stats().fallbacks == {"worker processes": 1 if kind == "iterable" else 16}


def test_a_function_that_turns_out_async_and_a_live_queue_stay_here():
    async def numbers():
        yield os.getpid()

    (waiting := queue.Queue()).put(7)
    waiting.put(None)
    assert epoch(in_processes(al.Stream(lambda: numbers(), background=True))) == [[os.getpid()]]
    assert epoch(in_processes(al.Stream(lambda: iter(waiting.get, None)))) == [[7]]


def test_a_sample_of_an_iterable_never_waits_for_the_next(tmp_path):
    def live():
        refilled = np.zeros(1)
        for number in range(3):
            refilled[0] = number
            yield refilled
            while not (tmp_path / str(number)).exists():
                time.sleep(0.01)

    seen = []
    for batch in in_processes(al.Stream(live), 1):
        seen.append(int(batch[0, 0]))
        (tmp_path / str(seen[-1])).touch()
    assert seen == [0, 1, 2]


def test_an_error_fails_its_own_sample_with_the_workers_traceback():
    loader = in_processes(dataset_of(lambda _, n: 8 // (n - 2), 4), on_error="skip")
    assert epoch(loader) == [[-4, -8, 8]]
    [failure] = loader.failures
    assert (failure.index, failure.stage, type(failure.__cause__)) == (
        2,
        "fetch",
        ZeroDivisionError,
    )
    assert "In the worker process" in failure.__cause__.__notes__[0]
    batches = iter(in_processes(al.Stream(lambda: (8 // (2 - n) for n in range(4))), 1))
    assert [next(batches).tolist() for _ in range(2)] == [[4], [8]]
    with pytest.raises(al.SampleError, match="sample 2: ZeroDivisionError"):
        next(batches)


def test_a_worker_that_dies_in_an_iterable_is_an_error():
    with pytest.raises(al.SampleError, match="died with exit code 3"):
        epoch(in_processes(al.Stream(lambda: (os._exit(3) for _ in range(2)))))


def test_the_timeout_ends_a_stuck_call_and_leaves_out_the_start_of_a_worker():
    class SlowToLoad:
        def __reduce__(self):
            return time.sleep, (1.5,)

    dataset = dataset_of(lambda _, n: time.sleep(100 * (n == 1)) or n, 4, part=SlowToLoad())
    loader = in_processes(dataset, timeout=1, on_error="skip")
    assert epoch(loader) == [[0, 2, 3]]
    assert isinstance(loader.failures[0].__cause__, TimeoutError)


async def test_leaving_an_endless_iterable_ends_its_worker():
    before = set(workers())
    loader = in_processes(al.Stream(lambda: iter(os.getpid, None)))
    async for _ in loader:
        assert set(workers()) - before
        break
    await eventually(lambda: not set(workers()) - before)


HEAVY = """
    import os
    class Heavy:
        def __len__(self): return 240
        def __getitem__(self, index): return sum(n * n for n in range(100_000))
    def step():
        for _ in range(20):
            time.sleep(0.0002)  # it gives up the GIL, as a call into torch does
    loader = al.DataLoader(Heavy(), 8, executor=os.environ["EXECUTOR"], num_workers=1)
    for _ in loader:
        step()
    stats = loader.stats()
    print(stats.bottleneck, stats.gil_seconds > 0.1, 'executor="process"' in stats.advice)
"""


@pytest.mark.parametrize(("executor", "blamed"), [("thread", True), ("process", False)])
def test_stats_blame_threads_that_hold_the_gil_against_the_step(executor, blamed):
    assert run_script(HEAVY, EXECUTOR=executor).split()[1:] == [str(blamed)] * 2


@pytest.mark.usefixtures("no_collections")
def test_stats_do_not_blame_the_loader_for_a_step_in_pure_python():
    loader = al.DataLoader(dataset_of(lambda _, n: time.sleep(0.002) or n, 80), 8)
    for _ in loader:
        sum(n * n for n in range(2_000_000))
    assert (loader.stats().bottleneck, "GIL" in loader.stats().advice) == ("consumer", False)
