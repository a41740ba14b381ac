import gzip
import io
import pickle
import tarfile

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import aioloader as al
from tests.files import comparable, indexed, need, npy_bytes, read, refused, streamed, tar_bytes
from tests.support import encode, picture


def test_members_are_decoded_by_their_endings_and_never_unpickled(put):
    pixels, sound = picture(4, 5), io.BytesIO()
    soundfile.write(sound, np.full(80, 0.5), 8000, format="WAV")
    members = {
        "PNG": (encode(pixels, "PNG"), pixels.tolist()),
        "txt": ("é\n".encode(), "é\n"),
        "json": (b'{"a": [1]}', {"a": [1]}),
        "cls": (b"7\n", 7),
        "npy": (npy_bytes(np.eye(2, dtype=">f4")), [[1, 0], [0, 1]]),
        "msgpack": (need("msgpack").packb({1: 2}), {1: 2}),
        "txt.gz": (gzip.compress(b"packed"), "packed"),
        "pkl": (pickle.dumps(1), pickle.dumps(1)),
    }
    stored = [(f"a.{ending}", data) for ending, (data, _) in members.items()]
    [sample] = indexed(put("a.tar", tar_bytes([*stored, ("a.wav", sound.getvalue())])))
    assert (sample["wav"].samples.tolist(), sample.pop("wav").sample_rate) == ([[0.5] * 80], 8000)
    expected = {ending.lower(): value for ending, (_, value) in members.items()}
    assert comparable(sample) == {"__key__": "a", **expected}
    objects = npy_bytes(np.array([{}], object))
    refused(put("b.tar", tar_bytes([("b.npy", objects)])), r'"b\.npy" can.t be read: .*pickle')


def test_keys_keep_their_folders_and_hidden_members_are_left_out(put):
    names = ["v1.0/a.jpg", "._a.jpg", "v1.0/._a.jpg", "README", "v1.0/a.seg.png", "__MACOSX/b.jpg"]
    path = put("a.tar", tar_bytes((name, encode(picture(8, 8))) for name in names))
    [sample] = read(path)
    assert (sample["__key__"], list(sample)[1:]) == ("v1.0/a", ["jpg", "seg.png"])
    assert al.load(path, rename={"jpeg;JPG": "image"}).fields == ["__key__", "image", "seg.png"]
    assert list(read(path, rename={"jpg": "image"}, columns=["image"])[0]) == ["__key__", "image"]
    refused(path, "rename goes from an ending", rename={"image": "jpg"})
    refused(path, r'no column "png". It has .*seg\.png', columns=["png"])


@pytest.mark.parametrize("remote", [False, True])
def test_members_that_are_apart_are_grouped_by_index_and_refused_in_a_stream(remote, put, serve):
    members = [(f"{n}.{ending}", b"%9000d" % n) for ending in ("cls", "id") for n in range(200)]
    files = {"a.tar": tar_bytes(members)}
    source = serve(files).urls if remote else put("a.tar", files["a.tar"])
    assert indexed(source) == [{"__key__": str(n), "cls": n, "id": n} for n in range(200)]
    with pytest.raises(al.FormatError, match='the members of "0" are apart'):
        streamed(source)


def test_a_cut_at_a_member_boundary_and_what_follows_the_end_are_errors(put):
    whole = tar_bytes([("a.txt", b"1"), ("b.txt", b"2")], tarfile.USTAR_FORMAT)
    for size in (0, 1024, 2048):
        refused(put("a.tar", whole[:size]), "truncated.* no end marker")
    refused(put("a.tar", whole[:1024] + bytes(2**21)), "truncated: it goes on in zeros")
    refused(put("a.tar", whole + whole), "more follows the end")
    refused(put("a.tar", whole[:1024] + bytes(512) + whole[1536:]), "more follows the end")


def test_no_tar_with_files_in_it_passes_for_empty(put):
    assert len(read(put("a.tar", tar_bytes([("home/.cache/__data__/a.txt", b"")])))) == 1
    refused(put("a.tar", tar_bytes([("0001", b"")])), '"0001" needs a name and an ending')


def test_a_member_that_declares_too_much_is_refused_from_its_header(put):
    info = tarfile.TarInfo("a.bin")
    info.size = 2**40
    for format in (tarfile.PAX_FORMAT, tarfile.GNU_FORMAT):
        refused(put("a.tar", info.tobuf(format) + bytes(2**21)), "max_record_bytes")
    bomb = tar_bytes([("a.txt.gz", gzip.compress(bytes(10**7)))])
    refused(put("a.tar", bomb), "max_record_bytes", max_record_bytes="1MB")


def test_a_link_or_a_repeated_member_fails_its_sample(put):
    link = tarfile.TarInfo("a.txt")
    link.type, link.linkname = tarfile.LNKTYPE, "b.txt"
    refused(put("a.tar", link.tobuf() + bytes(1024)), "is a link")
    refused(put("a.tar", tar_bytes([("a.txt", b"1"), ("a.TXT", b"2")])), "second member")


@pytest.mark.parametrize("open_it", [al.load, al.load_stream])
def test_a_bad_image_is_named_by_shard_and_key(open_it, put):
    path = put("a.tar", tar_bytes([("good.png", encode(picture(4, 4), "PNG")), ("bad.png", b"?")]))
    loader = open_it(path).batch(2, on_error="skip")
    assert [batch["__key__"] for batch in loader] == [["good"]]
    assert loader.failures[0].key == f'{path}, sample 1 at byte 2048, key "bad"'


def test_any_names_in_any_dialect_are_those_that_tarfile_wrote(tmp_path):
    keys = st.lists(st.text("aé ", min_size=1, max_size=45), min_size=1, max_size=3).map("/".join)
    dialects = st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])

    @given(st.dictionaries(keys, st.binary(max_size=600), max_size=4), dialects)
    def check(members, format):
        if format == tarfile.USTAR_FORMAT:
            members = {key.replace("é", "e"): data for key, data in members.items()}
        stored = tar_bytes(((f"{key}.bin", data) for key, data in members.items()), format)
        (tmp_path / "a.tar").write_bytes(stored)
        assert read(tmp_path / "a.tar") == [{"__key__": k, "bin": v} for k, v in members.items()]

    check()


def test_real_shards_hold_what_tarfile_finds(data):
    decoders = {
        "txt.gz": lambda stored: gzip.decompress(stored).decode(),
        "mp": need("msgpack").unpackb,
        "cls": int,
        "png": lambda stored: np.asarray(Image.open(io.BytesIO(stored)).convert("RGB")).tolist(),
        "ten": bytes,
    }
    for path in (data / "tar").iterdir():
        expected = {}
        with tarfile.open(path) as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                key, _, field = member.name.partition(".")
                value = decoders[field](archive.extractfile(member).read())
                expected.setdefault(key, {"__key__": key})[field] = value
        assert read(path) == list(expected.values())
    assert len(al.load(data / "tar/tendata.tar")) == 100


def test_a_meta_folder_is_no_sample(put):
    members = [("__meta__/info.json", b"{}"), ("a.cls", b"1"), ("./__meta__/b.txt", b"x")]
    path = put("a.tar", tar_bytes([*members, ("__x__.cls", b"2")]))
    assert read(path) == [{"__key__": "a", "cls": 1}, {"__key__": "__x__", "cls": 2}]
    assert len(read(path, skip_meta=False)) == 4
    assert read(put("b.tar", tar_bytes(members[:1]))) == []
