"""Streams at run time: failures, live sources, loops, read-ahead and stopping."""

import asyncio
import gc
import itertools
import sys
import threading
import time
import weakref

import anyio
import numpy as np
import pytest

import aioloader as al
from tests.loops import all_tasks, on_every_loop, running_loop
from tests.support import (
    Numbers,
    aepoch,
    epoch,
    epoch_threads,
    eventually,
    flat,
    run_script,
    settled,
)


def failing(stage, bad):
    def check(number):
        if number in bad:
            raise OSError(f"bad sample {number}")
        return number

    if stage == "fetch":
        return al.Stream(range(10)).map(Numbers(10, jitter=0.002, bad=bad).get)
    return (
        al.Stream(range(10)).map(check) if stage == "map" else al.Stream(range(10)).transform(check)
    )


@pytest.mark.parametrize("stage", ["fetch", "map", "transform"])
def test_a_failure_raises_is_left_out_or_gives_its_place_to_the_next(stage):
    stream = failing(stage, bad=[4, 6, 7, 8])
    loader, seen = stream.batch(3), []
    with pytest.raises(al.SampleError, match="sample 4: OSError: bad sample 4") as caught:
        seen.extend(batch.tolist() for batch in loader)
    assert (seen, loader.step) == ([[0, 1, 2]], 1)
    assert (caught.value.index, caught.value.stage) == (
        4,
        "fetch" if stage == "fetch" else "transform",
    )
    assert epoch(stream.batch(3, on_error="skip")) == [[0, 1, 2], [3, 5], [9]]
    loader = stream.batch(3, on_error="replace")
    assert epoch(loader) == [[0, 1, 2], [3, 5, 9]]
    assert [failure.index for failure in loader.failures] == [4, 6, 7, 8]


def test_a_failure_in_a_streamed_dataset_names_its_file(tmp_path):
    (tmp_path / "cut.jpg").write_bytes(b"\xff\xd8")
    stream = al.ImageFolder(tmp_path).stream().shuffle(4)
    for each in (stream, stream.filter(bool)):
        with pytest.raises(al.SampleError, match=r"decode failed for sample 0 \(.*cut\.jpg\)"):
            epoch(each.batch(1))


@pytest.mark.parametrize("policy", ["skip", "replace"])
@pytest.mark.parametrize("options", [{}, {"steps_per_epoch": 5, "max_error_rate": 1}])
@pytest.mark.parametrize("source", [range(5), itertools.count])
def test_a_typo_raises_soon_and_never_gives_an_empty_or_endless_epoch(policy, options, source):
    with pytest.raises(al.TooManyErrors) as caught:
        epoch(al.Stream(source).map(lambda n: n.typo).batch(4, on_error=policy, **options))
    assert isinstance(caught.value.__cause__, AttributeError)


def test_system_exit_in_a_map_reaches_the_caller():
    with pytest.raises(SystemExit, match="3"):
        epoch(al.Stream([3]).map(sys.exit).batch(1))


def test_a_fifth_failing_in_large_batches_is_not_too_many():
    stream = al.Stream(range(5000)).transform(lambda n: n + 0 // (n % 5))
    assert list(map(len, stream.batch(2000, on_error="replace"))) == [2000, 2000]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_source_that_raises_ends_the_epoch_after_its_whole_batches_and_can_be_resumed(
    asynchronous,
):
    faults = [ConnectionError("gone")]

    def numbers():
        yield from range(5)
        if faults:
            raise faults.pop()
        yield from range(5, 8)

    async def numbers_async():
        for number in numbers():
            yield number

    loader, seen = (
        al.Stream(numbers_async if asynchronous else numbers).batch(2, on_error="skip"),
        [],
    )
    with pytest.raises(al.SampleError, match="sample 5: ConnectionError: gone"):
        seen.extend(batch.tolist() for batch in loader)
    loader.load_state_dict(loader.state_dict())
    assert seen + epoch(loader) == [[0, 1], [2, 3], [4, 5], [6, 7]]


async def from_queue(queue):
    while (request := await queue.get()) is not None:
        yield request


async def test_max_wait_hands_over_what_has_come_and_fills_up_while_the_consumer_is_busy():
    queue = asyncio.Queue()
    batches = aiter(al.Stream(from_queue(queue)).transform(abs).batch(4, max_wait=0.02))
    for sent, expected in (([1, 2], [[1, 2]]), (range(3, 9), [[3, 4, 5, 6], [7, 8]])):
        for request in sent:
            queue.put_nowait(request)
        assert [(await anext(batches)).tolist() for _ in expected] == expected
    for request in (9, 10, 11):
        queue.put_nowait(request)
        await asyncio.sleep(0.05)
    assert (await anext(batches)).tolist() == [9, 10, 11]
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(batches), 0.1)
    queue.put_nowait(None)
    assert await aepoch(batches) == []


