"""Errors of users' plain code that asyncio, or a `for`, would take for a signal of its own."""

import asyncio

import pytest

import aioloader as al
from tests.support import aepoch, flat

pytestmark = pytest.mark.parametrize(
    "kind", [asyncio.CancelledError, StopAsyncIteration, StopIteration]
)


def failing(kind):
    def step(number):
        if number == 13:
            raise kind
        return number

    return step


def indexable(step):
    methods = {"__len__": lambda _: 40, "__getitem__": lambda _, index: step(index)}
    return type("Indexable", (), methods)()


def numbers():
    return al.as_dataset(range(40))


async def unchanged(number):
    return number


FOR_EACH_SAMPLE = {
    "__getitem__": indexable,
    "transform": lambda step: numbers().transform(step),
    "cached transform": lambda step: numbers().transform(step).cache("1MB", deterministic=True),
    "map": lambda step: al.Stream(range(40)).map(step),
    "filter": lambda step: al.Stream(range(40)).filter(lambda number: step(number) + 1),
    "transform, then map": lambda step: al.Stream(range(40)).transform(step).map(abs),
    "transform, then async map": lambda step: al.Stream(range(40)).transform(step).map(unchanged),
}


@pytest.mark.parametrize("place", FOR_EACH_SAMPLE)
async def test_it_fails_its_own_sample_alone(kind, place):
    data = FOR_EACH_SAMPLE[place](failing(kind))
    with pytest.raises(al.SampleError, match=f"sample 13: .*{kind.__name__}"):
        await aepoch(al.DataLoader(data, 4))
    loader = al.DataLoader(data, 4, on_error="skip")
    assert flat(await aepoch(loader)) == [*range(13), *range(14, 40)]
    assert loader.stats().failures == 1


async def test_it_fails_its_own_sample_alone_in_a_worker_process(kind):
    data = numbers().transform(failing(kind))
    async with al.DataLoader(data, 4, on_error="skip", executor="process", num_workers=1) as loader:
        assert flat(await aepoch(loader)) == [*range(13), *range(14, 40)]
    assert kind.__name__ in str(loader.failures[0])


@pytest.mark.parametrize("option", ["collate_fn", "batch_transform"])
async def test_it_fails_its_own_batch(kind, option):
    step, batches = failing(kind), []
    loader = al.DataLoader(range(40), 4, **{option: lambda batch: [step(n) for n in batch]})
    with pytest.raises(al.SampleError, match=kind.__name__):
        async for batch in loader:
            batches.append(batch)
    assert flat(batches) == list(range(12))


@pytest.mark.parametrize("role", ["sampler", "source"])
async def test_it_is_raised_from_a_generator_after_what_came_before(kind, role):
    class Generating:
        def __iter__(self):
            yield from [0] * 2000  # a sampler's first 1,024 are read before any batch
            for number in range(40):
                yield failing(kind)(number)

    if role == "sampler":
        loader = al.DataLoader(range(40), 4, sampler=Generating())
    else:
        loader = al.DataLoader(al.Stream(Generating()), 4)
    batches = []
    with pytest.raises((RuntimeError, al.SampleError), match=kind.__name__):
        async for batch in loader:
            batches.append(batch.tolist())
    # The sampler is read a step ahead, to tell the last.
    assert flat(batches) == [0] * 2000 + list(range(8 if role == "sampler" else 12))


@pytest.mark.parametrize("read", [lambda data: al.DataLoader(data, 4), lambda data: data.stream()])
async def test_it_is_raised_from_a_length(kind, read):
    class Unsized(al.Dataset):
        def __len__(self):
            raise kind

        async def get(self, index):
            return index

    with pytest.raises(RuntimeError):
        async for _ in read(Unsized()):
            pass


async def test_it_does_not_cancel_a_caller_of_get(kind):
    expected = StopAsyncIteration if kind is StopAsyncIteration else RuntimeError
    with pytest.raises(expected):
        await numbers().transform(failing(kind)).get(13)
