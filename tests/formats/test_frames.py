"""Tables in memory, with `features=` and `label=`."""

import datetime

import numpy as np
import pytest

import aioloader as al
from aioloader.datasets.tensor import ArrayDataset
from tests.files import comparable, need, samples
from tests.support import assert_same

COLUMNS = {
    "Width": [0.5, None, 2.5],
    "count": [1, 2, None],
    "vector": [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]],
    "kind": ["a", "b", "c"],
    "note": [None, "x", None],
    "day": [datetime.datetime(2020, 1, n) for n in (1, 2, 3)],
}


@pytest.fixture(params=["pandas.DataFrame", "polars.DataFrame", "pyarrow.table"])
def make(request):
    library, name = request.param.split(".")
    return getattr(need(library), name)


def test_features_and_label_come_as_whole_batches(make, monkeypatch):
    frame = make(COLUMNS)
    dataset = al.load(frame, features=["width", "count", "vector"], label="kind", columns=["note"])
    loader = dataset.batch(3)
    notes = comparable(list(al.as_dataset(frame["note"])))
    monkeypatch.setattr(ArrayDataset, "_load_many", None)
    [batch] = loader
    assert batch["features"].dtype == np.float32
    assert comparable(batch) == {
        "features": [[0.5, 1, 1, 2], ["NaN", 2, 3, 4], [2.5, "NaN", 5, 6]],
        "label": ["a", "b", "c"],
        "note": notes,
    }


def test_whole_batches_equal_collated_samples(make):
    dataset = al.as_dataset(make(COLUMNS))
    for size in (1, 2, 3):
        for ours, rows in zip(dataset.batch(size), dataset.batch(size, timeout=60), strict=True):
            assert_same(ours, rows)


def test_a_label_alone_makes_features_of_the_rest(make):
    frame = make({"x": [1, 2], "y": [0, 1], "z": [0.5, 1.5]})
    expected = [{"features": [1, 0.5], "label": 0}, {"features": [2, 1.5], "label": 1}]
    assert comparable(list(al.load(frame, label="y"))) == expected
    assert comparable(samples(al.load_stream(frame, label="y"))) == expected
    assert len(al.load(frame[:0], label="y")) == 0


def test_what_is_no_feature_is_refused_at_once(make):
    frame = make(COLUMNS)
    for name, fault in [
        ("kind", 'row 0: the feature "kind"'),
        ("day", "times"),
        ("z", "no column"),
    ]:
        with pytest.raises(al.FormatError, match=fault):
            al.load(frame, features=[name])
    with pytest.raises(TypeError, match="not 'split'"):
        al.load(frame, split="train")
