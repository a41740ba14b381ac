"""The fast paths against the reference, which is `Compose(..., fuse=False)`."""

import numexpr
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import aioloader as al
from tests.support import encode, grey_levels, picture

numbers = st.sampled_from([0.1, -0.5, 3, 255, 1e-3, 1e6]) | st.floats(0.25, 4)
operands = numbers | st.lists(numbers, min_size=6, max_size=6)
arithmetic = st.one_of(
    *(st.builds(step, operands) for step in (al.Add, al.Subtract, al.Multiply, al.Divide)),
    st.builds(al.Normalize, numbers, numbers.map(abs)),
    st.builds(al.Clip, operands),
    st.builds(al.MinMaxScale, st.just(-1), st.just(1), st.just(0), numbers.map(abs)),
    st.builds(al.Expression, st.sampled_from(["x*a + 1", "where(x > a, x, a)"]), a=numbers),
)


@given(
    steps=st.lists(arithmetic, min_size=1, max_size=5),
    dtype=st.sampled_from(["u1", "i4", "f4", "f8", ">f4"]),
    rows=st.sampled_from([2, 3000]),
    to_tensor=st.booleans(),
)
def test_fused_arithmetic_matches_the_reference(steps, dtype, rows, to_tensor):
    images = (np.random.default_rng(0).random((3, rows, 6)) * 255).astype(dtype)
    labels, steps = np.arange(3), [al.ToTensor()] * to_tensor + steps
    expected = np.stack([al.Compose(steps, fuse=False)(image) for image in images])
    for dataset in (
        al.TensorDataset(images, labels),
        al.as_dataset(list(zip(images, labels, strict=True))),
    ):
        [(result, same_labels)] = dataset.transform(al.Compose(steps)).batch(3)
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5, strict=True)
        np.testing.assert_array_equal(same_labels, labels, strict=True)


def test_a_large_offset_is_not_folded_into_a_rounding_error():
    steps = al.Compose([al.Subtract(1e6), al.Divide(3)])
    np.testing.assert_allclose(steps(np.float32([1e6 + 1, 1e6 - 2])), [1 / 3, -2 / 3], atol=1e-6)


def test_a_chain_is_one_numexpr_pass_for_each_batch(monkeypatch):
    steps = [al.Add(1), al.Expression("sqrt(x)"), al.Multiply(2), al.Normalize(1, 2)]
    shapes, evaluate = [], numexpr.evaluate

    def counted(text, values, *args, **options):
        shapes.append(values["x"].shape)
        return evaluate(text, values, *args, **options)

    monkeypatch.setattr(numexpr, "evaluate", counted)
    batches = list(al.as_dataset([np.full(5, 8.0)] * 8).transform(al.Compose(steps)).batch(4))
    assert shapes == [(4, 5), (4, 5)]
    np.testing.assert_array_equal(batches, np.full((2, 4, 5), 2.5))


def test_a_chain_too_long_for_one_expression_still_works():
    steps = [al.Expression("x + x - x + a", a=1)] * 80
    assert al.Compose(steps)(np.zeros(2, "f4")).tolist() == [80, 80]


def test_samples_of_one_batch_may_have_different_steps_and_dtypes():
    parts = [
        al.as_dataset([np.ones(2, t)]).transform(al.Add(n)) for n, t in enumerate(["u1", "f4"])
    ]
    [batch] = al.concat([*parts, [np.zeros(2, "f4")]]).batch(3)
    assert batch.tolist() == [[1, 1], [2, 2], [0, 0]]


sizes = st.integers(8, 90)
geometry = st.one_of(
    st.builds(al.Resize, sizes | st.tuples(sizes, sizes), st.sampled_from(["bilinear", "bicubic"])),
    st.builds(al.CenterCrop, sizes),
    st.builds(al.RandomCrop, sizes, st.sampled_from([None, 3]), pad_if_needed=st.just(True)),
    st.builds(al.RandomResizedCrop, sizes),
    st.builds(al.RandomHorizontalFlip),
    st.builds(al.RandomVerticalFlip),
    st.builds(al.RandomRotation, st.just(30), expand=st.booleans()),
    st.builds(al.Pad, st.integers(0, 9)),
)
jpeg_options = st.fixed_dictionaries(
    {
        "subsampling": st.sampled_from([0, 1, 2]),
        "progressive": st.booleans(),
        "restart_marker_rows": st.sampled_from([0, 1]),
        "orientation": st.integers(1, 8),
    }
)


@given(
    steps=st.lists(geometry, min_size=1, max_size=3),
    shape=st.tuples(st.integers(9, 900), st.integers(9, 900)),
    options=jpeg_options,
    mode=st.sampled_from(["RGB", "L", "RGBA", None]),
    seed=st.integers(0, 99),
)
def test_fused_decoding_matches_the_reference(steps, shape, options, mode, seed):
    sample = {"image": al.EncodedImage(encode(picture(*shape), quality=90, **options), mode)}
    rngs = [np.random.default_rng(seed) for _ in range(2)]
    fused, reference = (
        al.Compose(steps, fuse)(sample, rngs[fuse])["image"] for fuse in (True, False)
    )
    assert grey_levels(fused, reference) <= 1.5
    assert rngs[0].random() == rngs[1].random()
    assert fused.flags.writeable


@pytest.mark.parametrize("subsampling", [0, 2])
def test_leaving_the_rows_below_a_crop_undecoded_changes_no_pixel(subsampling):
    image = al.EncodedImage(encode(picture(400, 64), subsampling=subsampling))
    for seed in range(40):
        crops = [
            al.Compose([al.RandomCrop(40)], f)(image, np.random.default_rng(seed)) for f in (0, 1)
        ]
        np.testing.assert_array_equal(*crops)


@pytest.mark.parametrize("size", [256, 96, 40])
def test_real_photos_stay_within_the_tolerance_of_torchvision(data, tv, size):
    paths = sorted((data / "photos").glob("*/*"))[::4]
    ours = al.Compose([al.Resize(size), al.CenterCrop(size * 7 // 8)])
    theirs = tv.Compose([tv.Resize(size), tv.CenterCrop(size * 7 // 8)])
    differences = []
    for path in paths:
        with Image.open(path) as image:
            expected = theirs(image.convert("RGB"))
        differences.append(grey_levels(ours(al.EncodedImage(path.read_bytes())), expected))
    assert np.mean(differences) < 1
    assert np.quantile(differences, 0.95) < 1.5


def test_a_crop_that_does_not_fit_fails_in_the_transform_stage_when_fused_too():
    images = al.as_dataset([al.EncodedImage(encode(picture(40, 40)))])
    with pytest.raises(al.SampleError, match=r"transform failed.*RandomCrop"):
        list(images.transform(al.Compose([al.Resize(10), al.RandomCrop(20)])).batch(1))
