"""What is special to a caller on trio. The tests of every loop cover the rest."""

import asyncio
import contextlib
import itertools
import os
import signal
import threading

import numpy as np
import pytest

import aioloader as al
from tests.loops import on_every_loop, on_loops, run_on
from tests.support import Numbers, aepoch, encode, epoch, epoch_threads, eventually, flat, picture

trio = pytest.importorskip("trio", reason="trio is not installed")
sniffio = pytest.importorskip("sniffio", reason="trio is not installed")
anyio = pytest.importorskip("anyio")

on_trio = on_loops("trio", "anyio-trio")


class Served(al.Dataset):
    """Sample i is i * i, from a task in a nursery that lasts from `open` to `close`."""

    closes = 0

    def __len__(self):
        return 6

    async def open(self):
        await super().open()
        self.stack = contextlib.AsyncExitStack()
        self.nursery = await self.stack.enter_async_context(trio.open_nursery())
        self.nursery.start_soon(trio.sleep_forever)

    async def get(self, index):
        async def square(task_status):
            await trio.sleep(0.001)
            task_status.started(index * index)

        return await self.nursery.start(square)

    async def close(self):
        await trio.sleep(0.01)
        await super().close()
        self.nursery.cancel_scope.cancel()
        await self.stack.aclose()
        self.closes += 1


SQUARES = [0, 1, 4, 9, 16, 25]


@on_trio
async def test_a_nursery_lasts_from_open_to_close_through_views_caches_and_streams():
    async with Served() as dataset:
        assert await dataset.get(2) == await dataset[1:].get(1) == 4
        assert await dataset.read([3, 1]) == await dataset[:].read([3, 1]) == [9, 1]
        for data in (dataset, dataset.cache("1MB"), al.concat([dataset]), dataset.stream()):
            async with data.batch(4) as loader:
                assert flat(await aepoch(loader)) == SQUARES
                assert (await loader.fetch_batch(1)).tolist() == [16, 25]
        assert await dataset.cache("1MB").get(3) == 9
        assert dataset.closes == 0
    await dataset.close()
    assert dataset.closes == 1


@on_trio
async def test_a_users_read_runs_on_trio():
    class Bulk(al.Dataset):
        def __len__(self):
            return 5

        async def read(self, indices):
            await trio.sleep(0)
            return [-index for index in indices]

    assert await Bulk().get(-1) == await Bulk().transform(int).get(4) == -4
    assert await aepoch(Bulk().batch(3)) == [[0, -1, -2], [-3, -4]]


@on_trio
async def test_built_in_datasets_work_locally_remotely_and_as_base_classes(tmp_path, serve):
    class Marked(al.ImageFolder):
        async def get(self, index):
            await trio.sleep(0)
            return (await super().get(index))["image"].shape[0]

    (tmp_path / "a.png").write_bytes(encode(picture(8, 6), "PNG"))
    assert await aepoch(Marked(tmp_path).batch(1)) == [[8]]
    async with al.ImageFolder(tmp_path) as photos:
        assert np.array_equal((await photos.get(0))["image"], picture(8, 6))
        assert len(await photos.read([0])) == 1
    server = serve({"a.csv": b"n\n1\n2\n3\n"})
    async with al.load(f"{server.url}/a.csv").batch(3) as loader:
        assert await aepoch(loader) == [{"n": [1, 2, 3]}]


@on_trio
async def test_save_fit_and_ingest_work(tmp_path, serve):
    rows = Served().transform(lambda n: {"x": np.float32(n)})
    shards = await al.save(rows, tmp_path / "saved" / "rows.parquet")
    assert await aepoch(al.load(shards).batch(6)) == [{"x": SQUARES}]
    scale = await al.MinMaxScale.fit(rows, on="x")
    assert (await rows.transform(scale).get(5))["x"] == pytest.approx(1)
    normalize = await al.Normalize.fit(rows, on="x")
    expected = -np.mean(SQUARES) / np.std(SQUARES)
    assert (await rows.transform(normalize).get(0))["x"] == pytest.approx(expected)
    server = serve({"a.jpg": encode(picture(8, 8))})
    (tmp_path / "urls.csv").write_text(f"url\n{server.url}/a.jpg\n")
    report = await al.ingest(tmp_path / "urls.csv", tmp_path / "out", allow_private=True)
    assert len(report.shards) == 1


