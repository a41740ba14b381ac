"""Videos in folders, tars, tables and manifests, and through `al.save`."""

import asyncio
import io
import json
import pickle
import sys
import tarfile
import zipfile

import pytest

import aioloader as al
from aioloader.cli.main import main
from tests.files import arrow_bytes, example, framed, need, parquet_bytes, tar_bytes
from tests.support import encode, picture, write_files
from tests.videos import long_video, numbered_video, numbers_in, sound_only

pytest.importorskip("av", reason="the `video` extra is not installed")

PHOTO = encode(picture(16, 16))


def short(first, ending="mp4"):
    return numbered_video(3, ending, first)


def firsts(data, field="video"):
    """The number of each video's first frame."""
    return [numbers_in(batch[field])[0][0] for batch in al.DataLoader(data, 1)]


def classes_of_videos():
    endings = {"jump/a.mp4": 10, "jump/b.MKV": 20, "run/c.avi": 30, "run/deep/d.mov": 40}
    return {name: short(first, name[-3:].lower()) for name, first in endings.items()}


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.mark.parametrize("packed", [False, True])
def test_a_folder_of_videos_is_found_on_every_storage(store, packed):
    files = classes_of_videos()
    root, options = store({"all.zip": zipped(files)} if packed else files)
    videos = al.load(f"{root}/all.zip" if packed else root, **options)
    assert type(videos) is al.VideoFolder
    assert (videos.classes, videos.fields) == (["jump", "run"], ["video", "label"])
    assert videos.column("label").tolist() == [0, 0, 1, 1]
    assert firsts(videos) == [10, 20, 30, 40]


def test_splits_and_metadata_are_as_for_images(store):
    rows = "file_name,text\nb.mp4,second\na.mp4,first\n"
    files = {"train/a.mp4": short(1), "train/b.mp4": short(2), "test/c.mp4": short(3)}
    files |= {"train/metadata.csv": rows.encode(), "test/metadata.csv": b"file_name\nc.mp4\n"}
    root, options = store(files)
    videos = al.load(root, split="train", **options)
    assert firsts(videos) == [2, 1]
    assert list(videos.column("text")) == ["second", "first"]


def test_a_folder_of_videos_is_saved_and_pickled(tmp_path):
    videos = al.VideoFolder(write_files(tmp_path, classes_of_videos()))
    for copy in (al.from_json(al.to_json(videos)), pickle.loads(pickle.dumps(videos))):
        assert firsts(copy) == [10, 20, 30, 40]


@pytest.mark.parametrize(
    ("others", "videos", "kind"),
    [
        ({"a/0.jpg": PHOTO}, 5, al.ImageFolder),
        ({f"a/{n}.jpg": PHOTO for n in range(5)}, 1, al.ImageFolder),
        ({"a/0.wav": b""}, 3, al.AudioFolder),
        ({"rows.csv": b"a,b\n1,2\n"}, 2, al.CsvDataset),
        ({"0.tar": tar_bytes([("0.txt", b"a")])}, 30, al.TarDataset),
        ({"cover.jpg": PHOTO}, 30, al.VideoFolder),
        ({f"a/{n}.json": b"{}" for n in range(4)}, 4, al.VideoFolder),
    ],
)
def test_videos_are_the_data_only_where_nothing_else_may_be(tmp_path, others, videos, kind):
    files = others | {f"a/{n}.mp4": short(0) for n in range(videos)}
    assert type(al.load(write_files(tmp_path, files))) is kind


def test_a_file_of_sound_fails_its_sample_in_a_folder(tmp_path):
    write_files(tmp_path, {"a.mp4": sound_only("mp4"), "b.mp4": short(7), "c.m4a": b""})
    with pytest.raises(al.SampleError, match=r"a\.mp4.*no video"):
        firsts(al.VideoFolder(tmp_path))
    kept = al.DataLoader(al.VideoFolder(tmp_path), 2, on_error="skip", max_error_rate=1)
    assert [numbers_in(batch["video"]) for batch in kept] == [[[7, 8, 9]]]


