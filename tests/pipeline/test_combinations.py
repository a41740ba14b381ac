"""Seeded mixtures of options, sources, failures, timeouts and resumes against a serial run."""

import asyncio
import json
import random

import numpy as np
import pytest

import aioloader as al
from tests.support import Numbers, aepoch, plain, with_draw


class Bulk(Numbers):
    async def read(self, indices):
        await asyncio.sleep(random.random() * self.jitter)
        return {index: index for index in indices if index not in self.bad}


class Blocking:
    def __init__(self, length, bad):
        self.length, self.bad = length, bad

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return 1 // 0 if index in self.bad else index


def source(rng, failing):
    length = rng.randrange(1, 60)
    bad = set(rng.sample(range(length), length // 5 if failing else 0))
    kind = rng.choice([Numbers, Bulk, Blocking, range, np.arange])
    if kind in (range, np.arange):
        return al.as_dataset(kind(length))
    if kind is Blocking:
        return al.as_dataset(Blocking(length, bad))
    dataset = kind(length, jitter=rng.choice([0, 0.001]), bad=bad)
    dataset.background = rng.random() < 0.5
    return dataset


def scenario(seed):
    rng = random.Random(seed)
    policy = rng.choice(["raise", "skip", "replace"])
    parts = [source(rng, policy != "raise") for _ in range(rng.choice([1, 1, 3]))]
    dataset = al.concat(parts) if len(parts) > 1 else parts[0]
    dataset = rng.choice([dataset, dataset.transform(with_draw), dataset.transform(al.Add(1))])
    size, ranks = rng.choice([1, 3, 16]), rng.choice([1, 1, 3])
    sampler = al.RandomSampler(len(dataset), seed)
    order = rng.choice(
        [
            {"batch_size": size, "shuffle": True},
            {"batch_size": size, "sampler": list(sampler)},
            {"batch_sampler": al.BatchSampler(sampler, size, False)},
        ]
    )
    return rng, dataset, {**order, "on_error": policy, "rank": ranks - 1, "world_size": ranks}


def timing(rng):
    return {
        "concurrency": rng.choice([None, 1, 7]),
        "num_workers": rng.choice([1, 4]),
        "prefetch": rng.choice([1, 3]),
        "memory_limit": rng.choice([1, 3000, "1GiB"]),
        "timeout": rng.choice([None, 30]),
    }


@pytest.mark.parametrize("seed", range(60))
async def test_no_timing_or_interruption_changes_the_batches(seed):
    rng, dataset, options = scenario(seed)
    expected = await aepoch(al.DataLoader(dataset, **options, concurrency=1, num_workers=1))
    seen, loader = [], al.DataLoader(dataset, **options, **timing(rng))
    batches = aiter(loader)
    while loader.epoch == 0:
        try:
            async with asyncio.timeout(rng.choice([0.0003, 30])):
                seen.append(plain(await anext(batches)))
        except TimeoutError:
            continue
        except StopAsyncIteration:
            break
        if rng.random() < 0.2:
            state = json.loads(json.dumps(loader.state_dict()))
            loader = al.DataLoader(dataset, **options, **timing(rng))
            loader.load_state_dict(state)
            batches = aiter(loader)
    assert seen == expected


@pytest.mark.parametrize("seed", range(30))
async def test_giving_up_order_loses_and_doubles_nothing(seed):
    def samples(batches):
        columns = [batch[0] if isinstance(batch[0], list) else batch for batch in batches]
        return sorted(value for column in columns for value in column)

    rng, dataset, options = scenario(seed)
    options["even"] = False
    expected = await aepoch(al.DataLoader(dataset, **options))
    unordered = await aepoch(al.DataLoader(dataset, **options, **timing(rng), ordered=False))
    assert samples(unordered) == samples(expected)
