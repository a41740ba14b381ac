"""A remote MP4 is read by range, and gives what the same local file does."""

import asyncio
import statistics
import threading
import tracemalloc

import numpy as np
import pytest

import aioloader as al
from tests.support import eventually, write_files
from tests.videos import long_video, numbered_video, numbers_in

pytest.importorskip("av", reason="the `video` extra is not installed")

LAYOUTS = {
    "header last": ("mp4", None),
    "header first": ("mp4", "faststart"),
    "mov": ("mov", None),
    "fragmented": ("mp4", "frag_keyframe+empty_moov"),
    "fragmented after its first frames": ("mp4", "frag_keyframe"),
    "mkv": ("mkv", None),
    "avi": ("avi", None),
}


def clip():
    return al.RandomClip(4, stride=2)


def remote(server, copies=1, **options):
    return al.UrlDataset(server.urls * copies, kind="video", **options)


def local(folder, files, copies=1):
    return al.concat([al.VideoFolder(write_files(folder, files))] * copies)


def clips_of(data, **options):
    loader = al.DataLoader(data, 2, seed=3, **options)
    clips = [np.asarray(batch["video"]) for batch in loader]
    assert "reading by range" not in loader.stats().fallbacks
    return np.concatenate(clips)


def unchanged(sample):
    return sample


async def awaited(sample):
    return sample


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("step", [clip, lambda: al.UniformClip(3)], ids=["random", "uniform"])
def test_remote_clips_equal_local_ones(serve, tmp_path, layout, step):
    ending, flags = LAYOUTS[layout]
    server = serve(files := {f"a.{ending}": long_video(ending, movflags=flags)})
    found = clips_of(remote(server).transform(step()))
    assert np.array_equal(found, clips_of(local(tmp_path, files).transform(step())))
    size = len(files[f"a.{ending}"])
    by_range = layout in ("header last", "header first", "mov")
    assert server.sent < size / 4 if by_range else size <= server.sent < 1.05 * size


@pytest.mark.parametrize(("name", "clips", "most_requests"), [("car", 20, 2), ("bottle", 7, 3)])
def test_a_clip_of_a_real_video_takes_a_small_part_of_it(serve, data, name, clips, most_requests):
    path = data / "video" / "long" / f"{name}-detection.mp4"
    server, sizes = serve({"a.mp4": path.read_bytes()}), []
    steps = al.Compose([al.RandomClip(16, stride=2), al.CenterCrop(32)])
    for seed in range(clips):
        server.sent, server.requests = 0, []
        (batch,) = loader = al.DataLoader(remote(server).transform(steps), 1, seed=seed)
        sizes.append(server.sent)
        assert len(server.requests) <= most_requests
        assert not loader.stats().fallbacks
    (same,) = al.DataLoader(al.VideoFolder(path).transform(steps), 1, seed=seed)
    assert np.array_equal(batch["video"], same["video"])
    assert statistics.median(sizes) < path.stat().st_size / 4


