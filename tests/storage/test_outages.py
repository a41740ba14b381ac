"""A host that has answered is waited for. A broken file, or a host that never answered, is not."""

import threading

import pytest

import aioloader as al
from aioloader.runtime import backoff
from tests.servers import BUCKET_KEYS, free_port, numbered
from tests.support import storage


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(backoff, "LONGEST_BACKOFF_SECONDS", 0.01)


@pytest.mark.parametrize("fault", ["reset", "503"])
@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_an_outage_that_outlasts_the_retries_drops_no_sample(serve, fault, scheme):
    down, failures = threading.Event(), []

    def answer(exchange):
        exchange.name = exchange.name.removeprefix("bucket/")
        if down.is_set() and len(failures) < 180:  # the retries of all twelve are spent at 132
            failures.append(exchange.name)
            return exchange.reset() if fault == "reset" else exchange.reply(503)
        down.set()
        return exchange.file()

    server = serve(numbered(12), answer)
    urls, options = server.urls, None
    if scheme == "s3":
        pytest.importorskip("obstore", reason="the `cloud` extra is not installed")
        urls = [f"s3://bucket/{name}" for name in server.files]
        options = {"endpoint": server.url, **BUCKET_KEYS}
    dataset = al.UrlDataset(urls, kind="bytes", storage_options=options)
    dataset[0]
    (batch,) = al.DataLoader(dataset, 12, on_error="skip")
    assert batch["bytes"] == list(server.files.values())
    assert len(failures) >= 180


async def test_a_host_that_stays_down_is_given_up_at_the_timeout(serve):
    server = serve({"a": b"a"})
    async with storage(timeout=1.5) as store:
        await store.read(server.urls[0])
        server.answer = lambda exchange: exchange.reply(503)
        with pytest.raises(al.StorageError, match=r"HTTP 503|timeout=1\.5"):
            await store.read(server.urls[0])
        assert len(server.requests) > 13


async def test_a_host_that_only_confirmed_a_cached_file_has_answered_too(serve, tmp_path):
    server = serve({"a": b"a"}, lambda e: e.reply(503) if 2 < e.attempt < 16 else e.file())
    for reads in (1, 2):
        async with storage(al.DiskCache(tmp_path)) as store:
            assert [await store.read(server.urls[0]) for _ in range(reads)] == [b"a"] * reads


async def test_a_broken_file_on_a_working_host_fails_after_its_retries(serve):
    server = serve(
        {"good": b"a", "bad": b""}, lambda e: e.reply(500) if e.name == "bad" else e.file()
    )
    async with storage() as store:
        await store.read(server.urls[0])
        with pytest.raises(al.StorageError, match="HTTP 500"):
            await store.read(server.urls[1])
    assert server.attempts["bad"] == 12


async def test_a_host_that_never_answered_fails_after_its_retries():
    async with storage() as store:
        with pytest.raises(al.StorageError, match="tried 11 times"):
            await store.read(f"http://127.0.0.1:{free_port()}/a")


async def test_retries_that_are_given_hold_in_an_outage_too(serve):
    server = serve({"a": b"a"}, lambda e: e.file() if e.attempt == 1 else e.reply(503))
    async with storage(retries=2) as store:
        await store.read(server.urls[0])
        with pytest.raises(al.StorageError, match="tried 3 times"):
            await store.read(server.urls[0])
