import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import aioloader as al
from tests.support import check_resume_at_every_step, epoch, flat, in_turns, rng

LENGTHS = rng().integers(1, 60, 200)


@given(st.lists(st.integers(0, 50)), st.integers(50, 500), st.none() | st.integers(1, 9))
def test_each_sample_comes_once_in_a_batch_within_the_limits(lengths, budget, most):
    sampler = al.BucketSampler(lengths, budget, most)
    batches = list(sampler)
    assert (sorted(flat(batches)), len(batches)) == (list(range(len(lengths))), len(sampler))
    for batch in batches:
        sizes = [lengths[index] for index in batch]
        assert len(batch) * max(sizes) <= budget
        assert len(batch) <= (most or len(lengths))
        assert min(sizes) >= 0.8 * max(sizes)


def test_one_long_clip_does_not_blow_the_budget_of_short_ones():
    batches = al.BucketSampler([1.0, 1.0, 20.0, 1.0, 1.0, 1.0], 50)
    assert sorted(map(sorted, batches)) == [[0, 1, 3, 4, 5], [2]]


def test_batches_are_nearly_full_and_are_drawn_anew_each_epoch():
    lengths = rng().uniform(1, 20, 20_000)
    loader = al.DataLoader(range(20_000), batch_sampler=al.BucketSampler(lengths, 400))
    first, second = epoch(loader), epoch(loader)
    assert len(first) == len(second) == len(loader) < 1.1 * lengths.sum() / 400
    assert len({*map(frozenset, first)} & {*map(frozenset, second)}) < 10
    assert abs(np.corrcoef(range(len(first)), [*map(len, first)])[0, 1]) < 0.15


def test_the_order_is_part_of_the_state_format():
    assert list(al.BucketSampler([5, 5, 5, 5, 9, 10, 1], 10, seed=1)) == [
        [3, 2],
        [6],
        [1, 0],
        [4],
        [5],
    ]


def test_ranks_take_equally_many_steps_and_cover_everything():
    sampler = al.BucketSampler(LENGTHS, 210)
    assert len(sampler) % 4
    ranks = [
        epoch(al.DataLoader(range(200), batch_sampler=sampler, rank=r, world_size=4))
        for r in range(4)
    ]
    assert len(set(map(len, ranks))) == 1
    assert set(flat(flat(ranks))) == set(range(200))


SECONDS = np.clip(rng().lognormal(2, 0.7, 4000), 0.5, 35)


def clips(**options):
    return al.DataLoader(range(4000), batch_sampler=al.BucketSampler(SECONDS, 200), **options)


def longest_by_step(ranks):
    return np.array(
        [[SECONDS[batch].max() for batch in step] for step in zip(*ranks, strict=False)]
    )


def test_the_ranks_of_a_step_have_like_lengths_and_none_always_has_the_longest():
    longest = longest_by_step(epoch(clips(rank=r, world_size=4, even=False)) for r in range(4))
    assert np.median(longest.max(1) / longest.min(1)) < 1.1
    assert np.quantile(longest.max(1) / longest.min(1), 0.9) < 1.5
    assert np.bincount(longest.argmax(1), minlength=4).min() > len(longest) / 10
    assert abs(np.corrcoef(range(len(longest)), longest[:, 0])[0, 1]) < 0.3


def test_other_ranks_regroup_the_batches_that_are_left():
    parts = in_turns(
        lambda **ranks: clips(even=False, **ranks), [(2, 7), (5, 3), (1, 2), (3, None)]
    )
    assert sorted(flat(flat(flat(parts)))) == list(range(4000))
    longest = longest_by_step(parts[-1])
    assert np.median(longest.max(1) / longest.min(1)) < 1.1


def test_drop_last_leaves_out_other_lengths_in_each_epoch():
    sampler = al.BucketSampler(2.0 ** np.arange(11), 1024)
    loaders = [
        al.DataLoader(range(11), batch_sampler=sampler, rank=r, world_size=2, drop_last=True)
        for r in range(2)
    ]
    dropped = [set(range(11)) - set(flat(flat(map(epoch, loaders)))) for _ in range(8)]
    assert set(map(len, dropped)) == {1}
    assert len(set.union(*dropped)) > 2


def test_it_resumes_at_every_step_and_refuses_other_lengths():
    def loader(lengths=LENGTHS[:30]):
        return al.DataLoader(range(30), batch_sampler=al.BucketSampler(lengths, 150))

    assert sorted(flat(check_resume_at_every_step(loader))) == sorted([*range(30)] * 2)
    with pytest.raises(ValueError, match="BucketSampler"):
        loader(LENGTHS[1:31]).load_state_dict(loader().state_dict())


@pytest.mark.parametrize("seconds", [4, 16, 1000])
def test_bucketing_spoken_digits_wastes_under_15_percent(data, seconds):
    folder = data / "audio/fsdd"
    lengths = [soundfile.info(path).frames for path in sorted(folder.iterdir())]
    sampler = al.BucketSampler(lengths, seconds * 8000)
    loader = al.DataLoader(
        al.AudioFolder(folder), batch_sampler=sampler, collate_fn=al.PadCollate()
    )
    used, padded = np.sum([(b["audio_lengths"].sum(), b["audio"].samples.size) for b in loader], 0)
    assert used == sum(lengths) > 0.85 * padded


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: al.BucketSampler([1, 30], 20), "sample 1 has length 30"),
        (lambda: al.BucketSampler([1, np.nan], 20), "length 1 is nan"),
        (lambda: list(al.DataLoader([1, 2], batch_sampler=al.BucketSampler([1], 2))), "1 lengths"),
        (lambda: al.BucketSampler(["a"], 20), "one number a sample"),
        (lambda: al.DataLoader([1], sampler=al.BucketSampler([1], 2)), "batch_sampler"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rounding_costs_no_place_in_a_batch(dtype):
    assert list(map(len, al.BucketSampler(np.full(6, 0.1, dtype), 0.3))) == [3, 3]
