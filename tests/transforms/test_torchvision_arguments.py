"""Steps that share a name with torchvision's take its arguments."""

import inspect

import numpy as np
import pytest
from PIL import Image

import aioloader as al
from tests.support import grey_levels, picture, rng

PIXELS = picture(97, 131)


@pytest.fixture
def v2():
    return pytest.importorskip("torchvision.transforms.v2", reason="torchvision is not installed")


def test_every_parameter_of_torchvisions_is_taken_in_the_same_place(tv, v2):
    compared = 0
    for module in (tv, v2):
        for name in {*al.__all__} & {*dir(module)} - {"Transform"}:
            ours, theirs = (inspect.signature(getattr(m, name)).parameters for m in (al, module))
            placed = [n for n, p in theirs.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
            placed = placed[:2] if name == "Normalize" else placed
            assert (theirs.keys() - ours.keys(), list(ours)[: len(placed)]) == (set(), placed), name
            compared += 1
    assert compared > 30


@pytest.mark.parametrize(
    ("name", "given", "options"),
    [
        *(("Resize", (40, constant), {}) for constant in range(Image.HAMMING)),
        ("Resize", (40, Image.BICUBIC), {"antialias": None}),
        ("Resize", (None,), {"max_size": 50}),
        ("Resize", (40, "nearest-exact"), {}),
        ("RandomResizedCrop", (32, (2, 2), (1, 1), Image.BILINEAR, None), {}),
        ("RandomRotation", ((30, 30), Image.BILINEAR), {"fill": None}),
        ("Pad", (-2,), {}),
        ("Pad", ((4, -3, -5, 2),), {"padding_mode": "edge"}),
    ],
)
def test_the_arguments_mean_the_same(v2, name, given, options):
    expected = getattr(v2, name)(*given, **options)(Image.fromarray(PIXELS))
    assert grey_levels(getattr(al, name)(*given, **options)(PIXELS, rng()), expected) < 0.6


@pytest.mark.parametrize(
    "given", [([0.5], [0.25]), ([0.5], [1, 2, 3], True), ((0.1,), (2,), False)]
)
def test_one_mean_serves_three_channels_and_inplace_changes_nothing(tv, given):
    expected = tv.Normalize(*given)(tv.ToTensor()(PIXELS))
    steps = al.Compose([al.ToTensor(), al.Normalize(*given)])
    [batch] = al.DataLoader(al.as_dataset([PIXELS]).transform(steps))
    np.testing.assert_allclose(batch[0], expected, atol=1e-6)
    planes = np.ones((3, 20, 20), np.float32)
    al.Normalize(*given[:2], inplace=True)(planes)
    al.RandomErasing(1, inplace=True)(planes)
    assert (planes == 1).all()


def test_what_has_no_meaning_here_is_refused_by_name():
    with pytest.raises(ValueError, match="'hamming'"):
        al.Resize(4, Image.HAMMING)
    with pytest.raises(ValueError, match="label="):
        al.MixUp(labels_getter=len)
    with pytest.raises(ValueError, match="leaves nothing"):
        al.Pad(-60)(PIXELS)
