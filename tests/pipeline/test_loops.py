"""Which loop runs what, and what goes on while the caller blocks."""

import asyncio
import threading
import time
from pathlib import Path

import anyio
import numpy as np
import pytest

import aioloader as al
from tests.loops import on_every_loop, run_on, running_loop
from tests.support import Numbers, aepoch, epoch, flat


class Client(al.Dataset):
    """Like a dataset with a connection pool, it works only on the loop that opened it."""

    def __init__(self, background=False):
        self.background, self.loop, self.events = background, None, []

    def __len__(self):
        return 6

    async def open(self):
        self.loop = running_loop()
        self.events.append("open")
        await anyio.sleep(0.001)

    async def get(self, index):
        assert running_loop() is self.loop
        return index

    async def close(self):
        assert running_loop() is self.loop
        self.events.append("close")
        self.loop = None


@pytest.mark.parametrize("background", [False, True])
@on_every_loop
async def test_a_dataset_stays_on_one_loop_through_views_gets_and_epochs(background):
    dataset = Client(background)
    async with al.DataLoader(dataset[1:].transform(lambda n: n), 5) as loader:
        assert await aepoch(loader) == await aepoch(loader) == [[1, 2, 3, 4, 5]]
        assert await dataset.get(2) == 2
        assert (dataset.loop is running_loop()) != background
        assert dataset.events == ["open"]
    assert dataset.events == ["open", "close"]


@on_every_loop
async def test_joined_datasets_each_keep_their_own_loop():
    mine, background = Client(), Client(background=True)
    async with al.DataLoader(al.concat([background, mine, [9]]), 5) as loader:
        assert flat(await aepoch(loader)) == [*range(6), *range(6), 9]
        assert mine.loop is running_loop() is not background.loop


@pytest.mark.parametrize("first", ["asyncio", "uvloop", "trio"])
@pytest.mark.parametrize("second", ["asyncio", "trio"])
def test_one_dataset_and_one_loader_across_two_runs(first, second):
    dataset = Client()
    loader = al.DataLoader(dataset, 6)
    assert run_on(first, aepoch, loader) == run_on(second, aepoch, loader) == [list(range(6))]
    assert dataset.events == ["open", "close", "open", "close"]


def test_it_runs_on_uvloop():
    uvloop = pytest.importorskip("uvloop", reason="uvloop is not installed")
    loader = al.DataLoader(Numbers(40, jitter=0.002).transform(al.Add(1)), 8, timeout=5)
    assert flat(uvloop.run(aepoch(loader))) == list(range(1, 41))


@pytest.mark.parametrize("background", [False, True])
@on_every_loop
async def test_opens_are_counted(background):
    dataset = Client(background)
    async with anyio.create_task_group() as opening:
        opening.start_soon(dataset.open)
        opening.start_soon(dataset[:3].open)
    async with dataset, al.DataLoader(dataset) as loader:
        await aepoch(loader)
    await dataset.close()
    assert dataset.events == ["open"]
    await dataset.close()
    await dataset.close()
    assert dataset.events == ["open", "close"]


@on_every_loop
async def test_get_opens_on_first_need_and_close_undoes_that():
    dataset = Client()
    assert [await dataset.get(1), await dataset.transform(lambda n: -n).get(2)] == [1, -2]
    await dataset.close()
    assert dataset.events == ["open", "close"]


@on_every_loop
async def test_open_may_call_super_and_its_own_get():
    class Probing(Client):
        async def open(self):
            await super().open()
            self.first = await self.get(0)

    async with Probing() as dataset:
        assert (dataset.first, dataset.events) == (0, ["open"])


@on_every_loop
async def test_a_failed_open_is_raised_and_the_epoch_can_be_tried_again():
    class Flaky(Client):
        async def open(self):
            await super().open()
            if len(self.events) == 1:
                raise ConnectionError("refused")

    with anyio.fail_after(30):
        loader = al.DataLoader(Flaky(), 6)
        with pytest.raises(ConnectionError):
            await aepoch(loader)
        assert await aepoch(loader) == [list(range(6))]
        assert loader.epoch == 1
        await loader.aclose()


