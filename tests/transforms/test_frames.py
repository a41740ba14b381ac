"""A decoded clip through the image steps, against torchvision and against its frames alone."""

import pickle

import numpy as np
import pytest

import aioloader as al

MEAN, STD = al.IMAGENET_MEAN, al.IMAGENET_STD


def clip(length=4, seed=0, size=(20, 28)):
    frames = np.random.default_rng(seed).integers(0, 256, (length, *size, 3), np.uint8)
    return al.Video(frames, np.arange(length) / 25)


def normalised(frames):
    return ((np.asarray(frames) / 255 - MEAN) / STD).transpose(0, 3, 1, 2)


def clips(count, length=4):
    return al.as_dataset([{"video": clip(length, n), "label": n} for n in range(count)])


IMAGE_STEPS = [
    al.Resize(11),
    al.CenterCrop(9),
    al.RandomCrop(9, padding=2),
    al.RandomResizedCrop(12),
    al.RandomHorizontalFlip(),
    al.RandomVerticalFlip(),
    al.RandomRotation(40, expand=True),
    al.Pad(3),
    al.ColorJitter(0.4, 0.4, 0.4, 0.1),
    al.Grayscale(),
    al.GaussianBlur(3),
    al.RandomErasing(1, value="random"),
    al.RandAugment(3),
    al.RandomApply([al.RandomCrop(9), al.ColorJitter(0.5)]),
    al.RandomChoice([al.RandomCrop(9), al.ColorJitter(0.5)]),
]


@pytest.mark.parametrize("step", IMAGE_STEPS, ids=lambda step: type(step).__name__)
@pytest.mark.parametrize("name", ["video", "mp4"])
def test_every_frame_gets_the_draws_that_one_image_would(step, name):
    video = clip()
    for seed in range(4):
        rng = np.random.default_rng(seed)
        result = step({name: video, "label": 1}, rng)[name]
        for frame, changed in zip(video.frames, np.asarray(result), strict=True):
            alone = np.random.default_rng(seed)
            np.testing.assert_array_equal(changed, step(frame, alone))
        assert rng.random() == alone.random()
        np.testing.assert_array_equal(result.timestamps, video.timestamps)
    np.testing.assert_array_equal(video.frames, clip().frames)


def test_a_plain_array_is_a_clip_only_under_the_name_video():
    frames, flip = clip().frames, al.RandomHorizontalFlip(1)
    np.testing.assert_array_equal(flip({"video": frames})["video"], frames[:, :, ::-1])
    assert al.ToTensor()({"video": frames})["video"].shape == (4, 3, 20, 28)
    for step in (flip, al.ToTensor()):
        with pytest.raises(ValueError, match="needs an image of shape"):
            step({"image": frames})


def test_a_field_named_video_that_holds_a_name_is_not_the_picture():
    frame = clip().frames[0]
    flipped = al.RandomHorizontalFlip(1)({"video": "a.mp4", "frame": frame})
    np.testing.assert_array_equal(flipped["frame"], frame[:, ::-1])


def test_an_empty_clip_is_an_error():
    for step in (al.Resize(4), al.ToTensor(), al.Compose([al.ToTensor()])):
        with pytest.raises(ValueError, match="T above 0"):
            step({"video": clip(0)})


@pytest.mark.parametrize("length", [1, 3, 4, 5])
@pytest.mark.parametrize("way", ["fused", "unfused", "by hand", "pickled between", "erased"])
def test_normalize_goes_by_channel_even_for_three_frames(length, way):
    video, steps = clip(length), [al.ToTensor(), al.Normalize(MEAN, STD)]
    if way == "pickled between":
        steps.insert(1, lambda sample: pickle.loads(pickle.dumps(sample)))
    if way == "erased":
        steps.insert(1, al.RandomErasing(0))
    sample = {"mp4": video, "label": 0}
    for step in steps if way == "by hand" else [al.Compose(steps, fuse=way != "unfused")]:
        sample = step(sample)
    assert isinstance(sample["mp4"], np.ndarray)
    assert sample["mp4"].dtype == np.float32
    np.testing.assert_allclose(sample["mp4"], normalised(video), atol=1e-5)


@pytest.mark.parametrize("length", [3, 5])
def test_a_clip_turned_to_cthw_is_normalised_along_its_first_axis(length):
    video = clip(length)
    turn = al.Compose([al.ToTensor(), lambda x: x.transpose(1, 0, 2, 3), al.Normalize(MEAN, STD)])
    np.testing.assert_allclose(turn(video), normalised(video).swapaxes(0, 1), atol=1e-5)


def test_normalize_of_a_plain_tchw_array_names_the_axis():
    with pytest.raises(ValueError, match="pass axis=1"):
        al.Normalize(MEAN, STD)(np.zeros((8, 3, 6, 6), np.float32))


