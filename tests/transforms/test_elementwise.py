import numpy as np
import pytest
from PIL import Image

import aioloader as al
from tests.support import picture


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize(
    ("given", "kept"),
    [("u1", "f4"), ("i8", "f4"), ("?", "f4"), ("f2", "f2"), ("f4", "f4"), ("f8", "f8")],
)
def test_floats_keep_their_dtype_and_integers_become_float32(given, kept, fuse):
    steps = [
        al.Add(3),
        al.Multiply(4),
        al.Subtract(2),
        al.Expression("x*a + 0.5", a=2),
        al.Divide(2),
    ]
    values = np.array([0, 1], given)
    result = al.Compose(steps, fuse)(values)
    np.testing.assert_array_equal(result, np.array([10.25, 14.25], kept), strict=True)
    assert values.tolist() == [0, 1]


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("size", [5, 120])
def test_to_tensor_and_normalize_match_torchvision(tv, size, fuse):
    image, statistics = picture(size, size + 1), (al.IMAGENET_MEAN, al.IMAGENET_STD)
    expected = tv.Normalize(*statistics)(tv.ToTensor()(Image.fromarray(image))).numpy()
    result = al.Compose([al.ToTensor(), al.Normalize(*statistics)], fuse)(image)
    np.testing.assert_allclose(result, expected, atol=1e-5, strict=True)


def test_to_tensor_takes_grey_pillow_and_sixteen_bit_images():
    for image in (Image.new("L", (3, 2), 255), np.full((2, 3, 1), 65535, np.uint16)):
        np.testing.assert_array_equal(al.ToTensor()(image), np.ones((1, 2, 3), "f4"), strict=True)


def test_normalize_works_along_any_axis_and_explains_a_mismatch():
    np.testing.assert_array_equal(al.Normalize([1, 2], [1, 2], axis=-1)([[3, 4]]), [[2, 1]])
    with pytest.raises(ValueError, match="ToTensor"):
        al.Normalize(al.IMAGENET_MEAN, al.IMAGENET_STD)(picture(8, 8))
    with pytest.raises(ValueError, match=r"3 values for axis 0 of shape \(1, 8, 8\)"):
        al.Normalize(al.IMAGENET_MEAN, al.IMAGENET_STD)(np.zeros((1, 8, 8)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("where(x > 1, sqrt(x), -x)", [0, -1, 2]),
        ("x**2 / 2", [0, 0.5, 8]),
        ("x**0.5 + 2**x", [1, 3, 18]),
        ("(x > 0) & (x < 2)", [0, 1, 0]),
        ("minimum(x, 3) % 2", [0, 1, 1]),
    ],
)
def test_expressions_give_their_arithmetic(text, expected):
    result = al.Compose([al.Expression(text), al.Multiply(1)])(np.array([0, 1, 4]))
    np.testing.assert_allclose(result, np.float32(expected), strict=True)


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os').getcwd()",
        "x.real",
        "x[0]",
        "sum(x)",
        "(lambda: x)()",
        "x + 'a'",
        "x + y",
        "x +",
        "1 + 2",
        "sin(x, x)",
        "0 < x < 1",
        "x" + " + x" * 999,
    ],
    ids=lambda text: text[:20],
)
def test_an_expression_outside_the_allowed_syntax_is_refused_at_once(text):
    with pytest.raises(ValueError, match="expression"):
        al.Expression(text)


@pytest.mark.parametrize(
    "make",
    [
        lambda: al.Divide(0),
        lambda: al.Add("1"),
        lambda: al.Multiply(np.nan),
        lambda: al.Normalize([0, 0], [1, 1, 1]),
        lambda: al.Normalize(0, 0),
        lambda: al.Expression("x", a=1),
    ],
)
def test_bad_parameters_raise_at_construction(make):
    with pytest.raises((ValueError, TypeError)):
        make()
