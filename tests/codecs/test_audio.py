import io

import numpy as np
import psutil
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


def test_every_real_file_equals_soundfiles_own_reading(data):
    for path in (data / "audio").glob("*/*"):
        (expected, rate), found = (
            soundfile.read(path, dtype="float32", always_2d=True),
            decode(path.read_bytes()),
        )
        np.testing.assert_allclose(
            found.samples, expected.T, atol=1e-6 * (path.suffix == ".mp3"), rtol=0, strict=True
        )
        assert found.sample_rate == rate


def test_a_wav_with_any_damaged_header_byte_is_read_as_libsndfile_reads_it_or_refused():
    file = stereo("WAV")[1]
    decode(file)
    descriptors = psutil.Process().num_fds()
    for place in range(44):
        for flip in (1, 128):
            damaged = file[:place] + bytes([file[place] ^ flip]) + file[place + 1 :]
            try:
                found = decode(damaged)
            except al.FormatError:
                continue
            expected, rate = soundfile.read(io.BytesIO(damaged), dtype="float32", always_2d=True)
            assert (found.sample_rate, np.array_equal(found.samples, expected.T)) == (rate, True)
    assert psutil.Process().num_fds() <= descriptors