def test_max_wait_cuts_no_batch_short_for_slow_transforms_and_resumes_exactly():
    stream = al.Stream(range(12)).transform(lambda number: time.sleep(0.005) or number)
    assert list(map(len, stream.batch(4, max_wait=0.001))) == [4, 4, 4]
    trickle = al.Stream(lambda: (time.sleep(0.02) or number for number in range(12)))
    loader = trickle.batch(100, max_wait=0.001)
    first = next(iter(loader)).tolist()
    loader.load_state_dict(loader.state_dict())
    assert len(first) < 12
    assert first + flat(epoch(loader)) == list(range(12))


async def test_without_max_wait_a_batch_waits_to_be_full_but_not_for_the_next_sample():
    queue = asyncio.Queue()
    batches = aiter(al.Stream(lambda: from_queue(queue)).batch(2))
    queue.put_nowait(1)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(batches), 0.4)
    queue.put_nowait(2)
    assert (await anext(batches)).tolist() == [1, 2]


async def test_unordered_and_with_max_wait_a_slow_transform_holds_up_no_other_sample():
    queue, release = asyncio.Queue(), threading.Event()
    stream = al.Stream(from_queue(queue)).transform(lambda n: n or release.wait(20) - 1)
    batches = aiter(stream.batch(4, max_wait=0.01, ordered=False, num_workers=2))
    for number in range(3):
        queue.put_nowait(number)
        if number:
            assert (await anext(batches)).tolist() == [number]
    release.set()
    assert (await anext(batches)).tolist() == [0]


@on_every_loop
async def test_a_datasets_cap_holds_across_the_branches_of_a_mix():
    numbers = Numbers(60, jitter=0.002)
    numbers.max_concurrency = 2
    mixed = al.mix([numbers[:20], numbers[20:40], numbers[40:]])
    assert sorted(flat(await aepoch(mixed.batch(8)))) == list(range(60))
    assert numbers.most_in_flight == 2


@on_every_loop
async def test_break_frees_what_was_read_ahead_without_the_collector():
    alive = weakref.WeakValueDictionary()

    def tracked(number):
        return alive.setdefault(number, np.zeros(1000))

    loader = al.Stream(lambda: map(tracked, itertools.count())).map(abs).shuffle(8).batch(2)
    gc.disable()
    try:
        async for _ in loader:
            await settled(lambda: len(alive))
            break
        await eventually(lambda: len(alive) <= 1)
    finally:
        gc.enable()


@on_every_loop
async def test_unordered_batches_pass_a_stuck_sample():
    stream = al.Stream(range(9)).map(Numbers(9, stuck=[0]).get)
    batches = aiter(stream.batch(4, ordered=False))
    assert sorted(flat([await anext(batches), await anext(batches)])) == list(range(1, 9))
    jittery = Numbers(100, jitter=0.003).stream().batch(5, ordered=False, steps_per_epoch=10)
    assert sorted(flat(await aepoch(jittery) + await aepoch(jittery))) == list(range(100))


async def silent():
    yield await anyio.sleep_forever()


@on_every_loop
async def test_timeout_fails_a_stuck_map_alone_and_a_stuck_source_for_good():
    stream = al.Stream(range(4)).map(Numbers(4, stuck=[1]).get)
    assert await aepoch(stream.batch(4, timeout=0.1, on_error="skip")) == [[0, 2, 3]]
    release = threading.Event()
    for source in (silent(), iter(release.wait, True)):
        with pytest.raises(al.SampleError, match=r"timeout of 0\.1 s"):
            await aepoch(al.Stream(source).batch(1, timeout=0.1, on_error="skip"))
    release.set()


@pytest.mark.parametrize("background", [False, True])
@on_every_loop
async def test_coroutines_run_on_the_callers_loop_unless_the_stream_says_background(background):
    loops = set()

    async def note(value):
        loops.add(running_loop())
        return value

    async def source():
        yield await note(1)

    noted = al.Stream(lambda: source(), background=background).map(note)
    await aepoch(al.mix([noted, al.Stream([2])]).batch(1))
    assert (len(loops), running_loop() in loops) == (1, not background)
    for stream in (noted, al.Stream(lambda: source(), background=background)):
        if background:
            assert epoch(stream.batch(1)) == [[1]]
        else:
            with pytest.raises(RuntimeError, match=r"`async for`.*background = True"):
                epoch(stream.batch(1))
    assert epoch(al.Stream(lambda: range(2)).map(abs).batch(2)) == [[0, 1]]


