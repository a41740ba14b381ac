"""RandomClip and UniformClip, alone and fused with decoding."""

import numpy as np
import pytest

import aioloader as al
from aioloader.codecs import native
from aioloader.codecs.video import frames as decoding
from tests.support import encode, picture, rng
from tests.videos import numbered_video, numbers_in

NORMALIZE = al.Normalize(al.IMAGENET_MEAN, al.IMAGENET_STD)
RECIPE = [al.RandomResizedCrop(24), al.RandomHorizontalFlip(), al.ToTensor(), NORMALIZE]


def counting(length, fps=30):
    """With times in whole milliseconds, as Matroska keeps them."""
    times = np.round(2 + np.arange(length) / fps, 3)
    return al.Video(np.arange(length, dtype=np.uint8).reshape(-1, 1, 1, 1), times)


def chosen(step, video, seed=0):
    clip = step(video, rng(seed))
    numbers = clip.frames.ravel().tolist()
    assert clip.timestamps.tolist() == video.timestamps[numbers].tolist()
    return numbers


@pytest.mark.parametrize("step", [al.RandomClip(4, stride=2), al.RandomClip(4, fps=15)])
def test_a_random_clip_starts_anywhere_that_leaves_room(step):
    clips = {tuple(chosen(step, counting(10), seed)) for seed in range(60)}
    assert clips == {tuple(range(start, start + 8, 2)) for start in range(4)}


@pytest.mark.parametrize(
    ("step", "length", "expected"),
    [
        (al.UniformClip(4), 10, [0, 3, 6, 9]),
        (al.UniformClip(3, fps=15), 11, [3, 5, 7]),
        (al.UniformClip(4, fps=60), 2, [0, 0, 1, 1]),
        (al.UniformClip(5), 3, [0, 1, 2, 2, 2]),
        (al.UniformClip(4, fps=10), 5, [0, 3, 4, 4]),
        (al.RandomClip(4, stride=2), 4, [0, 2, 3, 3]),
        (al.RandomClip(3, stride=10**30), 4, [0, 3, 3]),
        (al.RandomClip(4, fps=15), 4, [0, 2, 3, 3]),
        (al.RandomClip(2), 1, [0, 0]),
    ],
)
def test_frames_are_spread_and_a_short_video_repeats_its_last(step, length, expected):
    assert chosen(step, counting(length)) == expected


def test_bad_arguments_and_values_are_named():
    for options in ({"frames": 0}, {"stride": 0}, {"fps": 0}, {"fps": np.inf}):
        with pytest.raises(ValueError, match=next(iter(options))):
            al.RandomClip(**{"frames": 2, **options})
    with pytest.raises(ValueError, match="only one of them"):
        al.RandomClip(2, 2, fps=5)
    with pytest.raises(TypeError, match="not str"):
        al.RandomClip(2)({"video": "a.mp4"})
    with pytest.raises(ValueError, match="a timestamp for each"):
        al.UniformClip(2)(al.Video(counting(3).frames, np.zeros(2)))


@pytest.mark.parametrize("extension", [True, False])
@pytest.mark.parametrize(
    "steps",
    [
        [],
        RECIPE,
        RECIPE[:2],
        [al.ToTensor(channels_last=True)],
        [al.Resize(30, "bicubic"), al.CenterCrop(20), al.RandomVerticalFlip(), al.ToTensor()],
        [al.RandomHorizontalFlip(), al.Resize((20, 30), "nearest"), al.RandomHorizontalFlip()],
        [al.RandomCrop(40, padding=4), al.RandomRotation(20), al.ColorJitter(0.4), al.ToTensor()],
        [al.Resize(16), al.UniformClip(2), al.Pad(2)],
    ],
    ids=lambda steps: "-".join(type(step).__name__ for step in steps),
)
def test_fused_clips_equal_the_steps_one_by_one(steps, extension, monkeypatch):
    if not extension:
        monkeypatch.setattr(native, "extension", None)
    steps = [al.RandomClip(4, stride=3), *steps]
    sample = {
        "video": al.EncodedVideo(numbered_video(30, noise=32)),
        "boxes": al.Boxes([[10, 5, 60, 40]]),
        "label": 1,
    }
    for seed in range(4):
        fused, plain = (al.Compose(steps, fuse)(sample, rng(seed)) for fuse in (True, False))
        assert type(fused["video"]) is type(plain["video"])
        assert fused["video"].dtype == plain["video"].dtype
        np.testing.assert_allclose(fused["video"], plain["video"], rtol=0, atol=1e-5)
        np.testing.assert_allclose(fused["boxes"], plain["boxes"], atol=1e-4)
        if isinstance(plain["video"], al.Video):
            assert np.array_equal(fused["video"].timestamps, plain["video"].timestamps)


