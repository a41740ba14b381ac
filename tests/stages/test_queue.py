import asyncio
from time import perf_counter

from aioloader.runtime.meters import Stopwatch
from aioloader.stages.item import Item
from aioloader.stages.queue import Queue


def chunk(*numbers):
    return [Item(0, 0, number=number) for number in numbers]


async def take(queue, most):
    return [item.number for item in await queue.get(lambda _: most)]


async def test_the_oldest_batch_leaves_first_and_equals_keep_their_order():
    queue, first, second = Queue(), chunk(1), chunk(1)
    for entries in (chunk(2), first[:], chunk(0), second[:]):
        await queue.put(entries)
    assert await take(queue, 1) == [0]
    assert await queue.get(lambda _: 2) == first + second
    assert await take(queue, 1) == [2]


async def test_chunks_are_joined_and_cut_as_they_leave():
    queue, told = Queue(), []
    for entries in (chunk(0), chunk(), chunk(1, 3, 1), chunk(2, 2)):
        await queue.put(entries)
    assert await take(queue, 3) == [0, 1, 1]
    rest = await queue.get(lambda waiting: told.append(waiting) or 100)
    assert (told, [item.number for item in rest]) == ([3], [2, 2, 3])


async def test_a_full_queue_holds_its_producer_back_and_measures_only_that():
    waited = Stopwatch()
    queue = Queue(waited, max_chunks=2)
    await queue.put(chunk(0))
    await queue.put(chunk(1))
    assert waited.seconds(perf_counter()) == 0
    started, producer = perf_counter(), asyncio.create_task(queue.put(chunk(2)))
    await asyncio.sleep(0)
    blocked = perf_counter()
    await asyncio.sleep(0.01)
    assert not producer.done()
    freed = perf_counter()
    assert await take(queue, 1) == [0]
    await producer
    assert freed - blocked <= waited.seconds(perf_counter() + 100) <= perf_counter() - started
    assert await take(queue, 5) == [1, 2]
