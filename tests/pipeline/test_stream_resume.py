"""Resume, epochs and ranks over streams."""

import asyncio
import itertools
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import aioloader as al
from tests.support import Numbers, aepoch, epoch, flat, plain, with_draw


def run_until(loader, epochs):
    """Each batch, with the state after it as it would come back from a file."""
    steps = []
    while loader.epoch < epochs:
        steps += [(plain(batch), json.loads(json.dumps(loader.state_dict()))) for batch in loader]
    return steps


def check_resume_at_every_step(make, epochs=2):
    unbroken = run_until(make(), epochs)
    for cut, (_, state) in enumerate([(None, make().state_dict()), *unbroken]):
        loader = make()
        loader.load_state_dict(state)
        assert loader.state_dict() == state
        assert [batch for batch, _ in run_until(loader, epochs)] == [b for b, _ in unbroken[cut:]]
    return [batch for batch, _ in unbroken]


@pytest.mark.parametrize("window", [4, 1000])
@pytest.mark.parametrize("source", [range(12), lambda: iter(range(12))])
def test_a_shuffled_stream_resumes_at_each_cut(window, source):
    batches = check_resume_at_every_step(lambda: al.Stream(source).shuffle(window).batch(1))
    assert sorted(flat(batches)) == sorted([*range(12)] * 2)


def test_the_rest_of_a_packed_document_survives_a_resume():
    documents = [[1, 2, 3], [4], [5], [6, 7, 8, 9, 10, 11]]
    batches = check_resume_at_every_step(lambda: al.Stream(documents).pack(8).batch(1), epochs=1)
    assert batches[1]["input_ids"][0][:3] == [9, 10, 11]


async def jittery(number):
    await asyncio.sleep(random.random() * 0.0005)
    if number % 11 == 7:
        raise OSError("lost")
    return number


def fragile(number):
    return number + 0 // (number % 13 != 5)


def as_numbers(stream, length):
    rows = stream.map(lambda number: [number] * (number % 4)).pack(length, eos=None)
    return rows.transform(lambda row: int(row["input_ids"].sum() + row["position_ids"].sum()))


SOURCES = st.builds(
    lambda make, size: make(size),
    st.sampled_from(
        [
            lambda size: al.Stream(range(size)),
            lambda size: al.Stream(lambda epoch: range(epoch, epoch + size)),
            lambda size: al.Stream(lambda rank, world_size: range(rank, size, world_size)),
            lambda size: Numbers(size, jitter=0.0005, bad=[3]).stream(shuffle=True),
        ]
    ),
    st.integers(10, 16),
)


def with_a_step(streams):
    return st.one_of(
        streams.map(lambda stream: stream.map(jittery)),
        streams.map(lambda stream: stream.transform(fragile)),
        streams.map(lambda stream: stream.filter(lambda number, rng: rng.random() < 0.9)),
        st.builds(al.Stream.shuffle, streams, st.integers(1, 9)),
        st.builds(al.Stream.take, streams, st.integers(12, 20)),
        st.builds(as_numbers, streams, st.integers(1, 3)),
        st.builds(
            lambda first, second, ending: al.mix([first, second], [2, 1], ending).take(24),
            streams,
            streams,
            st.sampled_from(["drain", "stop", "cycle"]),
        ),
    )


@given(
    stream=with_a_step(with_a_step(SOURCES | with_a_step(SOURCES))),
    batch_size=st.integers(2, 5),
    rank=st.sampled_from([(0, 1), (1, 2)]),
    options=st.fixed_dictionaries(
        {
            "on_error": st.sampled_from(["skip", "replace"]),
            "steps_per_epoch": st.sampled_from([None, None, 4]),
            "memory_limit": st.sampled_from([1, "1GiB"]),
            "concurrency": st.sampled_from([1, None]),
        }
    ),
)
def test_any_stream_resumes_at_every_step(stream, batch_size, rank, options):
    stream, options = stream.transform(with_draw), {**options, "max_error_rate": 1, "even": False}
    batches = check_resume_at_every_step(
        lambda: stream.batch(batch_size, rank=rank[0], world_size=rank[1], **options)
    )
    assert batches


@pytest.mark.parametrize(("size", "drop_last"), [(8, False), (7, False), (8, True), (11, True)])
def test_a_state_saved_after_the_last_batch_starts_the_next_epoch(size, drop_last):
    def make():
        return al.Stream(lambda epoch: range(100 * epoch, 100 * epoch + size)).batch(
            4, drop_last=drop_last
        )

    state = run_until(make(), 1)[-1][1]
    resumed = make()
    resumed.load_state_dict(state)
    assert (resumed.epoch, resumed.step, epoch(resumed)[0]) == (1, 0, [100, 101, 102, 103])
    resumed.load_state_dict(state)
    resumed.set_epoch(0)
    assert epoch(resumed) == []


