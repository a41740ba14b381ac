import asyncio
import dataclasses
import pickle
import random
import tracemalloc

import numpy as np
import pytest

import aioloader as al
from tests.support import (
    Numbers,
    aepoch,
    assert_same,
    encode,
    epoch,
    eventually,
    flat,
    picture,
    with_draw,
)


class Kilobytes(Numbers):
    async def get(self, index):
        return np.full(1000, await super().get(index), np.uint8)


class Bulk(al.Dataset):
    def __init__(self):
        self.asked = []

    def __len__(self):
        return 20

    async def read(self, indices):
        self.asked += indices
        return list(indices)


async def test_the_least_recently_used_goes_first_and_is_counted():
    source = Kilobytes(9)
    cached = source.cache(3000)
    assert [(await cached.get(index))[0] for index in (0, 1, 2, 0, 3, 0, 1)] == [
        0,
        1,
        2,
        0,
        3,
        0,
        1,
    ]
    assert source.asked == [0, 1, 2, 3, 1]
    stats = cached[:2].transform(al.Add(1)).cache_stats()
    assert (stats.hits, stats.misses, stats.evictions, stats.bytes) == (2, 5, 2, 3000)
    assert stats.hit_rate == 2 / 7
    with pytest.raises(TypeError, match="no cache"):
        source.cache_stats()


async def test_a_sample_larger_than_the_cache_passes_through():
    cached = Kilobytes(1).cache(999)
    assert [len(await cached.get(0)), cached.cache_stats().bytes] == [1000, 0]


async def test_concurrent_misses_share_one_fetch_among_gets_and_loaders():
    source = Kilobytes(30, jitter=0.02)
    cached = source.cache("1MB")
    loaders = [aepoch(cached.batch(4, shuffle=True, seed=seed)) for seed in range(3)]
    first, second, *_ = await asyncio.gather(cached.get(5), cached.get(5), *loaders)
    assert sorted(source.asked) == list(range(30))
    assert not np.shares_memory(first, second)
    assert (cached.cache_stats().misses, cached.cache_stats().hits) == (30, 62)


async def test_a_failure_reaches_all_who_wait_and_is_not_kept():
    source = Numbers(3, jitter=0.01, bad=[1])
    cached = source.cache("1MB")
    results = await asyncio.gather(*(cached.get(1) for _ in range(3)), return_exceptions=True)
    assert ([type(result) for result in results], source.asked) == ([OSError] * 3, [1])
    source.bad = ()
    assert await cached.get(1) == 1


@pytest.mark.parametrize("cancelled", [0, 1])
async def test_cancelling_the_fetcher_or_a_waiter_leaves_the_others_their_sample(cancelled):
    opened = asyncio.Event()

    class Gated(Numbers):
        async def get(self, index):
            self.asked.append(index)
            return await opened.wait() and 7

    source = Gated(1)
    cached = source.cache("1MB")
    tasks = [asyncio.create_task(cached.get(0)) for _ in range(3)]
    await eventually(lambda: source.asked)
    tasks.pop(cancelled).cancel()
    await asyncio.sleep(0)
    opened.set()
    assert await asyncio.gather(*tasks) == [7, 7]


def test_no_consumer_or_transform_can_corrupt_an_entry():
    def sample():
        return {
            "x": np.zeros(3),
            "in": [{"a": [1]}],
            "clip": al.Audio(np.zeros((1, 2)), 8),
            "s": {1},
        }

    def vandal(found):
        found["x"] += 1
        found["in"][0]["a"].append(2)
        found["clip"].samples[:] = 1
        found["s"].clear()
        return found

    cached = al.as_dataset([0]).transform(lambda _: sample()).cache("1MB", deterministic=True)
    for _ in range(2):
        vandal(cached[0])
        list(cached.transform(vandal).batch(1, collate_fn=list))
    assert_same(cached[0], sample())
    assert cached.cache_stats().misses == 1


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("source", [lambda: Numbers(20), Bulk])
def test_it_changes_no_batch_and_freezes_no_draw(source, streamed):
    def two_epochs(dataset):
        loader = dataset.stream(True).batch(8) if streamed else dataset.batch(8, shuffle=True)
        return epoch(loader) + epoch(loader)

    counted = source()
    found = two_epochs(counted.transform(with_draw).cache("1MB"))
    assert found == two_epochs(source().transform(with_draw))
    assert len({*flat(draws for _, draws in found)}) == 40
    assert sorted(counted.asked) == list(range(20))


def test_a_function_is_taken_to_be_random_unless_declared():
    dataset = al.as_dataset([0]).transform(lambda _: random.random())
    for options, draws in (({}, 3), ({"deterministic": True}, 1)):
        cached = dataset.cache("1MB", **options)
        assert len({cached[0] for _ in range(3)}) == draws
    assert (
        len(
            {
                str(
                    epoch(
                        dataset.transform(with_draw).cache(999, deterministic=True).batch(1, seed=s)
                    )
                )
                for s in range(3)
            }
        )
        == 3
    )


