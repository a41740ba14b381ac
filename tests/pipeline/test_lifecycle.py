import asyncio
import contextlib
import gc
import logging
import threading
import time
import weakref

import anyio
import numpy as np
import psutil
import pytest

import aioloader as al
from aioloader.codecs import image as decoding
from aioloader.pipeline import delivery
from aioloader.runtime import loops
from tests.loops import all_tasks, on_every_loop, on_loops, run_on
from tests.support import Numbers, aepoch, encode, epoch_threads, eventually, flat, picture

STAGES = ["open", "fetch", "blocking read", "decode", "transform", "collate", "batch_transform"]


class Gate:
    """Holds whichever stage calls it until it is opened."""

    def __init__(self):
        self.entered, self.opened, self.calls = threading.Event(), threading.Event(), 0

    def __call__(self, value):
        self.calls += 1
        self.entered.set()
        assert self.opened.wait(30)
        return value

    async def wait(self):
        self.calls += 1
        self.entered.set()
        await eventually(self.opened.is_set, 30)


def held_in(stage, gate, monkeypatch):
    """A loader of 0..39 in batches of 4, which stops at `gate` in this stage."""

    class Source(al.Dataset):
        def __len__(self):
            return 40

        async def open(self):
            if stage == "open":
                await gate.wait()

        async def get(self, index):
            if stage == "fetch":
                await gate.wait()
            return al.EncodedImage(bytes([index])) if stage == "decode" else index

    class Blocking:
        def __len__(self):
            return 40

        def __getitem__(self, index):
            return gate(index)

    monkeypatch.setattr(decoding, "decode_image", lambda encoded: gate(encoded.data[0]))
    dataset = Blocking() if stage == "blocking read" else Source()
    return al.DataLoader(
        dataset.transform(gate) if stage == "transform" else dataset,
        4,
        collate_fn=(lambda samples: gate(np.array(samples))) if stage == "collate" else None,
        batch_transform=gate if stage == "batch_transform" else None,
        num_workers=2,
    )


@pytest.mark.parametrize("stage", STAGES)
@on_every_loop
async def test_cancelling_the_consumer_stops_the_work_in_each_stage(stage, monkeypatch):
    gate, tasks = Gate(), all_tasks()
    loader = held_in(stage, gate, monkeypatch)

    async def consume():
        with pytest.raises(anyio.get_cancelled_exc_class()):
            await aepoch(loader)

    async with anyio.create_task_group() as consumer:
        consumer.start_soon(consume)
        await eventually(gate.entered.is_set)
        consumer.cancel_scope.cancel()
    # The loader keeps its dataset open, which under trio takes a task, from `open` to `close`.
    kept = loops.running_loop() is None and stage not in ("open", "blocking read")
    await eventually(lambda: all_tasks() >= tasks and len(all_tasks() - tasks) == kept)
    await anyio.sleep(0.05)
    calls = gate.calls
    gate.opened.set()
    await eventually(lambda: not epoch_threads())
    assert gate.calls == calls
    assert loader.state_dict()["position"] == 0
    assert flat(await aepoch(loader)) == list(range(40))


@pytest.mark.parametrize("stage", STAGES)
@on_every_loop
async def test_a_timed_out_anext_loses_no_batch_in_any_stage(stage, monkeypatch):
    gate = Gate()
    batches = aiter(held_in(stage, gate, monkeypatch))
    for _ in range(3):
        with pytest.raises(TimeoutError), anyio.fail_after(0.01):
            await anext(batches)
    gate.opened.set()
    assert flat(await aepoch(batches)) == list(range(40))


@contextlib.asynccontextmanager
async def cancel_scope(seconds):
    with anyio.fail_after(seconds):
        yield


@pytest.mark.parametrize(
    ("loop", "timeout"),
    [(loop, cancel_scope) for loop in ("asyncio", "uvloop", "trio")]
    + [(loop, asyncio.timeout) for loop in ("asyncio", "uvloop")],
)
def test_timeouts_that_race_with_batches_lose_none(loop, timeout):
    run_on(loop, race_with_batches, timeout)


