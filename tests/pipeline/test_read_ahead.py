import asyncio
import threading
import time
import weakref

import numpy as np
import pytest

import aioloader as al
from tests.support import Numbers, aepoch, encode, eventually, flat, settled

MB = 1_000_000


class Heavy(Numbers):
    """Counts the bytes of its samples that are alive anywhere."""

    def __init__(self, length, size=lambda index: 20 * MB):
        super().__init__(length, jitter=0.002)
        self.size, self.sizes, self.peak, self.first_may_end = size, {}, 0, None

    async def get(self, index):
        await super().get(index)
        if index == 0 and self.first_may_end:
            await self.first_may_end.wait()
        sample = np.empty(self.size(index), np.uint8)
        self.sizes[index] = sample.nbytes
        weakref.finalize(sample, self.sizes.pop, index)
        self.peak = max(self.peak, sum(self.sizes.copy().values()))
        return sample


def as_they_are(samples):
    return samples


async def test_large_samples_stay_under_the_limit_when_the_consumer_stops():
    dataset = Heavy(100)
    batches = aiter(
        al.DataLoader(dataset, collate_fn=as_they_are, memory_limit="100MB", prefetch=50)
    )
    await anext(batches)
    await settled(lambda: len(dataset.asked))
    assert 60 * MB <= dataset.peak <= 100 * MB


async def test_samples_behind_a_stalled_one_stay_under_the_limit():
    dataset = Heavy(40)
    dataset.first_may_end = asyncio.Event()
    loader = al.DataLoader(dataset, collate_fn=len, memory_limit="200MB")
    batches = aiter(loader)
    first = asyncio.ensure_future(anext(batches))
    await eventually(lambda: len(dataset.asked) > 5)
    await settled(lambda: len(dataset.asked))
    dataset.first_may_end.set()
    assert await first + sum([count async for count in batches]) == 40
    assert 100 * MB < dataset.peak <= 200 * MB


async def test_a_sudden_rise_in_size_stops_fetches_that_have_not_begun():
    dataset = Heavy(400, size=lambda index: 10 if index < 100 else 10 * MB)
    loader = al.DataLoader(dataset, 100, collate_fn=len, memory_limit="50MB", concurrency=2)
    dataset.stuck = [99]
    consumer = asyncio.ensure_future(anext(aiter(loader)))
    await eventually(lambda: dataset.peak > 20 * MB)
    await settled(lambda: len(dataset.asked))
    consumer.cancel()
    assert dataset.peak <= 61 * MB


async def test_decoded_size_counts_and_not_only_the_size_of_the_file():
    class Blank(Numbers):
        async def get(self, index):
            await super().get(index)
            return al.EncodedImage(file)

    file = encode(np.zeros((1000, 1000, 3), np.uint8), "PNG")
    dataset = Blank(500, stuck=[0])
    consumer = asyncio.ensure_future(anext(aiter(al.DataLoader(dataset, memory_limit="30MB"))))
    await eventually(lambda: len(dataset.asked) > 2)
    assert await settled(lambda: len(dataset.asked), 0.3) <= 10
    consumer.cancel()


async def test_a_batch_larger_than_the_limit_is_still_delivered():
    loader = al.DataLoader(Heavy(12), 4, collate_fn=len, memory_limit="1MB")
    assert [count async for count in loader] == [4, 4, 4]


@pytest.mark.parametrize("prefetch", [1, 4])
async def test_a_stopped_consumer_bounds_the_reading_and_the_batches_held_ready(prefetch):
    dataset, collated = Numbers(10**6), []
    loader = al.DataLoader(dataset, 8, collate_fn=collated.append, prefetch=prefetch, num_workers=1)
    batches = aiter(loader)
    await anext(batches)
    assert await settled(lambda: len(dataset.asked)) <= 8 * (prefetch + 4)
    assert len(collated) == 1 + prefetch


