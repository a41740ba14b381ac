"""Limits, back-off and hedging: how hard each host is pressed."""

import asyncio
import email.utils
import itertools
import random
import threading
import time

import pytest

import aioloader as al
from aioloader.runtime import backoff
from aioloader.storage import pacing
from tests.servers import numbered
from tests.support import bodies, eventually, read_in_sequence, storage


def slow(seconds):
    def answer(exchange):
        with exchange.counted():
            exchange.wait(seconds)
        exchange.file()

    return answer


def test_a_host_that_refuses_more_than_4_backs_off_as_a_whole_and_starves_no_other(serve):
    refusals = []

    def answer(exchange):
        with exchange.counted() as active:
            if active <= 4:
                exchange.wait(0.1)
        if active <= 4:
            return exchange.file()
        refusals.append(time.time())
        return exchange.reply(429, headers={"Retry-After": "1"})

    strict, healthy = serve(numbered(60), answer), serve(numbered(40))
    dataset = al.UrlDataset(strict.urls + healthy.urls, kind="bytes")
    assert bodies(dataset, concurrency=16) == [*strict.files.values(), *healthy.files.values()]
    assert not [r for r in strict.requests if 0.5 < r.at - refusals[0] < 0.95]
    assert len(refusals) < 40
    assert max(r.at for r in healthy.requests) < sorted(r.at for r in strict.requests)[-30]


def test_requests_that_queue_for_a_stuck_host_leave_their_lanes_to_others(serve):
    release = threading.Event()
    stuck = serve(numbered(20), lambda exchange: release.wait(20) and exchange.file())
    healthy = serve(numbered(8))
    urls, options = stuck.urls + healthy.urls, {"per_host": 1}
    dataset = al.UrlDataset(urls, kind="bytes", storage_options=options)
    try:
        first = next(iter(al.DataLoader(dataset, 8, concurrency=4, ordered=False)))
    finally:
        release.set()
    assert sorted(first["url"]) == healthy.urls


@pytest.mark.parametrize(("storing", "loading"), [({"per_host": 2}, {}), ({}, {"concurrency": 2})])
def test_the_clock_starts_with_the_request_and_not_in_the_queue(serve, storing, loading):
    server = serve(numbered(20), slow(0.2))
    options = {"timeout": 1, "hedge": False, **storing}
    dataset = al.UrlDataset(server.urls, kind="bytes", storage_options=options)
    assert bodies(dataset, timeout=1, **loading) == list(server.files.values())
    assert server.most_active == 2


def test_retries_keep_within_the_loaders_concurrency(serve):
    def answer(exchange):
        return exchange.reply(503) if exchange.attempt == 1 else slow(0.02)(exchange)

    server = serve(numbered(60), answer)
    dataset = al.UrlDataset(server.urls, kind="bytes", storage_options={"hedge": False})
    assert bodies(dataset, concurrency=3) == list(server.files.values())
    assert server.most_active <= 3


def test_more_requests_than_may_queue_still_all_arrive(serve):
    server = serve(numbered(1500, 10))
    dataset = al.UrlDataset(server.urls, kind="bytes", storage_options={"per_host": 1})
    assert al.DataLoader(dataset, 1500, concurrency=4).peek()["bytes"] == [*server.files.values()]


async def test_more_open_files_than_slots_can_be_read_in_turn(serve):
    server = serve(numbered(3, 2_000_000))
    async with storage(per_host=1) as store:
        readers = [store.chunks(url) for url in server.urls]
        starts = [await anext(reader) for reader in readers]
        for start, reader, body in zip(starts, readers, server.files.values(), strict=True):
            assert start + b"".join([chunk async for chunk in reader]) == body


@pytest.mark.parametrize(
    "wish", [lambda: "1", lambda: email.utils.formatdate(time.time() + 2, usegmt=True)]
)
async def test_retry_after_is_waited_out(serve, wish):
    def answer(exchange):
        exchange.reply(
            503, headers={"Retry-After": wish()}
        ) if exchange.attempt == 1 else exchange.file()

    server = serve({"a": b"body"}, answer)
    async with storage() as store:
        assert await read_in_sequence(store, server.urls[0]) == b"body"
    assert server.requests[1].at - server.requests[0].at >= 0.99