WAYS = {
    "shuffled": lambda videos: clips_of(videos.transform(clip()), shuffle=True),
    "renamed first": lambda videos: clips_of(
        videos.transform(al.Compose([al.Rename(video="v"), al.Select("v"), clip()])).transform(
            al.Rename(v="video")
        )
    ),
    "in processes": lambda videos: clips_of(
        videos.transform(clip()).transform(unchanged), executor="process", num_workers=1
    ),
    "stream": lambda videos: clips_of(videos.stream().shuffle(3).transform(clip())),
    "plain map": lambda videos: clips_of(videos.transform(clip()).stream().map(unchanged)),
    "async map": lambda videos: clips_of(videos.transform(clip()).stream().map(awaited)),
    "get": lambda videos: np.asarray(asyncio.run(videos.transform(clip()).get(3))["video"]),
    "views": lambda videos: clips_of(videos.transform(al.MultiView([clip(), clip()]))),
    "cached": lambda videos: clips_of(videos.transform(al.UniformClip(2)).cache("8MiB")),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_a_clip_reads_by_range(serve, tmp_path, way):
    server = serve(files := {"a.mp4": long_video()})
    found = WAYS[way](remote(server, 4))
    assert np.array_equal(found, WAYS[way](local(tmp_path, files, 4)))
    assert server.sent < len(files["a.mp4"])


@pytest.mark.parametrize("load", [al.load, al.load_stream])
def test_a_manifests_videos_are_read_by_range(serve, tmp_path, load):
    server = serve(files := {"a.mp4": long_video(), "rows.csv": b"video,n\na.mp4,1\na.mp4,2\n"})
    found, expected = (
        clips_of(load(f"{root}/rows.csv", video="video").transform(clip()))
        for root in (server.url, write_files(tmp_path, files))
    )
    assert np.array_equal(found, expected)
    assert server.sent < len(files["a.mp4"]) / 2


def test_without_a_clip_step_first_the_file_comes_whole_in_one_request(serve):
    server = serve({"a.mp4": long_video()})
    assert numbers_in(remote(server)[0]["video"]) == list(range(300))
    assert len(clips_of(remote(server).transform(unchanged).transform(clip()))[0]) == 4
    assert [request.headers["Range"] for request in server.requests] == [None, None]


def test_a_video_that_the_chain_drops_is_not_fetched(serve):
    server = serve({"a.mp4": long_video()})
    (batch,) = al.DataLoader(remote(server).transform(al.Select("url")), 1)
    assert (batch, server.requests) == ({"url": server.urls}, [])


def test_a_short_file_comes_whole_and_no_byte_twice(serve):
    server = serve({"a.mp4": (short := numbered_video(20, noise=64))})
    videos = remote(server).transform(al.UniformClip(2))
    assert [numbers_in(videos[0]["video"]) for _ in range(2)] == [[0, 19]] * 2
    assert (len(server.requests), server.sent) == (2 + 1, 2 * len(short))


def test_a_header_is_fetched_once(serve):
    server = serve({"a.mp4": long_video()})
    loader = al.DataLoader(remote(server).transform(clip()), 1)
    assert len({numbers_in(batch["video"])[0][0] for _ in range(4) for batch in loader}) > 1
    assert len(server.requests) == 2 + 4


@pytest.mark.parametrize("kind", ["memory", "disk", "folder"])
def test_a_cache_saves_the_second_epochs_bytes(serve, tmp_path, kind):
    server = serve(files := {"a.mp4": long_video()})
    videos = remote(server, cache=al.DiskCache(tmp_path / "kept") if kind == "disk" else None)
    videos = (videos.cache("8MiB") if kind == "memory" else videos).transform(al.UniformClip(8))
    if kind == "folder":
        videos = videos.cache("8MiB", folder=tmp_path / "kept")
    expected = clips_of(local(tmp_path / "videos", files).transform(al.UniformClip(8)))
    assert np.array_equal(clips_of(videos), expected)
    server.sent = 0
    assert np.array_equal(clips_of(videos), expected)
    assert server.sent <= 1


@pytest.mark.parametrize("lacking", ["ranges", "versions"])
def test_a_lesser_server_gives_the_same_clips(serve, tmp_path, lacking):
    server = serve(files := {"a.mp4": long_video()}, lambda asked: asked.file(**{lacking: False}))
    found = clips_of(remote(server, 4).transform(clip()))
    assert np.array_equal(found, clips_of(local(tmp_path, files, 4).transform(clip())))
    assert server.sent <= len(files["a.mp4"])


@pytest.mark.parametrize("versions", [True, False])
@pytest.mark.parametrize("request_number", [2, 3])
def test_a_file_that_changes_between_requests_fails(serve, versions, request_number):
    def answer(asked):
        if asked.attempt == request_number:
            asked.server.files["a.mp4"] = long_video(first=500)
        asked.file(versions=versions)

    with pytest.raises(al.SampleError, match=r"fetch failed.*changed"):
        clips_of(remote(serve({"a.mp4": long_video()}, answer)).transform(clip()))


def test_a_file_that_changes_between_epochs_is_read_afresh(serve):
    server = serve({"a.mp4": long_video()})
    videos = remote(server).transform(al.UniformClip(2))
    before = numbers_in(clips_of(videos)[0])
    server.files["a.mp4"] = long_video(first=500)
    assert numbers_in(clips_of(videos)[0]) == [number + 500 for number in before]


def test_each_request_is_retried(serve, tmp_path):
    def answer(asked):
        faults = {1: lambda: asked.reply(503), 3: asked.reset, 5: lambda: asked.file(cut=0.5)}
        faults.get(asked.attempt, asked.file)()

    server = serve(files := {"a.mp4": long_video()}, answer)
    found = clips_of(remote(server).transform(clip()))
    assert np.array_equal(found, clips_of(local(tmp_path, files).transform(clip())))


@pytest.mark.parametrize("policy", ["skip", "replace"])
def test_missing_and_damaged_files_follow_on_error(serve, policy):
    whole = long_video(movflags="faststart")
    files = {"cut.mp4": long_video()[:-9999], "short.mp4": whole[:40_000], "empty.mp4": b""}
    server = serve(files | {"page.mp4": b"<html>" * 20_000} | {f"{n}.mp4": whole for n in range(9)})
    videos = al.UrlDataset([f"{server.url}/gone.mp4", *server.urls], kind="video")
    found = clips_of(videos.transform(al.UniformClip(2)), on_error=policy, max_error_rate=1)
    assert len(found) == (9 if policy == "skip" else 14)
    assert (found == found[0]).all()


def test_the_loaders_timeout_covers_the_ranges(serve):
    server = serve(
        {"a.mp4": long_video()}, lambda asked: asked.wait(60) if asked.attempt > 2 else asked.file()
    )
    with pytest.raises(al.SampleError, match="fetch failed") as caught:
        clips_of(remote(server).transform(clip()), timeout=0.3)
    assert isinstance(caught.value.__cause__, TimeoutError)


def test_one_worker_has_the_ranges_of_a_whole_batch_in_flight(serve):
    together = threading.Barrier(8, timeout=20)

    def answer(asked):
        if asked.attempt == 3:
            together.wait()
        asked.file()

    server = serve({f"{n}.mp4": long_video() for n in range(8)}, answer)
    (batch,) = al.DataLoader(remote(server).transform(clip()), 8, num_workers=1)
    assert len(batch["url"]) == 8
    assert not together.broken


@pytest.mark.parametrize("limit", ["concurrency", "max_concurrency"])
def test_limits_on_concurrency_hold(serve, limit):
    def answer(asked):
        with asked.counted():
            asked.wait(0.01)
        asked.file()

    server = serve({f"{n}.mp4": long_video() for n in range(8)}, answer)
    videos = remote(server, storage_options={"hedge": False})
    videos.max_concurrency = 2 if limit == "max_concurrency" else None
    list(
        al.DataLoader(
            videos.transform(clip()), 8, concurrency=None if videos.max_concurrency else 2
        )
    )
    assert server.most_active <= 2


async def test_cancelling_drops_the_requests_in_flight(serve):
    server = serve({"a.mp4": long_video()}, lambda asked: asked.rfile.read(1))
    async with al.DataLoader(remote(server, 4).transform(clip()), 4) as loader:
        waiting = asyncio.ensure_future(anext(aiter(loader)))
        await eventually(lambda: server.requests)
        waiting.cancel()
    await eventually(lambda: not server.connections)
    assert waiting.cancelled()


def test_a_long_local_file_that_changes_before_it_is_decoded_fails(tmp_path):
    videos = al.VideoFolder(write_files(tmp_path, {"a.mp4": long_video()}))
    (sample,) = asyncio.run(videos.read([0]))
    write_files(tmp_path, {"a.mp4": long_video(first=500)})
    with pytest.raises(al.StorageError, match="changed"):
        sample["video"].decode()


def test_a_long_local_file_is_not_read_whole(tmp_path):
    path = write_files(tmp_path, {"a.mp4": long_video()}) / "a.mp4"
    videos = al.VideoFolder(tmp_path).transform(clip())
    expected = clips_of(videos)
    with path.open("ab") as file:
        file.write((2**28).to_bytes(4) + b"free")
        file.truncate(len(long_video()) + 2**28)
    tracemalloc.start()
    try:
        found = clips_of(videos)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.array_equal(found, expected)
    assert peak < 2**26
