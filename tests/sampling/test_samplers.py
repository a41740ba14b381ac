import itertools

import numpy as np
import pytest

import aioloader as al
from tests.support import epoch, flat


def test_the_random_sampler_gives_the_order_of_shuffle():
    sampler = al.RandomSampler(5000, seed=4)
    loader = al.DataLoader(np.arange(5000), 999, shuffle=True, seed=4)
    for number in range(2):
        sampler.set_epoch(number)
        assert list(sampler) == flat(epoch(loader)) != list(al.SequentialSampler(5000))


def test_weighted_draws_follow_the_weights():
    sampler = al.WeightedRandomSampler([0, 1, 3, 0, 6, 0], 20_000)
    shares = np.bincount(list(sampler), minlength=6) / len(sampler)
    np.testing.assert_allclose(shares, [0, 0.1, 0.3, 0, 0.6, 0], rtol=0.06)
    first = list(sampler)
    sampler.set_epoch(1)
    assert list(sampler) != first


@pytest.mark.parametrize("weights", [[], [0, 0], [1, -1], [1, np.nan], [[1]]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="weight"):
        al.WeightedRandomSampler(weights, 3)


@pytest.mark.parametrize(("drop_last", "tail"), [(True, []), (False, [[4]])])
def test_the_batch_sampler_groups_and_counts(drop_last, tail):
    sampler = al.BatchSampler(al.SequentialSampler(5), 2, drop_last)
    assert list(sampler) == [[0, 1], [2, 3], *tail]
    assert len(sampler) == len(al.DataLoader(range(5), batch_sampler=sampler)) == 2 + len(tail)


def test_an_endless_sampler_is_read_lazily():
    class Endless:
        def __iter__(self):
            return itertools.cycle([2, 0])

    loader = al.DataLoader(range(3), 3, sampler=Endless())
    assert flat(itertools.islice(loader, 2)) == [2, 0, 2, 0, 2, 0]
    with pytest.raises(TypeError, match="Endless"):
        len(loader)


def test_a_subclass_with_its_own_order_is_obeyed():
    class Backwards(al.SequentialSampler):
        def __iter__(self):
            return reversed(range(len(self)))

    assert epoch(al.DataLoader(range(3), 3, sampler=Backwards(3))) == [[2, 1, 0]]


@pytest.mark.parametrize("rows", [np.arange(1500), list(range(1500))], ids=["array", "list"])
def test_a_sampler_may_read_the_dataset(rows):
    dataset = al.as_dataset(rows)

    class Even:
        def __iter__(self):
            return (n for n in range(1500) if n < 1400 or dataset[n] % 2 == 0)

    delivered = flat(epoch(al.DataLoader(dataset, 100, sampler=Even())))
    assert delivered == [*range(1400), *range(1400, 1500, 2)]
