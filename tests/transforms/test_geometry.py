import numpy as np
import pytest
from PIL import Image

import aioloader as al
from aioloader.codecs import resize as resizing
from tests.support import grey_levels, picture


@pytest.fixture(params=["simd", "pillow"])
def _either_resizer(request, monkeypatch):
    if request.param == "pillow":
        monkeypatch.setattr(resizing, "_simd_library", lambda: None)


@pytest.mark.usefixtures("_either_resizer")
@pytest.mark.parametrize("shape", [(75, 100), (101, 37), (20, 20)])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Resize", {"size": 32}),
        ("Resize", {"size": (48, 21)}),
        ("Resize", {"size": [32], "max_size": 40}),
        ("CenterCrop", {"size": 18}),
        ("CenterCrop", {"size": (33, 64)}),
        ("RandomHorizontalFlip", {"p": 1}),
        ("RandomHorizontalFlip", {"p": 0}),
        ("RandomResizedCrop", {"size": 16, "scale": (5, 6)}),
    ],
)
def test_it_matches_torchvision(tv, name, options, shape):
    image = picture(*shape)
    expected = np.asarray(getattr(tv, name)(**options)(Image.fromarray(image)))
    result = getattr(al, name)(**options)(image)
    assert grey_levels(result, expected) <= (0.3 if "Resize" in name else 0)
    assert result.flags.writeable
    assert result.flags.c_contiguous
    assert not np.shares_memory(result, image)


@pytest.mark.parametrize("name", ["NEAREST", "BICUBIC", "LANCZOS", "BOX"])
def test_other_filters_match_torchvision(tv, name):
    image, mode = picture(90, 120), tv.InterpolationMode[name]
    expected = tv.Resize((31, 47), mode)(Image.fromarray(image))
    assert grey_levels(al.Resize((31, 47), mode)(image), expected) < 0.3


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_padding_matches_torchvision(tv, mode):
    options = {"size": (16, 14), "padding": (1, 2, 3, 4), "fill": (9, 8, 7), "padding_mode": mode}
    image = picture(10, 10)
    expected = tv.RandomCrop(**options)(Image.fromarray(image))
    np.testing.assert_array_equal(al.RandomCrop(**options)(image), expected)


def test_random_resized_crops_are_distributed_as_torchvisions(tv, torch):
    torch.manual_seed(0)
    rng, crop, image = np.random.default_rng(0), al.RandomResizedCrop(8), torch.empty(1, 375, 500)
    ours = [crop._draw_crop(375, 500, rng) for _ in range(4000)]
    theirs = [tv.RandomResizedCrop.get_params(image, crop.scale, crop.ratio) for _ in range(4000)]
    quantiles = [np.quantile(boxes, [0.1, 0.5, 0.9], axis=0) for boxes in (ours, theirs)]
    np.testing.assert_allclose(*quantiles, atol=12)


def test_a_random_crop_reaches_every_place():
    image, rng = np.arange(12).reshape(3, 4), np.random.default_rng(0)
    assert {al.RandomCrop(2)(image, rng)[0, 0] for _ in range(200)} == {0, 1, 2, 4, 5, 6}
    with pytest.raises(ValueError, match="pad_if_needed"):
        al.RandomCrop(4)(image)
    assert al.RandomCrop(4, pad_if_needed=True)(image).shape == (4, 4)


def test_shrinking_is_antialiased():
    stripes = np.tile(np.array([0, 255], np.uint8), (300, 150))
    assert abs(al.Resize(43)(stripes).astype(int) - 128).max() < 12


@pytest.mark.parametrize("dtype", [np.float32, np.uint16])
def test_deep_images_keep_their_dtype_and_range(dtype):
    result = al.Resize(5)(np.full((10, 10, 2), 40_000, dtype))
    np.testing.assert_array_equal(result, np.full((5, 5, 2), 40_000, dtype), strict=True)


def test_a_mask_moves_with_its_image():
    image = picture(30, 40)
    steps = al.Compose([al.RandomCrop(20), al.RandomHorizontalFlip()]).on("photo", mask="mask")
    for _ in range(8):
        sample = steps({"photo": image, "mask": image[..., 0]})
        np.testing.assert_array_equal(sample["photo"][..., 0], sample["mask"])


def test_a_crop_after_to_tensor_is_an_error_and_not_garbage():
    with pytest.raises(ValueError, match="ToTensor"):
        al.Compose([al.ToTensor(), al.CenterCrop(2)])(picture(9, 9))


@pytest.mark.parametrize(
    "make",
    [
        lambda: al.Resize(0),
        lambda: al.Resize(2.5),
        lambda: al.Resize((1, 2, 3)),
        lambda: al.Resize(8, "fancy"),
        lambda: al.Resize(8, max_size=4),
        lambda: al.Resize(8, antialias=False),
        lambda: al.RandomResizedCrop(8, scale=(1, 0.5)),
        lambda: al.RandomHorizontalFlip(1.5),
        lambda: al.RandomCrop(8, padding=-1),
    ],
)
def test_bad_parameters_raise_at_construction(make):
    with pytest.raises((ValueError, TypeError)):
        make()
