import numpy as np
import pytest
import soundfile

import aioloader as al
from tests.support import assert_same, rng


def tones(pitches, rate, seconds=1.0):
    times = np.arange(round(rate * seconds)) / rate
    return al.Audio(np.sin(2 * np.pi * np.outer(pitches, times)).astype("f4"), rate)


def assert_close_inside(found, expected, tolerance):
    """A resampler rings where a tone starts and stops."""
    assert (found.samples.shape, found.sample_rate) == (
        expected.samples.shape,
        expected.sample_rate,
    )
    assert abs(found.samples - expected.samples)[:, 300:-300].max() < tolerance


def test_resampling_keeps_channels_apart_and_drops_what_would_alias():
    stereo = al.Resample(16_000)(tones([440, 3000], 48_000))
    assert_close_inside(stereo, tones([440, 3000], 16_000), 1e-4)
    assert_close_inside(al.Resample(16_000)(tones([9000], 48_000)), tones([0], 16_000), 1e-4)
    assert_same(al.ToMono()(stereo).samples, (stereo.samples[:1] + stereo.samples[1:]) / 2)


def test_resampling_real_speech_agrees_with_scipy(data):
    signal = pytest.importorskip("scipy.signal")
    clip = al.AudioFolder(data / "audio/fsdd")[0]["audio"]
    expected = signal.resample_poly(clip.samples, 2, 1, axis=1)
    error = al.Resample(16_000)(clip).samples - expected
    assert np.linalg.norm(error) < 0.01 * np.linalg.norm(expected)


def test_a_change_of_speed_changes_length_and_pitch():
    assert_close_inside(al.SpeedPerturb(1.25)(tones([400], 8000)), tones([500], 8000, 0.8), 1e-4)
    lengths = {al.SpeedPerturb()(tones([1], 990), rng(seed)).samples.size for seed in range(30)}
    assert lengths == {900, 990, 1100}


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (al.PadOrTrim(0.2), [1, 2]),
        (al.PadOrTrim(0.6), [1, 2, 3, 4, 0, 0]),
        (al.TimeShift((0.1, 0.1)), [0, 1, 2, 3]),
        (al.TimeShift((-0.1, -0.1)), [2, 3, 4, 0]),
        (al.TimeShift((0.1, 0.1), wrap=True), [4, 1, 2, 3]),
        (al.TimeShift((5, 5)), [0, 0, 0, 0]),
        (al.TimeShift(0), [1, 2, 3, 4]),
        (al.RandomGain(20, 20), [10, 20, 30, 40]),
        (al.Clip(2, 3), [2, 2, 3, 3]),
    ],
)
def test_a_step_gives_the_exact_samples(step, expected):
    sample = {"wav": al.Audio(np.float32([[1, 2, 3, 4]] * 2), 10), "speaker": 9}
    assert_same(step(sample), {"wav": al.Audio(np.float32([expected] * 2), 10), "speaker": 9})


def test_noise_has_the_ratio_that_was_asked_for_and_leaves_silence():
    clip = tones([440], 8000)
    noise = al.AddNoise.snr(12)(clip, rng()).samples - clip.samples
    assert 10 * np.log10(0.5 / np.mean(noise**2)) == pytest.approx(12, abs=0.01)
    assert not al.AddNoise.snr(12)(tones([0], 8000)).samples.any()


@pytest.mark.parametrize("n_mels", [80, 128])
def test_log_mel_is_whispers_within_1e_4(data, n_mels):
    transformers = pytest.importorskip("transformers")
    speech, rate = soundfile.read(data / "audio/librosa/198-209-0000.ogg", dtype="float32")
    clip = al.Resample(16_000)(al.Audio(speech[None], rate))
    extractor = transformers.WhisperFeatureExtractor(feature_size=n_mels)
    [expected] = extractor(clip.samples[0], sampling_rate=16_000).input_features
    found = al.Compose([al.PadOrTrim(30), al.LogMel(n_mels)])(clip)
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0, strict=True)


@pytest.mark.parametrize("frames", [100, 3001])
@pytest.mark.parametrize("n_fft", [255, 256])
def test_other_settings_match_hugging_faces_spectrogram_within_0_01_db(frames, n_fft):
    utils = pytest.importorskip("transformers.audio_utils")
    samples = rng().normal(0, 0.1, (2, frames)).astype("f4")
    found = al.LogMel(20, n_fft, 50, 100, 3000, "db")(al.Audio(samples, 8160))
    hertz = np.fft.rfftfreq(n_fft, 1 / 8160)  # whole numbers, as the reference needs
    filters = utils.mel_filter_bank(
        len(hertz), 20, 100, 3000, round(2 * hertz[-1]), "slaney", "slaney"
    )
    for channel, features in zip(samples, found, strict=True):
        options = {"power": 2, "mel_filters": filters, "log_mel": "dB"}
        expected = utils.spectrogram(channel, utils.window_function(n_fft), n_fft, 50, **options)
        np.testing.assert_allclose(features, expected[:, : frames // 50], atol=0.01)


def test_clips_of_any_length_become_a_padded_batch():
    clips = [{"wav": tones([300], 16_000, seconds)} for seconds in (0, 0.005, 0.5)]
    steps = al.Compose([al.Resample(8000), al.LogMel(40), al.SpecAugment()])
    [batch] = (
        al.as_dataset(clips).transform(steps).batch(3, collate_fn=al.PadCollate(axes={"wav": -1}))
    )
    assert (batch["wav"].shape, batch["wav_lengths"].tolist()) == ((3, 40, 25), [0, 0, 25])


def test_spec_augment_masks_whole_bands_of_every_allowed_width():
    step, widths = al.SpecAugment(1, 5, 1, 50, 0.1, value=0), set()
    for seed in range(400):
        masked = step(np.ones((20, 30), "f4"), rng(seed)) == 0
        bands, stretches = masked.all(axis=1), masked.all(axis=0)
        assert_same(masked, bands[:, None] | stretches)
        widths.add((bands.sum(), stretches.sum()))
    assert widths == {(bands, stretches) for bands in range(6) for stretches in range(4)}


@pytest.mark.parametrize(
    ("step", "value", "message"),
    [
        (al.Resample(8), np.ones(9), "al.Audio"),
        (al.ToMono(), al.Audio(np.ones((8000, 2), "f4"), 8), "channels x frames"),
        (al.ToMono(), al.Audio(np.ones((1, 9), "i2"), 8), "float samples"),
        (al.SpecAugment(), tones([1], 8), "LogMel before"),
        (al.LogMel(f_max=8000), tones([1], 8000), "Resample before"),
    ],
)
def test_the_wrong_kind_of_value_is_an_error_with_the_way_out(step, value, message):
    with pytest.raises((TypeError, ValueError), match=message):
        step({"audio": value})


def test_a_clips_features_are_the_same_to_the_bit_whichever_clips_come_with_it():
    shapes = zip(rng().integers(1, 3, 150), rng(1).integers(0, 9000, 150), strict=True)
    clips = [
        al.Audio(rng(n).normal(0, 10.0 ** -(n % 4), shape).astype("f4"), 8000 * (1 + n % 2))
        for n, shape in enumerate(shapes)
    ]
    [batch] = al.as_dataset(clips).transform(al.LogMel()).batch(150, collate_fn=list)
    assert_same(batch, list(map(al.LogMel(), clips)))
