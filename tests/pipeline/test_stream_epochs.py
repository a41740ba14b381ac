"""Epochs of so many steps, looking ahead, and ranks."""

import asyncio
import itertools

import pytest

import aioloader as al
from tests.support import (
    Numbers,
    aepoch,
    check_resume_at_every_step,
    epoch,
    flat,
    fragile,
)


def test_steps_per_epoch_cycles_reshuffling_and_each_epoch_goes_on_from_the_last():
    opened = []
    stream = al.Stream(lambda epoch: opened.append(epoch) or range(10)).shuffle(10)
    loader = stream.batch(2, steps_per_epoch=3)
    epochs = []
    for number in range(5):
        loader.set_epoch(number)
        epochs.append(epoch(loader))
    assert [len(loader), *map(len, epochs)] == [3] * 6
    rounds = [flat(flat(epochs))[start : start + 10] for start in (0, 10, 20)]
    assert all(sorted(seen) == list(range(10)) for seen in rounds)
    assert len({tuple(seen) for seen in rounds}) == 3
    assert opened == [0, 1, 2]

    fresh = stream.batch(2, steps_per_epoch=3)
    for number in (3, 1, 1, 4):
        fresh.set_epoch(number)
        assert epoch(fresh) == epochs[number]


def test_after_a_break_or_on_another_loop_the_next_epoch_goes_on_from_what_was_delivered():
    async def numbers():
        for number in itertools.count():
            yield number

    loader = al.Stream(numbers).batch(2, steps_per_epoch=2)
    assert next(iter(loader)).tolist() == [0, 1]
    assert asyncio.run(aepoch(loader)) == [[2, 3], [4, 5]]
    assert asyncio.run(aepoch(loader)) == [[6, 7], [8, 9]]


def test_steps_per_epoch_cuts_a_datasets_own_epochs_and_resumes_on_other_ranks():
    def make(**options):
        return al.DataLoader(range(7), shuffle=True, steps_per_epoch=3, **options)

    whole, loader = al.DataLoader(range(7), 7, shuffle=True), make(batch_size=4)
    expected = flat(flat(epoch(whole) for _ in range(4)))
    assert flat(check_resume_at_every_step(lambda: make(batch_size=4))) == expected[:24]
    assert (len(loader), len(next(iter(loader)))) == (3, 4)
    ranks = [make(batch_size=1, rank=rank, world_size=4) for rank in range(4)]
    for rank in ranks:
        rank.load_state_dict(loader.state_dict())
    assert flat(zip(*(flat(epoch(rank)) for rank in ranks), strict=True)) == expected[4:12]
    with pytest.raises(ValueError, match="epochs of 12 samples"):
        make(batch_size=5).load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="empty"):
        epoch(al.DataLoader([], steps_per_epoch=1))


def test_a_source_on_a_thread_stays_open_from_one_asyncio_run_to_the_next():
    opened = []
    loader = al.Stream(lambda: opened.append(1) or itertools.count()).batch(2, steps_per_epoch=1)
    assert [asyncio.run(aepoch(loader)) for _ in range(3)] == [[[0, 1]], [[2, 3]], [[4, 5]]]
    assert opened == [1]


def test_an_unordered_stream_goes_on_near_where_it_was_left():
    async def slow_at_first(number):
        await asyncio.sleep(0.05 * (number < 8))
        return number

    stream = al.Stream(range(20)).map(slow_at_first).shuffle(10)
    loader = stream.batch(2, steps_per_epoch=8, ordered=False)
    assert [len(asyncio.run(aepoch(loader))) for _ in range(2)] == [8, 8]


async def test_peek_and_fetch_batch_move_nothing():
    loader = al.Stream(range(10)).shuffle(4).batch(3)
    expected = await aepoch(al.Stream(range(10)).shuffle(4).batch(3))
    batches = aiter(loader)
    await anext(batches)
    assert loader.peek().tolist() == expected[1]
    assert [(await loader.fetch_batch(n)).tolist() for n in range(4)] == expected
    with pytest.raises(IndexError):
        await loader.fetch_batch(4)
    assert await aepoch(batches) == expected[1:]


@pytest.mark.parametrize(
    "stream",
    [
        al.Stream(range(10)),
        al.Stream(itertools.count).take(10),
        al.Stream(lambda rank, world_size: range(rank, 10, world_size)).shuffle(2),
        al.as_dataset(range(10)).stream(shuffle=True),
    ],
)
def test_ten_samples_on_four_ranks_arrive_once_each(stream):
    shares = [flat(epoch(stream.batch(2, rank=r, world_size=4, even=False))) for r in range(4)]
    assert list(map(len, shares)) == [3, 3, 2, 2]
    assert sorted(flat(shares)) == list(range(10))


def test_a_rank_maps_only_its_own_samples():
    numbers = Numbers(10)
    epoch(al.Stream(lambda: range(10)).map(numbers.get).batch(2, rank=1, world_size=3, even=False))
    assert sorted(numbers.asked) == [1, 4, 7]


def test_shards_of_10_10_and_3_with_a_corrupt_sample_give_two_ranks_equal_steps():
    shards = [range(10), range(10, 20), range(20, 23)]
    stream = al.Stream(lambda rank, world_size: flat(shards[rank::world_size])).transform(fragile)
    first, second = (
        epoch(stream.batch(1, rank=rank, world_size=2, steps_per_epoch=12, on_error="skip"))
        for rank in range(2)
    )
    assert flat(first) == [0, 1, 2, 3, 4, 6, 7, 8, 9, 20, 21, 22]
    assert flat(second) == [10, 11, 12, 13, 14, 15, 16, 17, 19, 10, 11, 12]


def test_no_rank_is_silently_empty():
    stream = al.Stream([1, 2])
    with pytest.warns(UserWarning, match="no sample for rank 3 of 4"):
        assert epoch(stream.batch(1, rank=3, world_size=4, even=False)) == []
    with pytest.raises(ValueError, match="empty for rank 3 of 4"):
        epoch(stream.batch(1, rank=3, world_size=4, steps_per_epoch=1))
    with pytest.warns(UserWarning, match="has 2 samples, .*batch_size is 5"):
        assert epoch(stream.batch(5, drop_last=True)) == []
