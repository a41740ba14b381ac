"""Decoding videos, against torchcodec and the ffmpeg command."""

import io
import pickle
import shutil
import struct
import subprocess
import sys

import numpy as np
import psutil
import pytest

import aioloader as al
from aioloader.codecs import limits
from aioloader.codecs.video import mp4
from aioloader.codecs.video.encoded import LazyVideo
from tests.support import run_script
from tests.videos import numbered_video, numbers_in, sound_only

av = pytest.importorskip("av", reason="the `video` extra is not installed")

PATTERN = "-f lavfi -i testsrc2=s=64x48:d=1:r=30"
H264 = f"{PATTERN} -c:v libx264 -g 8"
OPEN_GOP = f"{PATTERN} -c:v libx264 -x264-params open-gop=1:b-adapt=0:scenecut=0:keyint=10"
HEVC = f"{PATTERN} -c:v libx265 -x265-params log-level=0:keyint=10:b-adapt=0"
FRAGMENTS = "-movflags frag_keyframe+empty_moov"
# Each command's last word is its output.
KINDS = {
    "open GOPs": [f"{OPEN_GOP} a.mp4"],
    "open GOPs in Matroska": [f"{OPEN_GOP} a.mkv"],
    "cut by an edit list": [f"{OPEN_GOP} a.mp4", "-ss 0.45 -i a.mp4 -t 0.4 -c copy b.mp4"],
    "cut in an open GOP": [f"{HEVC} a.mp4", "-ss 0.45 -i a.mp4 -c copy b.mkv"],
    "cut off a keyframe": [f"{H264} a.mp4", "-i a.mp4 -ss 0.1 -c copy -copyinkf b.mp4"],
    "negative offsets": [f"{H264} -movflags negative_cts_offsets a.mp4"],
    "fragments": [f"{H264} {FRAGMENTS} a.mp4"],
    "undeclared B-frames": [f"{H264} a.h264", "-r 30 -i a.h264 -c copy -use_editlist 0 b.mp4"],
    "B-frames in AVI": [f"{H264} a.avi"],
    "packed B-frames": [f"{PATTERN} -c:v libxvid -bf 2 -g 12 a.avi"],
    "a palette": [f"{PATTERN} -c:v rawvideo -pix_fmt pal8 a.avi"],
    "intra refresh": [f"{H264} -bf 0 -intra-refresh 1 a.mp4"],
    "HEVC": [f"{HEVC} a.mp4"],
    "equal times": [f"{H264} -vf setpts=floor(N/2)*2 -vsync passthrough a.mkv"],
    "a live recording": [f"{PATTERN} -c:v libvpx -g 8 -live 1 a.webm"],
    "interlaced": [f"{H264} -flags +ildct+ilme a.mp4"],
    "HDR tags": [f"{H264} -pix_fmt yuv420p10le -colorspace bt2020nc -color_trc smpte2084 a.mp4"],
    "wide pixels": [f"{H264} -vf setsar=2 a.mp4"],
    "a title in Latin-1": [f"{PATTERN} -f lavfi -i sine=d=1 -metadata title=caf\udce9 a.avi"],
    "a change of size": [
        *(f"{H264} a.h264", f"{H264} -s 96x64 b.h264"),
        "-r 30 -i concat:a.h264|b.h264 -c copy -use_editlist 0 c.mp4",
    ],
}


@pytest.fixture
def ffmpeg(tmp_path):
    """Runs commands, and gives the last one's file."""
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")

    def run(*commands):
        for command in commands:
            words = ["ffmpeg", "-y", "-v", "error", *command.split()]
            done = subprocess.run(words, cwd=tmp_path, capture_output=True, check=False)
            if b"Unknown encoder" in done.stderr:
                pytest.skip(done.stderr.decode())
            done.check_returncode()
        return tmp_path / words[-1]

    return run