def test_without_pyav_the_error_names_the_extra(tmp_path, put, monkeypatch):
    write_files(tmp_path, classes_of_videos())
    tar = put("a.tar", tar_bytes([("0.mp4", short(0))]))
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ImportError, match=r"aioloader\[video\]"):
        len(al.VideoFolder(tmp_path))
    with pytest.raises(ImportError, match=r"aioloader\[video\].*decode_video=False"):
        al.load(tar)[0]


def test_inspect_describes_videos_and_finds_the_damaged(tmp_path, capsys):
    write_files(tmp_path, classes_of_videos() | {"run/e.mp4": long_video()[:-4000]})
    assert main(["inspect", str(tmp_path), "--check"]) != 0
    output = capsys.readouterr().out
    assert "format: video (VideoFolder)" in output
    assert "video: video (3, 16, 80, 3)" in output
    assert "sample 3 (" in output


def test_exploring_leaves_videos_alone(put, serve):
    need("pandas")
    server = serve({"a/0.mp4": b"no video"})
    rows = put("rows.csv", "clip,n\nmissing.mp4,1\n")
    assert list(al.load(rows, video="clip").to_pandas()) == ["n"]
    tar = put("a.tar", tar_bytes([("0.mp4", b"no video"), ("0.cls", b"1")]))
    assert list(al.load(tar).to_pandas()) == ["__key__", "cls"]
    assert list(al.UrlDataset(server.urls, [5], "video").to_pandas()) == ["url", "label"]
    assert not server.requests


def test_a_tars_videos_are_known_by_their_endings(put):
    tar = put("a.tar", tar_bytes([("0.mp4", short(5)), ("1.clip.MKV", short(6, "mkv"))]))
    for load in (al.load, al.load_stream):
        assert firsts(load(tar, rename={"mp4;clip.mkv": "video"})) == [5, 6]
    assert al.load(tar, decode_video=False)[0]["mp4"] == short(5)


@pytest.mark.parametrize("ending", ["mp4", "mov", "webm", "mkv", "m4a"])
def test_sound_in_a_tar_stays_bytes(put, ending):
    sound = sound_only(ending)
    assert al.load(put("a.tar", tar_bytes([(f"0.{ending}", sound)])))[0][ending] == sound


def test_a_pipeline_that_was_saved_before_videos_were_decoded_still_gives_bytes(put):
    text = al.to_json(al.load(put("a.tar", tar_bytes([("0.mp4", short(5))]))))
    assert firsts(al.from_json(text), "mp4") == [5]
    saved = json.loads(text)
    del saved["pipeline"]["$"][2]["decode_video"]
    assert al.from_json(json.dumps(saved))[0]["mp4"] == short(5)


@pytest.mark.parametrize("ending", ["parquet", "arrow"])
def test_hugging_faces_video_feature_holds_bytes_or_a_path(store, ending):
    cells = [{"bytes": short(1), "path": "x.mp4"}, {"bytes": None, "path": "clips/b.mp4"}]
    features = {"info": {"features": {"video": {"_type": "Video"}}}}
    table = need("pyarrow").table({"video": cells}, metadata={"huggingface": json.dumps(features)})
    write = parquet_bytes if ending == "parquet" else arrow_bytes
    root, options = store({f"t.{ending}": write(table), "clips/b.mp4": short(2)})
    path = f"{root}/t.{ending}"
    assert firsts(al.load(path, **options)) == [1, 2]
    assert firsts(al.load_stream(path, video="video", **options)) == [1, 2]
    assert al.load(path, decode_video=False, **options)[1]["video"] == cells[1]


def test_a_column_of_bytes_is_named_by_video(put):
    table = put("t.parquet", parquet_bytes(need("pyarrow").table({"clip": [short(1), short(2)]})))
    assert firsts(al.load(table, video="clip"), "clip") == [1, 2]
    need("google.protobuf")
    records = put("t.tfrecord", framed([example(clip=[short(3)])]))
    assert firsts(al.load(records, video="clip"), "clip") == [3]


