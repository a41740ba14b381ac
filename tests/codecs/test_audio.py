import io

import numpy as np
import pytest
import soundfile

import aioloader as al


def decode(file):
    return al.as_dataset([al.EncodedAudio(file)])[0]


def stereo(format):
    tones = 0.5 * np.sin(2 * np.pi * np.outer(np.arange(48_000) / 16_000, [440, 1000]))
    file = io.BytesIO()
    soundfile.write(file, tones, 16_000, format=format)
    return tones.T, file.getvalue()


@pytest.mark.parametrize("format", ["WAV", "FLAC", "OGG"])
def test_audio_decodes_to_channels_by_frames_and_stacks(format):
    tones, file = stereo(format)
    [batch] = al.DataLoader([al.EncodedAudio(file)] * 2, 2)
    assert (batch.sample_rate, batch.samples.dtype) == (16_000, np.float32)
    assert abs(batch.samples - [tones, tones]).mean() < (0.02 if format == "OGG" else 1e-4)


@pytest.mark.parametrize("format", ["WAV", "FLAC", "OGG"])
def test_a_file_cut_short_is_an_error(format):
    _, file = stereo(format)
    with pytest.raises(al.FormatError):
        decode(file[: len(file) * 4 // 5])


@pytest.mark.parametrize(("ending", "frames"), [("wav", 202_311), ("mp3", 110_592)])
def test_real_files_have_their_published_shapes(data, ending, frames):
    [path] = (data / "audio").rglob(f"*44100.{ending}")
    assert decode(path.read_bytes()).samples.shape == (2, frames)
