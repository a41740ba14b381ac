"""Bodies with a Content-Encoding, and bodies whose end can't be known."""

import gzip
import hashlib
import importlib
import zlib

import pytest

import aioloader as al
from aioloader.storage.contents import ZSTD_MODULE
from tests.servers import noise, stored_encoded
from tests.support import read_in_sequence, storage

TEXT = b"".join(b"line %d\n" % number for number in range(60_000))
PACKED = gzip.compress(TEXT, 1)
PACKERS = {
    "gzip": ("gzip", lambda data: gzip.compress(data, 1)),
    "gzip members": ("gzip", lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:], 1)),
    "deflate": ("deflate", lambda data: zlib.compress(data, 1)),
    "bare deflate": ("deflate", lambda data: zlib.compress(data, 1, -15)),
    "zstd": ("zstd", lambda data: importlib.import_module(ZSTD_MODULE).compress(data)),
    "br": ("br", lambda data: pytest.importorskip("brotli").compress(data, quality=1)),
}


def without_length(exchange, body, **headers):
    exchange.begin(200, {"Connection": "close", "ETag": '"1"', **headers})
    exchange.wfile.write(body)


def cut_once(exchange):
    without_length(exchange, TEXT[: 1000 if exchange.attempt == 1 else None])


@pytest.mark.parametrize("packer", PACKERS)
async def test_an_encoded_body_is_given_whole_and_a_cut_one_is_an_error(serve, packer):
    encoding, pack = PACKERS[packer]
    body = pack(TEXT)
    server = serve(
        {"whole": body, "cut": body[: len(body) // 2], "last byte": body[:-1], "nothing": b""},
        lambda e: without_length(e, e.server.files[e.name], **{"Content-Encoding": encoding}),
    )
    async with storage(retries=0) as store:
        assert await store.read(server.urls[0]) == TEXT
        for url in server.urls[1:]:
            with pytest.raises(al.StorageError, match="cut short"):
                await store.read(url)


async def test_an_encoded_body_that_drops_once_arrives_whole(serve):
    def answer(exchange):
        stored_encoded(exchange, cut=0.5 if exchange.attempt == 1 else None)
        exchange.wait(0.1 * (exchange.attempt == 1))

    async with storage() as store:
        assert await read_in_sequence(store, serve({"a": PACKED}, answer).urls[0]) == TEXT


@pytest.mark.parametrize("start", [10, len(PACKED) + 10])
async def test_a_range_counts_decoded_bytes_even_past_the_end_of_the_stored_ones(serve, start):
    server = serve(
        {"plain": TEXT, "packed": PACKED},
        lambda e: e.file() if e.name == "plain" else stored_encoded(e),
    )
    async with storage() as store:
        for url in server.urls:
            assert await store.read(url, start, start + 50) == TEXT[start : start + 50]


def test_an_encoded_file_loads_after_a_plain_one(serve):
    files = {"a.txt": TEXT, "b.txt": PACKED}
    server = serve(files, lambda e: e.file() if e.name == "a.txt" else stored_encoded(e))
    dataset = al.load(server.urls)
    assert (len(dataset), dataset[-1]["text"]) == (120_000, "line 59999")


@pytest.mark.parametrize(
    ("name", "sent", "published", "wanted"),
    [
        ("a.txt.gz", PACKED, True, PACKED),
        ("a.txt.gz", PACKED, False, PACKED),
        ("a.txt.gz", PACKED, True, TEXT),
        ("a.txt.gz", gzip.compress(PACKED), False, PACKED),
        ("a.txt.gz", gzip.compress(PACKED), True, PACKED),
        ("a.txt", PACKED, False, TEXT),
        ("a.txt", PACKED, True, PACKED),
    ],
    ids=range(7),
)
async def test_a_download_is_what_its_name_or_its_checksum_says(
    serve, tmp_path, name, sent, published, wanted
):
    (url,) = serve({name: sent}, stored_encoded).urls
    sha256 = hashlib.sha256(wanted).hexdigest() if published else None
    assert (await al.download(url, tmp_path, sha256, progress=False)).read_bytes() == wanted


async def test_a_cut_gz_file_that_is_labelled_as_encoded_is_an_error(serve, tmp_path):
    server = serve(answer=lambda e: without_length(e, PACKED[:999], **{"Content-Encoding": "gzip"}))
    with pytest.raises(al.StorageError, match="cut short"):
        await al.download(f"{server.url}/a.gz", tmp_path, storage_options={"retries": 0})


@pytest.mark.parametrize("validate", [True, False])
async def test_a_body_of_unknown_end_is_delivered_but_not_cached(serve, tmp_path, validate):
    cache, urls = al.DiskCache(tmp_path, validate=validate), serve({"a": b""}, cut_once).urls
    for wanted in (TEXT[:1000], TEXT):
        async with storage(cache) as store:
            assert await store.read(urls[0]) == wanted
    assert cache.stats().entries == 0


async def test_a_body_of_unknown_end_is_downloaded_again_unless_a_checksum_vouches(serve, tmp_path):
    server = serve({"a": b""}, cut_once)
    for wanted in (TEXT[:1000], TEXT):
        assert (await al.download(server.urls[0], tmp_path, progress=False)).read_bytes() == wanted
    await al.download(server.urls[0], tmp_path, hashlib.sha256(TEXT).hexdigest())
    assert len(server.requests) == 2


async def test_a_chunked_body_has_a_known_end_and_is_cached(serve, tmp_path):
    def answer(exchange):
        exchange.begin(200, {"Transfer-Encoding": "chunked"})
        exchange.wfile.write(b"a\r\n%b\r\n0\r\n\r\n" % noise(10))

    server = serve({"a": b""}, answer)
    async with storage(al.DiskCache(tmp_path, validate=False)) as store:
        assert [await store.read(server.urls[0]) for _ in range(2)] == [noise(10)] * 2
    assert len(server.requests) == 1
