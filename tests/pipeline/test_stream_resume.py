"""Saving and resuming streams."""

import asyncio
import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import aioloader as al
from tests.support import (
    Numbers,
    check_resume_at_every_step,
    epoch,
    flat,
    fragile,
    run_until,
    with_draw,
)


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
