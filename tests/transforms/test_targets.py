"""The wrappers, and which of a sample's values follow its image."""

import asyncio
import pickle
from collections import namedtuple

import numpy as np
import pytest

import aioloader as al
from tests.support import assert_same, encode, picture, rng

IMAGE = picture(40, 60)
LEVELS = rng().integers(1, 200, (40, 60), np.uint8)
BOXES, FLIPPED = al.Boxes([[5, 10, 25, 30]]), [[35, 10, 55, 30]]
FLIP = al.RandomHorizontalFlip(1)


def annotated(image=IMAGE):
    return {
        "image": image,
        "boxes": al.Boxes(np.array([[5, 10, 21, 13], [41, 1, 9, 7]]), "xywh"),
        "points": al.Keypoints([[[7, 12, 2]], [[44, 3, 1]]]),
        "masks": al.Mask(np.stack([LEVELS, LEVELS // 2]), fill=255),
        "labels": np.array([3, 4]),
    }


def assert_same_targets(found, expected):
    for name in expected.keys() - {"image"}:
        assert type(found[name]) is type(expected[name])
        assert_same(np.asarray(found[name]), np.asarray(expected[name]))
        for option in ("format", "fill") * isinstance(found[name], al.Boxes | al.Mask):
            assert getattr(found[name], option, None) == getattr(expected[name], option, None)


def test_boxes_take_lists_and_any_spelling_and_convert():
    boxes = al.Boxes([[10, 20, 31, 60]], "XYXY")
    assert (boxes.format, boxes.dtype) == ("xyxy", np.float32)
    assert boxes.convert("xywh").tolist() == [[10, 20, 21, 40]]
    centred = al.Boxes(np.array([10, 20, 31, 60])).convert("cxcywh")
    assert centred.tolist() == [[20.5, 40, 21, 40]]
    assert centred.convert("xyxy").tolist() == boxes.tolist()


def test_choosing_objects_keeps_the_type_and_choosing_numbers_does_not():
    sample = annotated()
    assert sample["boxes"][[1]].format == "xywh"
    assert sample["masks"][np.array([False, True])].fill == 255
    assert type(sample["points"][:, [0]]) is al.Keypoints
    plain = sample["boxes"][0], sample["boxes"][:, :2], sample["masks"][..., ::-1]
    assert {type(part) for part in (*plain, al.Mask(LEVELS)[:5])} == {np.ndarray}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("Boxes([[1, 2, 3, 4, 5]])", r"\(N, 4\), not \(1, 5\)"),
        ("Boxes([[1, 2, 3, 4], [1]])", "rows of one length"),
        ("Boxes(None)", "not NoneType"),
        ("Boxes([], 'coco')", "xywh"),
        ("Boxes(al.Boxes([], 'xywh'))", "convert"),
        ("Keypoints(range(51))", "Reshape"),
        ("Mask([1, 0, 1])", r"\(H, W\)"),
        ("Mask(al.Boxes([]))", "made of Boxes"),
        ("Mask(al.EncodedImage(b''))", "not EncodedImage"),
        ("Mask(LEVELS, fill=-100)", "doesn't fit in a Mask of uint8"),
        ("Mask(LEVELS, fill=(1, 2))", "one number"),
        ("RandomAffine(5, translate=(2, 0))", "translate"),
        ("RandomAffine(5, scale=(0, 1))", "scale"),
        ("RandomAffine(5, shear=90)", "shear"),
        ("DropEmptyBoxes(-1)", "min_size"),
        ("DropEmptyBoxes(fields='a', ignore=['a'])", "both"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        eval(f"al.{call}")


def test_targets_are_found_in_tuples_dicts_and_lists():
    assert FLIP((IMAGE, {"boxes": BOXES, "labels": [1]}))[1]["boxes"].tolist() == FLIPPED
    assert FLIP((IMAGE, 3, BOXES))[2].tolist() == FLIPPED
    nested = FLIP(
        {"photo": IMAGE, "objects": [{"box": BOXES}], "mask": LEVELS, "m": al.Mask(LEVELS)}
    )
    assert nested["objects"][0]["box"].tolist() == FLIPPED
    assert_same((nested["mask"], np.asarray(nested["m"])), (LEVELS[:, ::-1],) * 2)
    pair = namedtuple("pair", "image mask")
    assert_same(FLIP(pair(IMAGE, LEVELS)).mask, LEVELS[:, ::-1])
    with pytest.raises(TypeError, match="needs an image, not Boxes"):
        FLIP((BOXES, IMAGE))


@pytest.mark.parametrize("name", ["boxes", "bboxes", "keypoints"])
@pytest.mark.parametrize("value", [np.zeros((1, 4)), [[1, 2, 3, 4]], []])
def test_plain_coordinates_beside_a_moving_image_name_their_wrapper(name, value):
    wrapper = "al.Keypoints" if name == "keypoints" else "al.Boxes"
    for image in (IMAGE, al.EncodedImage(encode(IMAGE))):
        for sample in ({"image": image, name: value}, (image, {name: value})):
            with pytest.raises(TypeError, match=wrapper):
                al.Compose([al.RandomHorizontalFlip(0)])(sample)
    with pytest.raises(TypeError, match=wrapper):
        al.RandAugment(0)({"image": IMAGE, name: value})
    assert al.Grayscale()({"image": IMAGE, name: value})[name] is value


def test_a_plain_mask_moves_in_any_layout_if_it_has_the_images_size():
    for mask in (LEVELS, LEVELS[..., None], IMAGE):
        assert_same(FLIP({"image": IMAGE, "mask": mask})["mask"], mask[:, ::-1])
    stack = np.stack([LEVELS, LEVELS // 2])
    assert_same(FLIP({"image": IMAGE, "masks": stack})["masks"], stack[..., ::-1])
    assert_same(FLIP({"image": IMAGE, "masks": list(stack)})["masks"], list(stack[..., ::-1]))
    files = [al.EncodedImage(encode(LEVELS, "PNG"), None)] * 2
    assert_same(FLIP({"image": IMAGE, "masks": files})["masks"], [LEVELS[:, ::-1, None]] * 2)
    for other in (np.arange(60), [1, 1, 0], np.eye(14), "a.png", None, [[1], [1, 2]]):
        assert FLIP({"image": IMAGE, "mask": other, "boxes": 3})["mask"] is other


def test_a_mask_that_cannot_be_the_images_is_refused():
    with pytest.raises(ValueError, match=r'"m" has the shape \(9, 9\), and its image the size'):
        FLIP({"image": IMAGE, "m": al.Mask(np.eye(9))})
    with pytest.raises(ValueError, match="EXIF"):
        FLIP({"image": al.EncodedImage(encode(IMAGE, orientation=6)), "mask": LEVELS})


def test_a_point_that_is_cut_away_becomes_invisible_and_stays_so():
    points = al.Keypoints([[5, 20, 2], [30, 20, 2], [59, 39, 1]])
    found = al.Compose([al.CenterCrop(30), al.Pad(15)])({"image": IMAGE, "points": points})
    assert found["points"].tolist() == [[5, 30, 0], [30, 30, 2], [59, 49, 0]]


def test_what_would_give_wrong_coordinates_is_refused():
    with pytest.raises(ValueError, match="copies of objects"):
        al.Pad(9, padding_mode="reflect")(annotated())
    with pytest.raises(ValueError, match="don't fit in uint8"):
        al.Resize(400)({"image": IMAGE, "boxes": al.Boxes(BOXES.array.astype("u1"))})


@pytest.mark.parametrize(
    "step",
    [
        al.CenterCrop((43, 67)),
        al.RandomAffine(30, (0.1, 0.1), (0.8, 1.2), 10),
        al.RandomRotation(180, expand=True),
        al.RandAugment(1, 12),
    ],
    ids=repr,
)
def test_targets_stay_on_the_pixels_that_they_mark(step):
    image = np.zeros((40, 60, 3), np.uint8)
    image[14:26, 20:36] = 255
    for seed in range(20):
        sample = {"image": image, "boxes": al.Boxes([20, 14, 36, 26]), "mask": image[..., 0]}
        found = step(sample, rng(seed))
        rows, columns = found["mask"].nonzero()
        around = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        slack = 0 if isinstance(step, al.CenterCrop) else 1.6
        np.testing.assert_allclose(found["boxes"][0], around, atol=slack)
        if not isinstance(step, al.RandAugment):
            assert (found["mask"] != found["image"][..., 0]).sum() <= 2


def test_targets_belong_to_one_image():
    both = al.Compose([FLIP.on("depth"), FLIP.on("image")])
    assert both({"image": IMAGE, "depth": LEVELS, "boxes": BOXES})["boxes"].tolist() == FLIPPED
    assert FLIP.on("photo")({"photo": IMAGE, "boxes": BOXES})["boxes"].tolist() == FLIPPED
    other = {"image": IMAGE, "boxes": BOXES}
    assert FLIP({**other, "before": other})["before"]["boxes"] is BOXES
    assert FLIP(((IMAGE, BOXES), (IMAGE, BOXES)))[1][1] is BOXES
    stereo = {"left": IMAGE, "right": IMAGE, "a": BOXES, "b": {"boxes": BOXES}}
    with pytest.raises(ValueError, match=r"which of the images \['left', 'right'\].*mask="):
        FLIP.on("left")(stereo)
    found = al.Compose([FLIP.on("left", mask="a"), al.Pad(1).on("right", mask="b")])(stereo)
    assert (found["a"].tolist(), found["b"]["boxes"].tolist()) == (FLIPPED, [[6, 11, 26, 31]])


@pytest.mark.parametrize("fuse", [True, False])
def test_a_mask_with_the_same_steps_of_its_own_moves_once(fuse):
    steps = al.Compose([al.Pad(2), al.RandomApply(FLIP, 1)], fuse)
    recipe = pickle.loads(pickle.dumps(al.Compose([steps, steps.on("mask")], fuse)))
    assert_same(recipe({"image": IMAGE, "mask": LEVELS})["mask"], np.pad(LEVELS, 2)[:, ::-1])
    pair = namedtuple("pair", "image mask")(IMAGE, LEVELS)
    assert_same(recipe(pair).mask, np.pad(LEVELS, 2)[:, ::-1])
    shrunk = al.Compose([FLIP, al.Resize((20, 30)).on("mask")], fuse)
    found = shrunk({"image": IMAGE, "mask": al.Mask(LEVELS)})["mask"]
    assert_same(np.asarray(found), LEVELS[:, ::-1][::2, ::2])


@pytest.mark.parametrize("form", ["JPEG", "PNG", "pixels"])
def test_fused_steps_move_targets_as_those_one_by_one_do(form):
    image = IMAGE if form == "pixels" else al.EncodedImage(encode(IMAGE, form))
    steps = [al.Resize((50, 70)), al.RandomHorizontalFlip(), al.RandomResizedCrop(33)]
    steps += [al.RandomVerticalFlip(), al.Pad((-2, 3)), al.RandomAffine(20), al.RandomCrop(25)]
    masks = LEVELS, al.EncodedImage(encode(LEVELS, "PNG"), None), rng().integers(0, 9, (50, 70))
    for length in (2, 4, 7):
        data = al.as_dataset([annotated(image) | {"mask": mask} for mask in masks] * 3)
        fused, plain = (
            data.transform(al.Compose([*steps[:length], al.ToTensor()], fuse)).batch(
                9, seed=1, collate_fn=list
            )
            for fuse in (True, False)
        )
        for found, expected in zip(*fused, *plain, strict=True):
            assert_same_targets(found, expected)
            assert found["mask"].shape[:2] == found["masks"].shape[1:] == found["image"].shape[1:]


def test_targets_move_once_with_a_clip():
    clip = al.Video(np.stack([IMAGE] * 2), np.arange(2.0))
    assert FLIP({"video": clip, "boxes": BOXES})["boxes"].tolist() == FLIPPED


def test_dropping_takes_an_object_from_every_field():
    sample = annotated() | {"iscrowd": [0, 1], "size": np.array([40, 60]), "mask": LEVELS}
    sample |= {"names": ["cat", "dog"], "image_id": 7}
    recipe = al.Compose([al.CenterCrop(20), al.DropEmptyBoxes(fields=["names"])])
    for step in (recipe, recipe.on("image"), al.from_json(al.to_json(recipe))):
        found = step(sample)
        assert found["boxes"].tolist() == [[0, 0, 6, 13]]
        assert (found["labels"].tolist(), found["iscrowd"], found["names"]) == ([3], [0], ["cat"])
        assert_same(np.asarray(found["masks"]), LEVELS[None, 10:30, 20:40])
        assert (len(found["points"]), len(found["size"]), found["mask"].shape) == (1, 2, (20, 20))
    none = al.DropEmptyBoxes(min_area=999)((IMAGE, annotated()))[1]
    assert (none["boxes"].shape, none["masks"].shape) == ((0, 4), (0, 40, 60))
    assert len(al.DropEmptyBoxes()(none)["labels"]) == 0


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"weights": [1, 2]}, r"fields=\['weights'\]\), and if not, ignore="),
        ({"labels": [1, 2, 3]}, "3 entries for 2 boxes"),
        ({"faces": BOXES}, "Choose with"),
        ({"boxes": np.zeros((2, 4))}, "al.Boxes"),
        ({"boxes": None}, "no al.Boxes"),
    ],
)
def test_dropping_never_guesses(more, message):
    with pytest.raises((TypeError, ValueError), match=message):
        al.DropEmptyBoxes()(annotated() | more)


def test_dropping_can_be_told_which_boxes_and_what_to_leave():
    sample = {"image": IMAGE, "a": annotated(), "b": annotated(), "mean": [1, 2]}
    found = al.DropEmptyBoxes(10).on("b")(sample)
    assert (len(found["a"]["labels"]), len(found["b"]["labels"])) == (2, 1)
    assert al.DropEmptyBoxes(10, ignore="mean")(annotated() | {"mean": [1, 2]})["mean"] == [1, 2]


def test_batches_hold_plain_arrays_and_refuse_what_cannot_be_stacked():
    batch = al.default_collate([annotated()] * 3)
    assert (type(batch["boxes"]), batch["masks"].shape) == (np.ndarray, (3, 2, 40, 60))
    with pytest.raises(ValueError, match="PadCollate"):
        al.default_collate([BOXES, al.Boxes([])])
    with pytest.raises(ValueError, match="format xyxy in sample 0, but xywh"):
        al.default_collate([BOXES, BOXES.convert("xywh")])


def overwrite(sample):
    np.asarray(sample["boxes"])[:] = 0
    return sample


def test_a_function_cannot_change_the_datasets_targets():
    for data in (al.as_dataset([annotated()]), al.as_dataset([annotated()]).cache("1MB")):
        assert not np.asarray(data.transform(overwrite)[0]["boxes"]).any()
        assert_same_targets(data[0], annotated())


@pytest.mark.parametrize("ending", ["tar", "parquet"])
def test_targets_are_saved_and_cached_as_what_they_are(ending, tmp_path):
    if ending == "parquet":
        pytest.importorskip("pyarrow")
    empty = annotated() | {"boxes": al.Boxes([]), "masks": al.Mask([])}
    samples = [annotated(), empty]
    asyncio.run(al.save(al.as_dataset(samples), tmp_path / f"a.{ending}"))
    loaded = al.load(tmp_path / f"a.{ending}").transform(al.Resize(20))
    cached = loaded.cache("9MB", folder=tmp_path / "cache")
    for _ in range(2):
        [batch] = cached.transform(FLIP).batch(2, collate_fn=list)
        for found, sample in zip(batch, samples, strict=True):
            assert_same_targets(found, FLIP(al.Resize(20)(sample)))
    assert_same(loaded.column("points"), np.stack([sample["points"] for sample in loaded]))


def test_a_column_of_targets_is_what_the_moved_samples_hold():
    sample = {"image": IMAGE, "target": BOXES, "mask": LEVELS, "box": [5, 10, 25, 30]}
    data = al.as_dataset([sample] * 3).transform(al.Compose([al.Apply(al.Boxes, on="box"), FLIP]))
    assert data.column("target").tolist() == data.column("box").tolist() == [FLIPPED] * 3
    assert_same(data.column("mask")[0], LEVELS[:, ::-1])


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize(
    "mask", [LEVELS, LEVELS[..., None], al.EncodedImage(encode(LEVELS, "png"), None)]
)
def test_the_mask_of_a_pair_is_never_left_behind_in_silence(mask, fuse):
    def second(*steps):
        pair = al.EncodedImage(encode(IMAGE)), mask
        return np.asarray(al.Compose(steps, fuse=fuse)(pair)[1])

    with pytest.raises(ValueError, match=r"al.Apply\(al.Mask, on=1\)"):
        second(FLIP)
    assert_same(second(al.Apply(al.Mask, on=1), FLIP), LEVELS[:, ::-1])
    assert_same(second(FLIP, FLIP.on(1)).squeeze(), LEVELS[:, ::-1])
    assert_same(second(FLIP.on(0)).squeeze(), LEVELS)


def test_other_second_items_of_a_pair_stay():
    for other in (IMAGE, LEVELS[:5], np.int32(3), np.arange(40)):
        assert FLIP((IMAGE, other))[1] is other
