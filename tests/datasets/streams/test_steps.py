"""Sources, and each step against what plain Python gives."""

import asyncio
import functools
import itertools
import pickle
import random
import sqlite3
import threading

import numpy as np
import pytest

import aioloader as al
from tests.support import Numbers, aepoch, encode, epoch, flat, picture, with_draw


def counting():
    yield from range(10)


async def counting_async():
    for number in range(10):
        await asyncio.sleep(0)
        yield number


async def fetching_a_list():
    return list(range(10))


class Countable:
    def __iter__(self):
        return counting()


class AsyncCountable:
    def __aiter__(self):
        return counting_async()


def from_a_database():
    """Its cursor works only on the thread that made it."""
    database = sqlite3.connect(":memory:")
    try:
        for number in range(10):
            yield database.execute("select ?", [number]).fetchone()[0]
    finally:
        database.close()


async def late(value):
    await asyncio.sleep(random.random() * 0.003)
    return value


SOURCES = {
    "list": list(range(10)),
    "array": np.arange(10),
    "iterable": Countable(),
    "async iterable": AsyncCountable(),
    "generator function": counting,
    "async generator function": counting_async,
    "lambda for an async generator": lambda: counting_async(),
    "coroutine function": fetching_a_list,
    "database": from_a_database,
    "dataset": Numbers(10, jitter=0.002),
}
BATCHES = [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]


@pytest.mark.parametrize("name", SOURCES)
def test_every_kind_of_source_gives_every_epoch_under_for_and_async_for(name):
    stream = al.Stream(SOURCES[name])
    loader = stream.batch(4)
    assert epoch(loader) == asyncio.run(aepoch(loader)) == epoch(loader) == BATCHES
    assert (loader.epoch, list(stream)) == (3, list(range(10)))
    assert epoch(stream.batch(4, drop_last=True)) == BATCHES[:2]


async def test_steps_behave_as_if_run_in_the_order_written():
    async def is_odd(number):
        return await late(number % 2)

    stream = (
        al.Stream(itertools.count)
        .map(late)
        .transform(lambda number: number * 3)
        .filter(is_odd)
        .take(200)
        .transform(lambda number: number + 1)
        .map(lambda number: None if number % 5 == 0 else -number)
        .filter(lambda number: number is not None)
        .transform(abs)
    )
    expected = [n * 3 + 1 for n in range(1, 400, 2) if (n * 3 + 1) % 5]
    assert flat(await aepoch(stream.batch(7))) == [sample async for sample in stream] == expected


async def test_async_functions_run_at_once_and_plain_ones_on_several_workers():
    together, threads = asyncio.Barrier(8), threading.Barrier(2, timeout=10)

    async def meet(number):
        await together.wait()
        return number

    def meet_on_threads(number):
        if number < 2:
            threads.wait()
        return number

    stream = al.Stream(range(8)).map(meet).map(meet_on_threads)
    assert await aepoch(stream.batch(8, num_workers=2)) == [list(range(8))]


async def test_concurrency_caps_an_async_map():
    numbers = Numbers(60, jitter=0.002)
    await aepoch(al.Stream(range(60)).map(numbers.get).batch(8, concurrency=3))
    assert numbers.most_in_flight == 3


def test_take_reads_no_further_than_it_must():
    source, called = iter(range(100)), []
    stream = al.Stream(source).map(lambda number: called.append(number) or number).take(5)
    assert epoch(stream.batch(2)) == [[0, 1], [2, 3], [4]]
    assert (sorted(called), next(source)) == ([0, 1, 2, 3, 4], 5)
    assert epoch(al.Stream(counting).take(0).batch(2)) == []


