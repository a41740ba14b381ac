"""Samplers and sources that have a seed, an epoch or a split of their own."""

import random

import pytest

import aioloader as al
from tests.stored.loaders import Rotating
from tests.support import Numbers, check_resume_at_every_step, epoch, flat


def rotated(by):
    return [(n + 5 * by) % 12 for n in range(12)]


BUILT_IN = {
    "random": lambda **seed: {"sampler": al.RandomSampler(40, **seed)},
    "weighted": lambda **seed: {"sampler": al.WeightedRandomSampler([1] * 40, 40, **seed)},
    "cycled": lambda **seed: {"sampler": al.RandomSampler(40, **seed), "steps_per_epoch": 50},
    "batches": lambda **seed: {"batch_sampler": al.BatchSampler(al.RandomSampler(40, **seed), 4)},
    "buckets": lambda **seed: {"batch_sampler": al.BucketSampler([1, 2] * 20, 8, **seed)},
}


@pytest.mark.parametrize("options", BUILT_IN.values(), ids=BUILT_IN)
def test_a_sampler_without_a_seed_takes_its_loaders(options):
    shared = options()
    orders = [epoch(al.DataLoader(range(40), seed=seed, **shared)) for seed in (0, 1)]
    assert orders[0] != orders[1]
    assert orders == [epoch(al.DataLoader(range(40), seed=9, **options(seed=n))) for n in (0, 1)]


def test_a_users_set_epoch_on_a_sampler_is_the_loaders_epoch(torch):
    sampler, reference = (torch.utils.data.DistributedSampler(range(20), 2, 0) for _ in range(2))
    loader = al.DataLoader(
        range(20), batch_sampler=torch.utils.data.BatchSampler(sampler, 10, False)
    )
    for number in (7, 8, 3):
        sampler.set_epoch(number)
        reference.set_epoch(number)
        assert loader.peek().tolist() == list(reference)
        assert epoch(loader) == [list(reference)]
        assert loader.state_dict()["epoch"] == number


def test_epochs_go_on_from_the_one_that_was_set_last():
    sampler = Rotating()
    sampler.set_epoch(7)
    loader = al.DataLoader(range(12), batch_sampler=al.BatchSampler(sampler, 12))
    assert epoch(loader) + epoch(loader) == [rotated(7), rotated(8)]
    sampler.set_epoch(4)
    loader.set_epoch(1)
    assert epoch(loader) == [rotated(1)]


def test_one_loaders_epoch_is_not_taken_for_the_users_by_another():
    sampler = Rotating()
    first = al.DataLoader(range(12), 12, sampler=sampler)
    first.set_epoch(5)
    assert epoch(first) == [rotated(5)]
    assert epoch(al.DataLoader(range(12), 12, sampler=sampler)) == [rotated(0)]


@pytest.fixture(params=["random", "subset", "weighted", "generator", "batches"])
def torch_options(request, torch):
    data = torch.utils.data
    return {
        "random": lambda: {"sampler": data.RandomSampler(range(12))},
        "subset": lambda: {"sampler": data.SubsetRandomSampler(range(12))},
        "weighted": lambda: {"sampler": data.WeightedRandomSampler([1] * 12, 12, False)},
        "generator": lambda: {
            "sampler": data.RandomSampler(range(12), generator=torch.Generator())
        },
        "batches": lambda: {
            "batch_sampler": data.BatchSampler(data.RandomSampler(range(12)), 2, False)
        },
    }[request.param]


def test_torchs_random_samplers_give_each_sample_once_over_ranks(torch_options):
    ranks = [al.DataLoader(range(12), rank=n, world_size=2, **torch_options()) for n in (0, 1)]
    first, second = (flat(flat(map(epoch, ranks))) for _ in range(2))
    assert first != second
    assert sorted(first) == sorted(second) == list(range(12))


def test_torchs_random_samplers_resume(torch_options):
    batches = check_resume_at_every_step(lambda: al.DataLoader(range(12), **torch_options()))
    assert sorted(flat(batches)) == sorted([*range(12)] * 2)


def test_a_torch_samplers_generator_gives_torchs_first_epoch(torch):
    def sampler():
        return torch.utils.data.RandomSampler(range(30), generator=torch.Generator().manual_seed(5))

    assert epoch(al.DataLoader(range(30), 30, sampler=sampler())) == [list(sampler())]


class Unseeded:
    def __init__(self, fixed=0):
        self.fixed = fixed

    def __iter__(self):
        return iter(
            [*range(self.fixed), *random.sample(range(self.fixed, 3000), 3000 - self.fixed)]
        )


def test_a_sampler_whose_replay_differs_is_refused_on_ranks():
    assert sorted(flat(epoch(al.DataLoader(range(3000), 1000, sampler=Unseeded())))) == [
        *range(3000)
    ]
    with pytest.raises(ValueError, match=r"Unseeded gives another order.*set_epoch"):
        epoch(al.DataLoader(range(3000), sampler=Unseeded(), rank=0, world_size=2))


