"""Tables whose columns name or hold images and clips."""

import asyncio
import csv
import io
import json
import pickle
import unicodedata

import numpy as np
import pytest

import aioloader as al
from tests.support import check_resume_at_every_step, decode, encode, picture, write_files

PHOTOS = {f"{'ab'[n % 2]}/{n}.jpg": encode(picture(40, 48, n)) for n in range(6)}
ROWS = [{"file": name, "kind": ["dog", "cat"][n % 2]} for n, name in enumerate(PHOTOS)]
ENDINGS = ["csv", "jsonl", "parquet", "arrow", "msgpack"]
RATE = 8000


def table(rows, ending):
    if ending == "jsonl":
        return "".join(json.dumps(row) + "\n" for row in rows).encode()
    if ending == "msgpack":
        return b"".join(map(pytest.importorskip("msgpack").packb, rows))
    if ending == "arrow":
        pa, file = pytest.importorskip("pyarrow"), io.BytesIO()
        with pa.ipc.new_file(file, (found := pa.Table.from_pylist(rows)).schema) as arrow:
            arrow.write_table(found, 2)
        return file.getvalue()
    if ending == "parquet":
        pa, file = pytest.importorskip("pyarrow"), io.BytesIO()
        pytest.importorskip("pyarrow.parquet").write_table(
            pa.Table.from_pylist(rows), file, row_group_size=max(2, len(rows) // 3)
        )
        return file.getvalue()
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def assert_photos(samples, field="file"):
    for sample, data in zip(samples, PHOTOS.values(), strict=True):
        np.testing.assert_array_equal(sample[field], decode(data))


def failures(dataset):
    loader = al.DataLoader(dataset, 1, on_error="skip", max_error_rate=1)
    good = sum(1 for _ in loader)
    return good, {failure.index: str(failure) for failure in loader.failures}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("where", ["local", "remote", "remote root"])
def test_a_manifest_gives_its_photos_as_a_dataset_and_a_stream(ending, where, tmp_path, serve):
    rows = [row | {"file": row["file"].replace("a/", ".\\a\\")} for row in ROWS]
    files = {f"train.{ending}": table(rows, ending)} | {f"img/{n}": d for n, d in PHOTOS.items()}
    write_files(tmp_path, files)
    url = serve(files).url
    source = f"{url if where == 'remote' else tmp_path}/train.{ending}"
    options = {"images": "file", "root": f"{tmp_path if where == 'local' else url}/img/"}
    dataset = al.load(source, label="kind", classes="auto", **options)
    assert (dataset.classes, sorted(dataset.fields)) == (["cat", "dog"], ["file", "label"])
    assert_photos(dataset)
    assert [batch["label"].tolist() for batch in dataset.batch(6)] == [[1, 0] * 3]
    assert_photos(al.load_stream(source, **options))
    assert_photos(al.from_json(al.to_json(dataset)))
    assert_photos(pickle.loads(pickle.dumps(dataset)))


def test_photos_take_the_path_of_an_image_folder(tmp_path):
    write_files(tmp_path, PHOTOS | {"t.csv": table(sorted(ROWS, key=str), "csv")})
    steps = al.Compose([al.RandomResizedCrop(16), al.ToTensor()])
    ours = al.load(tmp_path / "t.csv", images="File").transform(steps).batch(6, shuffle=True)
    theirs = al.ImageFolder(tmp_path).transform(steps).batch(6, shuffle=True)
    np.testing.assert_array_equal(next(iter(ours))["File"], next(iter(theirs))["image"])
    assert ours.stats().fallbacks == theirs.stats().fallbacks


@pytest.mark.parametrize("ending", ["parquet", "msgpack"])
def test_columns_may_hold_bytes_and_lists(ending, tmp_path):
    rows = [{"data": data, "views": [name, name]} for name, data in PHOTOS.items()]
    write_files(tmp_path, PHOTOS | {f"t.{ending}": table(rows, ending)})
    dataset = al.load(tmp_path / f"t.{ending}", images=["data", "views"])
    assert_photos(dataset, "data")
    assert_photos((sample["views"] for sample in dataset), 1)
    grey = al.load(tmp_path / f"t.{ending}", images="data", image_mode="L")
    assert grey[0]["data"].shape == (40, 48, 1)


@pytest.mark.parametrize("remote", [False, True])
def test_a_missing_file_fails_its_own_sample(remote, tmp_path, serve):
    names = ["a/0.jpg", "a/gone.jpg", "", "b/1.jpg"]
    files = PHOTOS | {"t.jsonl": table([{"file": name} for name in names], "jsonl")}
    write_files(tmp_path, files)
    source = f"{serve(files).url if remote else tmp_path}/t.jsonl"
    for load in (al.load, al.load_stream):
        good, errors = failures(load(source, images="file"))
        assert (good, list(errors)) == (2, [1, 2])
        assert "gone.jpg" in errors[1]
        assert "t.jsonl, line 2" in errors[1]
        assert "names no file" in errors[2]


def test_only_a_local_manifest_may_leave_its_root(tmp_path, serve):
    photo = tmp_path / "a/0.jpg"
    other = serve(PHOTOS)
    paths = [
        str(photo),
        "../a/0.jpg",
        "x\\..\\..\\a\\0.jpg",
        photo.as_uri(),
        f"{other.url}/a/0.jpg",
    ]
    files = PHOTOS | {"set/t.jsonl": table([{"file": path} for path in paths], "jsonl")}
    write_files(tmp_path, files | {"set/x/empty": b""})
    good, errors = failures(al.load(tmp_path / "set/t.jsonl", images="file"))
    assert (good, list(errors)) == (3, [3, 4])
    server = serve(files)
    for root in (None, tmp_path / "set"):
        dataset = al.load(f"{server.url}/set/t.jsonl", images="file", root=root)
        for index in range(len(paths)):
            with pytest.raises(al.FormatError, match="which is outside"):
                dataset[index]
    assert {request.name for request in server.requests} == {"set/t.jsonl"}
    assert not other.requests


def test_names_are_read_as_written_but_for_the_form_of_accents(tmp_path):
    data = PHOTOS["a/0.jpg"]
    write_files(tmp_path, {unicodedata.normalize("NFD", "é.jpg"): data, "17": data})
    for name in ("é.jpg", "17"):
        write_files(tmp_path, {"t.csv": f"file,n\n{name},1\n".encode()})
        found = al.load(tmp_path / "t.csv", images="file")[0]["file"]
        np.testing.assert_array_equal(found, decode(data))


def test_columns_that_leave_the_media_out_read_no_file(put):
    source = put("t.csv", table(ROWS, "csv"))
    dataset = al.load(source, images="file", columns=["kind"])
    assert next(iter(dataset.batch(6))) == {"kind": ["dog", "cat"] * 3}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_misspelt_column_is_an_error(ending, put):
    source = put(f"t.{ending}", table(ROWS, ending))
    with pytest.raises(al.FormatError, match=r"no column \"start\". It has \['file', 'kind'\]"):
        len(al.load(source, audio="file", offset="start"))


@pytest.mark.parametrize("ending", ENDINGS)
def test_exploring_a_manifest_reads_no_file(ending, tmp_path):
    write_files(tmp_path, {f"t.{ending}": table(ROWS, ending)})
    dataset = al.load(tmp_path / f"t.{ending}", images="file", label="kind", classes="auto")
    assert list(dataset.column("label")) == [1, 0] * 3
    assert list(dataset.transform(al.Select("label"))) == [{"label": 1}, {"label": 0}] * 3
    assert list(map(len, dataset.split([2 / 3, 1 / 3], stratify="label"))) == [4, 2]
    write_files(tmp_path, PHOTOS)
    assert_photos(dataset.transform(al.Select("file")))


def test_a_stream_of_photos_resumes(tmp_path):
    write_files(tmp_path, PHOTOS | {"t.csv": table(ROWS, "csv")})
    stream = al.load_stream(tmp_path / "t.csv", images="file").map(lambda s: int(s["file"].sum()))
    check_resume_at_every_step(lambda: stream.batch(4), epochs=1)


def test_a_folder_cache_follows_the_named_files(tmp_path):
    write_files(tmp_path, PHOTOS | {"t.csv": table(ROWS, "csv")})

    def cached():
        return al.load(tmp_path / "t.csv", images="file").cache("1MiB", folder=tmp_path / "c")

    assert_photos(cached())
    assert_photos(again := cached())
    assert again.cache_stats().hits == len(PHOTOS)
    write_files(tmp_path, {"a/0.jpg": PHOTOS["b/1.jpg"]})
    np.testing.assert_array_equal(cached()[0]["file"], decode(PHOTOS["b/1.jpg"]))


def clip(ending, seconds=3):
    """A file, and what soundfile decodes from the whole of it."""
    soundfile, file = pytest.importorskip("soundfile"), io.BytesIO()
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, (seconds * RATE, 2))
    soundfile.write(file, noise, RATE, format=ending.upper())
    return file.getvalue(), soundfile.read(io.BytesIO(file.getvalue()), dtype="float32")[0].T


