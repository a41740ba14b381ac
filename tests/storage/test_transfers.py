"""Getting the right bytes from servers that fail, cut, stall, redirect and ignore headers."""

import asyncio
import gzip
import itertools
import random

import pytest

import aioloader as al
from tests.servers import Exchange, free_port, noise, numbered
from tests.support import bodies, read_in_sequence, storage

SHARD = noise(1_000_000)
RANGES = [(0, 1), (5, 70_000), (999_990, 2_000_000), (400_000, None), (1_000_000, None), (7, 7)]


def gzipped(exchange):
    body, headers = gzip.compress(SHARD, 1), {"Content-Encoding": "gzip"}
    if exchange.headers["Range"]:  # as nginx does for a file that is stored compressed
        headers["Content-Range"] = f"bytes 0-9/{len(body)}"
        return exchange.reply(206, body[:10], headers)
    return exchange.reply(200, body, headers)


@pytest.mark.parametrize("where", ["disk", "web", "no ranges", "gzip", "s3"])
async def test_every_store_gives_the_same_sizes_ranges_and_sequences(
    where, request, serve, tmp_path
):
    options = {}
    if where == "disk":
        (tmp_path / "shard").write_bytes(SHARD)
        location = str(tmp_path / "shard")
    elif where == "s3":
        s3 = request.getfixturevalue("s3")
        (s3.root / "ranges").mkdir()
        (s3.root / "ranges/shard").write_bytes(SHARD)
        location, options = "s3://ranges/shard", s3.options
    else:
        answer = {"gzip": gzipped, "no ranges": lambda e: e.file(ranges=False)}.get(where)
        location = serve({"shard": SHARD}, answer or Exchange.file).urls[0]
    async with storage(**options) as store:
        assert await store.read(location) == SHARD
        assert await read_in_sequence(store, location, 123) == SHARD[123:]
        assert (await store.stat(location)).size == len(SHARD)
        for start, stop in RANGES:
            assert await store.read(location, start, stop) == SHARD[start:stop]
        assert await read_in_sequence(store, location) == SHARD
        assert await read_in_sequence(store, location, len(SHARD)) == b""


async def test_a_range_that_comes_with_status_200_is_not_taken_for_the_whole_file(serve):
    server = serve({"a": b""}, lambda e: e.reply(200, b"12", {"Content-Range": "bytes 1-2/4"}))
    async with storage() as store:
        assert await store.read(server.urls[0], 1, 3) == b"12"


async def test_an_empty_file_has_size_zero(serve):
    (url,) = serve({"empty": b""}).urls
    async with storage() as store:
        assert ((await store.stat(url)).size, await store.read(url)) == (0, b"")


async def test_a_server_that_ignores_range_sends_its_file_once(serve):
    server = serve({"shard": SHARD}, lambda exchange: exchange.file(ranges=False))
    async with storage() as store:
        parts = await asyncio.gather(*(store.read(server.urls[0], *span) for span in RANGES))
    assert parts == [SHARD[start:stop] for start, stop in RANGES]
    assert server.sent == len(SHARD)


async def test_a_connection_that_drops_at_40_percent_is_resumed_by_range(serve):
    server = serve({"shard": SHARD}, lambda e: e.file(cut=0.4 if e.attempt == 1 else None))
    async with storage() as store:
        assert await read_in_sequence(store, server.urls[0]) == SHARD
    first, second = (request.headers["Range"] for request in server.requests)
    assert first is None
    assert 0 < int(second.removeprefix("bytes=").removesuffix("-")) <= 400_000


@pytest.mark.parametrize(("ranges", "versions"), list(itertools.product([True, False], repeat=2)))
@pytest.mark.parametrize("replaced", [False, True])
async def test_a_resumed_read_never_mixes_two_files(serve, ranges, versions, replaced):
    def answer(exchange):
        exchange.file(ranges=ranges, versions=versions, cut=0.4 if exchange.attempt < 3 else None)
        if replaced:
            exchange.server.files["shard"] = noise(len(SHARD), seed=1)

    (url,) = serve({"shard": SHARD}, answer).urls
    async with storage() as store:
        if replaced:
            with pytest.raises(al.StorageError, match=f"{url}: it changed while"):
                await read_in_sequence(store, url, 1000)
        else:
            assert await read_in_sequence(store, url, 1000) == SHARD[1000:]


@pytest.mark.parametrize("remote", [False, True])
async def test_a_read_that_names_a_version_fails_once_the_file_has_another(remote, serve, tmp_path):
    server = serve({"file": b"first"})
    (tmp_path / "file").write_bytes(b"first")
    location = server.urls[0] if remote else str(tmp_path / "file")
    async with storage() as store:
        version = (await store.stat(location)).version
        assert await store.read(location, 1, 3, version) == b"ir"
        server.files["file"] = b"second"
        (tmp_path / "file").write_bytes(b"second")
        with pytest.raises(al.StorageError, match="changed"):
            await store.read(location, 1, 3, version)


