"""Targets after each geometric step, against torchvision's functions with the same parameters."""

import numpy as np
import pytest

import aioloader as al
from tests.support import picture, rng

torch = pytest.importorskip("torch")
tv = pytest.importorskip("torchvision.tv_tensors")
F = pytest.importorskip("torchvision.transforms.v2.functional")

SIZES = [(37, 52), (64, 48), (45, 45)]


def drawn(step, size, kind):
    return next(move for move in step._draw(*size, rng(3)) if type(move).__name__ == kind)


def random_crop(step, size, value):
    margin, crop = drawn(step, size, "Margin"), drawn(step, size, "Crop")
    return F.crop(F.pad(value, list(margin[:4])), *crop)


def resized_crop(step, size, value):
    return F.resized_crop(value, *drawn(step, size, "Crop"), step.size)


def same(function, *given, **options):
    return lambda step, size, value: function(value, *given, **options)


EXACT = [
    (al.Resize(30), same(F.resize, [30])),
    (al.Resize((91, 23), "bicubic"), same(F.resize, [91, 23])),
    (al.Resize(80, max_size=90), same(F.resize, [80], max_size=90)),
    (al.Resize((78, 30), "nearest"), same(F.resize, [78, 30], "nearest-exact")),
    (al.CenterCrop((20, 31)), same(F.center_crop, [20, 31])),
    (al.RandomCrop(30, padding=(3, 1, 0, 7)), random_crop),
    (al.RandomCrop(70, pad_if_needed=True), random_crop),
    (al.RandomResizedCrop((24, 60)), resized_crop),
    (al.RandomHorizontalFlip(1), same(F.horizontal_flip)),
    (al.RandomVerticalFlip(1), same(F.vertical_flip)),
    (al.Pad((1, 2, 3, 4)), same(F.pad, [1, 2, 3, 4])),
    (al.Pad((-7, 2, 9, -4)), same(F.pad, [-7, 2, 9, -4])),
]
WARPS = [
    (al.RandomRotation((33, 33)), same(F.rotate, 33)),
    (al.RandomRotation((-71, -71), center=(9, 30)), same(F.rotate, -71, center=[9, 30])),
    (al.RandomRotation((20, 20), expand=True), same(F.rotate, 20, expand=True)),
    (al.RandomRotation((180, 180)), same(F.rotate, 180)),
    (
        al.RandomAffine((25, 25), scale=(1.3, 1.3), shear=(10, 10, -17, -17)),
        same(F.affine, 25, [0, 0], 1.3, [10, -17]),
    ),
    (
        al.RandomAffine((-9, -9), shear=(5, 5), center=(4, 11)),
        same(F.affine, -9, [0, 0], 1, [5, 0], center=[4, 11]),
    ),
]


def cases(pairs):
    return pytest.mark.parametrize(("step", "twin"), pairs, ids=[repr(step) for step, _ in pairs])


def moved(step, size, target):
    return step({"image": picture(*size), "target": target}, rng(3))["target"]


def check(step, found, expected):
    """Sines differ in their last bit, which shows in whole numbers."""
    assert found.dtype == expected.numpy().dtype
    warps = isinstance(step, al.RandomRotation | al.RandomAffine)
    slack = 1e-4 if found.dtype.kind == "f" else int(warps)
    np.testing.assert_allclose(np.asarray(found), expected.numpy(), atol=slack, rtol=0)
    assert found.dtype.kind == "f" or (np.asarray(found) != expected.numpy()).mean() < 0.02


@cases(EXACT + WARPS)
def test_boxes(step, twin):
    for size in SIZES:
        corners = np.sort(rng().uniform(-4, 60, (40, 2, 2)), 1).reshape(-1, 4)
        if getattr(step, "expand", False):  # torchvision clamps to a size that is not its image's
            corners = corners.clip(0, min(size) - 1)
        for format in ("xyxy", "xywh", "cxcywh"):
            for dtype in ("f4", "f8", "i8", "i4"):
                values = al.Boxes(corners).convert(format).array.astype(dtype)
                theirs = tv.BoundingBoxes(values, format=format, canvas_size=size)
                found = moved(step, size, al.Boxes(values, format))
                assert found.format == format
                check(step, found, twin(step, size, theirs))


@cases(EXACT + WARPS)
def test_keypoints(step, twin):
    for size in SIZES:
        for dtype in ("f4", "f8", "i8"):
            values = rng().uniform(0, 36, (10, 7, 2)).astype(dtype)
            expected = twin(step, size, tv.KeyPoints(values, canvas_size=size))
            check(step, moved(step, size, al.Keypoints(values)), expected)


