"""A zip of images or clips gives what its folder gives."""

import io
import pickle
import struct
import zipfile

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import aioloader as al
from tests.files import comparable, need, parquet_bytes, read, refused, samples
from tests.support import check_resume_at_every_step, write_files


def png(shade):
    Image.new("RGB", (2, 2), (shade, 0, 0)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def pictures(*names):
    return {name: png(shade) for shade, name in enumerate(names)}


def zipped(files, method=zipfile.ZIP_DEFLATED, comment=b""):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.comment = comment
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def shades(data, **options):
    return [(int(s["image"][0, 0, 0]), s.get("label")) for s in samples(data, **options)]


def with_field(data, offset, packed):
    """With a field of the directory's first entry replaced."""
    at = data.index(b"PK\1\2") + offset
    return data[:at] + packed + data[at + len(packed) :]


PETS = pictures("dog/b 100%.png", "cat/z.png", "cat/deep/é#.png", "dog/a.png")
IN_ORDER = [(1, 0), (2, 0), (3, 1), (0, 1)]
SPLITS = pictures("train/cat/0.png", "train/dog/1.png", "test/dog/2.png")
CARD = b"---\nconfigs:\n- config_name: c\n  data_files:\n  - {split: dev, path: b/**}\n---\n"
LAYOUTS = {
    "classes": (PETS | {"notes.txt": b"?"}, {}),
    "some classes": (PETS, {"classes": ["dog"]}),
    "flat": (pictures("b.png", "a.png"), {}),
    "a split": (SPLITS, {"split": "test"}),
    "all splits": (SPLITS, {"split": "all"}),
    "one split": (pictures("train/cat/0.png", "train/dog/1.png"), {"split": "train"}),
    "a card": (pictures("b/y/0.png", "b/x/1.png") | {"README.md": CARD}, {"split": "dev"}),
    "csv": (
        PETS | {"metadata.csv": "".join(["file_name,n\n", *(f"{n},1\n" for n in PETS)]).encode()},
        {},
    ),
    "jsonl": (pictures("a.png") | {"metadata.jsonl": b'{"file_name": "a.png", "n": 3}\n'}, {}),
}


@pytest.mark.parametrize("wrapper", ["", "my photos/"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_zip_gives_what_its_folder_gives(layout, wrapper, tmp_path, put, serve):
    files, options = LAYOUTS[layout]
    folder = al.ImageFolder(write_files(tmp_path / "folder", files), **options)
    litter = {"__MACOSX/cat/._z.png": b"?", f"{wrapper}.DS_Store": b"?"}
    data = zipped({wrapper + name: content for name, content in files.items()} | litter)
    for source in (put("a.zip", data), serve({"a.zip": data}).urls[0] + "?signed=1"):
        assert read(source, **options) == comparable(samples(folder))
        dataset = al.ImageFolder(source, **options)
        assert (dataset.classes, dataset.fields) == (folder.classes, folder.fields)


def test_parquet_metadata_is_read_from_the_zip(put):
    table = parquet_bytes({"file_name": ["a.png"], "n": [3]})
    assert (
        al.load(put("a.zip", zipped(pictures("a.png") | {"metadata.parquet": table})))[0]["n"] == 3
    )


def test_on_every_storage_it_is_read_pickled_and_saved(store):
    folder, options = store({"pets.zip": zipped(PETS, zipfile.ZIP_STORED)})
    dataset = al.load(f"{folder}/pets.zip", **options)
    assert shades(dataset) == shades(pickle.loads(pickle.dumps(dataset))) == IN_ORDER
    if not options:
        assert shades(al.from_json(al.to_json(dataset))) == IN_ORDER


def test_through_fsspec(put):
    need("fsspec")
    outer = put("outer.zip", zipped({"pets.zip": zipped(PETS)}))
    assert shades(al.load(f"zip://pets.zip::{outer}")) == IN_ORDER


def test_clips_are_found_and_decoded(put):
    wave = np.linspace(-1, 1, 80, dtype=np.float32)
    soundfile.write(file := io.BytesIO(), wave, 8000, "FLOAT", format="WAV")
    clips = al.load(put("a.zip", zipped({"no/0.wav": file.getvalue(), "yes/": b""})))
    assert (type(clips), clips.classes) == (al.AudioFolder, ["no", "yes"])
    np.testing.assert_array_equal(clips[0]["audio"].samples, [wave])


def test_several_zips_may_each_hold_a_class(put, tmp_path):
    paths = [
        put(f"{n}.zip", zipped({k: v for k, v in PETS.items() if n in k})) for n in ("cat", "dog")
    ]
    assert shades(al.load(paths)) == shades(al.load(tmp_path / "*.zip")) == IN_ORDER
    assert shades(al.load(paths[1], classes=["cat", "dog"])) == IN_ORDER[2:]


def test_a_folder_that_is_named_like_a_zip_is_a_folder(tmp_path):
    assert shades(al.load(write_files(tmp_path / "pets.zip", PETS))) == IN_ORDER


@pytest.mark.parametrize("way", ["zip64", "backslashes", "dots", "comment", "prefix", "streamed"])
def test_zips_as_other_programs_write_them(way, put, monkeypatch):
    class Pipe(io.BytesIO):
        def seek(self, *where):
            raise OSError

    with zipfile.ZipFile(pipe := Pipe(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in PETS.items():
            archive.writestr(name, content)
    with monkeypatch.context() as patch, zipfile.ZipFile(wide := io.BytesIO(), "w") as archive:
        for name, content in PETS.items():
            with archive.open(name, "w", force_zip64=True) as member:
                member.write(content)
        patch.setattr(zipfile, "ZIP64_LIMIT", 1)  # for the directory, which is written last
    data = {
        "zip64": wide.getvalue(),
        "backslashes": zipped({name.replace("/", "\\"): v for name, v in PETS.items()}),
        "dots": zipped({"./": b""} | {f"./{name}": v for name, v in PETS.items()}),
        "comment": zipped(PETS, comment=b"x" * 65_000 + b"PK\5\6"),
        "prefix": b"#!/bin/sh\n" + zipped(PETS),
        "streamed": pipe.getvalue(),
    }[way]
    assert (b"PK\6\6" in data) == (way == "zip64")
    assert shades(al.load(put("a.zip", data))) == IN_ORDER


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_names_with_no_mark_of_their_encoding(encoding, put):
    name = "café".encode(encoding)
    data = zipped(pictures(f"{'Q' * len(name)}/0.png", "tea/1.png")).replace(b"Q" * len(name), name)
    assert al.load(put("a.zip", data)).classes == ["café", "tea"]


def test_a_remote_sample_costs_one_request_for_its_own_bytes(serve):
    server = serve({"a.zip": zipped({f"{n}.png": png(n) + bytes(50_000) for n in range(40)}, 0)})
    dataset = al.load(server.urls[0])
    assert len(dataset) == 40
    server.sent, before = 0, len(server.requests)
    assert dataset[0]["image"].shape == (2, 2, 3)
    assert (len(server.requests) - before, server.sent // 1000) == (1, 50)


def test_a_server_without_ranges_serves_too(serve):
    server = serve({"a.zip": zipped(PETS)}, lambda asked: asked.file(ranges=False))
    assert shades(al.load(server.urls[0])) == IN_ORDER


@pytest.mark.parametrize(
    ("offset", "packed", "fault"),
    [
        (8, b"\1", "is encrypted"),
        (10, b"\x09", "is compressed with Deflate64"),
        (16, b"\0\0\0\0", "is damaged: its CRC"),
        (20, b"\xff", "is damaged: it overlaps"),
        (24, b"\5", "is damaged: it doesn't unpack to its stated 5 bytes"),
        (24, struct.pack("<I", 2**24 + 1), "unpacks from .* the limit for it is 16,777,216"),
        (38, struct.pack("<I", 0o120777 << 16), "is a symbolic link"),
        (50, b"c", "is damaged: its header differs"),
    ],
)
def test_a_bad_member_fails_its_own_sample(offset, packed, fault, put, serve):
    data = with_field(zipped(PETS), offset, packed)
    for source in (put("a.zip", data), serve({"a.zip": data}).urls[0]):
        with pytest.raises(al.FormatError, match=rf"a\.zip: dog/. 100%\.png {fault}"):
            al.load(source)[3]
        assert shades(al.load(source), on_error="skip") == IN_ORDER[:3]


def test_zips_that_are_refused_whole(put):
    data = zipped(PETS)
    for size in range(0, len(data), 37):
        refused(put("cut.zip", data[:size]), r"cut\.zip is truncated")
    refused(put("a.zip", "version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer")
    refused(put("a.zip", "a,b\n1,2\n"), "is not a zip")
    refused(put("a.zip", zipped({"a.csv": b"n\n1\n"})), r"1 of csv.*zip://\*\.csv::")
    refused(put("a.zip", zipped({})), "holds none")
    refused(put("a.zip", zipped(pictures("../a.png"))), "outside")
    refused(put("a.zip", zipped(pictures("a.png", "./a.png"))), "two different files called a.png")
    refused(put("a.zip", data[:-18] + b"\1" + data[-17:]), "split zip")
    swallowed = with_field(data, 32, struct.pack("<H", 46 + len("cat/z.png")))
    refused(put("a.zip", swallowed), "lists 3 members of 4")


def test_corruption_is_an_error_or_changes_no_sample(tmp_path):
    data, path = zipped(PETS), tmp_path / "bad.zip"
    # Nothing guards the names in the directory, and a changed one may be that of no sample.
    names = [(data.rindex(name), len(name)) for name in map(str.encode, PETS)]
    places = [at for at in range(len(data)) if not any(n - 1 <= at < n + k for n, k in names)]

    @settings(max_examples=60)
    @given(st.sampled_from(places), st.integers(0, 2), st.binary(max_size=2))
    def check(at, removed, added):
        path.write_bytes(data[:at] + added + data[at + removed :])
        try:
            found = shades(al.load(path, classes=["cat", "dog"]))
        except al.AioloaderError as error:
            assert "bad.zip" in str(error)  # noqa: PT017
        else:
            assert found == IN_ORDER

    check()


def test_a_zip_that_changes_under_an_open_dataset_is_an_error(put, serve):
    server = serve({"a.zip": zipped(PETS)})
    datasets = al.load(put("a.zip", zipped(PETS))), al.load(server.urls[0])
    assert list(map(len, datasets)) == [4, 4]
    put("a.zip", zipped(SPLITS))
    server.files["a.zip"] = zipped(SPLITS)
    for dataset in datasets:
        with pytest.raises(al.StorageError, match="changed"):
            dataset[0]


def test_a_folder_cache_keeps_samples_until_the_zip_changes(put, serve, tmp_path):
    server = serve({"a.zip": zipped(PETS)})
    sources = put("a.zip", zipped(PETS)), server.urls[0]

    def run(source):
        cached = al.load(source).cache("64MiB", folder=tmp_path / "cache")
        return shades(cached), cached.cache_stats().hits

    for source in sources:
        assert [run(source), run(source)] == [(IN_ORDER, 0), (IN_ORDER, 4)]
    server.files["a.zip"] = put("a.zip", zipped(dict.fromkeys(PETS, png(9)))).read_bytes()
    for source in sources:
        assert run(source) == ([(9, 0), (9, 0), (9, 1), (9, 1)], 0)


def test_a_shuffle_resumes_at_every_step(put):
    path = put("a.zip", zipped(PETS))
    assert len(check_resume_at_every_step(lambda: al.load(path).batch(2, shuffle=True))) == 4
