"""Choosing a format, the index cache, the hub, and folders of sound."""

import gzip
import json
import os
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
import pytest
import soundfile

import aioloader as al
from tests.files import indexed, number_of, numbered, numbers, streamed
from tests.support import encode, picture, write_files

JPEG = encode(picture(8, 8))


@pytest.mark.parametrize(
    ("names", "kind"),
    [
        (["cat/a.JPG", "cat/a.txt", "labels.csv"], al.ImageFolder),
        (["a.csv", "b.csv.gz", "c.csv", "plot.png", "notes.txt"], al.CsvDataset),
        (["00000.tar", "00000.tar.ledger.jsonl"], al.TarDataset),
        (["a.jsonl.zst", "dataset_info.json", "README.txt"], al.JsonDataset),
        (["yes/a.flac"], al.AudioFolder),
    ],
)
def test_a_folder_is_of_its_main_format(names, kind, tmp_path):
    assert type(al.load(write_files(tmp_path, dict.fromkeys(names, b"")))) is kind


@pytest.mark.parametrize("name", ["plot.png", "mean.npy", "data.arrow"])
def test_a_table_beside_one_other_file_is_not_guessed_at(name, tmp_path):
    with pytest.raises(al.FormatError, match=r"format=|Arrow"):
        al.load(write_files(tmp_path, {"train.csv": b"", name: b""}))


def test_what_is_in_doubt_asks_for_the_format(put, tmp_path):
    paths = [put("a.csv", "n\n1\n"), put("b.jsonl", '{"n": 2}')]
    with pytest.raises(al.FormatError, match=r"1 of csv, 1 of json.*format="):
        al.load(tmp_path)
    with pytest.raises(ValueError, match="several formats"):
        al.load(paths)
    with pytest.raises(al.FormatError, match=r"can't tell the format.*format="):
        al.load(put("table.dat", "n\n3\n"))
    assert numbers(al.load(tmp_path, format="json")) == [2]
    assert numbers(al.load(tmp_path / "table.dat", format="csv")) == [3]


@pytest.mark.parametrize("ending", ["parquet", "npy", "h5", "tar", "jsonl", "tfrecord"])
def test_a_file_without_an_ending_is_known_by_its_content(ending, put, serve):
    data = numbered(ending, range(3))
    data = gzip.compress(data, mtime=0) if ending in ("tar", "tfrecord") else data
    path = put("train-00000-of-00001", data)
    for source in (path, path.parent, serve({"download": data}).urls[0] + "?signature=a,b"):
        assert numbers(al.load(source)) == [0, 1, 2]


def test_images_may_be_a_pattern_a_list_or_urls(tmp_path, serve):
    write_files(tmp_path, {"a/1.jpg": JPEG, "b/2.jpg": JPEG})
    assert [row["label"] for row in streamed(tmp_path / "*/*.jpg")] == [0, 1]
    listed = [tmp_path / "b/2.jpg", tmp_path / "a/1.jpg"]
    for source in (listed, serve({"1.jpg": JPEG, "2.jpg": JPEG}).urls):
        assert [list(row) for row in indexed(source)] == [["image"]] * 2
    assert al.load(tmp_path).fields == ["image", "label"]
    assert al.load(listed[0], image_mode="L")[0]["image"].shape == (8, 8, 1)


def test_a_users_dataset_has_fields_and_may_set_its_own():
    class Rows(al.Dataset):
        def __len__(self):
            return 1

        async def get(self, index):
            return {"a": 1}

    rows = Rows()
    assert rows.fields == ["a"]
    assert rows.transform(lambda row: {"b": 1}).fields == ["b"]
    rows.fields = "mine"
    assert rows.fields == "mine"


def test_a_subclass_with_its_own_get_is_not_bypassed(put):
    class Doubled(al.CsvDataset):
        async def get(self, index):
            return 2 * (await super().get(index))["n"]

    assert [batch.tolist() for batch in Doubled(put("a.csv", "n\n1\n2\n")).batch(2)] == [[2, 4]]