@pytest.mark.parametrize("ending", ["wav", "flac", "mp3", "ogg"])
@pytest.mark.parametrize("where", ["local", "remote", "bytes"])
def test_segments_equal_slices_of_the_whole_clip(ending, where, tmp_path, serve):
    data, whole = clip(ending)
    spans = [(0.0, 1.0), (1.25, 0.5), (2.0, None), (None, 0.25), (2.5, 0.55)]
    spans += [(2.5, 1.0), (4.0, None), (-1.0, 1.0), (0.0, 0.0)]
    path = data if where == "bytes" else f"a.{ending}"
    rows = [{"path": path, "offset": offset, "duration": length} for offset, length in spans]
    files = {f"a.{ending}": data, "t.msgpack": table(rows, "msgpack")}
    write_files(tmp_path, files)
    source = f"{serve(files).url if where == 'remote' else tmp_path}/t.msgpack"
    dataset = al.load(source, audio="path", offset="offset", duration="duration")
    bounds = [(0, 8000), (10_000, 14_000), (16_000, None), (0, 2000), (20_000, None)]
    for index, (start, stop) in enumerate(bounds):
        found = dataset[index]["path"]
        assert found.sample_rate == RATE
        np.testing.assert_allclose(found.samples, whole[:, start:stop], rtol=0, atol=1e-6)
    good, errors = failures(dataset)
    assert (good, list(errors)) == (5, [5, 6, 7, 8])
    assert "ends at 3.000 seconds" in errors[5]


