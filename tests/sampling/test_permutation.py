import collections
import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from aioloader.sampling.permutation import Permutation


@given(st.integers(0, 70_000), st.integers())
@example(4096, 0)
@example(4097, 0)
@example(2**16 + 1, 0)
def test_it_is_a_bijection_at_any_length(length, seed):
    places = np.arange(length)
    np.testing.assert_array_equal(np.sort(Permutation(length, seed)(places)), places)


@given(st.integers(10**5, 2**63 - 1), st.integers())
def test_huge_lengths_stay_in_range_without_collisions(length, seed):
    values = Permutation(length, seed)(np.r_[np.arange(3000), length - 1 - np.arange(3000)])
    assert len(np.unique(values)) == 6000
    assert 0 <= values.min() <= values.max() < length


def chi_square_is_plausible(counts):
    counts = np.ravel(counts)
    statistic, freedom = ((counts - counts.mean()) ** 2 / counts.mean()).sum(), len(counts) - 1
    return statistic < freedom + 5 * math.sqrt(2 * freedom)


def test_all_orders_of_four_are_equally_likely():
    orders = collections.Counter(tuple(Permutation(4, seed)(np.arange(4))) for seed in range(3000))
    assert len(orders) == 24
    assert chi_square_is_plausible(list(orders.values()))


@pytest.mark.parametrize("length", [4000, 4097, 60_000, 1_281_167, 10**10])
@pytest.mark.parametrize("seed", range(3))
def test_it_is_well_mixed(length, seed):
    places = np.arange(min(length, 60_000))
    values = Permutation(length, seed)(places)
    next_epoch = Permutation(length, seed + 1)(places)
    bins = values * 16 // length
    for first, second in [
        (places * 16 // len(places), bins),
        (bins[:-1], bins[1:]),
        (bins[:-64], bins[64:]),
        (places % 16, values % 16),
        (values[:-1] % 16, values[1:] % 16),
        (bins, next_epoch * 16 // length),
    ]:
        assert chi_square_is_plausible(np.bincount(first * 16 + second, minlength=256))
