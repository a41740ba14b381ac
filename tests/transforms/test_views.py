"""`MultiView`: several views of a sample from one decode."""

import asyncio
import re

import numpy as np
import pytest

import aioloader as al
from aioloader.codecs import native
from tests.support import assert_same, encode, grey_levels, picture, rng

PIXELS = picture(120, 160)
FLOATS = [al.ToTensor(), al.Normalize(al.IMAGENET_MEAN, al.IMAGENET_STD)]
MIRROR = al.RandomHorizontalFlip(1)


def crop(size, *more):
    return al.Compose([al.RandomResizedCrop(size), al.RandomHorizontalFlip(), *more])


def coloured(size, *more):
    jitter = al.RandomApply([al.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8)
    return crop(size, jitter, al.RandomGrayscale(0.2), al.GaussianBlur(5), *more)


def photos(count=6):
    files = [encode(picture(90 + 9 * n, 130, n)) for n in range(count)]
    return [{"image": al.EncodedImage(data), "label": n} for n, data in enumerate(files)]


def test_each_view_is_stacked_by_itself_straight_from_the_decode():
    steps = al.Compose([al.MultiView([crop(32), coloured(32), crop((16, 24))]), *FLOATS])
    dataset = al.as_dataset(photos()).transform(steps)
    [batch] = loader = dataset.batch(6)
    assert type(batch["image"]) is tuple
    assert [view.shape[1:] for view in batch["image"]] == [(3, 32, 32), (3, 32, 32), (3, 16, 24)]
    assert batch["label"].tolist() == list(range(6))
    assert not (native.extension and loader.stats().fallbacks)
    for row in range(6):
        for view, alone in zip(batch["image"], dataset[row]["image"], strict=True):
            np.testing.assert_allclose(view[row], alone, atol=1e-5)


FILES = {
    "plain": al.EncodedImage(encode(PIXELS)),
    "large": al.EncodedImage(encode(picture(700, 900))),
    "progressive": al.EncodedImage(encode(PIXELS, progressive=True)),
    "grey": al.EncodedImage(encode(PIXELS[..., 0])),
    "as grey": al.EncodedImage(encode(PIXELS), "L"),
    "with alpha": al.EncodedImage(encode(PIXELS), "RGBA"),
    "PNG": al.EncodedImage(encode(PIXELS, "PNG")),
    "pixels": PIXELS,
    **{f"turned {n}": al.EncodedImage(encode(PIXELS, orientation=n)) for n in (3, 5, 6, 8)},
}
RECIPES = {
    "tail after": [al.MultiView([crop(48), coloured(20)]), al.ToTensor()],
    "tail within": [al.MultiView([crop(48, al.ToTensor("float16")), coloured(20, al.ToTensor())])],
    "steps between": [al.MultiView([crop(48)] * 2), al.RandomApply([crop(30)]), al.Resize((9, 9))],
    "steps before": [al.Resize(100), al.MultiView([crop(48), crop(20)]), al.ToTensor()],
    "unlike": [al.MultiView([al.Compose([]), al.Pad(2), al.Resize(9, "nearest"), crop(9)])],
    "validation": [al.MultiView([al.Compose([al.Resize(40), al.CenterCrop(30)]), crop(60)])],
}


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("file", FILES)
def test_fused_views_are_those_of_the_steps_one_by_one(file, recipe):
    dataset = al.as_dataset([{"image": FILES[file]}] * 3)
    [fused], [plain] = (
        dataset.transform(al.Compose(RECIPES[recipe], fuse)).batch(3) for fuse in (True, False)
    )
    for found, expected in zip(fused["image"], plain["image"], strict=True):
        assert found.dtype == expected.dtype
        assert grey_levels(found, expected) * (1 if found.dtype == np.uint8 else 255) <= 1.5


def test_draws_differ_between_views_and_repeat_with_the_seed():
    dataset = al.as_dataset(photos()).transform(al.MultiView([crop(16)] * 2))
    [first], [again], [other] = (
        dataset.batch(6, seed=seed, num_workers=workers)
        for seed, workers in [(0, 1), (0, 3), (1, 1)]
    )
    assert_same(first, again)
    views = [*first["image"], *other["image"]]
    assert len({image.tobytes() for view in views for image in view}) == 24


@pytest.mark.parametrize(
    ("wrap", "field"),
    [
        (lambda image: image, None),
        (lambda image: (image, 7), 0),
        (lambda image: {"jpg": image, "label": 7}, "jpg"),
    ],
)
def test_later_steps_act_on_every_view(wrap, field):
    views = al.MultiView([al.CenterCrop((120, 160)), MIRROR])
    steps = al.Compose([views, al.RandomVerticalFlip(1), al.ToTensor(), al.Multiply(255)])
    expected = PIXELS[::-1].transpose(2, 0, 1)
    [batch] = al.as_dataset([wrap(PIXELS)]).transform(steps).batch(1)
    for result in (batch, steps(wrap(PIXELS))):
        found = np.squeeze(result if field is None else result[field])
        np.testing.assert_allclose(found, [expected, expected[..., ::-1]], atol=1e-3)


@pytest.mark.parametrize("later", [FLOATS[1], al.Multiply(2), al.Rename({"image": "views"})])
def test_later_steps_are_not_lost_after_views_that_end_in_floats(later):
    views = al.MultiView([crop(16, al.ToTensor()), coloured(8, al.ToTensor())])
    dataset = al.as_dataset(photos()).transform(views)
    (plain,) = al.DataLoader(dataset, 6, seed=0)
    loader = al.DataLoader(dataset.transform(later), 6, seed=0)
    (batch,) = loader
    name = "views" if isinstance(later, al.Rename) else "image"
    for got, view in zip(batch[name], plain["image"], strict=True):
        expected = [later({"image": row})[name] for row in view]
        np.testing.assert_allclose(got, expected, atol=1e-5)
    assert "decoding into the batch" not in loader.stats().fallbacks


def test_later_steps_draw_for_each_view_and_change_other_fields_once():
    later = [al.RandomApply(MIRROR), al.Add(1).on("weight"), al.OneHot(3).on("label")]
    steps = al.Compose([al.MultiView([al.Compose([])] * 2), *later])
    results = [steps({"image": PIXELS, "weight": 1, "label": 2}, rng(seed)) for seed in range(20)]
    assert len({tuple((view == PIXELS).all() for view in r["image"]) for r in results}) == 4
    assert (results[0]["weight"], results[0]["label"].tolist()) == (2, [0, 0, 1])


def test_a_batch_transform_acts_on_every_view_and_mixing_is_refused():
    dataset = al.as_dataset(photos(2)).transform(al.MultiView([crop(8), crop(9)]))
    [plain], [halved] = dataset.batch(2), dataset.batch(2, batch_transform=al.Divide(2))
    assert_same(halved["image"], tuple(view / np.float32(2) for view in plain["image"]))
    for mixing in (al.MixUp(1, 2), al.RandomChoice([al.CutMix(1, 2)])):
        with pytest.raises(al.SampleError, match="several views"):
            list(dataset.batch(2, batch_transform=mixing))


def test_views_from_an_earlier_chain_are_all_changed():
    views = al.Stream([PIXELS]).transform(al.MultiView([al.CenterCrop(120), al.CenterCrop(40)]))
    [batch] = views.filter(len).transform(MIRROR).batch(1)
    assert_same(batch, (PIXELS[None, :, 139:19:-1], PIXELS[None, 40:80, 99:59:-1]))


def test_views_of_text_are_all_tokenized():
    tokenize = al.Tokenize(lambda texts: [[ord(text[0])] for text in texts], batched=True)
    steps = al.Compose([al.MultiView([al.Lowercase(), al.Compose([])]), tokenize])
    [batch] = al.as_dataset([{"text": "A"}, {"text": "B"}]).transform(steps).batch(2)
    assert np.array(batch["input_ids"]).tolist() == [[[97], [98]], [[65], [66]]]


def test_fitting_counts_the_pixels_of_all_views():
    dataset = al.as_dataset([{"image": PIXELS}]).transform(
        al.MultiView([MIRROR, al.CenterCrop(40)])
    )
    pixels = np.concatenate([PIXELS.reshape(-1, 3), PIXELS[40:80, 60:100].reshape(-1, 3)])
    assert asyncio.run(al.Normalize.fit(dataset)).mean == pytest.approx(pixels.mean(axis=0))


def test_on_names_the_field_and_its_mask():
    sample = {"left": PIXELS, "right": PIXELS, "truth": PIXELS[..., 0]}
    views = al.MultiView([MIRROR, al.CenterCrop(120)]).on("right", mask="truth")
    result = al.from_json(al.to_json(views))(sample)
    assert result["left"] is PIXELS
    assert_same(tuple(result["right"]), (PIXELS[:, ::-1], PIXELS[:, 20:140]))
    assert_same(tuple(result["truth"]), (PIXELS[:, ::-1, 0], PIXELS[:, 20:140, 0]))


def inverted(sample):
    return {**sample, "image": 255 - sample["image"], "mean": sample["image"].mean()}


def test_a_function_may_add_fields_but_not_change_a_shared_one():
    sample = {"image": PIXELS, "weights": np.array([np.nan, 1]), "names": ["a"]}
    result = al.MultiView([inverted, al.Compose([inverted, inverted])])(sample)
    assert_same(tuple(result["image"]), (255 - PIXELS, PIXELS))
    assert result["mean"] == pytest.approx((PIXELS.mean(), 255 - PIXELS.mean()))
    assert result["weights"] is sample["weights"]
    with pytest.raises(ValueError, match="'names' in one view"):
        al.MultiView([MIRROR, lambda given: {**given, "names": ["b"]}])(sample)
    with pytest.raises(ValueError, match="same fields"):
        al.MultiView([MIRROR, inverted])(sample)


def test_processes_streams_caches_and_saved_steps_give_the_same_views():
    views = al.MultiView([al.Compose([al.CenterCrop(40), MIRROR]), al.CenterCrop(20)])
    source = al.as_dataset(photos(4))
    steps = al.Compose([views, *FLOATS])
    [expected] = source.transform(steps).batch(4)
    for loader in (
        source.transform(al.Compose([views, *FLOATS], fuse=False)).batch(4, executor="process"),
        source.transform(al.from_json(al.to_json(steps))).batch(4, memory_limit="10KiB"),
        source.stream()
        .transform(views)
        .shuffle(1)
        .map(dict)
        .transform(al.Compose(FLOATS))
        .batch(4),
        source.transform(views).cache("1MiB").transform(al.Compose(FLOATS)).batch(4),
        source.transform(steps).batch(4, collate_fn=al.default_collate),
    ):
        [batch] = loader
        for found, wanted in zip(batch["image"], expected["image"], strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_a_damaged_photo_fails_alone():
    samples = photos(4)
    samples[1]["image"] = al.EncodedImage(samples[1]["image"].data[:900])
    steps = al.Compose([al.MultiView([crop(16), coloured(8)]), *FLOATS])
    [batch] = al.as_dataset(samples).transform(steps).batch(4, on_error="skip")
    [whole] = al.as_dataset(photos(4)).transform(steps).batch(4)
    assert_same(batch["image"], tuple(view[[0, 2, 3]] for view in whole["image"]))


def test_torch_gets_a_tuple_of_tensors(torch):
    steps = al.Compose([al.MultiView([crop(16), crop(8)]), al.ToTensor(channels_last=True)])
    [batch] = al.as_dataset(photos(2)).transform(steps).batch(2, output="torch")
    assert type(batch["image"]) is tuple
    assert [view.stride() for view in batch["image"]] == [(768, 1, 48, 3), (192, 1, 24, 3)]


def with_objects(image):
    boxes = al.Boxes([[0, 0, 10, 20], [70, 50, 90, 70]])
    return {"image": image, "boxes": boxes, "labels": np.array([4, 5]), "mask": PIXELS[..., 0]}


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("within", [True, False])
def test_each_view_has_its_own_targets(fuse, within):
    drop = al.DropEmptyBoxes()
    views = [al.Compose([step, *[drop] * within]) for step in (MIRROR, al.CenterCrop(40))]
    steps = al.Compose([al.MultiView(views), *[drop] * (not within), al.ToTensor()], fuse)
    dataset = al.as_dataset([with_objects(FILES["plain"])] * 2).transform(steps)
    [batch] = dataset.batch(2, collate_fn=al.PadCollate())
    expected = [[[150, 0, 160, 20], [70, 50, 90, 70]], [[10, 10, 30, 30]]]
    assert [view[1].tolist() for view in batch["boxes"]] == expected
    assert [view[1].tolist() for view in batch["labels"]] == [[4, 5], [5]]
    assert np.array(batch["boxes_lengths"]).tolist() == [[2, 2], [1, 1]]
    assert [view[1].tolist() for view in batch["image_sizes"]] == [[120, 160], [40, 40]]
    masks = PIXELS[:, ::-1, 0], PIXELS[40:80, 60:100, 0]
    assert_same(tuple(view[1] for view in batch["mask"]), masks)


def test_plain_boxes_are_an_error_in_a_view_too():
    with pytest.raises(TypeError, match=r"al\.Boxes"):
        al.MultiView([MIRROR])({"image": FILES["plain"], "boxes": np.zeros((1, 4))})


def test_show_draws_every_view_with_its_own_boxes():
    views, sample = [MIRROR, al.CenterCrop(40)], with_objects(PIXELS)
    dataset = al.as_dataset([sample])

    def drawn(step):
        [batch] = dataset.transform(step).batch(1, collate_fn=al.PadCollate())
        return re.findall(r'src="([^"]+)"', al.show(batch)._repr_html_())

    assert drawn(al.MultiView(views)) == [*drawn(views[0]), *drawn(views[1])]
    assert len(drawn(views[0])) == 1


def test_each_view_of_a_clip_has_one_draw_for_all_frames():
    clip = al.Video(np.stack([PIXELS] * 6), np.arange(6.0))
    view = al.Compose([al.RandomClip(3), coloured(16)])
    steps = al.Compose([al.MultiView([view, view]), *FLOATS])
    [batch] = al.as_dataset([{"video": clip}] * 2).transform(steps).batch(2)
    first, second = batch["video"]
    assert first.shape == second.shape == (2, 3, 3, 16, 16)
    assert (first == first[:, :1]).all()
    assert (first != second).any()


def test_only_the_views_frames_of_a_video_are_decoded(tmp_path, monkeypatch):
    av = pytest.importorskip("av")
    with av.open(tmp_path / "clip.mp4", "w") as file:
        stream = file.add_stream("mpeg4", 10, width=160, height=120)
        for number in range(20):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture(120, 160, number))))
        file.mux(stream.encode())
    dataset = al.as_dataset([{"video": al.EncodedVideo((tmp_path / "clip.mp4").read_bytes())}] * 2)
    views = [al.Compose([al.RandomClip(frames, 2), crop(24)]) for frames in (4, 2)]
    steps = [al.MultiView(views), al.ToTensor()]
    [plain] = dataset.transform(al.Compose(steps, fuse=False)).batch(2)
    monkeypatch.delattr(al.EncodedVideo, "decode")
    [fused] = dataset.transform(al.Compose(steps)).batch(2)
    for found, expected in zip(fused["video"], plain["video"], strict=True):
        assert grey_levels(found, expected) * 255 <= 1.5
