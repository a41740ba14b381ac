"""Images, sound and video as files' bytes, losing nothing."""

import io
import re
from typing import Any

import numpy as np

from aioloader.codecs.audio import EncodedAudio, decode_audio
from aioloader.codecs.image import EncodedImage
from aioloader.codecs.limits import MAX_PIXELS
from aioloader.codecs.video.container import open_file
from aioloader.codecs.video.encoded import EncodedVideo
from aioloader.sample import Audio, Encoded, Stored, is_plain_array

IMAGE_STARTS = re.compile(
    rb"(?P<jpg>\xff\xd8\xff)|(?P<png>\x89PNG)|(?P<gif>GIF8)|(?P<bmp>BM)|(?P<tif>II\*\0|MM\0\*)"
    rb"|(?P<webp>RIFF....WEBP)|(?P<pnm>P[1-6]\s)|(?P<avif>....ftypavi)|(?P<jp2>....jP  )",
    re.DOTALL,
)
AUDIO_STARTS = re.compile(
    rb"(?P<wav>RIFF....WAVE|RF64)|(?P<flac>fLaC)|(?P<ogg>OggS)"
    rb"|(?P<mp3>ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb])",
    re.DOTALL,
)
_VIDEO_STARTS = re.compile(
    rb"(?P<mov>....ftypqt)|(?P<avi>RIFF....AVI )|(?P<webm>\x1aE\xdf\xa3.{,60}webm)|(?P<mkv>\x1aE)",
    re.DOTALL,
)

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_SMALLEST_SIDE = 8
_MOST_WAV_CHANNELS, _MOST_WAV_BYTES = 255, 2**31 - 2**20


def ending_of(encoded: Encoded) -> str:
    """Bytes that are of no known format are still an image, sound or video to their decoder."""
    if isinstance(encoded, EncodedVideo):
        starts, usual = _VIDEO_STARTS, "mp4"
    elif isinstance(encoded, EncodedImage):
        starts, usual = IMAGE_STARTS, "jpg"
    else:
        starts, usual = AUDIO_STARTS, "wav"
    found = starts.match(encoded.data)
    return (found and found.lastgroup) or usual


def in_memory(video: EncodedVideo) -> EncodedVideo:
    """With all of its file's bytes, which one that is read in parts lacks."""
    with open_file(video._source()) as file:
        return EncodedVideo(file.read())


def as_file(value: Any) -> Encoded | None:
    """A file that decodes to just this value, if it is a picture, sound or a stored video."""
    if isinstance(value, Stored):
        encoded = value.encoded
        if isinstance(encoded, EncodedVideo):
            return in_memory(encoded)
        if not (isinstance(encoded, EncodedAudio) and (encoded.sample_rate or encoded.channels)):
            return encoded
        value = decode_audio(encoded)  # its file alone would decode to something else
    if isinstance(value, Audio):
        return _as_wav(value)
    if not (is_plain_array(value) and value.dtype == np.uint8 and value.ndim == 3):
        return None
    height, width, channels = value.shape
    if (
        channels not in _MODES
        or min(height, width) < _SMALLEST_SIDE
        or value.size > MAX_PIXELS // 2
    ):
        return None
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(value[..., 0] if channels == 1 else value).save(file, "PNG", compress_level=1)
    return EncodedImage(file.getvalue(), _MODES[channels])


def _as_wav(clip: Audio) -> EncodedAudio | None:
    import soundfile

    samples = np.asarray(clip.samples)
    usual = samples.dtype == np.float32 and samples.ndim == 2 and type(clip.sample_rate) is int
    if not (usual and 0 < len(samples) <= _MOST_WAV_CHANNELS and samples.nbytes < _MOST_WAV_BYTES):
        return None
    file = io.BytesIO()
    soundfile.write(file, samples.T, clip.sample_rate, "FLOAT", format="WAV")
    # libsndfile's PEAK chunk holds the time of writing, and equal data should give equal shards.
    data = bytearray(file.getvalue())
    if (peak := data.find(b"PEAK", 0, data.find(b"data"))) >= 0:
        data[peak + 12 : peak + 16] = bytes(4)
    return EncodedAudio(bytes(data))
