import numpy as np
import pytest

import aioloader as al
from tests.display.test_show import captions, images
from tests.support import picture


def sample(height=60, width=100, count=1):
    masks = np.zeros((count, height, width), np.uint8)
    masks[:, 40:55, 5:15] = 1
    return {
        "image": picture(height, width),
        "boxes": al.Boxes([[30, 20, 70, 50]] * count),
        "labels": np.full(count, 7),
        "keypoints": al.Keypoints([[[85, 10, 2], [85, 40, 0]]] * count),
        "masks": al.Mask(masks),
    }


def changed(shown, **options):
    """Which pixels of the first picture are not the image's own."""
    drawn = images(al.show(shown, size=100, **options))[0]
    return (drawn[..., :3] != picture(60, 100)).any(axis=2)


def test_each_target_is_drawn_where_it_lies():
    found = changed({name: value for name, value in sample().items() if name != "labels"})
    assert found[10, 85]
    found[7:14, 82:89] = False
    expected = np.zeros_like(found)
    expected[20:51, 30:71] = expected[40:55, 5:15] = True
    expected[22:49, 32:69] = False
    np.testing.assert_array_equal(found, expected)
    assert not changed(sample(), targets=False).any()


def test_labels_go_on_their_boxes_and_stay_text():
    short, long = (changed(sample(), classes={7: name}).sum() for name in ("a", "<b>{0}\n\0é"))
    assert short < long
    figure = al.show(sample(count=3) | {"caption": "<i>"}, classes={7: "<b>"})
    assert (captions(figure), len(images(figure))) == (["<i>"], 1)
    assert "<b>" not in figure._repr_html_()


@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_a_padded_and_normalised_batch_looks_like_its_samples(output, request):
    if output == "torch":
        request.getfixturevalue("torch")
    dataset = al.as_dataset([sample(), sample(90, 80, 3), sample(count=0)])
    steps = al.Compose([al.ToTensor(), al.Normalize(al.IMAGENET_MEAN, al.IMAGENET_STD)])
    pairs = dataset.transform(lambda s: (s.pop("image"), s))
    expected = images(al.show(dataset))
    for data in (dataset, pairs):
        [batch] = data.transform(steps).batch(3, collate_fn=al.PadCollate(None, 32), output=output)
        for found, wanted in zip(images(al.show(batch)), expected, strict=True):
            np.testing.assert_array_equal(found, wanted)


def test_boxes_of_any_format_are_drawn_alike():
    image, expected = picture(60, 100), al.Boxes([[30, 20, 70, 50]])
    wanted = changed({"image": image, "boxes": expected})
    assert (
        changed({"image": image, "any": al.Boxes([[50, 35, 40, 30]], "cxcywh")}) == wanted
    ).all()
    plain = {"image": image[None], "boxes": np.array([[[30, 20, 40, 30]]])}
    assert (changed(plain, box_format="xywh") == wanted).all()


def test_a_mask_of_classes_leaves_its_background_and_its_fill():
    classes = np.repeat([0, 1, 2, 255], 15)[:, None].repeat(100, 1)
    found = changed({"image": picture(60, 100), "truth": al.Mask(classes, fill=255)})
    np.testing.assert_array_equal(found, (classes == 1) | (classes == 2))
    plain = {"image": picture(60, 100), "mask": classes}
    assert not changed(plain).any()
    np.testing.assert_array_equal(changed(plain, targets=True), classes > 0)
    batch = al.PadCollate()([plain | {"mask": al.Mask(classes)}])
    np.testing.assert_array_equal(changed(batch), classes > 0)
    beside = al.show(plain, field=["image", "mask"])
    np.testing.assert_array_equal(images(beside)[0], picture(60, 100))


def test_what_does_not_fit_is_left_out():
    odd = [[np.nan, 0, 5, 5], [9, 9, 3, 3], [200, 0, np.inf, 9], [-9, -9, -1, -1]]
    shown = {
        "image": picture(60, 100),
        "boxes": al.Boxes(odd),
        "keypoints": al.Keypoints([[np.nan, 1], [1e30, 1]]),
        "mask": np.ones((9, 9)),
    }
    assert not changed(shown).any()
    assert "is not drawn" in al.show(shown)._repr_html_()