def test_a_fifth_of_requests_fail_and_every_sample_arrives_once(serve):
    dice, faults = random.Random(0), []

    def answer(exchange):
        if dice.random() >= 0.2:
            return exchange.file()
        faults.append(fault := dice.randrange(3))
        return [lambda: exchange.reply(503), exchange.reset, lambda: exchange.file(cut=0.5)][
            fault
        ]()

    server = serve(numbered(600, 20_000), answer)
    assert bodies(al.UrlDataset(server.urls, kind="bytes")) == list(server.files.values())
    assert set(faults) == {0, 1, 2}


@pytest.mark.parametrize(("status", "tries"), [(404, 1), (403, 1), (501, 1), (503, 4), (429, 4)])
async def test_only_transient_failures_are_retried(serve, status, tries):
    server = serve({"a": b""}, lambda exchange: exchange.reply(status))
    with pytest.raises(al.StorageError, match=f"{server.url}/a: HTTP {status}") as caught:
        await al.UrlDataset(server.urls, retries=3).get(0)
    assert len(server.requests) == tries
    assert isinstance(caught.value, FileNotFoundError) == (status == 404)


async def test_a_port_that_nobody_listens_on_is_named():
    with pytest.raises(al.StorageError, match=r"can't connect to 127.0.0.1.*tried 2 times"):
        await al.UrlDataset([f"http://127.0.0.1:{free_port()}/a"], retries=1).get(0)


def endless(pause, piece):
    def answer(exchange):
        exchange.begin(200, {"Connection": "close"})
        while exchange.wait(pause):
            exchange.wfile.write(piece)

    return answer


@pytest.mark.parametrize(
    ("answer", "options", "reason"),
    [
        (endless(0.02, b"x"), {"timeout": 0.3}, "timed out: it took over timeout=0.3"),
        (endless(60, b"x"), {"idle_timeout": 0.1, "retries": 1}, "timed out.*idle_timeout=0.1"),
        (endless(0, bytes(65536)), {"max_bytes": "1MB"}, "too large: over max_bytes=1,000,000"),
        (lambda e: e.begin(200, {"Content-Length": 10**12}), {"max_bytes": 10}, "too large"),
    ],
)
@pytest.mark.parametrize("read", [lambda store, url: store.read(url), read_in_sequence])
async def test_a_body_that_drips_stalls_or_never_ends_is_given_up(
    serve, answer, options, reason, read
):
    async with storage(**options) as store:
        with pytest.raises(al.StorageError, match=reason):
            await read(store, serve({"a": b""}, answer).urls[0])


async def test_a_body_that_never_ends_is_too_large_with_nothing_configured(serve):
    with pytest.raises(al.StorageError, match="too large"):
        await al.UrlDataset(serve({"a": b""}, endless(0, bytes(2**20))).urls).get(0)


async def test_the_cap_counts_what_a_compressed_body_unpacks_to(serve):
    bomb = gzip.compress(bytes(50_000_000), 1)
    server = serve({"a": b""}, lambda e: e.reply(200, bomb, {"Content-Encoding": "gzip"}))
    with pytest.raises(al.StorageError, match="too large"):
        await al.UrlDataset(server.urls, max_bytes="1MB").get(0)


async def test_a_readers_own_pauses_count_towards_no_deadline(serve):
    big = noise(8_000_000)
    async with storage(timeout=0.5, idle_timeout=0.5, retries=0) as store:
        chunks = store.chunks(serve({"big": big}).urls[0])
        first = await anext(chunks)
        await asyncio.sleep(0.8)
        assert first + b"".join([chunk async for chunk in chunks]) == big


async def test_redirects_keep_the_range_and_give_another_origin_no_credentials(serve):
    there = serve({"shard": SHARD})
    places = {"a/start": "../b/next?to=%2F", "b/next": f"{there.url}/shard?sig=a%2Cb,c"}
    here = serve(answer=lambda e: e.reply(302, headers={"Location": places[e.name]}))
    headers = {"Authorization": "Bearer t", "X-Api-Key": "k", "User-Agent": "tests"}
    async with storage(headers=headers) as store:
        assert await store.read(f"{here.url}/a/start", 10, 20) == SHARD[10:20]
    assert [(r.path, r.headers["Authorization"]) for r in here.requests] == [
        ("/a/start", "Bearer t"),
        ("/b/next?to=%2F", "Bearer t"),
    ]
    (arrived,) = there.requests
    assert arrived.path == "/shard?sig=a%2Cb,c"
    assert [arrived.headers[key] for key in ("Range", *headers)] == [
        "bytes=10-19",
        None,
        None,
        "tests",
    ]


@pytest.mark.parametrize(
    ("target", "reason"), [("/a", "too many redirects"), ("file:///a", "redirects to a file:")]
)
async def test_a_redirect_that_leads_nowhere_is_a_named_failure(serve, target, reason):
    server = serve({"a": b""}, lambda exchange: exchange.reply(301, headers={"Location": target}))
    with pytest.raises(al.StorageError, match=reason):
        await al.UrlDataset(server.urls).get(0)
    assert len(server.requests) <= 11