@pytest.mark.parametrize("samples", [3, None])
@on_trio
async def test_a_generator_holds_a_nursery_across_its_yields_and_maps_run_on_trio(samples):
    closed = []

    async def source():
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(trio.sleep_forever)
                for number in itertools.count():
                    await trio.sleep(0)
                    yield number
        finally:
            closed.append(True)

    async def even(number):
        await trio.sleep(0)
        return number % 2 == 0

    async def negated(number):
        await trio.sleep(0.001)
        return -number

    stream = al.Stream(source).take(samples) if samples else al.Stream(source)
    seen = []
    async for number in stream.filter(even).map(negated):
        seen.append(number)
        if len(seen) == 3:
            break
    assert seen == ([0, -2] if samples else [0, -2, -4])
    await eventually(lambda: closed)


@pytest.mark.parametrize("loop", ["trio", "anyio-trio"])
@pytest.mark.parametrize("keep_loader", [False, True])
def test_when_trio_ends_datasets_close_in_full_and_no_thread_is_left(loop, keep_loader):
    dataset, kept = Served(), []

    async def main():
        batches = aiter(dataset.batch(2))
        kept.extend([batches] * keep_loader)
        return (await anext(batches)).tolist()

    for runs in range(1, 4):
        assert run_on(loop, main) == [0, 1]
        assert dataset.closes == runs
        assert "aioloader-bridge" not in [thread.name for thread in threading.enumerate()]
    kept.clear()
    run_on("asyncio", eventually, lambda: not epoch_threads())


@on_every_loop
async def test_leaving_a_dataset_or_a_loader_in_a_cancelled_scope_still_closes():
    class Closes(Numbers):
        closes = 0

        async def close(self):
            await anyio.sleep(0.001)
            self.closes += 1

    dataset = Closes(4)
    for block in (dataset, dataset[1:], dataset.batch(2)):
        closes = dataset.closes
        with anyio.CancelScope() as scope:
            async with block:
                scope.cancel()
                await anyio.sleep_forever()
        assert (scope.cancelled_caught, dataset.closes) == (True, closes + 1)


@pytest.mark.parametrize("loop", ["trio", "anyio-trio"])
def test_ctrl_c_stops_the_work(loop):
    dataset = Numbers(100, stuck=range(2, 100))
    loader = dataset.batch(2)

    async def main():
        async for _ in loader:
            await eventually(lambda: dataset.in_flight)
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_on(loop, main)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert (dataset.in_flight, loader.state_dict()["position"]) == (0, 2)
    assert dataset.cancelled


@on_trio
async def test_system_exit_in_a_get_reaches_the_caller_and_spares_later_calls():
    class Leaves(Numbers):
        async def open(self):
            pass

        async def get(self, index):
            raise SystemExit(3)

    with pytest.raises(SystemExit):
        await Leaves(1).get(0)
    assert await aepoch(Numbers(2).batch(2)) == [[0, 1]]


@on_trio
async def test_background_code_sees_asyncio():
    class Asks(Numbers):
        background = True

        async def get(self, index):
            await anyio.sleep(0)
            return sniffio.current_async_library()

    assert Asks(1)[0] == await Asks(1).get(0) == "asyncio"
    assert [batch async for batch in Asks(1).batch(1)] == list(Asks(1).batch(1)) == [["asyncio"]]
    assert sniffio.current_async_library() == "trio"
    with pytest.raises(RuntimeError, match=r"async for.*background = True"):
        epoch(Served().batch(1))


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_a_close_that_begins_as_the_loop_ends_is_waited_for(loop, caplog):
    closing, steps = asyncio.Event(), []

    class SlowToClose(Numbers):
        async def close(self):
            closing.set()
            await asyncio.sleep(0.05)
            steps.append("closed")

    async def use(started):
        batches = aiter(SlowToClose(6).batch(2))
        await anext(batches)
        started.set()
        try:
            await asyncio.Event().wait()
        finally:  # when the loop has already cancelled all the tasks that it knew of
            del batches
            await closing.wait()

    async def main():
        steps.append(asyncio.create_task(use(started := asyncio.Event())))
        await started.wait()

    run_on(loop, main)
    assert steps[1:] == ["closed"]
    assert not caplog.records