@pytest.mark.parametrize("window", [1, 7, 50, 1000])
def test_a_shuffle_keeps_each_sample_within_its_window_and_changes_with_seed_and_epoch(window):
    stream = al.Stream(range(50)).shuffle(window)
    loader = stream.batch(8)
    orders = [flat(epoch(each)) for each in (loader, loader, stream.batch(8, seed=1))]
    for order in orders:
        assert sorted(order) == list(range(50))
        assert [number // window for number in order] == [place // window for place in range(50)]
    assert len({tuple(order) for order in orders}) == (1 if window == 1 else 3)
    assert flat(epoch(al.Stream(lambda: range(50)).shuffle(window).batch(3))) == orders[0]


def test_every_draw_is_different_and_none_depends_on_timing():
    def draws(**options):
        stream = (
            al.Stream([0] * 16).map(late).transform(with_draw).map(with_draw).transform(with_draw)
        )
        seen = []
        for rank in range(2):
            loader = stream.batch(3, rank=rank, world_size=2, even=False, **options)
            for ((_, first), second), third in epoch(loader) + epoch(loader):
                seen += first + second + third
        return seen

    assert len(set(draws())) == 16 * 2 * 3
    assert draws() == draws(concurrency=1, num_workers=1, prefetch=1, memory_limit=1)


def test_trailing_transforms_run_in_the_pipelines_stages_as_a_datasets_do():
    photos = [{"image": al.EncodedImage(encode(picture(60, 80, n))), "label": n} for n in range(6)]
    steps = al.Compose([al.RandomResizedCrop(16), al.ToTensor(), al.Normalize(0.5, 0.5)])
    dataset = al.as_dataset(photos).transform(steps)
    for stream in (al.Stream(photos).transform(steps), dataset.stream().take(6)):
        loader = stream.batch(4)
        assert epoch(loader) == epoch(dataset.batch(4))
        assert [loader.stats().stages[name].items for name in ("fetch", "decode", "transform")] == [
            6,
            6,
            0,
        ]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_function_sees_decoded_and_transformed_samples(asynchronous):
    def shape(sample):
        sample["image"] = np.array(sample["image"].shape)
        return sample

    async def shape_async(sample):
        return shape(sample)

    photos = [{"image": al.EncodedImage(encode(picture(60, 80)))}]
    function = shape_async if asynchronous else shape
    assert epoch(al.Stream(photos).map(function).batch(1)) == [{"image": [[60, 80, 3]]}]
    cropped = al.as_dataset(photos).transform(al.CenterCrop(9)).stream()
    assert epoch(cropped.map(function).batch(1)) == [{"image": [[9, 9, 3]]}]


def test_a_dataset_of_any_kind_streams_in_order_or_in_a_new_permutation():
    class Bulk(al.Dataset):
        calls = 0

        def __len__(self):
            return 20

        async def read(self, indices):
            self.calls += 1
            return [index + 20 for index in indices]

    bulk = Bulk()
    assert (len(epoch(bulk.stream().batch(5))), bulk.calls) == (4, 4)
    joined = al.concat(
        [Numbers(20), bulk, al.as_dataset(np.arange(20)).transform(lambda n: n + 40)]
    )
    assert flat(epoch(joined.stream().batch(7))) == list(range(60))
    loader = joined.stream(shuffle=True).batch(7)
    first, second = flat(epoch(loader)), flat(epoch(loader))
    assert first != second
    assert sorted(first) == sorted(second) == list(range(60))


def test_pack_gives_positions_and_segments_and_pads_its_last_row():
    documents = [[1, 2, 3], [4], [], [5], [6, 7, 8, 9, 10, 11]]
    rows = list(al.Stream(documents).transform(lambda ids: {"input_ids": ids}).pack(8))
    assert [{key: value.tolist() for key, value in row.items()} for row in rows] == [
        {
            "input_ids": [1, 2, 3, 4, 5, 6, 7, 8],
            "position_ids": [0, 1, 2, 0, 0, 0, 1, 2],
            "segment_ids": [1, 1, 1, 2, 3, 4, 4, 4],
        },
        {
            "input_ids": [9, 10, 11, 0, 0, 0, 0, 0],
            "position_ids": [0, 1, 2, 0, 0, 0, 0, 0],
            "segment_ids": [1, 1, 1, 0, 0, 0, 0, 0],
        },
    ]
    (batch,) = al.Stream([np.array([65535], np.uint16), [2, 3]]).pack(3, eos=128000).batch(2)
    assert batch["input_ids"].tolist() == [[65535, 128000, 2], [3, 128000, 128000]]
    assert batch["input_ids"].dtype == np.int64
    with pytest.raises(al.SampleError, match=r"\"input_ids\", and the fields are \['text'\]"):
        list(al.Stream([{"text": "a"}]).pack(3))


def test_a_stream_pickles_after_use():
    stream = al.mix([al.Stream(counting).map(abs), al.as_dataset([1, 2]).stream()]).shuffle(3)
    assert list(stream) == list(pickle.loads(pickle.dumps(stream)))


def test_torchs_iterable_dataset_is_a_source_and_is_told_so(torch):
    class Counting(torch.utils.data.IterableDataset):
        def __len__(self):
            return 10

        def __iter__(self):
            return counting()

    assert epoch(al.Stream(Counting()).batch(4)) == BATCHES
    with pytest.raises(TypeError, match=r"al\.Stream"):
        al.DataLoader(Counting())


def takes_only_a_rank(rank):
    return []


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: al.Stream("data.txt"), "not str"),
        (lambda: al.Stream(3), "not int"),
        (lambda: al.Stream(takes_only_a_rank), "both rank and world_size"),
        (lambda: al.Stream(lambda path: []), "given only rank, world_size, epoch"),
        (lambda: al.Stream([]).shuffle(0), "window"),
        (lambda: al.Stream([]).map(None), "callable"),
        (lambda: al.Stream([]).batch(1, shuffle=True), r"stream\.shuffle\(window\)"),
        (lambda: al.Stream([]).batch(1, sampler=[0]), "sampler"),
        (lambda: al.Stream([]).batch(1, rank=0, world_size=2), "steps_per_epoch.*even=False"),
        (lambda: al.Stream([]).batch(1, max_wait=1, drop_last=True), "only one"),
        (lambda: len(al.Stream([]).batch(1)), "no length"),
        (lambda: al.DataLoader([1], max_wait=1), "max_wait is for streams"),
        (lambda: al.DataLoader(counting()), "al.Stream"),
    ],
)
def test_bad_arguments_raise_at_once(make, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        make()


def test_a_lambda_that_returns_a_coroutine_is_told_what_to_do_under_any_policy():
    with pytest.raises(al.SampleError, match=r"functools\.partial"):
        epoch(al.Stream([1]).map(lambda n: late(n)).batch(1, on_error="skip"))
    assert list(al.Stream([1]).map(functools.partial(late))) == [1]
