"""`stats().fallbacks` counts the samples that a fast path left to a slower one."""

import numpy as np
import pytest

import aioloader as al
from tests.support import encode, picture


def fallbacks(data, **options):
    loader = al.DataLoader(data, 4, **options)
    assert list(loader)
    return dict(loader.stats().fallbacks)


@pytest.mark.parametrize(("format", "expected"), [("JPEG", {}), ("PNG", {"fused decoding": 4})])
def test_only_a_jpeg_is_decoded_and_cropped_in_one_go(format, expected):
    photos = al.as_dataset([al.EncodedImage(encode(picture(64, 64), format))] * 4)
    assert fallbacks(photos.transform(al.CenterCrop(16))) == expected


@pytest.mark.parametrize(("make", "expected"), [(np.ones, {}), (int, {"fused arithmetic": 4})])
def test_only_arithmetic_on_arrays_is_left_to_collate(make, expected):
    assert fallbacks(al.as_dataset([make(3)] * 4).transform(al.Add(1))) == expected


def test_rows_are_gathered_whole_unless_one_of_them_fails(put):
    assert fallbacks(al.as_dataset(np.ones((8, 2))).transform(al.Add(1))) == {}
    good = al.load(put("good.csv", "n\n1\n2\n3\n4\n5\n6\n7\n8\n"))
    assert fallbacks(good) == {}
    broken = al.load(put("broken.csv", "n\n1\n2\n3\n4\n5\nx\n7\n8\n"), types={"n": int})
    assert fallbacks(broken, on_error="skip") == {"whole batches": 4}


@pytest.mark.parametrize("works", [False, True])
def test_a_batched_step_that_fails_is_done_one_by_one(works):
    calls = []

    def tokenizer(texts):
        calls.append(len(texts))
        if not works and len(calls) == 1:
            raise ValueError("not now")
        return [[len(text)] for text in texts]

    texts = al.as_dataset([{"text": "ab"}] * 4).transform(al.Tokenize(tokenizer, batched=True))
    assert fallbacks(texts, num_workers=1) == ({} if works else {"batched steps": calls[0]})


@pytest.mark.parametrize("works", [False, True])
def test_a_getitems_that_fails_is_read_one_by_one(works):
    class Bulk:
        def __len__(self):
            return 8

        def __getitem__(self, index):
            return index

        def __getitems__(self, indices):
            if not works:
                raise NotImplementedError
            return indices

    assert fallbacks(Bulk()) == ({} if works else {"__getitems__": 8})