def test_a_dataset_seeks_and_an_iterable_replays_without_its_maps():
    for window, source in itertools.product((1, 50), ("dataset", "iterable")):

        def make(window=window, source=source):
            numbers = Numbers(1000)
            stream = (
                numbers.stream()
                if source == "dataset"
                else al.Stream(lambda: range(1000)).map(numbers.get)
            )
            return numbers, stream.shuffle(window).batch(10)

        _, loader = make()
        assert len(list(itertools.islice(loader, 52))) == 52
        numbers, resumed = make()
        resumed.load_state_dict(loader.state_dict())
        assert len(flat(epoch(resumed))) == 480
        assert min(numbers.asked) == (520 if window == 1 else 500)


def test_a_state_that_does_not_fit_is_refused_with_the_reason():
    def saved_by(loader):
        next(iter(loader))
        return loader.state_dict()

    stream = al.Stream(range(20)).shuffle(4)
    state = saved_by(stream.batch(2))
    for loader, reason in (
        (stream.batch(2, seed=1), "seed=0"),
        (stream.take(9).batch(2), r"take\(9\)"),
        (stream.batch(2, rank=1, world_size=2, even=False), "per rank"),
        (stream.batch(2, steps_per_epoch=3), "saved with"),
        (stream.batch(2, ordered=False), "ordered=False"),
        (al.DataLoader(range(20)), "saved for a stream"),
    ):
        with pytest.raises(ValueError, match=reason):
            loader.load_state_dict(state)
    for other, reason in (
        (al.DataLoader([1]).state_dict(), "saved for a dataset"),
        ({**state, "spot": ["x"]}, "damaged"),
    ):
        with pytest.raises(ValueError, match=reason):
            stream.batch(2).load_state_dict(other)
    for before, after in ((range(20), range(21)), (lambda: range(20), lambda: range(3))):
        shorter = al.Stream(after).batch(8)
        shorter.load_state_dict(saved_by(al.Stream(before).batch(8)))
        with pytest.raises(ValueError, match="the source has"):
            epoch(shorter)


def test_a_version_1_state_gives_the_same_batches_in_every_release():
    stream = al.mix([al.Stream(range(9)).shuffle(4), al.as_dataset(range(10, 19)).stream(True)])
    loader = stream.take(14).batch(4, seed=3, steps_per_epoch=5)
    loader.load_state_dict(
        {
            "version": 1,
            "kind": "stream",
            "seed": 3,
            "stream": "mix([list.shuffle(4, seed=0), dataset(shuffle=True)], "
            "weights=(1.0, 1.0), on_exhausted=drain, by=samples, seed=0).take(14).cycle()",
            "rank": 0,
            "world_size": 1,
            "steps_per_epoch": 5,
            "epoch": 0,
            "step": 2,
            "position": 8,
            "finished": False,
            "spot": [[[[[[[4, 9], 1, 0], 4, 4, False], [[4, 9], 4, 4, False]], 8], 0], 0],
            "epoch_spot": [None, 0],
        }
    )
    assert epoch(loader) == [[5, 13, 6, 12], [17, 7, 2, 15], [3, 14, 0, 11]]


def test_a_one_shot_iterator_refuses_resume_cycling_and_a_second_epoch():
    stream = al.Stream(iter(range(4))).map(abs)
    loader = stream.batch(2)
    for refused in (
        loader.state_dict,
        loader.peek,
        lambda: loader.load_state_dict({}),
        lambda: stream.batch(2, steps_per_epoch=1),
    ):
        with pytest.raises(ValueError, match="one-shot"):
            refused()
    same = iter(range(4))
    for each in (loader, al.Stream(lambda: same).batch(2)):
        assert epoch(each) == [[0, 1], [2, 3]]
        with pytest.raises(ValueError, match=r"second time.*one-shot"):
            epoch(each)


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


class FailingReads(al.Dataset):
    def __len__(self):
        return 30

    async def read(self, indices):
        if 21 in indices:
            raise OSError("a bad block")
        return indices


def test_what_fails_with_a_bulk_read_is_the_same_after_a_resume():
    joined = al.concat([FailingReads(), Numbers(9, jitter=0.001), al.as_dataset(range(9))])
    for stream in (FailingReads().stream().shuffle(6), joined.stream(shuffle=True).shuffle(5)):
        assert check_resume_at_every_step(lambda s=stream: s.batch(4, on_error="skip"), epochs=1)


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
