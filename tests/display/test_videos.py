"""`show` on clips, whose frames are each one flat grey."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

import aioloader as al


def clip(first, length=7, size=(12, 16)):
    levels = first + 10 * np.arange(length, dtype=np.uint8)
    return al.Video(np.tile(levels[:, None, None, None], (*size, 3)), np.arange(length) / 25)


def drawn(figure):
    files = re.findall(r"image/png;base64,([^\"]+)", figure._repr_html_())
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(file)))) for file in files]


def greys(figure):
    return [int(picture[0, 0, 0]) for picture in drawn(figure)]


@pytest.mark.parametrize("steps", [[], [al.ToTensor()]])
def test_a_clip_is_drawn_from_its_first_frame_to_its_last(steps):
    dataset = al.as_dataset([{"mp4": clip(0), "label": 0}, {"mp4": clip(100), "label": 1}])
    dataset = dataset.transform(al.Compose(steps))
    expected = [0, 20, 40, 60, 100, 120, 140, 160]
    assert greys(al.show(dataset)) == expected
    assert greys(al.show(dataset.batch(2).peek())) == expected
    assert greys(al.show(dataset[1])) == greys(al.show(dataset[1]["mp4"])) == expected[4:]


def test_the_padding_of_a_batch_of_clips_is_not_drawn():
    batch = al.PadCollate()([{"video": clip(5, 4, (8, 20))}, {"video": clip(100)}])
    figure = al.show(batch)
    assert greys(figure) == [5, 15, 25, 35, 100, 120, 140, 160]
    assert [picture.shape[:2] for picture in drawn(figure)] == [(8, 20)] * 4 + [(12, 16)] * 4