def test_arithmetic_before_to_tensor_keeps_the_timestamps():
    video = clip()
    result = al.Compose([al.Divide(255), al.Normalize(MEAN, STD, axis=2)])(video)
    np.testing.assert_allclose(result, normalised(video).transpose(0, 2, 3, 1), atol=1e-5)
    np.testing.assert_array_equal(result.timestamps, video.timestamps)


@pytest.mark.parametrize("size", [(20, 28), (90, 80)])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("fuse", [False, True])
async def test_a_batch_after_to_tensor_is_a_plain_btchw_array(size, dtype, channels_last, fuse):
    videos = [clip(3, n, size) for n in range(4)]
    steps = al.Compose([al.ToTensor(dtype, channels_last), al.Normalize(MEAN, STD)], fuse)
    dataset = al.as_dataset([{"video": video} for video in videos]).transform(steps)
    (batch,) = [batch["video"] async for batch in al.DataLoader(dataset, batch_size=4)]
    assert (type(batch), batch.dtype) == (np.ndarray, dtype)
    assert (np.moveaxis(batch, 2, 4) if channels_last else batch).flags.c_contiguous
    tolerance = 1e-5 if dtype == "float32" else 6e-3
    np.testing.assert_allclose(batch, list(map(normalised, videos)), atol=tolerance)


@pytest.mark.parametrize("output", ["numpy", "torch", "jax"])
async def test_a_batch_of_clips_keeps_their_timestamps(output):
    pytest.importorskip(output)
    (batch,) = [batch async for batch in al.DataLoader(clips(2), batch_size=2, output=output)]
    video = batch["video"]
    assert output in type(video.frames).__module__
    np.testing.assert_array_equal(np.asarray(video), [clip(4, n).frames for n in range(2)])
    np.testing.assert_allclose(video.timestamps, [[0, 0.04, 0.08, 0.12]] * 2, rtol=1e-6)


async def test_fit_counts_channels_and_not_frames():
    step = await al.Normalize.fit(clips(3, length=3).transform(al.ToTensor()))
    pixels = np.stack([clip(3, n).frames for n in range(3)]).reshape(-1, 3) / 255
    np.testing.assert_allclose(step.mean, pixels.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(step.std, pixels.std(axis=0), atol=1e-6)


@pytest.mark.parametrize("in_folder", [False, True])
@pytest.mark.parametrize("cached_steps", [0, 1])
async def test_a_cached_clip_is_still_a_clip(tmp_path, in_folder, cached_steps):
    steps = [al.ToTensor(), al.Normalize(MEAN, STD)]
    dataset = clips(2, length=3).transform(al.Compose(steps[:cached_steps]))
    dataset = dataset.cache(2**24, **{"folder": tmp_path, "key": "clips"} if in_folder else {})
    loader = al.DataLoader(dataset.transform(al.Compose(steps[cached_steps:])), batch_size=2)
    for _ in range(2):
        (batch,) = [batch["video"] async for batch in loader]
        np.testing.assert_allclose(batch, [normalised(clip(3, n)) for n in range(2)], atol=1e-5)


def test_a_function_that_writes_to_a_clip_leaves_the_datasets_own_alone():
    def blacken(sample):
        np.asarray(sample["video"])[...] = 0
        return sample

    video = clip()
    assert not np.asarray(al.Compose([blacken])({"video": video})["video"]).any()
    np.testing.assert_array_equal(video.frames, clip().frames)


@pytest.mark.parametrize("input", ["torch", "torchvision"])
def test_torchvision_takes_a_clip_and_gives_one_back(torch, input):
    v2, video = pytest.importorskip("torchvision.transforms.v2"), clip(3)
    flipped = al.Apply(v2.RandomHorizontalFlip(1), input=input)({"mp4": video})["mp4"]
    np.testing.assert_array_equal(flipped, video.frames[:, :, ::-1])
    np.testing.assert_array_equal(flipped.timestamps, video.timestamps)
    floats = al.Apply(v2.ToDtype(torch.float32, scale=True), input=input)
    result = al.Compose([floats, al.Normalize(MEAN, STD)])({"mp4": video})["mp4"]
    np.testing.assert_allclose(result, normalised(video), atol=1e-5)


def test_a_function_in_apply_gets_the_whole_clip():
    video = clip()
    inverted = al.Apply(np.invert)(video)
    np.testing.assert_array_equal(inverted, 255 - video.frames)
    np.testing.assert_array_equal(inverted.timestamps, video.timestamps)
    with pytest.raises(TypeError, match="can't hold a clip"):
        al.Apply(lambda image: image, input="pil")(video)


def test_a_users_step_may_keep_attributes_of_ordinary_names():
    class Tag(al.Transform):
        def __init__(self):
            self._path, self._owners = "a", "b"

        def apply(self, value):
            return value + self._path + self._owners

    assert Tag()("x") == "xab"