@pytest.mark.parametrize("ending", ["wav", "flac"])
def test_a_remote_segment_fetches_a_small_part_of_its_file(ending, serve):
    data, whole = clip(ending, 300)
    rows = [{"path": f"a.{ending}", "offset": 200, "duration": 2}]
    server = serve({f"a.{ending}": data, "t.jsonl": table(rows, "jsonl")})
    dataset = al.load(f"{server.url}/t.jsonl", audio="path", offset="offset", duration="duration")
    np.testing.assert_array_equal(dataset[0]["path"].samples, whole[:, 200 * RATE : 202 * RATE])
    assert server.sent < len(data) / 4


@pytest.mark.parametrize("ending", ["wav", "flac"])
def test_a_segment_beyond_a_cut_fails_and_one_before_it_does_not(ending, tmp_path):
    data, whole = clip(ending)
    rows = [{"path": f"a.{ending}", "at": at, "for": 1} for at in (0, 1)]
    write_files(tmp_path, {f"a.{ending}": data[: len(data) // 2], "t.csv": table(rows, "csv")})
    dataset = al.load(tmp_path / "t.csv", audio="path", offset="at", duration="for")
    np.testing.assert_array_equal(dataset[0]["path"].samples, whole[:, :RATE])
    assert "truncated" in failures(dataset)[1][1]


def test_segments_are_transformed_batched_and_saved_as_other_clips(tmp_path):
    data, whole = clip("flac")
    rows = [{"path": "a.flac", "at": at, "for": 1, "photo": "a/0.jpg"} for at in (0, 1)]
    write_files(tmp_path, PHOTOS | {"a.flac": data, "t.csv": table(rows, "csv")})
    options = {"audio": "path", "offset": "at", "duration": "for", "images": "photo"}
    dataset = al.load(tmp_path / "t.csv", **options)
    [batch] = dataset.transform(al.Compose([al.Resize((8, 8)), al.ToMono()])).batch(2)
    assert (batch["path"].samples.shape, batch["photo"].shape) == ((2, 1, RATE), (2, 8, 8, 3))
    asyncio.run(al.save(dataset, tmp_path / "out/{}.tar"))
    saved = al.load(tmp_path / "out")[1]["path"].samples
    np.testing.assert_array_equal(saved, whole[:, RATE : 2 * RATE])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"offset": "at"}, "name their column by audio="),
        ({"audio": "a", "duration": 10}, "name of a column of seconds"),
        ({"audio": "a", "images": "a"}, "two options"),
        ({"root": "img"}, "root is for the files"),
        ({"images": "a", "features": ["a"]}, "is no number"),
        ({"classes": "cat"}, '"auto" or a list'),
        ({"classes": ["cat", "cat"]}, "twice"),
        ({"fill": [0]}, "text and numbers"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        al.load("t.csv", **options)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("ids", [range(6), [f"00{n}" for n in range(6)]], ids=["numbers", "text"])
def test_ids_name_their_files_with_a_suffix(ending, ids, tmp_path):
    files = {f"train/{n}.jpg": data for n, data in zip(ids, PHOTOS.values(), strict=True)}
    write_files(tmp_path, files | {f"a.{ending}": table([{"id": n, "y": 1} for n in ids], ending)})
    options = {"images": "id", "root": tmp_path / "train", "suffix": ".jpg"}
    dataset = al.load(tmp_path / f"a.{ending}", **options)
    for opened in (dataset, al.from_json(al.to_json(dataset))):
        assert_photos(opened, "id")
    assert_photos(al.load_stream(tmp_path / f"a.{ending}", **options), "id")
    assert dataset.column("y").tolist() == [1] * 6