@pytest.mark.parametrize(("concurrency", "cap", "most"), [(5, None, 5), (None, 3, 3), (9, 2, 2)])
async def test_concurrency_is_reached_and_never_passed(concurrency, cap, most):
    dataset = Numbers(120, jitter=0.004)
    dataset.max_concurrency = cap
    await aepoch(al.DataLoader(dataset, 8, concurrency=concurrency))
    assert dataset.most_in_flight == most


async def test_the_tuner_raises_concurrency_for_a_slow_source():
    class Remote(Numbers):
        async def get(self, index):
            self.in_flight += 1
            await asyncio.sleep(0.05)
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
            self.in_flight -= 1
            return index

    dataset = Remote(30_000)
    async for _ in al.DataLoader(dataset, 64):
        if dataset.most_in_flight >= 250:
            break
    assert dataset.most_in_flight >= 250


def test_blocking_reads_overlap_on_threads():
    together = threading.Barrier(4)

    class Blocking:
        max_concurrency = 8

        def __len__(self):
            return 4

        def __getitem__(self, index):
            together.wait(10)
            return index

    assert next(iter(al.DataLoader(Blocking(), 4))).tolist() == [0, 1, 2, 3]


async def test_without_order_a_slow_sample_holds_up_nothing():
    dataset = Heavy(20, size=lambda index: index)
    dataset.first_may_end = asyncio.Event()
    seen = []
    async for batch in al.DataLoader(dataset.transform(len), 4, ordered=False):
        seen.append(batch.tolist())
        if len(seen) == 4:
            dataset.first_may_end.set()
    assert 0 in seen[-1]
    assert sorted(flat(seen)) == list(range(20))


async def test_without_order_a_batch_samplers_batches_stay_whole():
    planned = [[0, 1, 2], [3], [4, 5], [6, 7, 8, 9]]
    loader = al.DataLoader(Numbers(10, jitter=0.01), batch_sampler=planned, ordered=False)
    assert sorted(await aepoch(loader)) == planned


@pytest.mark.parametrize("gathered", [True, False])
def test_what_the_user_keeps_is_never_overwritten(gathered):
    rows = np.arange(400, dtype=np.float32)[:, None].repeat(20_000, 1)
    loader = al.DataLoader(rows if gathered else list(rows), 4)
    keepers = [lambda b: b, lambda b: b[1:, ::7].T, memoryview, lambda b: np.from_dlpack(b)]
    kept = [keepers[n % 4](batch) for n, batch in enumerate(loader) if n % 3 == 0]
    assert sum(map(len, loader)) == 400
    for n, held in zip(range(0, 100, 3), kept, strict=True):
        np.testing.assert_array_equal(held, keepers[n % 4](rows[4 * n : 4 * n + 4]))


def test_a_kept_torch_tensor_is_never_overwritten(torch):
    rows = np.arange(200, dtype=np.float32)[:, None].repeat(20_000, 1)
    kept = [torch.from_numpy(batch)[:, 0] for batch in al.DataLoader(rows, 4)]
    assert torch.cat(kept).tolist() == list(range(200))


async def test_a_slice_counts_for_the_array_that_it_keeps_alive():
    dataset = Heavy(100)
    dataset.stuck = [0]
    loader = al.DataLoader(dataset.transform(lambda x: x[:9]), memory_limit="100MB")
    consumer = asyncio.ensure_future(anext(aiter(loader)))
    await eventually(lambda: dataset.peak > 20 * MB)
    await settled(lambda: len(dataset.asked))
    consumer.cancel()
    assert dataset.peak <= 100 * MB


def test_a_cap_of_one_holds_even_when_an_abandoned_read_is_still_running():
    class OneHandle:
        max_concurrency, handle, shared = 1, threading.Lock(), False

        def __len__(self):
            return 4

        def __getitem__(self, index):
            self.shared |= self.handle.locked()
            with self.handle:
                time.sleep(0.03)
            return index

    loader = al.DataLoader(dataset := OneHandle())
    for _ in range(4):
        for _ in loader:
            time.sleep(0.01)
            break
    assert not dataset.shared
