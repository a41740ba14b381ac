import asyncio

import numpy as np
import pytest

import aioloader as al
from tests.support import Numbers, aepoch, check_resume_at_every_step, epoch, flat, plain, with_draw


async def test_the_training_recipe_runs_on_real_photos(data):
    recipe = [
        al.RandomResizedCrop(224),
        al.RandomHorizontalFlip(),
        al.ToTensor(),
        al.Normalize(al.IMAGENET_MEAN, al.IMAGENET_STD),
    ]
    train = al.ImageFolder(data / "photos").transform(al.Compose(recipe))
    loader, labels, means = al.DataLoader(train, batch_size=64, shuffle=True, seed=0), [], []
    async for batch in loader:
        assert (batch["image"].dtype, batch["label"].dtype) == (np.float32, np.int64)
        assert batch["image"].shape == (min(64, 500 - len(labels)), 3, 224, 224)
        labels += batch["label"].tolist()
        means.append(batch["image"].mean())
    folders = sorted((data / "photos").iterdir())
    assert np.bincount(labels).tolist() == [len(list(folder.iterdir())) for folder in folders]
    assert abs(np.mean(means)) < 0.2  # these are ImageNet's own photos and statistics
    assert loader.stats().stages["transform"].items == 0


async def test_every_draw_differs_and_none_depends_on_timing():
    async def draws(**options):
        values = []
        for rank in (0, 1):
            same = Numbers(64, jitter=0.002).transform(lambda _: 0).transform(with_draw)
            loader = al.DataLoader(same, 8, shuffle=True, rank=rank, world_size=2, **options)
            for _ in range(2):
                values += flat(batch[1] for batch in await aepoch(loader))
        return values

    serial = await draws(concurrency=1, num_workers=1)
    assert len(set(serial)) == 128
    assert serial == await draws(concurrency=64, num_workers=4, memory_limit="4kB", prefetch=5)


def test_for_and_async_for_and_any_batch_size_give_the_same_samples():
    dataset = Numbers(30, jitter=0.001).transform(with_draw)
    [whole] = epoch(al.DataLoader(dataset, 30, shuffle=True, seed=3))
    parts = asyncio.run(aepoch(al.DataLoader(dataset, 7, shuffle="full", seed=3)))
    assert [flat(column) for column in zip(*parts, strict=True)] == whole


def test_get_draws_as_the_unshuffled_first_epoch_does():
    dataset = Numbers(9)[2:].transform(with_draw)
    [(values, draws)] = epoch(dataset.batch(7))
    assert list(dataset) == list(zip(values, draws, strict=True))


def test_seed_and_epoch_are_not_interchangeable():
    def order(seed, number):
        loader = al.DataLoader(range(50), 50, shuffle=True, seed=seed)
        loader.set_epoch(number)
        return tuple(flat(epoch(loader)))

    assert len({order(seed, number) for seed in range(3) for number in range(3)}) == 9


def test_each_iteration_is_the_next_epoch_after_a_break_too():
    unbroken = al.DataLoader(range(20), 5, shuffle=True)
    epochs = [epoch(unbroken) for _ in range(3)]
    loader = al.DataLoader(range(20), 5, shuffle=True)
    for _ in loader:
        assert (loader.epoch, loader.step) == (0, 1)
        break
    assert epoch(loader) == epochs[1]
    assert (loader.epoch, loader.step) == (2, 0)
    loader.set_epoch(0)
    assert epoch(loader) == epochs[0]


def test_ten_billion_samples_start_at_once():
    loader = al.DataLoader(Numbers(10**10), 64, shuffle=True)
    batch = next(iter(loader))
    assert len(loader) == 10**10 // 64
    assert len(set(batch)) == 64
    assert batch.max() > 2**32


async def test_fetch_batch_and_peek_move_nothing():
    loader = al.DataLoader(al.as_dataset(range(10)).transform(with_draw), 4, shuffle=True)
    loader.set_epoch(2)
    fetched = [plain(await loader.fetch_batch(n)) for n in (0, 1, -1)]
    for n in (3, -4):
        with pytest.raises(IndexError, match=str(n)):
            await loader.fetch_batch(n)
    seen = []
    assert plain(loader.peek()) == fetched[0]
    async for batch in loader:
        seen.append(plain(batch))
        if len(seen) == 1:
            assert plain(loader.peek()) == fetched[1]
    assert seen == fetched


def test_an_empty_dataset_yields_nothing_and_drop_last_that_leaves_nothing_warns():
    assert epoch(al.DataLoader([], 4, shuffle=True)) == []
    assert epoch(al.DataLoader(np.zeros((0, 3)), 4)) == []
    loader = al.DataLoader(range(5), 4, drop_last=True, rank=0, world_size=2)
    with pytest.warns(UserWarning, match="5 samples, and a step takes 8"):
        assert epoch(loader) == []


def test_collate_fn_gets_finished_samples():
    dataset = al.TensorDataset(features=np.arange(4)).transform(al.Multiply(2))
    assert list(dataset.batch(2, collate_fn=lambda rows: [r["features"] for r in rows])) == [
        [0, 2],
        [4, 6],
    ]


@pytest.mark.parametrize("noise", [lambda batch, rng: rng.random(), lambda batch, g: g.random()])
def test_batch_transform_gets_a_generator_of_its_own_for_each_batch(noise):
    def draws(rank):
        return list(al.DataLoader(np.zeros(8), 2, batch_transform=noise, rank=rank, world_size=2))

    assert draws(0) == draws(0)
    assert len({*draws(0), *draws(1)}) == 4


@pytest.mark.parametrize(
    "options",
    [
        *({name: 0} for name in ("batch_size", "concurrency", "prefetch", "timeout")),
        {"batch_size": 2.0},
        {"batch_size": True},
        {"num_workers": -1},
        {"memory_limit": "lots"},
        {"memory_limit": 0},
        {"seed": None},
        {"shuffle": "block"},
        {"shuffle": True, "sampler": [0]},
        {"batch_sampler": [[0]], "batch_size": 2},
        {"sampler": iter([0])},
        {"on_error": "ignore"},
        {"max_error_rate": 2},
        {"collate_fn": 3},
        {"rank": 2, "world_size": 2},
        {"rank": 0},
        {"rank": "first"},
        {"world_size": 2},
    ],
    ids=lambda options: ",".join(options),
)
def test_a_bad_argument_raises_at_once_and_is_named(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        al.DataLoader(range(4), **options)


@pytest.mark.parametrize("dataset", ["photos/", iter([1]), {"x": [1]}, al.Dataset()])
def test_what_is_not_a_dataset_is_refused(dataset):
    with pytest.raises(TypeError):
        al.DataLoader(dataset)


@pytest.mark.parametrize("make", [al.as_dataset, al.Stream])
def test_a_collate_fn_that_takes_rng_draws_by_seed_epoch_and_step(make):
    def loader(**options):
        draw = lambda samples, rng: rng.random(1)  # noqa: E731
        return al.DataLoader(make(range(8)), 2, collate_fn=draw, **options)

    draws = flat(check_resume_at_every_step(loader))
    assert len(set(draws)) == 8
    assert flat(epoch(loader(num_workers=1))) == draws[:4] != flat(epoch(loader(seed=1)))
