import numpy as np
import pytest

import aioloader as al
from tests.support import assert_same, encode, picture

SIZES = [(20, 30), (25, 10), (7, 33)]


def detection(count, height, width):
    return {
        "image": picture(height, width, count),
        "boxes": al.Boxes(np.full((count, 4), 2, np.float32)),
        "labels": np.arange(count),
        "keypoints": al.Keypoints(np.ones((count, 5, 3), np.float32)),
        "masks": al.Mask(np.ones((count, height, width), np.uint8)),
        "classes": al.Mask(np.ones((height, width), np.uint8), fill=255),
    }


SAMPLES = [detection(count, *size) for count, size in zip((2, 0, 3), SIZES, strict=True)]


def padded(arrays, shape, fill=0):
    """By `numpy.pad`."""
    arrays = list(map(np.asarray, arrays))
    margins = ([(0, to - own) for to, own in zip(shape, a.shape, strict=True)] for a in arrays)
    pairs = zip(arrays, margins, strict=True)
    return np.stack([np.pad(array, margin, constant_values=fill) for array, margin in pairs])


@pytest.mark.parametrize("scale", [1, 12])
@pytest.mark.parametrize("layout", ["HW", "HW1", "HW3", "1HW", "3HW", "6HW", "HW6"])
def test_images_are_padded_in_height_and_width_and_give_their_sizes(layout, scale):
    def shape(height, width):
        return [{"H": height, "W": width}.get(axis) or int(axis) for axis in layout]

    sizes = np.int64(SIZES) * scale
    images = [np.random.default_rng(0).random(shape(*size)) for size in sizes]
    batch = al.PadCollate({"image": 9}, {"image": 8})([{"image": image} for image in images])
    assert_same(batch["image"], padded(images, shape(*-(-sizes.max(0) // 8) * 8), 9))
    assert_same(batch["image_sizes"], sizes)


def test_targets_are_padded_with_their_counts_and_masks_with_their_image():
    batch = al.PadCollate(multiple_of=16)(SAMPLES)
    shapes = {
        "image": ((32, 48, 3), 0),
        "boxes": ((3, 4), 0),
        "labels": ((3,), -100),
        "keypoints": ((3, 5, 3), 0),
        "masks": ((3, 32, 48), 0),
        "classes": ((32, 48), 255),
    }
    for name, (shape, fill) in shapes.items():
        assert_same(batch[name], padded([sample[name] for sample in SAMPLES], shape, fill))
    for name in ("boxes", "labels", "keypoints", "masks"):
        assert batch[f"{name}_lengths"].tolist() == [2, 0, 3]
    assert "classes_lengths" not in batch


def test_a_dict_of_multiples_gives_fixed_shapes_even_with_no_objects():
    batch = al.PadCollate(multiple_of={"image": 64, "boxes": 10})([SAMPLES[0]])
    assert (batch["image"].shape, batch["boxes"].shape) == ((1, 64, 64, 3), (1, 10, 4))
    batch = al.PadCollate(multiple_of={"image": 64, "boxes": 10})([SAMPLES[1]])
    assert (batch["masks"].shape, batch["boxes"].shape) == ((1, 0, 64, 64), (1, 10, 4))


def test_a_number_leaves_images_alone_where_there_are_no_targets():
    samples = [{"image": picture(*size), "mask": np.ones(size), "ids": [1]} for size in SIZES]
    batch = al.PadCollate(multiple_of=8)(samples)
    assert (batch["image"].shape, batch["ids"].shape) == ((3, 25, 33, 3), (3, 8))
    assert batch["image_lengths"].tolist() == [20, 25, 7]
    assert al.PadCollate(multiple_of={"image": 8})(samples)["mask"].shape == (3, 32, 40)


def test_no_objects_may_be_written_as_empty_lists():
    none = {"boxes": al.Boxes([]), "keypoints": al.Keypoints([]), "masks": al.Mask([])}
    others = SAMPLES[1] | none | {"labels": []}
    assert_same(al.PadCollate()([others, SAMPLES[0]]), al.PadCollate()([SAMPLES[1], SAMPLES[0]]))


def test_pairs_and_nested_targets_keep_their_structure():
    pad = al.PadCollate(multiple_of=16)
    flat = pad(SAMPLES)
    pairs = [(s["image"], {k: v for k, v in s.items() if k != "image"}) for s in SAMPLES]
    images, targets = pad(pairs)
    assert_same(images, flat["image"])
    assert_same(targets, {k: v for k, v in flat.items() if k not in ("image", "image_lengths")})
    nested = pad([{"pixels": image, "target": target} for image, target in pairs])
    assert_same(nested["pixels_sizes"], targets.pop("image_sizes"))
    assert_same(nested["target"], targets)


def test_torchvisions_targets_are_padded_alike(tv, torch):
    from torchvision import tv_tensors

    def theirs(sample):
        size, boxes = sample["image"].shape[:2], np.asarray(sample["boxes"])
        return sample | {
            "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=size),
            "masks": tv_tensors.Mask(np.asarray(sample["masks"])),
            "labels": torch.as_tensor(sample["labels"]),
        }

    pad = al.PadCollate(multiple_of=16)
    assert_same(pad(map(theirs, SAMPLES)), pad(SAMPLES))


def test_clips_are_padded_in_time_and_size():
    shapes = [(2, 6, 9, 3), (4, 8, 5, 3)]
    clips = [al.Video(np.ones(shape, np.uint8), np.arange(shape[0]) + 1.0) for shape in shapes]
    batch = al.PadCollate()([{"clip": clip} for clip in clips])
    assert_same(batch["clip"].frames, padded(clips, (4, 8, 9, 3)))
    assert batch["clip"].timestamps.tolist() == [[1, 2, 0, 0], [1, 2, 3, 4]]
    assert batch["clip_lengths"].tolist() == [2, 4]
    dataset = al.as_dataset([{"video": clip} for clip in clips]).transform(al.ToTensor())
    [floats] = dataset.batch(2, collate_fn=al.PadCollate())
    np.testing.assert_allclose(floats["video"] * 255, np.moveaxis(batch["clip"].frames, 4, 2), 1e-6)
    assert floats["video_sizes"].tolist() == batch["clip_sizes"].tolist() == [[6, 9], [8, 5]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"boxes": al.Boxes([[1, 1, 2, 2]], "xywh")}, "'xyxy'.* in sample 0, but .*'xywh'"),
        ({"boxes": np.ones((1, 4), np.float32)}, "Boxes.* in sample 0, but .*ndarray"),
        ({"image": np.ones((9, 9, 1), np.uint8)}, "would change its colours"),
    ],
)
def test_what_one_array_would_confuse_is_an_error(changes, message):
    with pytest.raises(ValueError, match=message):
        al.PadCollate()([SAMPLES[0], SAMPLES[0] | changes])


@pytest.mark.parametrize("as_pairs", [False, True])
@pytest.mark.parametrize(
    "tail",
    [
        [al.ToTensor(), al.Normalize([0.4], [0.2])],
        [al.ToTensor(dtype="float16", channels_last=True)],
        [al.ToTensor(), al.Expression("x * x")],
        [al.Multiply(2)],
    ],
)
def test_a_loader_scales_while_padding_and_gives_the_plain_result(tail, as_pairs):
    def sample(number):
        pixels, boxes = picture(200 + 9 * number, 260 - 20 * number), al.Boxes([[1, 2, 3, 4]])
        image = al.EncodedImage(encode(pixels, "PNG" if number % 3 else "JPEG"))
        return (image, {"boxes": boxes}) if as_pairs else {"image": image, "boxes": boxes}

    steps = al.Compose([al.Resize(150), al.RandomHorizontalFlip(), *tail])
    dataset = al.as_dataset(list(map(sample, range(9)))).transform(steps)
    pad = al.PadCollate({"image": -1}, 32)
    plainly = list(dataset.batch(3, collate_fn=lambda samples: pad(samples)))
    for found, expected in zip(dataset.batch(3, collate_fn=pad), plainly, strict=True):
        assert_same(found, expected)


def test_a_mask_named_labels_is_padded_with_its_fill():
    samples = [{"image": each["image"], "labels": each["classes"]} for each in SAMPLES]
    masks = [each["labels"] for each in samples]
    assert_same(al.PadCollate()(samples)["labels"], padded(masks, (25, 33), 255))
    assert_same(al.PadCollate({"labels": 9})(samples)["labels"], padded(masks, (25, 33), 9))


def test_labels_made_of_an_empty_list_take_the_dtype_of_the_rest():
    batch = al.PadCollate()([SAMPLES[1] | {"labels": np.array([])}, SAMPLES[0]])
    assert_same(batch["labels"], np.array([[-100, -100], [0, 1]]))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("nothing", [None, []])
def test_boxes_that_only_some_samples_wrap_are_refused_in_any_order(nothing, order):
    samples = [{"boxes": boxes} for boxes in (nothing, SAMPLES[0]["boxes"])[::order]]
    with pytest.raises(ValueError, match='field "boxes" is'):
        al.PadCollate()(samples)