def check_against_ffmpeg(ffmpeg, path):
    video = al.EncodedVideo(path.read_bytes())
    whole = video.decode()
    raw = ffmpeg(f"-i {path.name} -vsync passthrough -pix_fmt rgb24 -f rawvideo raw")
    expected = np.fromfile(raw, np.uint8).reshape(-1, *whole.shape[1:])
    assert len(whole) == len(expected)
    assert np.abs(whole.frames.astype(int) - expected).max() <= 2
    check_clips(video, whole, range(0, len(whole), 1 + len(whole) // 40 * 6))
    return whole


def check_clips(video, whole, starts):
    for start in starts:
        chosen = np.minimum([start // 3, start, start + 2], len(whole) - 1)
        for frames in (chosen, chosen[1:2]):
            assert np.array_equal(video._clip(frames).frames, whole.frames[frames])


@pytest.mark.parametrize("folder", ["gestures", "long", "odd"])
def test_public_videos_give_torchcodecs_frames(data, folder, request):
    decoders = pytest.importorskip("torchcodec.decoders", reason="torchcodec is not installed")
    paths = sorted(path for path in (data / "video" / folder).rglob("*") if path.is_file())
    assert paths
    if folder == "gestures" and not request.config.getoption("--thorough"):
        paths = paths[:2]  # all come from one camera
    for path in paths:
        video = al.EncodedVideo(path.read_bytes())
        whole, theirs = video.decode(), decoders.VideoDecoder(path, dimension_order="NHWC")
        assert (len(whole), whole.dtype) == (len(theirs), np.uint8), path
        for number, (frame, time) in enumerate(zip(whole.frames, whole.timestamps, strict=True)):
            expected = theirs.get_frame_at(number)
            pixels = expected.data.numpy()
            assert frame.shape == pixels.shape, path
            same = np.array_equal(frame, pixels) or np.abs(frame.astype("i2") - pixels).max() <= 2
            assert same, (path, number)
            assert time == pytest.approx(expected.pts_seconds)
        starts = np.linspace(0, len(whole) - 1, 4 if folder == "odd" else 2).astype(int)
        check_clips(video, whole, starts if folder != "gestures" else [len(whole) // 4])


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_file_gives_ffmpegs_frames_whole_and_from_any_start(ffmpeg, kind):
    check_against_ffmpeg(ffmpeg, ffmpeg(*KINDS[kind]))


@pytest.mark.parametrize("ending", ["mp4", "mkv"])
def test_a_variable_rate_keeps_each_frame_and_its_time(ending, tmp_path):
    milliseconds = 500 + np.cumsum(np.random.default_rng(0).choice([10, 40, 250], 40))
    with av.open(path := tmp_path / f"a.{ending}", "w") as file:
        stream = file.add_stream("libx264", 1000, {"g": "10", "bf": "2", "qp": "16"})
        context = stream.codec_context
        context.width, context.height = 80, 16
        for number, time in enumerate(milliseconds.tolist()):
            bits = 255 * (number >> np.arange(10) & 1).astype(np.uint8)
            frame = av.VideoFrame.from_ndarray(np.tile(bits.repeat(8)[:, None], (16, 1, 3)))
            frame.pts = time
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    video = al.EncodedVideo(path.read_bytes())
    whole = video.decode()
    assert numbers_in(whole) == list(range(40))
    np.testing.assert_allclose(whole.timestamps, milliseconds / 1000)
    for seed in range(10):
        numbers = numbers_in(al.RandomClip(8, fps=10)(video, np.random.default_rng(seed)))
        ticks = milliseconds[numbers[0]] + 100 * np.arange(8)
        assert numbers == [(milliseconds <= tick).sum() - 1 for tick in ticks]
    decoders = pytest.importorskip("torchcodec.decoders", reason="torchcodec is not installed")
    theirs = decoders.VideoDecoder(path, dimension_order="NHWC")[:].numpy()
    assert theirs.shape == whole.shape
    assert np.abs(whole.frames.astype(int) - theirs).max() <= 2


@pytest.mark.parametrize("movflags", [None, "frag_keyframe+empty_moov"])
@pytest.mark.parametrize(
    ("matrix", "upright"),
    [
        ((0, 1, -1, 0), lambda frames: np.rot90(frames, -1, (1, 2))),
        ((0, -1, 1, 0), lambda frames: np.rot90(frames, 1, (1, 2))),
        ((-1, 0, 0, -1), lambda frames: frames[:, ::-1, ::-1]),
        ((-1, 0, 0, 1), lambda frames: frames[:, :, ::-1]),
        ((1, 0, 0, -1), lambda frames: frames[:, ::-1]),
        ((0, 1, 1, 0), lambda frames: frames.swapaxes(1, 2)),
    ],
)
def test_the_display_matrix_turns_and_mirrors(matrix, upright, movflags):
    data = bytearray(plain := numbered_video(3, noise=16, movflags=movflags))
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, a, b, 0, c, d)
    expected = upright(al.EncodedVideo(plain).decode().frames)
    assert np.array_equal(al.EncodedVideo(data).decode().frames, expected)


def test_an_mp4_is_indexed_from_its_header_and_decoded_from_the_ranges_that_the_index_names():
    data = numbered_video(50)
    index = mp4.header_index(mp4.read_movie(io.BytesIO(data)), len(data))
    with av.open(io.BytesIO(data)) as file:
        packets = [packet for packet in file.demux() if packet.size]
        assert index.positions.tolist() == [packet.pos for packet in packets]
        assert index.times.tolist() == sorted(float(p.pts * p.time_base) for p in packets)
    chosen, sparse = np.array([12, 14, 41]), bytearray(len(data))
    for start, stop in (ranges := index.byte_ranges(chosen)):
        sparse[start:stop] = data[start:stop]
    assert sum(stop - start for start, stop in ranges) < index.sizes.sum() / 3
    video = LazyVideo(source=lambda: io.BytesIO(sparse), index=index)
    assert numbers_in(video._clip(chosen)) == [12, 14, 41]


def test_cover_art_is_no_video(ffmpeg, put):
    put("sound.mp4", sound_only("mp4")), put("a.mp4", numbered_video(3))
    cover = "-i cover.jpg -map 0 -map 1 -c copy -disposition:1 attached_pic"
    with_sound = ffmpeg(f"{PATTERN} -frames:v 1 cover.jpg", f"-i sound.mp4 {cover} b.mp4")
    for data in (with_sound.read_bytes(), sound_only("webm")):
        with pytest.raises(al.FormatError, match="no video stream"):
            al.EncodedVideo(data).decode()
    with_frames = ffmpeg(f"-i a.mp4 {cover} c.mp4").read_bytes()
    assert numbers_in(al.EncodedVideo(with_frames).decode()) == [0, 1, 2]


@pytest.mark.parametrize("layout", ["", FRAGMENTS], ids=["plain", "fragmented"])
def test_an_encrypted_video_is_called_so(ffmpeg, layout):
    keys = f"-encryption_scheme cenc-aes-ctr -encryption_key {'1' * 32} -encryption_kid {'2' * 32}"
    with pytest.raises(al.FormatError, match="is encrypted"):
        al.EncodedVideo(ffmpeg(f"{H264} {keys} {layout} a.mp4").read_bytes()).decode()


def test_a_table_too_large_for_ffmpeg_is_damage():
    data = bytearray(numbered_video(3))
    struct.pack_into(">I", data, data.rindex(b"stss") + 8, 2**30 - 2)
    with pytest.raises(al.FormatError, match="damaged"):
        al.EncodedVideo(bytes(data)).decode()


def test_a_playlist_is_not_followed(put):
    playlist = f"ffconcat version 1.0\nfile {put('a.mp4', numbered_video(3))}\n".encode()
    with pytest.raises(al.FormatError, match="not an MP4"):
        al.EncodedVideo(playlist).decode()
    with pytest.raises(al.FormatError, match="it is empty"):
        al.EncodedVideo(b"").decode()


@pytest.mark.parametrize(
    "command",
    [
        *(f"{H264} {rest}" for rest in ("a.mp4", "-movflags faststart a.mp4", "a.mkv")),
        *(f"{H264} {FRAGMENTS} a.mp4", f"{HEVC} a.mp4", f"{PATTERN} -c:v mpeg4 a.avi"),
        *(f"{PATTERN} -c:v libvpx -g 8 a.webm", f"{H264} -write_crc32 0 a.mkv", f"{H264} a.avi"),
    ],
    ids=lambda command: "-".join(command.split()[-3:]),
)
def test_a_cut_or_a_lost_packet_fails_in_silence_and_leaves_nothing_open(ffmpeg, command, capfd):
    path = ffmpeg(command)
    data, descriptors = path.read_bytes(), psutil.Process().num_fds()
    with av.open(path) as file:
        packets = [bytes(packet) for packet in file.demux() if packet.size]
    damaged = [data[: len(data) * share // 10] for share in (3, 6, 9)]
    for packet in packets[::4]:
        start = data.index(packet)
        for first in (start, start - 12):  # with what the container says of it, too
            stop = start + len(packet)
            damaged.append(data[:first] + bytes(stop - first) + data[stop:])
    for broken in damaged:
        path.write_bytes(broken)
        with pytest.raises(al.FormatError):
            LazyVideo(source=lambda: path.open("rb")).decode()
    assert capfd.readouterr().err == ""
    assert psutil.Process().num_fds() <= descriptors


@pytest.mark.parametrize("filler", [b"\0", b"\xff"])
def test_a_clip_fails_if_a_frame_that_it_builds_on_is_damaged(filler):
    data = bytearray(numbered_video(30, noise=64))
    index = al.EncodedVideo(data)._index()
    middle = index.positions[10] + index.sizes[10] // 2
    data[middle : middle + 500] = filler * 500
    video = al.EncodedVideo(data)
    with pytest.raises(al.FormatError, match="damaged"):
        video._clip(np.array([15]))
    assert numbers_in(video._clip(np.array([5, 25]))) == [5, 25]


def test_matroskas_checksums_are_checked():
    data = bytearray(numbered_video(12, "mkv", noise=64))
    data[len(data) // 2] ^= 1
    with pytest.raises(al.FormatError, match="checksum"):
        al.EncodedVideo(data).decode()


def test_only_the_frames_that_are_kept_count_towards_the_limit(monkeypatch):
    frame_bytes, video = 16 * 80 * 3, al.EncodedVideo(numbered_video(300))
    assert 300 * frame_bytes <= video.decode_nbytes() < 320 * frame_bytes
    steps = al.Compose([al.UniformClip(4), al.Resize((8, 40))])
    assert frame_bytes <= steps._chain.decode_nbytes({"video": video}) < 12 * frame_bytes
    monkeypatch.setattr(limits, "MAX_VIDEO_BYTES", 2 * frame_bytes)
    with pytest.raises(al.FormatError, match=r"300 frames of 80 x 16, over the limit.*RandomClip"):
        video.decode()
    assert steps(video).shape == (4, 8, 40, 3)


def test_a_header_that_claims_too_much_is_refused():
    data = numbered_video(3)
    long, large = bytearray(data), bytearray(data)
    struct.pack_into(">II", long, data.rindex(b"stsz") + 8, 1, 2**31)
    struct.pack_into(">HH", large, data.rindex(b"avc1") + 28, 60_000, 60_000)
    for claim in (long, large):
        with pytest.raises(al.FormatError, match="over the limit"):
            al.EncodedVideo(claim).decode()


def test_a_pickle_holds_only_the_file():
    video = al.EncodedVideo(numbered_video())
    before = pickle.dumps(video)
    video.decode()
    assert pickle.dumps(video) == before
    assert pickle.loads(before) == video


def test_without_pyav_the_error_names_the_extra(monkeypatch):
    video = al.EncodedVideo(numbered_video())
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ImportError, match=r"aioloader\[video\]"):
        video.decode()


def test_a_program_can_fork_and_exit_while_videos_are_decoded(put):
    source = """
        import os, pathlib, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        data = pathlib.Path(os.environ["VIDEO"]).read_bytes()
        clips = al.as_dataset([al.EncodedVideo(data)] * 999).transform(al.UniformClip(4))
        batches = iter(clips.batch(2))
        first = next(batches)
        if not (child := os.fork()):
            os._exit(int(not np.array_equal(next(iter(clips.batch(2))), first)))
        print(os.waitpid(child, 0)[1], next(batches).shape)
    """
    output = run_script(source, VIDEO=str(put("a.mkv", numbered_video(30, "mkv"))))
    assert output.strip() == "0 (2, 4, 16, 80, 3)"