@pytest.mark.parametrize("load", [al.load, al.load_stream])
def test_a_manifest_names_videos(store, load):
    files = {"clips/1.mp4": short(1), "clips/2.mp4": short(2)}
    root, options = store(files | {"rows.csv": b"id,kind\n2,run\n3,run\n1,jump\n"})
    options = options | {"video": "id", "suffix": ".mp4", "root": f"{root}/clips"}
    videos = load(f"{root}/rows.csv", label="kind", classes=["jump", "run"], **options)
    (batch,) = loader = al.DataLoader(videos, 3, on_error="skip", max_error_rate=1)
    assert numbers_in(batch["id"]) == [[2, 3, 4], [1, 2, 3]]
    assert (batch["label"].tolist(), loader.stats().failures) == ([1, 0], 1)


@pytest.mark.parametrize("ending", ["mp4", "mkv"])
@pytest.mark.parametrize("remote", [False, True])
def test_offset_and_duration_cut_videos(tmp_path, serve, ending, remote):
    spans = ["1,0.2", "2.02,0.05", "11.9,", ",0.001", "11.92,0.15", "11.92,0.3", "12,"]
    rows = "video,start,seconds\n" + "".join(f"a.{ending},{span}\n" for span in spans)
    files = {"rows.csv": rows.encode(), f"a.{ending}": long_video(ending)}
    root = (server := serve(files)).url if remote else write_files(tmp_path, files)
    videos = al.load(f"{root}/rows.csv", video="video", offset="start", duration="seconds")
    expected = [[25, 26, 27, 28, 29], [50, 51], [297, 298, 299], [0], [298, 299]]
    assert [numbers_in(videos[n]["video"]) for n in range(5)] == expected
    assert videos[0]["video"].timestamps == pytest.approx([1, 1.04, 1.08, 1.12, 1.16])
    for beyond in (5, 6):
        with pytest.raises(al.FormatError, match=r"ends at 12\.000 seconds"):
            videos[beyond]

    for view in (videos.head(5), videos.head(5).cache("16MiB")):
        (batch,) = view.transform(al.Compose([al.Select("video"), al.UniformClip(2)])).batch(5)
        assert numbers_in(batch["video"]) == [[frames[0], frames[-1]] for frames in expected]
    asyncio.run(al.save(videos.head(2), tmp_path / "cut.tar"))
    assert numbers_in(al.load(tmp_path / "cut.tar")[1]["video"]) == expected[1]
    if remote and ending == "mp4":
        assert server.sent < len(long_video())


@pytest.mark.parametrize("ending", ["tar", "parquet"])
def test_save_keeps_each_videos_bytes(store, tmp_path_factory, ending):
    files = classes_of_videos() | {"walk/e.mp4": long_video()}
    root, options = store(files)
    shard = tmp_path_factory.mktemp("saved") / f"all.{ending}"
    pq = need("pyarrow.parquet")
    asyncio.run(al.save(al.VideoFolder(root, **options), shard))
    if ending == "tar":
        with tarfile.open(shard) as tar:
            members = [member for member in tar if ".video." in member.name]
            assert [member.name[-3:] for member in members] == ["mp4", "mkv", "avi", "mov", "mp4"]
            stored = [tar.extractfile(member).read() for member in members]
    else:
        stored = [cell["bytes"] for cell in pq.read_table(shard)["video"].to_pylist()]
    assert stored == list(files.values())
    assert firsts(al.load(shard)) == [10, 20, 30, 40, 0]


@pytest.mark.parametrize("ending", ["tar", "parquet"])
def test_save_keeps_lists_of_videos_and_decoded_clips(tmp_path, put, ending):
    need("pyarrow")
    write_files(tmp_path, {"a.mp4": short(1), "b.mp4": long_video()})
    rows = put("rows.jsonl", '{"both": ["a.mp4", "b.mp4"], "one": "b.mp4"}\n')
    videos = al.load(rows, video=["both", "one"])
    asyncio.run(al.save(videos, tmp_path / f"files.{ending}"))
    both = al.load(tmp_path / f"files.{ending}")[0]["both"]
    assert list(map(numbers_in, both)) == [[1, 2, 3], list(range(300))]

    clips = videos.transform(al.Compose([al.Select("one"), al.UniformClip(4)]))
    asyncio.run(al.save(clips, tmp_path / f"clips.{ending}"))
    found, expected = al.load(tmp_path / f"clips.{ending}")[0]["one"], clips[0]["one"]
    assert (found.frames == expected.frames).all()
    assert found.timestamps.tolist() == expected.timestamps.tolist()
