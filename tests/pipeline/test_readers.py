import dataclasses

import numpy as np
import pytest

import aioloader as al
from tests.support import Numbers, epoch


class Table(al.Dataset):
    def __init__(self, reply=list):
        self.reply, self.calls = reply, []

    def __len__(self):
        return 6

    async def read(self, indices):
        self.calls.append(indices)
        return self.reply(indices)


def test_read_gets_one_call_a_batch_with_distinct_ints():
    dataset = Table()
    assert epoch(al.DataLoader(dataset, 3, sampler=[4, 4, 1, 0, 5, 2])) == [[4, 4, 1], [0, 5, 2]]
    assert dataset.calls == [[4, 1], [0, 5, 2]]
    assert {type(index) for call in dataset.calls for index in call} == {int}


def test_a_repeated_sample_is_not_shared_between_its_draws():
    def add_in_place(array):
        array += 1
        return array

    dataset = Table(lambda indices: [np.zeros(1) for _ in indices]).transform(add_in_place)
    assert epoch(al.DataLoader(dataset, 2, sampler=[3, 3])) == [[[1], [1]]]


@pytest.mark.parametrize(
    "reply",
    [
        lambda indices: {n: n for n in reversed(indices) if n != 1},
        lambda indices: [KeyError(n) if n == 1 else n for n in indices],
    ],
)
def test_a_missing_key_or_an_exception_fails_that_sample_alone(reply):
    loader = Table(reply).batch(3, on_error="skip")
    assert epoch(loader) == [[0, 2], [3, 4, 5]]
    assert [failure.index for failure in loader.failures] == [1]


@pytest.mark.parametrize("policy", ["raise", "skip"])
def test_a_reply_of_the_wrong_length_raises_under_any_policy(policy):
    with pytest.raises(al.SampleError, match="2 samples for 3 indices"):
        epoch(Table(lambda indices: indices[1:]).batch(3, on_error=policy))


def test_the_loader_calls_what_the_most_derived_class_defines():
    class GetOverRead(Table):
        async def get(self, index):
            return -await super().get(index)

    class ReadOverGet(Numbers):
        async def read(self, indices):
            return [10 * n for n in await super().read(indices)]

    assert epoch(GetOverRead()[:3].batch(3)) == [[0, -1, -2]]
    assert epoch(ReadOverGet(3).batch(3)) == [[0, 10, 20]]


def test_a_get_that_is_not_async_is_named():
    class Blocking(Numbers):
        def get(self, index):
            return index

    with pytest.raises(al.SampleError, match=r"Blocking\.get must be `async def`"):
        epoch(Blocking(2).batch(2))


def test_a_subclass_may_be_frozen_and_use_ordinary_private_names():
    @dataclasses.dataclass(frozen=True)
    class Api(al.Dataset):
        _key: str = "secret"
        _routes: tuple = ()
        _stored: int = 0

        def __len__(self):
            return 2

        async def open(self):
            pass

        async def read(self, indices):
            return {0: 5}

    assert Api()[0] == 5
    assert epoch(Api().batch(2, on_error="skip")) == [[5]]
