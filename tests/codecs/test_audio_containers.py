"""Clips whose headers mislead, and files that are cut or damaged."""

import functools
import io
import shutil
import struct
import subprocess
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile

import aioloader as al

RATE = 48_000
NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, (9_000, 2))
# Loud and then quiet, so that a variable rate's first frame is no guide to the rest.
SOUND = np.concatenate([NOISE, np.sin(np.arange(52_237) / 9)[:, None] * [0.1, 0.05]]).astype("<f4")
WAV_CODECS = ("u8", "s16le", "s24le", "s32le", "f32le", "f64le", "alaw", "mulaw")
FFMPEG_OPTIONS = {
    **{f"wav {codec}": f"-c:a pcm_{codec} -f wav" for codec in WAV_CODECS},
    "wav ima": "-c:a adpcm_ima_wav -f wav",
    "wav ms": "-c:a adpcm_ms -f wav",
    "wav mp3": "-c:a libmp3lame -f wav",
    "rf64": "-rf64 always -f wav",
    "flac 16": "-sample_fmt s16 -f flac",
    "flac 24": "-f flac",
    "mp3 cbr": "-b:a 128k -f mp3",
    "mp3 vbr": "-q:a 4 -f mp3",
    "mp3 vbr 22 kHz": "-ar 22050 -q:a 4 -f mp3",
    "mp3 vbr 8 kHz mono": "-ar 8000 -ac 1 -q:a 4 -f mp3",
    "ogg vorbis": "-c:a libvorbis -f ogg",
    "ogg flac": "-f oga",
    "opus": "-c:a libopus -f opus",
}


def decode(file, **target):
    return al.as_dataset([al.EncodedAudio(file, **target)])[0]


def run(command, given=b""):
    program, *arguments = command.split()
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    return subprocess.run(
        [program, *arguments], input=given, capture_output=True, check=True
    ).stdout


@functools.cache
def written(format, subtype=None, **options):
    soundfile.write(file := io.BytesIO(), SOUND, RATE, subtype, format=format, **options)
    return file.getvalue()