@pytest.fixture
def indexes(tmp_path, monkeypatch):
    monkeypatch.setenv("AIOLOADER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "indexes-v1"


@pytest.mark.parametrize("name", ["a.csv", "a.tar", "a.jsonl.gz"])
def test_a_large_files_index_is_cached_and_is_rebuilt_if_damaged(name, indexes, serve):
    data = numbered(name.split(".")[1], range(1000), pad=5000)
    server = serve({name: gzip.compress(data, 0) if name.endswith("gz") else data})

    def bytes_to_open():
        server.sent, dataset = 0, al.load(server.urls)
        assert len(dataset) == 1000
        sent = server.sent
        assert number_of(dataset[987]) == 987
        return sent

    assert bytes_to_open() > len(data) - 1
    assert bytes_to_open() < len(data) / 10
    [kept] = indexes.iterdir()
    assert kept.stat().st_size < 16 * 1000
    kept.write_bytes(kept.read_bytes()[:-9] + b"\xff" * 9)
    assert bytes_to_open() > len(data) - 1


def test_an_index_is_rebuilt_when_the_file_changes_but_keeps_its_size_and_date(indexes, put):
    path = put("a.txt", "123456789\n" * 500_000)
    assert len(al.load(path)) == 500_000
    before = path.stat()
    put("a.txt", "1234\n" * 1_000_000)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert len(al.load(path)) == 1_000_000
    assert len(list(indexes.iterdir())) == 1


def test_a_cache_folder_that_cannot_be_written_costs_only_time(indexes, put):
    put("cache", "a file is in the way")
    assert len(al.load(put("a.txt", "123456789\n" * 500_000))) == 500_000


@pytest.fixture
def hub(serve, monkeypatch):
    """It lists one entry a page, and redirects each download to another origin."""
    files = {f"data/train-{n}.jsonl": numbered("jsonl", [n]) for n in range(3)}
    store = serve(files | {"README.md": b"about"})

    def answer(asked):
        url = urlsplit(asked.path)
        steps = url.path.split("/")
        if asked.headers["Authorization"] != "Bearer secret":
            return asked.reply(401)
        if steps[1] == "datasets":
            return asked.reply(302, headers={"Location": f"{store.url}/{'/'.join(steps[6:])}"})
        names = [name for name in store.files if name.startswith(unquote("".join(steps[7:])))]
        entries = [
            {"type": "directory", "path": "data"},
            *({"type": "file", "path": n} for n in names),
        ]
        page = int(parse_qs(url.query).get("cursor", [0])[0])
        link = f'<{server.url}{url.path}?recursive=true&cursor={page + 1}>; rel="next"'
        more = {"Link": link} if page + 1 < len(entries) else {}
        return asked.reply(200, json.dumps(entries[page : page + 1]).encode(), more)

    server = serve(answer=answer)
    server.store = store
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_TOKEN", "secret")
    return server


def test_hub_addresses_resolve_and_the_token_goes_to_the_hub_alone(hub):
    for rest in ("", "/data", "/data/train-*.jsonl", "/data/train-{0..2}.jsonl"):
        assert numbers(al.load(f"hf://datasets/owner/name{rest}")) == [0, 1, 2]
    assert numbers(al.load_stream("hf://datasets/owner/name@refs/pr/3/data/train-1.jsonl")) == [1]
    paths = {request.path for request in hub.requests}
    assert "/datasets/owner/name/resolve/main/data/train-0.jsonl" in paths
    assert "/datasets/owner/name/resolve/refs%2Fpr%2F3/data/train-1.jsonl" in paths
    assert "/api/datasets/owner/name/tree/main/data?recursive=true" in paths
    assert {request.headers["Authorization"] for request in hub.store.requests} == {None}


def test_a_refusal_by_the_hub_names_the_token(hub, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(al.StorageError, match=r"hf://datasets/o/n/a\.jsonl: HTTP 401.*HF_TOKEN"):
        len(al.load("hf://datasets/o/n/a.jsonl"))
    with pytest.raises(al.StorageError, match="hf://datasets/OWNER/NAME"):
        len(al.load("hf://o/n/a.jsonl"))


def test_an_audio_folder_has_classes_and_every_codec(tmp_path):
    tone = 0.5 * np.sin(np.arange(8000) / 5)
    for name in ("no/a.wav", "no/b.FLAC", "yes/c.mp3", "yes/d.ogg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        soundfile.write(tmp_path / name, tone, 16000)
    dataset = al.AudioFolder(write_files(tmp_path, {"yes/._c.mp3": b"", "yes/c.txt": b""}))
    rows = indexed(tmp_path)
    assert (dataset.classes, [row["label"] for row in rows]) == (["no", "yes"], [0, 0, 1, 1])
    for row in rows:
        assert np.abs(row["audio"].samples - tone).mean() < 0.02


def test_real_sound_equals_soundfiles_own_reading(data):
    paths = sorted(path for path in (data / "audio").rglob("*") if path.is_file())
    rows = indexed(data / "audio")
    assert len(al.load(data / "audio/fsdd")) == 300
    for path, row in zip(paths, rows, strict=True):
        frames, rate = soundfile.read(path, dtype="float32", always_2d=True)
        assert row["audio"].sample_rate == rate
        np.testing.assert_allclose(row["audio"].samples, frames.T, atol=1e-6)
