"""`retries`, `rate_limit` and `concurrency`, for every kind of function that a user gives."""

import time
from collections import Counter

import anyio
import pytest

import aioloader as al
from aioloader.runtime import backoff
from tests.loops import on_every_loop
from tests.support import aepoch, epoch, flat, with_draw


class Service:
    """Each number fails so many times before it is served."""

    def __init__(self, failures=0):
        self.failures, self.attempts, self.starts = failures, Counter(), []

    def __call__(self, number):
        self.starts.append(time.perf_counter())
        self.attempts[number] += 1
        if self.attempts[number] <= self.failures:
            raise ConnectionError(f"attempt {self.attempts[number]}")
        return number


def loader_of(kind, service, count, **options):
    async def call(number):
        return service(number)

    async def each(number):
        yield service(number)

    async def many(numbers):
        service(int(numbers[0]))
        return numbers

    class Gets(al.Dataset):
        __len__, get = (lambda _: count), staticmethod(call)

    class Reads(al.Dataset):
        __len__, read = (lambda _: count), staticmethod(many)

    class Foreign:
        __len__, __getitem__ = (lambda _: count), staticmethod(service)

    numbers = al.Stream(range(count))
    data = {
        "get": Gets,
        "read": Reads,
        "__getitem__": Foreign,
        "a streamed dataset": lambda: Gets().stream(),
        "a cached dataset": lambda: Gets().cache("1MB"),
        "async map": lambda: numbers.map(call),
        "plain map": lambda: numbers.map(service),
        "async generator": lambda: numbers.flat_map(each),
        "generator": lambda: numbers.flat_map(lambda n: (yield service(n))),
        "map_batches": lambda: numbers.map_batches(many, 1),
        "batch_transform": lambda: range(count),
    }[kind]()
    return al.DataLoader(
        data, batch_transform=many if kind == "batch_transform" else None, **options
    )


KINDS = [
    *("get", "read", "__getitem__", "a streamed dataset", "a cached dataset", "async map"),
    *("plain map", "async generator", "generator", "map_batches", "batch_transform"),
]


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(backoff, "LONGEST_BACKOFF_SECONDS", 0.002)


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("kind", KINDS)
def test_a_call_is_made_again_as_often_as_retries_says(kind):
    service = Service(failures=2)
    assert flat(epoch(loader_of(kind, service, 6, retries=2))) == list(range(6))
    assert set(service.attempts.values()) == {3}
    for retries in (0, 1):
        with pytest.raises(al.SampleError, match=f"sample 0.*attempt {retries + 1}"):
            epoch(loader_of(kind, Service(failures=2), 6, retries=retries))


@pytest.mark.parametrize("kind", KINDS)
def test_calls_keep_to_the_rate_from_epoch_to_epoch(kind):
    service = Service()
    loader = loader_of(kind, service, 6, rate_limit=50)
    started = time.perf_counter()
    assert flat(epoch(loader) + epoch(loader)) == 2 * list(range(6))
    assert len(service.starts) == (6 if kind == "a cached dataset" else 12)
    assert all(at >= started + n / 50 for n, at in enumerate(sorted(service.starts)))


@on_every_loop
async def test_waiting_for_the_rate_or_a_retry_is_no_timeout():
    service = Service(failures=1)
    loader = loader_of(
        "async map", service, 60, rate_limit=100, retries=1, timeout=0.6, concurrency=60
    )
    assert flat(await aepoch(loader)) == list(range(60))
    assert service.starts[-1] - service.starts[0] > 1


async def test_a_blocked_loop_is_followed_by_no_burst():
    service, steps = Service(), 0
    async for _ in loader_of("get", service, 20, rate_limit=50, concurrency=20):
        if (steps := steps + 1) == 2:
            time.sleep(0.3)
            unblocked = time.perf_counter()
    later = [at for at in service.starts if at > unblocked]
    assert len(later) > 5
    assert all(at >= unblocked + n / 50 for n, at in enumerate(later))


def test_calls_that_waited_for_a_busy_worker_do_not_start_together():
    service, freed = Service(), []

    def collate(samples):
        if not freed:
            time.sleep(0.3)
            freed.append(time.perf_counter())
        return samples

    stream = al.Stream(range(16)).map(service, rate_limit=50, concurrency=16)
    assert len(list(stream.batch(1, num_workers=1, collate_fn=collate))) == 16
    later = [at for at in service.starts if at > freed[0]]
    assert len(later) > 2
    assert all(at >= freed[0] + n / 50 for n, at in enumerate(later))


@pytest.mark.usefixtures("quick_retries")
async def test_each_attempt_has_the_whole_timeout_and_the_same_sample_and_draws():
    attempts = Counter()

    async def flaky(sample, rng):
        number, draw = with_draw(sample.pop(), rng)
        attempts[number] += 1
        await anyio.sleep(1000 if attempts[number] == 1 else 0)
        return number, draw

    stream = al.Stream([[0], [1], [2]]).map(flaky)
    retried = await aepoch(stream.batch(3, timeout=0.3, retries=3))
    assert retried == await aepoch(stream.batch(3))


@pytest.mark.usefixtures("quick_retries")
def test_a_generator_that_is_tried_again_gives_no_sample_twice():
    service = Service(failures=1)

    async def pages(first):
        for number in range(first, first + 3):
            yield service(number)

    stream = al.Stream([0, 3]).flat_map(pages, retries=3)
    assert epoch(stream.batch(6)) == [list(range(6))]


@pytest.mark.usefixtures("quick_retries")
async def test_a_steps_own_options_replace_the_loaders():
    service, active, most = Service(failures=1), set(), []

    async def call(number):
        active.add(number)
        await anyio.sleep(0.005)
        most.append(len(active))
        active.remove(number)
        return service(number)

    async def each(number):
        yield await call(number)

    options = {"retries": 1, "concurrency": 3, "rate_limit": float("inf")}
    numbers = al.Stream(range(30))
    for stream in (numbers.map(call, **options), numbers.flat_map(each, **options)):
        service.attempts.clear()
        most.clear()
        assert await aepoch(stream.batch(30, rate_limit=0.01, concurrency=1)) == [list(range(30))]
        assert max(most) == 3
    with pytest.raises(TypeError, match="no option 'retry'"):
        numbers.map(call, retry=1)


def test_one_function_has_one_rate_in_all_the_sources_of_a_mix():
    service, started = Service(), time.perf_counter()
    epoch(al.mix([al.Stream(range(5)).map(service, rate_limit=50) for _ in "ab"]).batch(10))
    assert max(service.starts) >= started + 9 / 50


@pytest.mark.parametrize("wrapped", [False, True])
def test_retries_do_not_stack_on_those_of_storage(wrapped, serve):
    server = serve({"a": b""}, answer=lambda exchange: exchange.reply(503))
    dataset = al.UrlDataset(server.urls, kind="bytes", retries=1)

    async def fetch(index):
        return await dataset.get(index)

    with pytest.raises(al.SampleError, match="503"):
        epoch((al.Stream([0]).map(fetch) if wrapped else dataset).batch(1, retries=5))
    assert server.attempts == {"a": 2}


def test_a_rate_limit_with_nothing_to_limit_warns():
    with pytest.warns(UserWarning, match="calls none"):
        al.UrlDataset(["http://127.0.0.1:1/a"]).batch(1, rate_limit=5)
