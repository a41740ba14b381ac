import copy
import pickle

import numpy as np
import pytest

import aioloader as al
from tests.support import epoch, plain


def test_samples_are_tuples_by_position_and_dicts_by_name():
    x, y = np.arange(6).reshape(3, 2), [7, 8, 9]
    assert plain(al.TensorDataset(x, y)[1]) == [[2, 3], 8]
    assert plain(al.TensorDataset(x=x, y=y)[-1]) == {"x": [4, 5], "y": 9}
    assert type(al.TensorDataset(x)[0]) is tuple


@pytest.mark.parametrize(
    ("arrays", "named", "message"),
    [
        ((), {}, "no arrays"),
        ((np.ones(2), np.array(1)), {}, "array 1 is 0-d"),
        ((), {"x": np.ones(2), "y": np.ones(3)}, "'x' has 2, array 'y' has 3"),
        ((np.ones(2),), {"y": np.ones(2)}, "not both"),
    ],
)
def test_bad_arrays_are_a_value_error_that_says_which(arrays, named, message):
    with pytest.raises(ValueError, match=message):
        al.TensorDataset(*arrays, **named)


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, lambda a: a[:, ::-2]])
def test_gathered_batches_equal_collated_ones(layout):
    x = layout(np.random.default_rng(0).random((300, 2000), np.float32))
    dataset = al.TensorDataset(x=x, label=np.arange(300, dtype="u2"))[10:].shard(2, 1)
    options = {"shuffle": True, "rank": 1, "world_size": 2}
    batches = (
        dataset.batch(40, **options),
        dataset.batch(40, collate_fn=al.default_collate, **options),
    )
    for gathered, collated in zip(*batches, strict=True):
        np.testing.assert_array_equal(gathered["x"], x[gathered["label"]])
        for name in ("x", "label"):
            np.testing.assert_array_equal(gathered[name], collated[name], strict=True)


def test_a_text_column_stays_a_list():
    [batch] = al.TensorDataset(n=[1, 2], text=["a", "bc"]).batch(2)
    assert batch["text"] == ["a", "bc"]


def test_changing_a_sample_or_a_batch_spares_the_arrays():
    x = np.zeros((2, 2), "f4")
    dataset = al.TensorDataset(x)
    dataset[0][0][:] = 1
    dataset.transform(al.Add(1)).batch(2).peek()[0][:] = 1
    assert not x.any()


def test_memory_maps_stay_mapped_even_through_pickle(tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.int32, (100_000, 4))
    dataset = al.TensorDataset(mapped[10:])
    pickled = pickle.dumps(dataset)
    mapped[11] = 5
    assert len(pickled) < 2000
    for each in (dataset, pickle.loads(pickled), copy.copy(dataset)):
        assert epoch(each[:2].batch(2)) == [[[[0] * 4, [5] * 4]]]
        assert type(each.batch(2).peek()[0]) is type(each[0][0]) is np.ndarray