def test_it_keeps_photos_as_they_are_before_the_first_random_step(put, tmp_path):
    size = sum(put(f"{n}.jpg", encode(picture(200, 300, n))).stat().st_size for n in range(4))
    folder = al.ImageFolder(tmp_path)
    for steps, kept in (
        ([al.Select("image"), al.RandomCrop(16)], size),
        ([al.Resize(20), al.RandomCrop(16), al.ToTensor()], 4 * 20 * 30 * 3),
        ([al.Resize(20), al.ToTensor()], 4 * 20 * 30 * 3),
    ):
        dataset = folder.transform(al.Compose(steps))
        cached = dataset.cache("1MB")
        plain, loader = dataset.batch(4), cached.batch(4)
        for _ in range(2):
            [found], [expected] = loader, plain
            assert abs(found["image"] - expected["image"].astype(float)).mean() < 1.5 / 255
        assert (cached.cache_stats().bytes, cached.cache_stats().hits) == (
            pytest.approx(kept, abs=20),
            4,
        )


def test_a_failure_before_the_cache_names_its_sample_and_stage(put, tmp_path):
    put("a.jpg", encode(picture(20, 20)))
    put("b.jpg", b"junk")
    loader = al.ImageFolder(tmp_path).transform(al.Resize(8)).cache("1MB").batch(2, on_error="skip")
    assert [len(batch["image"]) for batch in loader] == [1]
    assert [(failure.key, failure.stage) for failure in loader.failures] == [
        (str(tmp_path / "b.jpg"), "decode")
    ]


def test_caches_nest_join_and_pickle_empty():
    inner = al.TensorDataset(np.arange(4.0)).cache("1MB")
    parts = [inner.transform(al.Clip(1, 2)).cache("1MB"), inner, al.TensorDataset(np.arange(2.0))]
    joined = al.concat(parts).cache("1MB")
    for dataset in (joined, joined, pickle.loads(pickle.dumps(joined))):
        assert [float(x) for (x,) in dataset.stream()] == [1, 1, 2, 2, 0, 1, 2, 3, 0, 1]
    assert (inner.cache_stats().misses, inner.cache_stats().hits) == (4, 4)
    assert (joined.cache_stats().hits, dataset.cache_stats().hits) == (10, 0)


@pytest.mark.parametrize("kind", ["urls", "records"])
def test_a_second_epoch_asks_the_server_nothing(serve, kind):
    server = serve({f"{n}.txt": b"%d\n" % n for n in range(10)})
    source = al.UrlDataset(server.urls, kind="bytes") if kind == "urls" else al.load(server.urls)
    loader = source.cache("1MB").batch(10)
    first, asked = list(loader), len(server.requests)
    assert (list(loader), len(server.requests)) == (first, asked)


def test_a_fetch_on_a_stopped_loop_holds_up_nobody():
    source = Numbers(4, stuck=[2])
    cached, loop = source.cache("1MB"), asyncio.new_event_loop()
    stopped = loop.create_task(cached.get(2))
    loop.run_until_complete(eventually(lambda: source.asked))
    source.stuck = ()
    assert epoch(cached.batch(4)) == [[0, 1, 2, 3]]
    stopped.cancel()
    loop.run_until_complete(asyncio.wait([stopped]))
    loop.close()


def test_a_failed_bulk_read_fails_no_other_batch():
    class Touchy(Bulk):
        async def read(self, indices):
            await asyncio.sleep(0.05)
            return [index + 0 // index for index in indices]

    loader = al.DataLoader(Touchy().cache("1MB"), batch_sampler=[[0, 1], [1, 2]], on_error="skip")
    assert epoch(loader) == [[1, 2]]


@dataclasses.dataclass
class Holder:
    parts: object


@pytest.mark.parametrize(
    "make",
    [
        lambda n: np.array([f"{n}" * 9999], object),
        lambda n: Holder({"a": [np.ones(9999)]}),
        lambda n: [np.ones(1) for _ in range(100)],
        lambda n: "\U0001f600" * (5000 + n),
    ],
)
def test_what_is_really_held_stays_near_the_limit(make):
    cached = al.as_dataset(range(300)).transform(make).cache("500kB", deterministic=True)
    cached[0]
    tracemalloc.start()
    for index in range(300):
        cached[index]
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 250_000 < held < 750_000


def test_a_slice_of_a_tensor_is_kept_without_the_rest_of_it(torch):
    row = torch.ones(1000, 100)[3]
    cached = al.as_dataset([{"x": row, "same": row, "in": Holder(row)}]).cache("1MB")
    *_, hit = cached[0], cached[0]
    assert hit["x"] is hit["same"] is hit["in"].parts
    assert hit["x"].untyped_storage().nbytes() == 400


def test_a_dataclass_may_have_a_field_called_cache():
    @dataclasses.dataclass
    class Mine(al.Dataset):
        cache: str
        size: int

    assert Mine("folder", 3).cache == "folder"