@cases(EXACT + WARPS)
def test_masks(step, twin):
    for size in SIZES:
        for shape, dtype in (((), "i8"), ((3,), "u1"), ((1,), "?"), ((2, 2), "f4")):
            values = rng().integers(0, 2 if dtype == "?" else 200, (*shape, *size)).astype(dtype)
            values[1:] *= len(shape) != 1  # a stack that is mostly empty takes another way
            found = np.asarray(moved(step, size, al.Mask(values)))
            expected = twin(step, size, tv.Mask(values)).numpy()
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
            # A warp's source may lie within a rounding error of two pixels.
            assert (found != expected).mean() <= (0 if (step, twin) in EXACT else 0.001)


@cases(EXACT + WARPS)
def test_tv_tensors_stay_what_they_are_and_no_objects_stay_none(step, twin):
    size = SIZES[0]
    for clamping in ("soft", None):
        boxes = tv.BoundingBoxes(
            [[2.0, 3, 50, 30]], format="XYWH", canvas_size=size, clamping_mode=clamping
        )
        found, expected = moved(step, size, boxes), twin(step, size, boxes)
        assert (type(found), vars(found)) == (type(expected), vars(expected))
        torch.testing.assert_close(found, expected)
    mask, points = tv.Mask(np.ones(size, "u1")), tv.KeyPoints([[1.0, 2]], canvas_size=size)
    assert type(moved(step, size, mask)) is tv.Mask
    assert moved(step, size, points).canvas_size == found.canvas_size
    assert moved(step, size, al.Boxes([])).shape == (0, 4)
    assert moved(step, size, al.Keypoints(np.zeros((0, 17, 3)))).shape == (0, 17, 3)
    for none in ([], np.zeros((0, *size), bool)):
        assert moved(step, size, al.Mask(none)).shape == (0, *found.canvas_size)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_a_mask_is_padded_in_the_mode_of_its_image_with_its_own_fill(mode):
    values, fill = rng().integers(0, 9, (2, 20, 30), np.uint8), 255 * (mode == "constant")
    found = moved(al.Pad((3, 4, 5, 6), 7, mode), (20, 30), al.Mask(values, fill=255))
    np.testing.assert_array_equal(found, F.pad(tv.Mask(values), [3, 4, 5, 6], fill, mode))
    assert found.fill == 255


def test_masks_are_resized_as_by_torchvision_at_any_ratio():
    for before, after in rng().integers(1, 900, (150, 2)).tolist():
        values = np.arange(before, dtype=np.float32)[None]
        for ours, theirs in (("bilinear", "nearest"), ("nearest", "nearest-exact")):
            found = al.Resize((1, after), ours)(al.Mask(values))
            np.testing.assert_array_equal(found, F.resize(tv.Mask(values), [1, after], theirs))


def test_an_affine_image_is_torchvisions_and_shifts_by_whole_pixels_within_reach():
    from PIL import Image

    image, shifts = picture(40, 60), set()
    step = al.RandomAffine((25, 25), (0.1, 0.05), (0.8, 0.8), (9, 9, 4, 4), "bilinear", fill=77)
    for seed in range(40):
        found = step({"image": image, "middle": al.Keypoints([30, 20])}, rng(seed))
        shift = (np.asarray(found["middle"]) - (30, 20)).round(3).tolist()
        expected = F.affine(Image.fromarray(image), 25, shift, 0.8, [9, 4], "bilinear", [77] * 3)
        assert np.abs(found["image"] - np.asarray(expected, int)).mean() < 0.01
        shifts.add(tuple(shift))
    assert {y for _, y in shifts} == {-2, -1, 0, 1, 2}
    assert 4 < max(abs(x) for x, _ in shifts) <= 6


def test_torchvisions_own_image_is_taken_and_what_cannot_follow_is_refused():
    image, flip = picture(20, 30), al.RandomHorizontalFlip(1)
    found = flip({"image": tv.Image(image.transpose(2, 0, 1))})["image"]
    np.testing.assert_array_equal(found, image[:, ::-1])
    stale = tv.BoundingBoxes([[1, 2, 3, 4]], format="XYXY", canvas_size=(40, 60))
    with pytest.raises(ValueError, match=r"canvas_size \(40, 60\), and its image the size \(20"):
        flip({"image": image, "boxes": stale})
    turned = tv.BoundingBoxes([[1.0, 2, 3, 4, 5]], format="XYWHR", canvas_size=(20, 30))
    with pytest.raises(ValueError, match="rotated boxes"):
        flip({"image": image, "boxes": turned})