@pytest.mark.parametrize("batched", [False, True])
def test_a_sampler_whose_replay_differs_is_refused_at_a_resume(batched):
    def make(size):
        if batched:
            return al.DataLoader(range(3000), batch_sampler=al.BatchSampler(Unseeded(2000), 500))
        return al.DataLoader(range(3000), size, sampler=Unseeded(2000))

    loader = make(500)
    states = [loader.state_dict() for _ in loader]
    resumed = make(300)
    resumed.load_state_dict(states[3])  # nothing random has been used yet
    assert sorted(flat(epoch(resumed))) == list(range(2000, 3000))
    resumed.load_state_dict(states[4])
    with pytest.raises(ValueError, match="can't resume"):
        epoch(resumed)


def test_one_ranks_state_resumes_anothers_distributed_sampler(torch):
    def make(rank):
        return al.DataLoader(
            range(8), sampler=torch.utils.data.DistributedSampler(range(8), 2, rank)
        )

    first, second = make(0), make(1)
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert epoch(second) == epoch(make(1))[1:]


class RotatingItems(Rotating):
    __iter__ = None

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return (index + 5 * self.epoch) % 12


class RotatingDataset(Numbers):
    def set_epoch(self, epoch):
        self.turns = epoch

    async def get(self, index):
        return (index + 5 * self.turns) % 12


SOURCES = {
    "iterable": lambda: al.Stream(Rotating()),
    "function": lambda: al.Stream(lambda: Rotating()),
    "object": RotatingItems,
    "object as a stream": lambda: al.as_dataset(RotatingItems()).stream(),
    "dataset": lambda: RotatingDataset(12),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_a_source_is_told_the_epoch_also_after_a_resume(source):
    batches = check_resume_at_every_step(lambda: al.DataLoader(source(), 6), epochs=3)
    assert flat(batches) == rotated(0) + rotated(1) + rotated(2)


def test_each_round_of_a_cycle_is_a_later_epoch():
    batches = check_resume_at_every_step(lambda: al.Stream(Rotating()).batch(9, steps_per_epoch=2))
    assert flat(batches) == rotated(0) + rotated(1) + rotated(2)


def test_a_loader_inside_a_stream_follows_the_outer_one():
    def inner():
        return al.DataLoader(range(12), 3, shuffle=True)

    reference = inner()
    batches = check_resume_at_every_step(lambda: al.Stream(inner()).batch(1))
    assert flat(batches) == epoch(reference) + epoch(reference)


def test_a_users_set_epoch_on_a_source_is_kept():
    source = Rotating()
    source.set_epoch(7)
    assert list(al.Stream(source)) == rotated(7)
    loader = al.Stream(source).batch(12)
    assert epoch(loader) + epoch(loader) == [rotated(7), rotated(8)]


def test_a_hugging_face_stream_is_shuffled_anew_in_each_epoch():
    datasets = pytest.importorskip("datasets")
    rows = datasets.Dataset.from_dict({"n": list(range(24))})
    source, reference = (rows.to_iterable_dataset(3).shuffle(1, buffer_size=8) for _ in range(2))
    loader = al.Stream(source).batch(24)
    for number in range(2):
        reference.set_epoch(number)
        assert epoch(loader) == [{"n": [row["n"] for row in reference]}]
    with pytest.raises(ValueError, match="sharded=True"):
        al.Stream(source).batch(2, rank=0, world_size=2, even=False)


def over_two_ranks(make):
    loaders = [make(rank).batch(2, rank=rank, world_size=2, even=False) for rank in (0, 1)]
    return sorted(flat(flat(map(epoch, loaders))))


def test_torchs_iterables_must_say_whether_they_split_themselves(torch):
    class Part(torch.utils.data.IterableDataset):
        def __init__(self, rank=0, ranks=1):
            self.numbers = range(rank, 10, ranks)

        def __iter__(self):
            return iter(self.numbers)

    everything = list(range(10))
    assert flat(epoch(al.Stream(Part()).batch(5))) == everything
    assert over_two_ranks(lambda rank: al.Stream(Part(rank, 2), sharded=True)) == everything
    assert over_two_ranks(lambda _: al.Stream(Part(), sharded=False)) == everything
    undeclared = [
        al.mix([Part(), range(3)]),
        al.Stream(lambda: Part()),
        al.Stream(torch.utils.data.DataLoader(Part())),
        al.Stream(al.DataLoader(range(4), rank=0, world_size=2)),
    ]
    for stream in undeclared:
        with pytest.raises((ValueError, al.SampleError), match=r"sharded=True.*sharded=False"):
            over_two_ranks(lambda _, stream=stream: stream)


def test_a_plain_iterable_is_strided_unless_it_is_sharded():
    assert over_two_ranks(lambda _: al.Stream(Rotating())) == list(range(12))
    assert over_two_ranks(lambda rank: al.Stream([rank, 2 + rank], sharded=True)) == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="rank=0, world_size=1"):
        al.Stream(Numbers(3), sharded=True)
