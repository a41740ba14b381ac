"""`flat_map`, `map_batches` and an async `batch_transform`."""

import itertools

import anyio
import numpy as np
import pytest

import aioloader as al
from tests.loops import on_every_loop, running_loop
from tests.support import (
    aepoch,
    check_resume_at_every_step,
    encode,
    epoch,
    eventually,
    flat,
    picture,
    settled,
    with_draw,
)


def links(page):
    return [10 * page + n for n in range(page % 4)]


def generated(page):
    yield from links(page)


async def awaited(page):
    await anyio.sleep(page % 3 / 1000)
    return links(page)


async def generated_async(page):
    for link in links(page):
        await anyio.sleep(page % 3 / 1000)
        yield link


KINDS = [links, generated, awaited, generated_async]


@on_every_loop
async def test_every_kind_of_function_gives_its_samples_in_order():
    for function in KINDS:
        stream = al.Stream(range(30)).flat_map(function)
        assert flat(await aepoch(stream.batch(4))) == flat(map(links, range(30)))
        assert [link async for link in stream.take(3)] == [10, 20, 21]


@pytest.mark.parametrize("function", KINDS)
def test_flat_map_resumes_at_every_step(function):
    stream = al.Stream(range(10)).shuffle(4).flat_map(function).map(with_draw)
    batches = check_resume_at_every_step(lambda: stream.batch(2))
    draws = flat(draws for _, draws in batches)
    assert len(set(draws)) == len(draws) == 26


@pytest.mark.parametrize("lazily", [False, True])
@pytest.mark.parametrize(("steps", "unfinished"), [(123, 98), (122, 97), (120, 96)])
def test_a_crawl_fetches_only_its_unfinished_pages_again(lazily, steps, unfinished, serve):
    import aiohttp

    server = serve({f"{n}": f"{n}a {n}b {n}c {n}d {n}e".encode() for n in range(100)})

    async def fetch(url):
        async with aiohttp.ClientSession() as session, session.get(url) as reply:
            return (await reply.text()).split()

    async def each(url):
        for word in await fetch(url):
            yield word

    urls = [f"{server.url}/{n}" for n in range(100)]
    stream = al.Stream(urls).flat_map(each if lazily else fetch)
    loader = stream.batch(4)
    had = flat(itertools.islice(loader, steps))
    before, resumed = dict(server.attempts), stream.batch(4)
    resumed.load_state_dict(loader.state_dict())
    assert had + flat(resumed) == [f"{n}{letter}" for n in range(100) for letter in "abcde"]
    again = [int(name) for name, count in server.attempts.items() if count != before.get(name)]
    assert sorted(again) == list(range(unfinished, 100))


@pytest.mark.parametrize("is_async", [False, True])
async def test_an_endless_generator_is_read_only_as_far_as_is_needed_and_then_closed(is_async):
    made, running = [], set()

    def endless(start):
        running.add(start)
        try:
            for number in itertools.count(start):
                made.append(number)
                yield number
        finally:
            running.remove(start)

    async def endless_async(start):
        numbers = endless(start)
        try:
            for number in numbers:
                yield number
        finally:
            numbers.close()

    stream = al.Stream([0, 10**9]).flat_map(endless_async if is_async else endless)
    async for batch in stream.batch(3):
        assert batch.tolist() == [0, 1, 2]
        assert await settled(lambda: len(made)) < 3000
        break
    await eventually(lambda: not running)


def test_a_generator_that_fails_keeps_what_it_gave_and_names_its_sample():
    def breaks(page):
        yield page
        yield 1 // (page - 2) and page

    stream = al.Stream(range(4)).flat_map(breaks)
    with pytest.raises(al.SampleError, match="sample 2: ZeroDivisionError"):
        epoch(stream.batch(2))
    batches = check_resume_at_every_step(lambda: stream.batch(2, on_error="replace"), 1)
    assert flat(batches) == [0, 0, 1, 1, 2, 3, 3]


async def test_with_max_wait_a_live_generators_latest_sample_does_not_wait_for_the_next():
    async def live(_):
        yield 7
        await anyio.sleep_forever()

    async for batch in al.Stream([0]).flat_map(live).batch(4, max_wait=0.01):
        assert batch.tolist() == [7]
        break


def test_functions_see_decoded_samples_and_may_give_encoded_ones():
    file = al.EncodedImage(encode(picture(8, 6), "PNG"))

    def yields(image):
        yield {"width": image.shape[1], "image": file}

    stream = al.Stream([file] * 2)
    for many in (
        stream.flat_map(yields),
        stream.flat_map(lambda image: list(yields(image))),
        stream.map_batches(lambda images: [next(yields(image)) for image in images], 2),
    ):
        [batch] = many.batch(2)
        assert (batch["width"].tolist(), batch["image"].shape) == ([6, 6], (2, 8, 6, 3))


@pytest.mark.parametrize("result", ["text", {"a": 1}, None, 3, {1, 2}])
def test_what_is_no_list_is_an_error_under_any_policy(result):
    stream = al.Stream(range(4))
    for wrong in (stream.flat_map(lambda _: result), stream.map_batches(lambda _: result, 2)):
        with pytest.raises(al.SampleError, match=f"sample 0.*list.*not {type(result).__name__}"):
            epoch(wrong.batch(2, on_error="skip"))


