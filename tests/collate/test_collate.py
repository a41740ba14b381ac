import collections
import types

import numpy as np
import pytest
from PIL import Image

import aioloader as al

Pair = collections.namedtuple("Pair", "x y")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2], np.int64([1, 2])),
        ([1, 2.5], np.float64([1, 2.5])),
        ([1700000001.5, 1700000042.5], np.float64([1700000001.5, 1700000042.5])),
        ([np.float64(1), 2.5], np.float64([1, 2.5])),
        ([True, False], np.array([True, False])),
        ([np.float64(1), np.float64(2)], np.float64([1, 2])),
        ([np.int64(1), 2], np.int64([1, 2])),
        ([np.array(1, "u1")] * 2, np.uint8([1, 1])),
        ([np.eye(2, dtype="f2")] * 3, np.float16([np.eye(2)] * 3)),
        ([np.zeros((0, 4))] * 2, np.zeros((2, 0, 4))),
        ([Image.new("RGB", (2, 1), "red")] * 2, np.uint8([[[[255, 0, 0]] * 2]] * 2)),
    ],
)
def test_numbers_and_arrays_stack(values, expected):
    np.testing.assert_array_equal(al.default_collate(values), expected, strict=True)


@pytest.mark.parametrize(
    "values", [[[1, 2, 3], [4, 5, 6]], ["a", None], [1, None], [b"a", b"b"], [{1}, {2}], ["a", "b"]]
)
def test_everything_else_stays_a_list(values):
    assert al.default_collate({"field": value} for value in values) == {"field": values}


def test_the_structure_is_kept():
    sample = Pair(types.MappingProxyType({"a": (1, "s")}), al.Audio(np.zeros((1, 5), "f4"), 8000))
    batch = al.default_collate([sample, sample])
    assert (type(batch), type(batch.x), type(batch.x["a"])) == (Pair, dict, tuple)
    assert (batch.x["a"][0].tolist(), batch.x["a"][1]) == ([1, 1], ["s", "s"])
    assert (batch.y.samples.shape, batch.y.sample_rate) == ((2, 1, 5), 8000)


def test_tensors_stack(torch):
    batch = al.default_collate([torch.ones(2), torch.zeros(2)])
    np.testing.assert_array_equal(batch, np.float32([[1, 1], [0, 0]]), strict=True)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (np.zeros((0, 4)), np.zeros((2, 4)), r"\(0, 4\) in sample 0, but \(2, 4\).*PadCollate"),
        (np.zeros(1, "f4"), np.zeros(1, "f8"), "float32 in sample 0, but float64 in sample 2"),
        (1, "a", "numeric in sample 0, but not numeric in sample 2"),
        ({"a": 1}, {"b": 1}, r"\['a'\] in sample 0, but \['b'\] in sample 2"),
        ((1,), (1, 2), "length 1 in sample 0, but 2 in sample 2"),
        (al.Audio(np.zeros(1), 8), al.Audio(np.zeros(1), 16), "rate 8 in sample 0, but 16"),
        (1, 2**64, "too large for int64"),
    ],
)
def test_a_mismatch_names_the_field_both_values_and_both_samples(first, second, message):
    with pytest.raises(ValueError, match=f'field "boxes" .*{message}'):
        al.default_collate([{"boxes": value} for value in (first, first, second)])


def test_an_empty_batch_is_an_error():
    with pytest.raises(ValueError, match="empty"):
        al.default_collate([])


def test_padding_fills_ragged_fields_and_reports_their_lengths():
    def sample(n):
        sound = al.Audio(np.ones((2, n + 1), "f4"), 8000)
        return {"labels": [7] * n, "boxes": np.ones((n, 4)), "audio": sound, "id": n, "text": "t"}

    batch = al.PadCollate(multiple_of=2)([sample(0), sample(3)])
    np.testing.assert_array_equal(
        batch["labels"], np.int64([[-100] * 4, [7, 7, 7, -100]]), strict=True
    )
    assert batch["boxes"].sum(axis=2).tolist() == [[0, 0, 0, 0], [4, 4, 4, 0]]
    assert batch["audio"].samples.tolist() == [[[1, 0, 0, 0]] * 2, [[1, 1, 1, 1]] * 2]
    lengths = {name: value.tolist() for name, value in batch.items() if name.endswith("_lengths")}
    assert lengths == {"labels_lengths": [0, 3], "boxes_lengths": [0, 3], "audio_lengths": [1, 4]}
    assert (batch["id"].tolist(), batch["text"]) == ([0, 3], ["t", "t"])


def test_padding_keeps_every_digit_of_python_floats():
    batch = al.PadCollate()([{"t": [1700000001.5, 2], "w": 0.1}, {"t": [1700000042.5], "w": 1}])
    expected = np.float64([[1700000001.5, 2], [1700000042.5, 0]])
    np.testing.assert_array_equal(batch["t"], expected, strict=True)
    np.testing.assert_array_equal(batch["w"], np.float64([0.1, 1]), strict=True)


def test_text_with_the_gaps_of_pandas_stays_a_list():
    assert repr(al.default_collate(["m", float("nan")])) == "['m', nan]"
    with pytest.raises(ValueError, match="not numeric"):
        al.default_collate(["m", 0.5])
