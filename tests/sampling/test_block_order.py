import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aioloader.sampling.blocks import BlockSampler, Layout
from tests.support import flat, rng

SIZES = st.lists(st.integers(1, 9), max_size=30)


def layout_of(sizes, window):
    return Layout(np.cumsum([0, *sizes]), window)


def shares_of(sampler, ranks):
    order = list(sampler)
    return [order[rank::ranks] for rank in range(ranks)]


def most_open(visits):
    cuts = range(len(visits))
    return max((len(set(visits[: cut + 1]) & set(visits[cut:])) for cut in cuts), default=0)


@given(SIZES, st.integers(1, 5), st.integers(1, 4), st.integers(0, 9))
def test_in_version_1_a_rank_has_a_window_of_its_run_open(sizes, ranks, window, seed):
    shares = shares_of(BlockSampler(layout_of(sizes, window), seed, ranks, version_1=True), ranks)
    assert sorted(flat(shares)) == list(range(sum(sizes)))
    visits = [np.repeat(range(len(sizes)), sizes)[share].tolist() for share in shares]
    assert max(map(most_open, visits)) <= window
    assert sum(len(set(one)) for one in visits) <= len(sizes) + ranks - 1


@given(st.integers(8, 60), st.integers(1, 5), st.integers(3, 9), st.integers(0, 9))
def test_a_rank_has_a_window_of_its_run_open_and_the_slivers_at_its_ends(
    count, ranks, window, seed
):
    shares = shares_of(BlockSampler(layout_of([7] * count, window), seed, ranks), ranks)
    visits = [[index // 7 for index in share] for share in shares]
    assert sum(len(set(one)) for one in visits) <= count + ranks - 1
    for one in visits:
        assert most_open([block for block in one if one.count(block) > 3]) <= window


@given(SIZES, st.integers(2, 5), st.booleans(), st.data())
def test_generations_of_ranks_get_each_sample_once(sizes, window, version_1, data):
    layout, earlier, seen = layout_of(sizes, window), [], []
    for _ in range(4):
        ranks = data.draw(st.integers(1, 5))
        sampler = BlockSampler(layout, 3, ranks, tuple(earlier), version_1)
        assert len(sampler) == sum(sizes) - len(seen)
        assert sorted([*seen, *sampler]) == list(range(sum(sizes)))
        earlier.append([data.draw(st.integers(0, 20)) for _ in range(ranks)])
        for share, used in zip(shares_of(sampler, ranks), earlier[-1], strict=True):
            seen += share[:used]


@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 7])
@pytest.mark.parametrize(
    "sizes", [[600] * 2, [600] * 3, [600] * 5, [600] * 11, [600] * 3 + [5], [600, 20] * 4]
)
def test_no_window_is_one_block(sizes, ranks):
    owners = np.repeat(range(len(sizes)), sizes)
    for seed in range(5):
        for share in shares_of(BlockSampler(layout_of(sizes, 2), seed, ranks), ranks):
            batches = owners[share[: len(share) // 64 * 64]].reshape(-1, 64)
            assert max(np.bincount(batch).max() for batch in batches) < 60


@pytest.mark.parametrize("files", [1, 160])
@pytest.mark.parametrize("earlier", [(), [[30_000, 30_000]]])
def test_batches_of_sorted_data_hold_most_of_a_full_shuffles_classes(files, earlier):
    def classes_a_batch(order):
        batches = np.tile(np.arange(256_000 // files) * 200 * files // 256_000, files)[order]
        batches = np.sort(batches[: len(order) // 256 * 256].reshape(-1, 256))
        return 1 + (np.diff(batches) > 0).sum(1).mean()

    order = list(BlockSampler(layout_of([100] * 2560, 256), 0, 1, earlier))
    assert classes_a_batch(order) > 0.85 * classes_a_batch(rng().permutation(256_000))


def test_a_block_has_other_companions_in_each_epoch():
    sampler, companions = BlockSampler(layout_of([1] * 1024, 32), 0, 1), set()
    for epoch in range(10):
        sampler.set_epoch(epoch)
        [window] = [row for row in np.reshape(list(sampler), (-1, 32)) if 0 in row]
        companions.update(window.tolist())
    assert len(companions) > 150


def test_a_rank_works_out_only_the_windows_that_it_inherits():
    layout = layout_of([1000] * 256 * 512, 256)
    tracemalloc.start()
    try:
        sampler = BlockSampler(layout, 0, 384, [[1000] * 512])
        first = sampler._lookup(0)(np.arange(5, 384 * 4096, 384))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(set(first.tolist())) == 4096
    assert peak < len(sampler) / 8


def test_the_order_of_version_1_is_fixed():
    order = list(BlockSampler(Layout(np.array([0, 3, 4, 8, 10]), 2), 0, 2, version_1=True))
    assert order == [7, 2, 4, 1, 0, 3, 5, 9, 6, 8]