def by_ffmpeg(options):
    """What it writes to a pipe, and to a file."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "clip")
        command = f"ffmpeg -f f32le -ar {RATE} -ac 2 -i - {options} - {options} {path}"
        return run(command, SOUND.tobytes()), path.read_bytes()


def read_by_ffmpeg(file, path):
    path.write_bytes(file)
    # It reads no samples from its own piped RF64 unless told to ignore the size of 0.
    options = "-ignore_length 1" if file.startswith(b"RF64") else ""
    return np.frombuffer(run(f"ffmpeg {options} -i {path} -f f32le -"), "<f4")


@pytest.mark.parametrize("kind", FFMPEG_OPTIONS)
def test_piped_and_joined_clips_give_every_frame_that_ffmpeg_does(kind, tmp_path):
    files = by_ffmpeg(FFMPEG_OPTIONS[kind])
    clips = [decode(file).samples for file in files]
    for file, clip in zip(files, clips, strict=True):
        expected = read_by_ffmpeg(file, tmp_path / "clip")
        assert clip.size == len(expected) > 0
        assert abs(clip.T.ravel() - expected).mean() < 2e-3
    # Of a joined file, ffmpeg takes the second header for sound or stops there. So its parts judge.
    for order in ((0, 0), (1, 1), (0, 1, 0)):
        joined = decode(b"".join(files[n] for n in order)).samples
        assert joined.shape[1] == sum(clips[n].shape[1] for n in order)
        np.testing.assert_allclose(joined[:, -2000:], clips[order[-1]][:, -2000:], atol=1e-6)


def test_joined_clips_of_unlike_rates_are_an_error():
    soundfile.write(other := io.BytesIO(), SOUND, 16_000, format="FLAC")
    with pytest.raises(al.FormatError, match="at 16000 Hz and 2 channels at 48000 Hz"):
        decode(written("FLAC") + other.getvalue())


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0x80000000, 0xFFFFFFFF])
def test_a_wav_whose_sizes_were_never_filled_in_is_whole(size, subtype):
    file = bytearray(written("WAV", subtype))
    file[4:8], file[40:44] = struct.pack("<I", 36), struct.pack("<I", size)
    np.testing.assert_allclose(decode(file).samples, SOUND.T, atol=1e-4)


def test_a_wav_that_misstates_its_size_is_whole_or_an_error():
    file = bytearray(written("WAV"))
    file[40:44] = struct.pack("<I", len(file))
    assert decode(file).samples.shape == SOUND.T.shape
    file[40:44] = struct.pack("<I", 4000)
    with pytest.raises(al.FormatError, match="may understate its length"):
        decode(file)


def test_an_empty_wav_with_tags_stays_empty():
    file = written("WAV")[:40] + bytes(4) + b"LIST\x04\0\0\0INFO"
    assert decode(file).samples.shape == (2, 0)


@pytest.mark.parametrize("factor", [0, 0.5, 2])
@pytest.mark.parametrize("format", ["MP3", "FLAC"])
def test_a_wrong_count_in_the_header_of_a_whole_clip_changes_nothing(format, factor):
    good = written(format)
    file, at = bytearray(good), good.index(b"Xing") + 8 if format == "MP3" else 22
    file[at : at + 4] = int(int.from_bytes(file[at : at + 4]) * factor).to_bytes(4)
    np.testing.assert_allclose(decode(file).samples, decode(good).samples, atol=1e-6, strict=True)
    assert decode(file).samples.shape == SOUND.T.shape


ID3V1 = b"TAG" + b"a title".ljust(125, b"\0")
ID3V2 = b"ID3\3\0\0\0\0\x20\0" + b"PRIV\0\0\x0f\xf6\0\0" + b"\xff\xfb\x90\x00" * 1021 + bytes(2)


@pytest.mark.parametrize("format", ["WAV", "FLAC", "MP3", "OGG"])
def test_tags_padding_and_a_few_stray_bytes_are_harmless(format):
    file = written(format)
    for tagged in (file + ID3V1, ID3V2 + file + ID3V2, file + bytes(5000), file + b"\r\n--end"):
        np.testing.assert_array_equal(decode(tagged).samples, decode(file).samples, strict=True)


def without_xing(file):
    return file[file.index(file[:2], 100) :]


CUTTABLE = {
    "rf64": lambda: written("RF64"),
    "aiff": lambda: written("AIFF"),
    "wav with 3 KB of tags": lambda: (
        (written("WAV")[:36] + b"LIST\xbc\x0b\0\0INFO" + b"ICMT\xb0\x0b\0\0" + b"a" * 2992)
        + written("WAV")[36:]
    ),
    "flac": lambda: written("FLAC"),
    "flac of no length": lambda: written("FLAC")[:22] + bytes(4) + written("FLAC")[26:],
    "mp3": lambda: written("MP3"),
    "mp3 with no Xing frame": lambda: without_xing(written("MP3")),
    "vorbis": lambda: written("OGG"),
    "opus": lambda: written("OGG", "OPUS"),
}


@pytest.mark.parametrize("kind", CUTTABLE)
def test_a_cut_file_is_an_error(kind):
    file = CUTTABLE[kind]()
    assert decode(file).samples.shape[1] >= len(SOUND)
    for end in (len(file) // 2, len(file) * 4 // 5, len(file) - 9):
        with pytest.raises(al.FormatError):
            decode(file[:end])


@pytest.mark.parametrize("kind", ["vorbis", "opus", "flac", "flac of no length"])
def test_a_flipped_bit_in_a_format_with_checksums_is_an_error(kind):
    file, rng = CUTTABLE[kind](), np.random.default_rng(0)
    for place in rng.integers(200 * ("flac" in kind), len(file), 150):
        flipped = bytearray(file)
        flipped[place] ^= 1 << rng.integers(8)
        with pytest.raises(al.FormatError):
            decode(flipped)


@pytest.mark.parametrize("kind", ["vorbis", "flac", "mp3", "mp3 with no Xing frame"])
def test_a_zeroed_or_missing_piece_is_an_error(kind):
    file = CUTTABLE[kind]()
    for filling in (bytes(2048), b""):
        with pytest.raises(al.FormatError):
            decode(file[: len(file) // 3] + filling + file[len(file) // 3 + 2048 :])


def test_a_missing_ogg_page_is_an_error():
    pages = written("OGG").split(b"OggS")
    with pytest.raises(al.FormatError, match="doesn't follow"):
        decode(b"OggS".join(pages[:-2] + pages[-1:]))


@pytest.mark.parametrize("bits", [12, 20])
def test_flac_of_unusual_depth_gives_its_samples(bits):
    levels = (SOUND * 2 ** (bits - 1)).astype("<i4")
    width = -(-bits // 8)
    samples = (levels << 32 - bits).view("u1").reshape(-1, 4)[:, 4 - width :].tobytes()
    description = struct.pack(
        "<HHIIHHHHI", 0xFFFE, 2, RATE, RATE * 2 * width, 2 * width, 8 * width, 22, bits, 3
    ) + bytes.fromhex("0100000000001000800000aa00389b71")
    wav = b"WAVEfmt \x28\0\0\0" + description + b"data" + struct.pack("<I", len(samples)) + samples
    file = run("flac -c -", b"RIFF" + struct.pack("<I", len(wav)) + wav)
    np.testing.assert_array_equal(decode(file).samples, levels.T / 2 ** (bits - 1))


@pytest.mark.parametrize(
    ("options", "name"),
    [("-f adts", "AAC"), ("-f spx", "Speex"), ("-f webm", "WebM"), ("-c:a ac3 -f wav", "0x2000")],
)
def test_an_unsupported_codec_is_named(options, name):
    with pytest.raises(al.FormatError, match=f"{name}.* is not supported"):
        decode(by_ffmpeg(options)[0])


def test_encoded_audio_can_ask_for_a_rate_and_channels():
    import soxr

    file = written("WAV", "FLOAT")
    found = decode(file, sample_rate=16_000, channels=1)
    assert found.sample_rate == 16_000
    np.testing.assert_array_equal(found.samples, [soxr.resample(SOUND.mean(1), RATE, 16_000)])
    with pytest.raises(al.FormatError, match="2 channels, which can't be made 3"):
        decode(file, channels=3)


async def test_a_clip_that_asks_for_a_rate_is_saved_at_that_rate(tmp_path):
    dataset = al.as_dataset([{"audio": al.EncodedAudio(written("FLAC"), 16_000, 1)}])
    await al.save(dataset, tmp_path / "saved" / "{:05d}.tar")
    saved = al.load(tmp_path / "saved")[0]["audio"]
    assert saved.sample_rate == 16_000
    np.testing.assert_array_equal(saved.samples, dataset[0]["audio"].samples, strict=True)


@functools.cache
def twelve_seconds(format, rate):
    noise = np.random.default_rng(1).uniform(-0.5, 0.5, (12 * rate, 2))
    soundfile.write(file := io.BytesIO(), noise, rate, format=format)
    return file.getvalue()


@pytest.mark.parametrize(
    ("format", "rate"), [("WAV", 44_100), ("FLAC", 8_000), ("MP3", 16_000), ("OGG", 11_025)]
)
def test_decoding_only_what_a_trim_keeps_changes_no_sample(format, rate):
    file = twelve_seconds(format, rate)
    for steps in (
        [al.PadOrTrim(0.73)],
        [al.PadOrTrim(13)],
        [al.ToMono(), al.RandomGain(), al.Resample(16_000), al.PadOrTrim(1)],
        [al.Resample(48_000), al.Resample(7_999), al.PadOrTrim(2)],
        [al.TimeShift(5, wrap=True), al.PadOrTrim(1)],
    ):
        for clip in (al.EncodedAudio(file + file), al.EncodedAudio(file, 22_050, 1)):
            fused, plain = (
                al.Compose(steps, fuse)({"audio": clip}, np.random.default_rng(0))["audio"].samples
                for fuse in (True, False)
            )
            np.testing.assert_array_equal(fused, plain, strict=True)


def silent_flac(frames):
    """Stereo, in blocks of 32,768 that each hold one value."""

    def with_crc(data, polynomial, bits):
        value = 0
        for byte in data:
            value ^= byte << bits - 8
            for _ in range(8):
                value = (value << 1 ^ polynomial * (value >> bits - 1)) % 2**bits
        return data + value.to_bytes(bits // 8)

    info = struct.pack(">HH6xQ16x", 2**15, 2**15, RATE << 44 | 1 << 41 | 15 << 36 | frames)
    heads = (b"\xff\xf8\xfa\x18" + chr(number).encode() for number in range(frames >> 15))
    blocks = (with_crc(with_crc(head, 0x07, 8) + bytes(6), 0x8005, 16) for head in heads)
    return b"fLaC\x80\0\0\x22" + info + b"".join(blocks)


def test_gigabytes_of_silence_are_refused_unless_a_trim_keeps_little():
    dataset = al.as_dataset([{"audio": al.EncodedAudio(silent_flac(2**28 + 2**15))}] * 2)
    steps = al.Compose([al.ToMono(), al.Resample(16_000), al.PadOrTrim(10)])
    tracemalloc.start()
    try:
        with pytest.raises(al.FormatError, match="over the limit of 536,870,912"):
            dataset[0]
        [batch] = dataset.transform(steps).batch(2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (batch["audio"].samples.shape, peak < 64 * 2**20) == ((2, 1, 160_000), True)


@pytest.mark.parametrize("format", ["FLAC", "MP3"])
def test_a_clip_that_takes_several_reads_equals_one_read(format, monkeypatch):
    monkeypatch.setattr("aioloader.codecs.audio._VALUES_A_READ", 30_000)
    expected, _ = soundfile.read(io.BytesIO(written(format)), dtype="float32")
    np.testing.assert_allclose(decode(written(format)).samples, expected.T, atol=1e-6)
