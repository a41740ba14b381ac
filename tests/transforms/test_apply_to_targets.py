"""`Apply` with a whole sample, for torchvision v2 and albumentations."""

import os
import pickle

import numpy as np
import pytest

import aioloader as al
from tests.support import assert_same, rng
from tests.transforms.test_targets import BOXES, FLIP, IMAGE, LEVELS, annotated, assert_same_targets


@pytest.fixture(scope="module")
def v2():
    return pytest.importorskip("torchvision.transforms.v2")


@pytest.fixture(scope="module")
def A():
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks PyPI for its version
    return pytest.importorskip("albumentations")


def full():
    return annotated() | {"mask": LEVELS.astype(int), "name": "a", "iscrowd": np.array([0, 1])}


def check_repeats_whatever_the_workers(step):
    data = al.as_dataset([full()] * 24).transform(step)
    [first], [second] = (
        data.batch(24, seed=1, collate_fn=list, num_workers=workers) for workers in (1, 6)
    )
    for found, expected in zip(first, second, strict=True):
        assert_same(found["image"], expected["image"])
        assert_same_targets(found, expected)
    assert len({sample["image"].tobytes() for sample in first}) > 20
    assert_same_targets(pickle.loads(pickle.dumps(step))(full(), rng()), step(full(), rng()))


@pytest.mark.parametrize("form", ["pil", "torch", "torchvision"])
def test_torchvision_moves_the_targets_as_our_steps_do(v2, form):
    theirs = v2.Compose([v2.RandomHorizontalFlip(1), v2.CenterCrop(30)])
    found = al.Apply(theirs, input=form)(full())
    expected = al.Compose([FLIP, al.CenterCrop(30)])(full())
    assert list(found) == list(expected)
    assert_same(found["image"], expected["image"])
    assert_same_targets(found, expected)


def test_torchvision_draws_from_the_samples_generator(v2):
    steps = v2.Compose([v2.RandomZoomOut(), v2.RandomResizedCrop(20), v2.RandomAffine(20)])
    check_repeats_whatever_the_workers(al.Apply(steps, input="torchvision"))


def test_a_detection_recipe_of_torchvisions_runs_as_it_is(v2):
    import torch

    steps = [v2.CenterCrop(20), v2.SanitizeBoundingBoxes(), v2.ConvertBoundingBoxFormat("XYXY")]
    step = al.Apply(v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True)]), input="torch")
    target = {name: annotated()[name] for name in ("boxes", "labels", "masks")}
    image, found = step((IMAGE, target))
    assert (image.shape, image.dtype) == ((3, 20, 20), np.float32)
    assert (found["boxes"].format, found["boxes"].tolist()) == ("xyxy", [[0, 0, 6, 13]])
    assert (found["labels"].tolist(), found["masks"].shape) == ([3], (1, 20, 20))
    with pytest.raises(ValueError, match=r'"iscrowd" no longer matches.*DropEmptyBoxes'):
        step((IMAGE, target | {"iscrowd": np.zeros(2)}))


def test_a_function_can_ask_for_tv_tensors(v2):
    def flip(sample):
        return {name: v2.functional.horizontal_flip(sample[name]) for name in ("image", "boxes")}

    found = al.Apply(flip, input="torchvision")(annotated(IMAGE.astype("f4")))
    assert_same(found["image"], IMAGE[:, ::-1].astype("f4"))
    assert found["boxes"].tolist() == [[34, 10, 21, 13], [10, 1, 9, 7]]


def test_a_named_mask_moves_and_another_image_does_not(v2):
    step = al.Compose([al.Apply(v2.RandomHorizontalFlip(1), input="pil")]).on("a", mask="m")
    found = step({"a": IMAGE, "b": IMAGE, "m": LEVELS[..., None]})
    assert_same(found, {"a": IMAGE[:, ::-1], "b": IMAGE, "m": LEVELS[:, ::-1, None]})