def test_a_data_frame_is_not_taken_for_its_columns():
    frame = pytest.importorskip("pandas").DataFrame({"x": [1, 2]})
    with pytest.raises(al.SampleError, match=r"not DataFrame\. Convert its rows"):
        list(al.Stream([0]).flat_map(lambda _: frame))


async def test_generators_of_large_samples_keep_within_the_memory_limit():
    made = []

    async def large(number):
        made.append(number)
        yield np.zeros(4_000_000, np.uint8)

    async for _ in al.Stream(range(100)).flat_map(large).batch(1, memory_limit="16MB"):
        assert await settled(lambda: len(made)) <= 10
        break


@pytest.mark.parametrize("function", [generated, generated_async])
def test_map_refuses_a_generator_function(function):
    with pytest.raises(TypeError, match="flat_map"):
        al.Stream(range(3)).map(function)


def squares(numbers):
    return np.square(numbers)


async def squares_async(numbers):
    await anyio.sleep(numbers[0] % 3 / 1000)
    return squares(numbers)


@pytest.mark.parametrize("function", [squares, squares_async])
def test_map_batches_resumes_within_its_list(function):
    stream = al.Stream(range(14)).map_batches(function, 5)
    batches = check_resume_at_every_step(lambda: stream.batch(3), 1)
    assert flat(batches) == [n * n for n in range(14)]


def test_map_batches_is_called_again_only_for_the_unfinished_lists():
    calls = []
    stream = al.Stream(range(14)).map_batches(lambda some: calls.append(some) or some, 5)
    loader, resumed = stream.batch(3), stream.batch(3)
    states = [loader.state_dict() for _ in loader]
    calls.clear()
    resumed.load_state_dict(states[1])
    assert flat(epoch(resumed)) == list(range(6, 14))
    assert sorted(calls) == [[5, 6, 7, 8, 9], [10, 11, 12, 13]]


def test_in_a_list_samples_fail_alone_or_with_their_call():
    def judge(numbers):
        assert 1 not in numbers
        return [KeyError(n) if n == 2 else n // (n != 7) for n in numbers]

    stream = al.Stream(range(10)).map(lambda n: n // (n != 1)).map_batches(judge, 3)
    loader = stream.batch(20, on_error="skip")
    assert epoch(loader) == [[0, 3, 4, 5, 9]]
    assert [failure.index for failure in loader.failures] == [1, 2, 6, 7, 8]


def test_the_wrong_count_is_an_error_that_names_the_sample():
    stream = al.Stream(range(9)).map_batches(lambda some: [n for n in some if n != 4], 3)
    with pytest.raises(al.SampleError, match=r"sample 3: .*given 3 samples.*returned 2"):
        epoch(stream.batch(2, on_error="skip"))


def test_in_processes_the_results_are_the_same():
    stream = al.Stream(range(9)).flat_map(links).flat_map(generated).map_batches(squares, 2)
    assert epoch(stream.batch(4, executor="process", num_workers=1)) == epoch(stream.batch(4))


@on_every_loop
async def test_an_async_batch_transform_runs_on_the_callers_loop_several_at_once():
    home, active, most = running_loop(), set(), []

    async def embed(batch, rng):
        assert running_loop() is home
        active.add(first := int(batch[0]))
        await anyio.sleep(0.01)
        most.append(len(active))
        active.remove(first)
        return batch + rng.integers(1000)

    def plain(batch, rng):
        return batch + rng.integers(1000)

    for data in (range(40), np.arange(40), al.Stream(range(40))):
        expected = epoch(al.DataLoader(data, 4, batch_transform=plain))
        most.clear()
        assert await aepoch(al.DataLoader(data, 4, batch_transform=embed, prefetch=4)) == expected
        assert max(most) > 1
        most.clear()
        await aepoch(al.DataLoader(data, 4, batch_transform=embed, concurrency=1))
        assert max(most) == 1


def test_an_async_batch_transform_resumes_and_feeds_the_output(torch):
    async def double(batch):
        return 2 * batch

    def make():
        return al.DataLoader(range(9), 2, shuffle=True, batch_transform=double, output="torch")

    assert sorted(flat(check_resume_at_every_step(make, 1))) == list(range(0, 18, 2))
    assert isinstance(make().peek(), torch.Tensor)


async def test_an_async_batch_transform_that_fails_or_is_left_stops_the_rest():
    waiting = set()

    async def embed(batch):
        if batch[0] == 4:
            raise OSError("no embedding")
        waiting.add(first := int(batch[0]))
        try:
            await anyio.sleep(0 if first < 4 else 1000)
        finally:
            waiting.remove(first)
        return batch

    loader, had = al.DataLoader(range(20), 2, batch_transform=embed, prefetch=4), []
    with pytest.raises(al.SampleError, match="starts with sample 4: OSError: no embedding"):
        async for batch in loader:
            had += batch.tolist()
    assert had == [0, 1, 2, 3]
    await eventually(lambda: not waiting)
    with pytest.raises(RuntimeError, match="async for"):
        epoch(loader)


@pytest.mark.usefixtures("no_collections")
async def test_stats_blame_a_slow_async_batch_transform():
    async def slow(batch):
        await anyio.sleep(0.05)
        return batch

    loader = al.DataLoader(range(24), 2, batch_transform=slow)
    await aepoch(loader)
    assert loader.stats().bottleneck == "collate"
    assert "batch_transform" in loader.stats().advice