@on_every_loop
async def test_a_length_that_needs_open_works_and_a_state_is_checked_against_it():
    class Late(Numbers):
        async def open(self):
            self.length = 4

    loader = al.DataLoader(Late(None), 2)
    assert loader.state_dict()["dataset_size"] is None
    assert await aepoch(loader) == [[0, 1], [2, 3]]
    other = al.DataLoader(Late(None), 2)
    other.load_state_dict({**loader.state_dict(), "dataset_size": 5})
    with pytest.raises(ValueError, match="length 5"):
        await aepoch(other)


@on_every_loop
async def test_blocking_calls_work_in_a_running_loop_for_background_datasets():
    for dataset in (al.as_dataset(np.arange(6)), Client(background=True)):
        loader = al.DataLoader(dataset, 3)
        assert (len(loader), dataset[-1], loader.peek().tolist()) == (2, 5, [0, 1, 2])
        assert epoch(loader) == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    "call", [lambda ds: ds[0], lambda ds: list(ds.batch(2)), lambda ds: ds.batch(2).peek()]
)
@on_every_loop
async def test_blocking_calls_in_a_running_loop_refuse_callers_loop_code(call):
    with pytest.raises(RuntimeError, match=r"async for.*background = True"):
        call(Numbers(4)[1:])


def test_a_call_that_would_block_the_background_loop_raises():
    class Wrapper(Numbers):
        async def get(self, index):
            return al.as_dataset([7])[index]

    dataset = Wrapper(1)
    assert epoch(dataset.batch(1)) == [[7]]
    dataset.background = True
    with pytest.raises(al.SampleError, match="would block aioloader's background loop"):
        epoch(dataset.batch(1))


@on_every_loop
async def test_a_subclass_of_a_built_in_has_its_own_get_called_on_the_callers_loop():
    class Doubled(al.TensorDataset):
        async def get(self, index):
            assert running_loop() is loop
            return (await super().get(index))[0] * 2

    loop = running_loop()
    assert await aepoch(Doubled(np.arange(3)).batch(3)) == [[0, 2, 4]]


@on_every_loop
async def test_prefetch_goes_on_during_a_blocking_step():
    collated = threading.Semaphore(0)

    def note(batch):
        collated.release()
        return batch

    dataset = Numbers(20, jitter=0.002)
    dataset.background = True
    async for _ in al.DataLoader(dataset, 2, batch_transform=note, prefetch=3):
        assert all(collated.acquire(timeout=10) for _ in range(4))
        break


@on_every_loop
async def test_time_in_which_the_caller_blocks_its_loop_is_no_timeout():
    class TwoHops(Numbers):
        async def get(self, index):
            await anyio.sleep(0.01)
            await anyio.sleep(0.01)
            return index

    seen = []
    async for batch in al.DataLoader(TwoHops(4), timeout=0.2, concurrency=1):
        time.sleep(0.3)
        seen += batch.tolist()
    assert seen == [0, 1, 2, 3]


async def test_a_fast_loader_still_lets_other_tasks_run():
    batches = aiter(al.DataLoader(np.arange(10)))
    await anext(batches)
    time.sleep(0.05)
    ran = []
    asyncio.get_running_loop().call_soon(ran.append, True)
    await anext(batches)
    assert ran


@on_every_loop
async def test_a_state_saved_after_closing_still_knows_the_length():
    async with al.DataLoader(Client(), 2) as loader:
        await anext(aiter(loader))
    assert loader.state_dict()["dataset_size"] == 6


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_subclasses_without_coroutines_stay_in_the_background_and_mixins_are_counted(loop):
    class Child(al.ImageFolder):
        pass

    class Grandchild(Child):
        pass

    class Closes:
        closed = 0

        async def close(self):
            self.closed += 1

    class Mixed(Closes, Numbers):
        pass

    async def nested(dataset):
        async with dataset, dataset:
            pass
        return dataset.closed

    assert Grandchild.background
    assert run_on(loop, nested, Mixed(1)) == 1


@pytest.mark.parametrize("block", [lambda: time.sleep(0), lambda: Path(__file__).read_bytes()])
def test_the_detector_fails_a_test_that_blocks_the_background_loop_and_no_other(block):
    class Blocks(Numbers):
        async def get(self, index):
            block()
            return index

    dataset = Blocks(1)
    assert run_on("asyncio", aepoch, dataset.batch(1)) == [[0]]
    dataset.background = True
    with pytest.raises(AssertionError, match=r"background loop was blocked by .*test_loops.py"):
        run_on("asyncio", aepoch, dataset.batch(1))