def test_steps_for_an_image_beside_the_video_leave_the_clip_alone():
    sample = {
        "video": al.EncodedVideo(numbered_video()),
        "image": al.EncodedImage(encode(picture(40, 50))),
    }
    result = al.Compose([al.UniformClip(2), al.Resize((8, 9)), al.ToTensor()])(sample)
    assert (numbers_in(result["video"]), result["image"].shape) == ([0, 11], (3, 8, 9))


def test_only_the_chosen_frames_are_converted(monkeypatch):
    converted, convert = [], decoding.upright_pixels
    monkeypatch.setattr(decoding, "upright_pixels", lambda *a: converted.append(1) or convert(*a))
    for step in (al.UniformClip(3), al.Compose([al.Select("video"), al.UniformClip(3), *RECIPE])):
        step({"video": al.EncodedVideo(numbered_video(30))})
    assert len(converted) == 6


def test_a_loader_gives_the_same_batches_fused_or_not_and_skips_a_damaged_video():
    files = [numbered_video(30, ending, noise=32) for ending in ("mp4", "mkv")] * 2
    samples = [{"video": al.EncodedVideo(data)} for data in (*files, files[1][:9000], files[0])]

    def batches(fuse, **options):
        steps = al.from_json(al.to_json(al.Compose([al.RandomClip(3, fps=10), *RECIPE], fuse)))
        loader = al.as_dataset(samples).transform(steps).batch(2, on_error="skip", **options)
        clips = [batch["video"] for batch in loader]
        assert [failure.index for failure in loader.failures] == [4]
        assert {type(batch) for batch in clips} == {np.ndarray}
        return np.concatenate(clips)

    expected = batches(False)
    assert expected.shape == (5, 3, 3, 24, 24)
    for options in ({}, {"memory_limit": "200KB"}, {"executor": "process", "num_workers": 1}):
        np.testing.assert_allclose(batches(True, **options), expected, rtol=0, atol=1e-5)


def annotated(frames=12):
    numbers = np.arange(frames, dtype=np.uint8)
    mask = numbers[:, None, None] * np.ones((16, 80), np.uint8)
    return {
        "mask": mask,
        "masks": list(mask),
        "segments": al.Mask(mask),
        "boxes": al.Boxes(numbers[:, None] * np.ones(4)),
        "tracks": [al.Boxes([[number] * 4]) for number in range(frames)],
    }


@pytest.mark.parametrize("field", annotated())
@pytest.mark.parametrize("way", ["alone", "fused", "decoded"])
def test_entries_for_each_frame_are_chosen_if_named_and_else_refused(field, way):
    def run(step, frames=12):
        video = al.EncodedVideo(numbered_video(12))
        sample = {"video": video.decode() if way == "decoded" else video}
        sample[field] = annotated(frames)[field]
        return (step if way == "alone" else al.Compose([step, al.Pad(0)]))(sample, rng(1))

    step = al.RandomClip(3, stride=2)
    result = run(step.on("video", mask=field))
    assert type(result[field]) is type(annotated()[field])
    assert [np.ravel(entry)[1] for entry in result[field]] == numbers_in(result["video"])
    assert len(run(step, 5)[field]) == 5
    with pytest.raises(ValueError, match=rf"12 frames.*\.on\('video', mask='{field}'\)"):
        run(step)
    with pytest.raises(ValueError, match="must have an entry for each of the video's 12 frames"):
        run(step.on("video", mask=field), 11)


def test_each_view_keeps_the_entries_of_its_own_frames():
    step = al.RandomClip(3).on("video", mask="per_frame")
    sample = {"video": al.EncodedVideo(numbered_video(12)), "per_frame": {"action": np.arange(12)}}
    result = al.MultiView([step, step])(sample, rng(0))
    found = [view["action"].tolist() for view in result["per_frame"]]
    assert found == [numbers_in(view) for view in result["video"]]
