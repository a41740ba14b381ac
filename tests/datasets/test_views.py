import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import aioloader as al
from tests.support import Numbers, epoch, flat


@given(st.slices(15), st.slices(15))
def test_slices_are_clipped_like_a_lists(first, second):
    expected, view = list(range(9))[first][second], Numbers(9)[first][second]
    assert (len(view), flat(epoch(view.batch(4)))) == (len(expected), expected)


def test_views_compose_and_leave_the_original_alone():
    numbers = al.as_dataset(range(10))
    joined = al.concat(
        [numbers.shard(3, 1).transform(lambda n: -n), [], numbers.subset([9, -10, 9])]
    )
    nested = al.concat([[5], joined[::-1]]).transform(lambda n: n * 10)
    assert list(nested) == flat(epoch(nested.batch(4))) == [50, 90, 0, 90, -70, -40, -10]
    assert list(numbers) == list(range(10))


@given(st.integers(0, 300), st.integers())
def test_a_split_is_disjoint_complete_and_in_proportion(length, seed):
    fractions = [0.7, 0.2, 0.1]
    parts = [
        flat(epoch(p.batch(99))) for p in al.as_dataset(np.arange(length)).split(fractions, seed)
    ]
    assert sorted(flat(parts)) == list(range(length))
    np.testing.assert_allclose(
        [len(part) for part in parts], np.multiply(fractions, length), atol=1
    )


async def test_out_of_range_names_index_and_length_and_negatives_count_back():
    for dataset in (al.as_dataset([1, 2, 3]), al.as_dataset(np.arange(4))[1:], Numbers(4)[1:]):
        assert await dataset.get(-1) == 3
        for index in (3, -4):
            with pytest.raises(IndexError, match=f"index {index} .* length 3"):
                await dataset.get(index)


async def test_read_gives_samples_as_stored_and_views_with_steps_give_finished_ones():
    stored = al.EncodedImage(b"not decoded")
    assert await al.as_dataset([0, stored])[1:].read([0]) == [stored]
    assert await Numbers(5).transform(lambda n: -n).read([3, 1]) == [-3, -1]


@pytest.mark.parametrize(
    "make",
    [
        lambda ds: ds.shard(2, 2),
        lambda ds: ds.shard(0, 0),
        lambda ds: ds.split([0.5, 0.4]),
        lambda ds: ds.split([1.5, -0.5]),
        lambda ds: ds.subset([0.5]),
        lambda ds: ds.subset([True, False]),
        lambda ds: ds[::0],
        lambda ds: al.concat([]),
    ],
)
def test_bad_arguments_raise_at_once(make):
    with pytest.raises((ValueError, TypeError)):
        make(Numbers(4))


def test_a_subset_out_of_range_is_an_index_error():
    with pytest.raises(IndexError, match=r"index 4 .* length 4"):
        len(Numbers(4).subset([0, 4]))


def test_views_pickle_after_use():
    part, _ = al.as_dataset(np.arange(10)).transform(al.Add(1)).split([0.5, 0.5])
    view = al.concat([part[1:], part.subset([0])])
    assert list(view) == list(pickle.loads(pickle.dumps(view)))


def test_a_torch_dataset_loads_as_under_torchs_own_loader(torch):
    rows = torch.utils.data.TensorDataset(torch.rand(20, 3), torch.arange(20))
    dataset = torch.utils.data.Subset(rows, range(3, 20))
    theirs = [
        [part.tolist() for part in batch] for batch in torch.utils.data.DataLoader(dataset, 5)
    ]
    assert epoch(al.DataLoader(dataset, 5)) == theirs


def test_a_failure_in_a_bulk_getitems_lands_on_the_right_sample():
    class Bulk:
        def __len__(self):
            return 200

        def __getitem__(self, index):
            return index + 0 // (index - 150)

        def __getitems__(self, indices):
            return [self[index] for index in indices]

    assert flat(epoch(al.DataLoader(Bulk(), 50, on_error="skip"))) == [
        *range(150),
        *range(151, 200),
    ]


async def test_a_part_that_fails_to_close_leaves_no_other_open():
    closed = []

    class Closing(Numbers):
        async def close(self):
            closed.append(self.length)
            raise OSError("can't close")

    with pytest.raises(OSError, match="can't close"):
        async with al.concat([Closing(1), Closing(2)]):
            pass
    assert closed == [1, 2]


def test_an_object_that_must_be_awaited_is_no_transform():
    class Awaited:
        async def __call__(self, sample):
            return sample

    with pytest.raises(TypeError, match="must be a plain function"):
        al.as_dataset([1]).transform(Awaited())