@pytest.mark.usefixtures("no_collections")
async def test_stats_name_a_blocked_loop_a_slow_map_and_a_slow_consumer():
    async def stats(stream, step=0.0, **options):
        loader = stream.batch(4, **options)
        async for _ in loader:
            time.sleep(step)
        return loader.stats()

    async def fetch(number):
        await asyncio.sleep(0.03)
        return number

    blocked = await stats(al.Stream(range(40)).map(fetch), 0.03, concurrency=2)
    assert (blocked.bottleneck, "background = True" in blocked.advice) == ("fetch", True)
    slow = al.Stream(range(80)).map(lambda number: time.sleep(0.01) or number)
    assert (await stats(slow)).bottleneck == "transform"
    assert (await stats(al.Stream(range(40)), 0.02)).bottleneck == "consumer"


@pytest.mark.parametrize("where", ["source", "async map", "plain map", "behind a stall", "mix"])
async def test_large_samples_stay_under_the_memory_limit_when_the_consumer_stops(where):
    made = []

    def large(number):
        made.append(number)
        return np.zeros(1_000_000, np.uint8)

    async def fetch(number):
        if number == 2 and where == "behind a stall":
            await asyncio.Event().wait()
        return large(number)

    stream = al.Stream(lambda: map(large, itertools.count()))
    if where != "source":
        stream = al.Stream(itertools.count).map(large if where == "plain map" else fetch)
    stream = al.mix([stream] * 4) if where == "mix" else stream
    batches = aiter(stream.batch(2, memory_limit="20MB"))
    await anext(batches)
    assert await settled(lambda: len(made)) <= 2 + 20


@on_every_loop
async def test_a_stopped_consumer_stops_an_endless_source_of_small_samples():
    source = itertools.count()
    batches = aiter(al.Stream(source).map(abs).batch(4))
    await anext(batches)
    assert await settled(lambda: repr(source))
    assert next(source) < 500


@on_every_loop
async def test_break_cancels_maps_and_closes_sources_and_leaves_no_thread_or_task():
    closed = []

    def numbers():
        try:
            yield from itertools.count()
        finally:
            closed.append("plain")

    async def numbers_async():
        try:
            for number in itertools.count():
                yield number
        finally:
            closed.append("async")

    gc.collect()
    waiting, tasks = Numbers(10**9, stuck=range(20, 10**9)), len(all_tasks())
    stream = al.mix([al.Stream(numbers).map(abs), al.Stream(numbers_async).map(waiting.get)])
    for rounds in range(1, 31):
        async for _ in (
            stream.batch(4) if rounds % 2 else stream.take(4).batch(4, steps_per_epoch=1)
        ):
            await eventually(lambda: 20 in waiting.asked)
            break
    async for _ in stream:
        break
    await eventually(lambda: not (epoch_threads() or waiting.in_flight))
    await eventually(lambda: len(all_tasks()) == tasks)
    assert closed.count("plain") >= 30 <= closed.count("async")
    assert waiting.cancelled


@on_every_loop
async def test_aclose_waits_for_what_went_on_between_epochs_and_closes_datasets():
    class Closing(Numbers):
        closes = 0

        async def close(self):
            self.closes += 1

    dataset = Closing(5)
    async with dataset.stream().map(abs).batch(2, steps_per_epoch=4) as loader:
        assert len(await aepoch(loader) + await aepoch(loader)) == 8
        assert dataset.closes == 0
    assert dataset.closes == 1


@pytest.mark.parametrize("options", ["", "steps_per_epoch=1"])
@pytest.mark.parametrize("wait", ["time.sleep(3600)", "await asyncio.sleep(3600)"])
def test_a_script_exits_in_silence_while_its_source_waits(options, wait):
    output = run_script(f"""
        {"async " * ("await" in wait)}def numbers():
            yield 1
            {wait}

        async def main():
            async for batch in loader:
                print(batch)
                break

        loader = al.Stream(numbers).map(abs).batch(1, {options})
        asyncio.run(main())
        print(next(iter(loader.dataset)))
    """)
    assert output == "[1]\n1\n"