async def test_a_retry_after_of_an_hour_fails_at_once_and_says_so(serve):
    server = serve({"a": b""}, lambda e: e.reply(429, headers={"Retry-After": "3600"}))
    with pytest.raises(al.StorageError, match="Retry-After 3600 s"):
        await al.UrlDataset(server.urls).get(0)


@pytest.mark.parametrize("mid_body", [False, True])
def test_a_straggler_is_overtaken_by_a_second_request(serve, mid_body):
    def answer(exchange):
        if exchange.name in ("0.bin", "70.bin") and exchange.attempt == 1:
            if mid_body:
                exchange.file(cut=0.5)
            return exchange.wait(600)
        return exchange.file()

    server = serve(numbered(100), answer)
    dataset = al.UrlDataset(server.urls, kind="bytes", storage_options={"idle_timeout": 600})
    assert bodies(dataset) == list(server.files.values())
    assert server.attempts["0.bin"] == server.attempts["70.bin"] == 2


@pytest.mark.parametrize("hedge", [True, False])
def test_hedges_keep_to_their_budget_of_4_and_5_percent(serve, hedge):
    server = serve(numbered(200), lambda e: slow(0.7 * (int(e.name[:-4]) % 6 == 5))(e))
    dataset = al.UrlDataset(server.urls, kind="bytes", storage_options={"hedge": hedge})
    assert bodies(dataset) == list(server.files.values())
    assert len(server.requests) - 200 in (range(1, 15) if hedge else [0])


async def test_closing_a_loader_in_mid_flight_leaves_no_connection(serve):
    def answer(exchange):
        return exchange.file() if int(exchange.name[:-4]) < 4 else exchange.rfile.read(1)

    server = serve(numbered(400), answer)
    dataset = al.UrlDataset(server.urls, kind="bytes", storage_options={"per_host": 8})
    async with al.DataLoader(dataset, 4) as loader:
        async for _ in loader:
            await asyncio.sleep(0.1)
            assert server.connections
            break
    await eventually(lambda: not server.connections, seconds=3)


def test_backoff_doubles_up_to_a_ceiling_with_jitter_and_spares_the_global_generator():
    before = random.getstate()
    for failures, ceiling in ((1, 0.05), (2, 0.1), (4, 0.4), (7, 2), (5000, 2)):
        delays = {backoff.seconds_after(failures) for _ in range(20)}
        assert len(delays) == 20
        assert ceiling / 2 <= min(delays) <= max(delays) <= ceiling
    assert random.getstate() == before


def test_a_throttle_falls_to_what_was_accepted_and_rises_only_after_a_calm():
    throttle = pacing.Throttle(128)
    for active in range(64, 4, -1):
        throttle.refused(100.0, 1.0, active)
    throttle.served(104.0)
    assert (throttle.limit, throttle.paused_until) == (4, 101.0)
    for _ in range(300):
        throttle.served(105.0)
    assert throttle.limit == 128


def test_a_host_that_refuses_everything_for_a_while_keeps_half_its_limit():
    throttle = pacing.Throttle(128)
    for active in range(64, 0, -1):
        throttle.refused(100.0, 60.0, active)
    assert throttle.limit == 32


def test_a_silent_host_starves_no_other_with_nothing_configured(serve):
    silent, healthy = serve(answer=lambda exchange: exchange.wait(600)), serve(numbered(1))
    urls = [healthy.urls[0] if number % 3 < 2 else silent.url for number in range(600)]
    dataset = al.UrlDataset(urls, kind="bytes", storage_options={"idle_timeout": 600})
    assert len(list(itertools.islice(al.DataLoader(dataset, 8, ordered=False), 50))) == 50


def test_a_retry_within_a_users_lock_does_not_deadlock(serve, tmp_path):
    server = serve({"a": b"body"}, lambda e: e.reply(503) if e.attempt == 1 else e.file())

    class Downloading(al.Dataset):
        background = True

        def __len__(self):
            return 8

        async def get(self, index):
            return (await al.download(server.urls[0], tmp_path, progress=False)).name

    assert list(al.DataLoader(Downloading(), 8, concurrency=2)) == [["a"] * 8]