async def race_with_batches(timeout):
    batches, seen, timeouts = aiter(al.DataLoader(Numbers(300, jitter=0.004), concurrency=2)), [], 0
    while True:
        try:
            async with timeout(0.0005):
                seen += (await anext(batches)).tolist()
        except TimeoutError:
            timeouts += 1
        except StopAsyncIteration:
            break
    assert timeouts > 0
    assert seen == list(range(300))


async def test_polling_with_a_timeout_of_zero_gets_the_batches():
    batches, seen = aiter(al.DataLoader(range(5))), []
    for _ in range(2000):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0):
                seen += (await anext(batches)).tolist()
        if len(seen) == 5:
            break
        await asyncio.sleep(0.003)
    assert seen == list(range(5))


@on_every_loop
async def test_break_cancels_the_waiting_gets():
    dataset = Numbers(100, stuck=range(4, 100))
    loader = al.DataLoader(dataset, 4)
    async for _ in loader:
        await eventually(lambda: dataset.in_flight > 0)
        break
    await eventually(lambda: dataset.in_flight == 0)
    assert sorted(dataset.cancelled) == sorted(dataset.asked)[4:]


@pytest.mark.parametrize("leave", ["break", "raise"])
@on_every_loop
async def test_200_abandoned_epochs_leave_threads_tasks_and_descriptors_flat(leave, tmp_path):
    (tmp_path / "a.jpg").write_bytes(encode(picture(16, 16)))
    photos = al.ImageFolder(tmp_path).transform(lambda sample: sample["image"].size)
    loader = al.DataLoader(al.concat([Numbers(20, jitter=0.001), photos] * 5), 8, shuffle=True)
    kept = []

    async def abandon():
        batches = aiter(loader)
        async for _ in batches:
            if leave == "raise":
                raise KeyError
            break

    async def resources(epochs):
        for _ in range(epochs):
            try:
                await abandon()
            except KeyError as error:
                kept.append(error)  # its traceback holds the iterator
        if leave == "raise":
            await loader.aclose()
        await eventually(lambda: not epoch_threads() and len(all_tasks()) == tasks)
        return psutil.Process().num_fds(), threading.active_count()

    tasks = len(all_tasks())
    descriptors, threads = await resources(5)
    later_descriptors, later_threads = await resources(200)
    assert later_descriptors <= descriptors
    assert later_threads <= threads


@on_every_loop
async def test_an_iterator_does_nothing_until_its_first_next_and_then_ends_the_last():
    dataset = Numbers(8)
    loader = al.DataLoader(dataset, 2)
    first = aiter(loader)
    await anyio.sleep(0.02)
    assert dataset.asked == []
    assert (await anext(first)).tolist() == [0, 1]
    second = aiter(loader)
    assert (await anext(first)).tolist() == [2, 3]
    assert (await anext(second)).tolist() == [0, 1]
    assert await aepoch(first) == []
    assert (loader.epoch, loader.step) == (1, 1)


@on_every_loop
async def test_aclose_waits_for_a_running_transform():
    finished = []

    def slow(sample):
        if sample:
            started.set()
            time.sleep(0.1)
            finished.append(sample)
        return sample

    started = threading.Event()
    async with al.DataLoader(al.as_dataset(range(9)).transform(slow), num_workers=1) as loader:
        batches = aiter(loader)
        await anext(batches)
        await eventually(started.is_set)
    count = len(finished)
    await anyio.sleep(0.15)
    assert len(finished) == count > 0


@on_every_loop
async def test_a_dropped_loader_is_collected_while_its_gets_wait():
    dataset = Numbers(10, stuck=range(1, 10))
    batches = aiter(al.DataLoader(dataset))
    await anext(batches)
    await eventually(lambda: dataset.in_flight > 0)
    del batches
    gc.collect()
    await eventually(lambda: dataset.in_flight == 0)


@on_every_loop
async def test_a_get_that_swallows_cancellation_does_not_go_on_fetching():
    class Stubborn(Numbers):
        async def get(self, index):
            try:
                return await super().get(index)
            except anyio.get_cancelled_exc_class():
                return index

    dataset = Stubborn(1000, stuck=range(1, 1000))
    async with al.DataLoader(dataset, concurrency=3) as loader:
        await anext(aiter(loader))
    assert len(dataset.asked) <= 4


