"""What decoding is expected to need, from headers alone."""

import io

import numpy as np
import pytest
import soundfile

import aioloader as al
from aioloader.transforms.chain import Chain
from tests.support import encode, picture


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_an_image_is_expected_to_need_a_few_times_its_pixels(format):
    sample = {"image": al.EncodedImage(encode(picture(300, 200), format)), "label": 1}
    assert 1 <= Chain([]).decode_nbytes(sample) / (300 * 200 * 3) <= 5


def test_a_long_clip_is_expected_to_need_only_what_is_kept():
    soundfile.write(file := io.BytesIO(), np.zeros(4_000_000, "i2"), 8000, format="FLAC")
    sample = {"audio": al.EncodedAudio(file.getvalue())}
    assert 1 <= Chain([]).decode_nbytes(sample) / (4 * 4_000_000) <= 3
    assert 1 <= Chain([al.PadOrTrim(10)]).decode_nbytes(sample) / (4 * 80_000) <= 3


def test_a_file_that_is_no_image_is_left_for_the_decoder_to_report():
    assert Chain([]).decode_nbytes(al.EncodedImage(b"\x89PNG")) == 0