def test_what_would_leave_targets_behind_is_refused(v2):
    from torchvision import transforms as v1

    plain = {"image": IMAGE, "boxes": np.zeros((1, 4))}
    with pytest.raises(TypeError, match=r"al\.Boxes"):
        al.Apply(v2.Resize(9), input="pil")(plain)
    with pytest.raises(TypeError, match='leave the field "boxes" behind'):
        al.Apply(v1.Compose([v1.RandomHorizontalFlip()]), input="pil")(annotated())
    with pytest.raises(ValueError, match='left the field "boxes" behind'):
        al.Apply(lambda image: image[:9])(annotated())
    for colours in (v1.ColorJitter(0.5), v2.ColorJitter(0.5)):
        assert al.Apply(colours, input="pil")(plain | {"b": BOXES})["b"] is BOXES


@pytest.mark.parametrize("format", [None, "yolo", "coco"])
def test_albumentations_moves_the_targets_as_our_steps_do(A, format):
    boxes = format and A.BboxParams(format, label_fields=["labels"])
    step = al.Apply(A.Compose([A.HorizontalFlip(p=1), A.CenterCrop(20, 20)], bbox_params=boxes))
    found = step(full())
    expected = al.Compose([FLIP, al.CenterCrop(20), al.DropEmptyBoxes()])(full())
    assert_same(found["image"], expected["image"])
    assert_same_targets(found, expected)


def test_albumentations_draws_from_the_samples_generator(A):
    steps = [A.OneOf([A.Affine(rotate=(-30, 30)), A.RandomCrop(30, 30)], p=1), A.GaussNoise(p=1)]
    check_repeats_whatever_the_workers(al.Apply(A.Compose(steps, seed=5)))


def test_albumentations_keeps_its_limits_and_further_targets(A):
    boxes = A.BboxParams("pascal_voc", label_fields=["names"], min_area=100)
    steps = A.Compose([A.VerticalFlip(p=1)], boxes, additional_targets={"depth": "image"})
    found = al.Apply(steps)(full() | {"names": ["cat", "dog"], "depth": LEVELS})
    assert (found["names"], found["iscrowd"].tolist(), len(found["masks"])) == (["cat"], [0], 1)
    assert_same(found["depth"], LEVELS[::-1])


def test_albumentations_takes_bare_images_clips_and_images_without_objects(A):
    flip = al.Apply(A.HorizontalFlip(p=1))
    assert_same(flip(IMAGE), IMAGE[:, ::-1])
    found = flip({"video": al.Video(np.stack([IMAGE] * 2), np.arange(2.0)), "boxes": BOXES})
    assert_same(found["video"].frames[1], IMAGE[:, ::-1])
    np.testing.assert_allclose(found["boxes"], [[35, 10, 55, 30]], atol=1e-4)
    none = {"boxes": al.Boxes([]), "masks": al.Mask([]), "points": al.Keypoints([]), "labels": []}
    found = al.Apply(A.Resize(8, 9))({"image": IMAGE, **none})
    assert [np.shape(found[name]) for name in none] == [(0, 4), (0, 8, 9), (0, 2), (0,)]


@pytest.mark.parametrize("move", [np.fliplr, np.flipud, np.rot90, lambda x: np.rot90(x, 2)])
@pytest.mark.parametrize("image", [IMAGE[:, :40], LEVELS[:, :40]])
def test_a_function_that_flips_or_turns_the_image_is_refused_beside_targets(move, image):
    with pytest.raises(ValueError, match='turned the image, and left the field "boxes" behind'):
        al.Apply(move)({"image": image, "boxes": BOXES})
    assert_same(al.Apply(move)({"image": image})["image"], move(image))


def test_a_function_that_leaves_the_pixels_in_place_is_not_refused():
    for image in (IMAGE, np.zeros_like(IMAGE)):
        for change in (np.copy, np.invert, lambda x: x[..., ::-1], lambda x: x.transpose(2, 0, 1)):
            assert al.Apply(change)({"image": image, "boxes": BOXES})["boxes"] is BOXES


def test_albumentations_does_not_leave_the_mask_of_a_pair_behind(A):
    with pytest.raises(ValueError, match="second item"):
        al.Apply(A.HorizontalFlip())((IMAGE, LEVELS))