@on_every_loop
async def test_everything_set_to_one_completes():
    dataset = Numbers(30, jitter=0.001).transform(
        lambda n: al.EncodedImage(encode(picture(8, 8, n)))
    )
    loader = al.DataLoader(dataset, 4, concurrency=1, num_workers=1, prefetch=1, memory_limit=1)
    assert [len(batch) async for batch in loader] == [4] * 7 + [2]


@on_every_loop
async def test_train_and_validation_loaders_run_at_once():
    train, validation = Numbers(50, jitter=0.001).split([0.8, 0.2])
    loaders = al.DataLoader(train, 8, shuffle=True), al.DataLoader(validation, 3)
    seen = []

    async def consume(loader):
        seen.extend(flat(await aepoch(loader)))

    async with anyio.create_task_group() as consumers:
        for loader in loaders:
            consumers.start_soon(consume, loader)
    assert sorted(seen) == list(range(50))


@on_every_loop
async def test_a_long_wait_logs_what_is_awaited(monkeypatch, caplog):
    monkeypatch.setattr(delivery, "STALL_SECONDS", 0.05)
    async with anyio.create_task_group() as consumer:
        consumer.start_soon(aepoch, al.DataLoader(Numbers(8, stuck=[2]), 4))
        with caplog.at_level(logging.WARNING, "aioloader"):
            await eventually(lambda: "Waiting for fetch of sample 2." in caplog.text)
        consumer.cancel_scope.cancel()


@pytest.mark.parametrize("loop", ["asyncio", "uvloop", "trio"])
def test_an_iteration_whose_loop_has_ended_raises_rather_than_hangs(loop):
    batches = aiter(al.DataLoader(Numbers(1000, stuck=[1])))

    async def take():
        return await anext(batches)

    assert run_on(loop, take).tolist() == [0]
    with pytest.raises(RuntimeError, match="event loop"):
        run_on(loop, take)


@on_every_loop
async def test_system_exit_in_a_transform_reaches_the_consumer_and_spares_later_loaders():
    def leave(sample):
        raise SystemExit(3)

    with pytest.raises(SystemExit):
        list(al.DataLoader(al.as_dataset([1]).transform(leave)))
    assert await aepoch(al.DataLoader([1, 2])) == [[1], [2]]


@on_every_loop
async def test_closing_the_loader_ends_a_fetch_batch_that_is_waiting():
    async def fetch():
        with pytest.raises(RuntimeError, match="closed"):
            await loader.fetch_batch(3)

    dataset = Numbers(4, stuck=[3])
    async with anyio.create_task_group() as waiting, al.DataLoader(dataset) as loader:
        waiting.start_soon(fetch)
        await eventually(lambda: dataset.in_flight)


@on_every_loop
async def test_a_failed_iteration_keeps_nothing_of_its_caller_alive():
    async def trial(model):
        batches = aiter(Numbers(4, bad=[0]).batch(1))
        await anext(batches)

    model = np.zeros(1)
    alive = weakref.ref(model)
    with contextlib.suppress(al.SampleError):
        await trial(model)
    del model
    await eventually(lambda: gc.collect() >= 0 and alive() is None)


@pytest.mark.parametrize("stage", STAGES)
@on_loops("asyncio")
async def test_asyncios_own_cancellation_loses_no_batch_in_any_stage(stage, monkeypatch):
    gate = Gate()
    batches = aiter(held_in(stage, gate, monkeypatch))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(batches), 0.01)
    gate.opened.set()
    assert (await anext(batches)).tolist() == [0, 1, 2, 3]
    assert flat(await aepoch(batches)) == list(range(4, 40))


@pytest.mark.parametrize("stage", STAGES)
@on_loops("asyncio")
async def test_cancelling_an_asyncio_task_stops_the_work_in_each_stage(stage, monkeypatch):
    gate, tasks = Gate(), all_tasks()
    loader = held_in(stage, gate, monkeypatch)
    consumer = asyncio.create_task(aepoch(loader))
    await eventually(gate.entered.is_set)
    consumer.cancel()
    with pytest.raises(asyncio.CancelledError):
        await consumer
    await eventually(lambda: all_tasks() == tasks)
    gate.opened.set()
    await eventually(lambda: not epoch_threads())
