import itertools
import json

import numpy as np
import pytest

import aioloader as al
from tests.support import Numbers, epoch, flat, plain, with_draw


class Rotating:
    """A user's sampler: no length, and another order each epoch."""

    def set_epoch(self, number):
        self.number = number

    def __iter__(self):
        return ((5 * n + self.number) % 23 for n in range(23))


SETUPS = {
    "in order": lambda: {"batch_size": 4},
    "shuffled": lambda: {"batch_size": 4, "shuffle": True, "seed": 5},
    "drop_last": lambda: {"batch_size": 4, "shuffle": True, "drop_last": True},
    "rank": lambda: {"batch_size": 3, "shuffle": True, "rank": 1, "world_size": 3},
    "uneven": lambda: {"batch_size": 2, "rank": 0, "world_size": 5, "even": False},
    "weighted": lambda: {"batch_size": 4, "sampler": al.WeightedRandomSampler(range(23), 14)},
    "custom": lambda: {"batch_size": 4, "sampler": Rotating(), "rank": 1, "world_size": 2},
    "batches": lambda: {
        "batch_sampler": al.BatchSampler(Rotating(), 5, False),
        "rank": 1,
        "world_size": 2,
    },
    "skip": lambda: {"batch_size": 4, "shuffle": True, "on_error": "skip"},
    "replace": lambda: {"batch_size": 4, "shuffle": True, "on_error": "replace"},
}


def make(setup):
    dataset = Numbers(23, jitter=0.0005, bad=[3, 11] if setup in ("skip", "replace") else [])
    return al.DataLoader(dataset.transform(with_draw), **SETUPS[setup]())


def through_json(loader):
    return json.loads(json.dumps(loader.state_dict()))


def two_epochs(loader):
    while loader.epoch < 2:
        yield from map(plain, loader)


@pytest.mark.parametrize("setup", SETUPS)
def test_resume_at_every_step_matches_an_unbroken_run(setup):
    loader = make(setup)
    states, unbroken = [through_json(loader)], []
    for batch in two_epochs(loader):
        unbroken.append(batch)
        states.append(through_json(loader))
    assert through_json(loader) == states[-1]
    for taken, state in enumerate(states):
        resumed = make(setup)
        resumed.load_state_dict(state)
        assert through_json(resumed) == state
        assert list(two_epochs(resumed)) == unbroken[taken:]


@pytest.mark.parametrize("setup", SETUPS)
def test_a_new_loader_for_every_batch_matches_an_unbroken_run(setup):
    state, joined = make(setup).state_dict(), []
    for _ in (unbroken := list(two_epochs(make(setup)))):
        loader = make(setup)
        loader.load_state_dict(state)
        joined.append(plain(next(iter(loader))))
        state = through_json(loader)
    assert joined == unbroken


def test_resume_fetches_nothing_already_delivered():
    loader = al.DataLoader(Numbers(40), 4, shuffle=True)
    delivered = flat(itertools.islice(loader, 3))
    dataset = Numbers(40)
    resumed = al.DataLoader(dataset, 4, shuffle=True)
    resumed.load_state_dict(loader.state_dict())
    assert (resumed.epoch, resumed.step, len(resumed), len(epoch(resumed))) == (0, 3, 10, 7)
    assert sorted(dataset.asked + delivered) == list(range(40))


def test_set_epoch_respects_a_state_that_is_waiting_in_that_epoch():
    def resumed(batches, set_to):
        loader, other = al.DataLoader(range(6), 2), al.DataLoader(range(6), 2)
        list(itertools.islice(loader, batches))
        other.load_state_dict(loader.state_dict())
        other.set_epoch(set_to)
        return len(epoch(other)), other.epoch

    assert resumed(1, set_to=0) == (2, 1)
    assert resumed(1, set_to=4) == (3, 5)
    assert resumed(3, set_to=0) == (0, 1)
    assert resumed(3, set_to=1) == (3, 2)


@pytest.mark.parametrize(("ranks", "batch_size"), [(1, 7), (3, 2), (4, 5)])
def test_a_state_is_the_same_on_all_ranks_and_loads_under_another_world_size(ranks, batch_size):
    dataset = al.as_dataset(range(50)).transform(with_draw)

    def loaders(ranks, size):
        options = {"shuffle": True, "world_size": ranks, "even": False}
        return [al.DataLoader(dataset, size, rank=rank, **options) for rank in range(ranks)]

    def pairs(batches):
        return [pair for batch in batches for pair in zip(*plain(batch), strict=True)]

    before, after = loaders(2, 3), loaders(ranks, batch_size)
    seen = flat(pairs(itertools.islice(loader, 3)) for loader in before)
    assert before[0].state_dict() == before[1].state_dict()
    for loader in after:
        loader.load_state_dict(before[0].state_dict())
        seen += pairs(loader)
    assert sorted(seen) == sorted(pairs(loaders(1, 50)[0]))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"seed": 1}, "seed=1"),
        ({"dataset_size": 11}, "length 11"),
        ({"order": "shuffle=False"}, "shuffle=False"),
        ({"version": 99}, "version 99"),
        ({"position": -1}, "position"),
        ({"epoch": "1"}, "epoch"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_and_changes_nothing(change, reason):
    loader = al.DataLoader(range(10), 2, shuffle=True)
    state = loader.state_dict()
    with pytest.raises(ValueError, match=reason):
        loader.load_state_dict({**state, "epoch": 3, **change})
    assert loader.state_dict() == state


def test_a_state_from_another_sampler_seed_is_refused():
    first, second = (al.DataLoader(range(9), sampler=al.RandomSampler(9, seed)) for seed in (0, 1))
    with pytest.raises(ValueError, match="seed=0"):
        second.load_state_dict(first.state_dict())


def test_an_unordered_loader_refuses_to_save():
    with pytest.raises(ValueError, match="ordered=False"):
        al.DataLoader(range(4), ordered=False).state_dict()


# Saved states depend on these orders. If one must change, so must the state's version.
@pytest.mark.parametrize(
    ("length", "batch"),
    [
        (100, [51, 14, 11, 96]),
        (60000, [35240, 16412, 30548, 4653]),
        (10000000000, [6453698921, 2536446923, 5533855685, 2962677755]),
    ],
)
def test_a_version_1_state_still_gives_the_same_batch(length, batch):
    loader = al.DataLoader(range(length), 4, shuffle=True, seed=7)
    saved = {"version": 1, "seed": 7, "order": "shuffle=full", "dataset_size": length}
    loader.load_state_dict({**saved, "epoch": 2, "position": 8, "finished": False})
    np.testing.assert_array_equal(loader.peek(), batch)
