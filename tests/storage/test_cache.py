import json
import os
import pickle
import signal
import subprocess

import pytest

import aioloader as al
from aioloader.cli.main import main
from tests.servers import noise, numbered
from tests.support import bodies, read_in_sequence, run_script, script, storage, write_files


def cached(server, cache, **options):
    return al.UrlDataset(server.urls, kind="bytes", cache=cache, **options)


def entries(folder):
    return [path for path in folder.glob("entries-v1/**/*") if path.is_file()]


def test_a_second_epoch_moves_no_body_and_a_changed_object_gives_its_new_content(serve, tmp_path):
    server, cache = serve(numbered(20)), al.DiskCache(tmp_path, "1MB")
    dataset = cached(server, cache)
    assert bodies(dataset) == bodies(dataset) == list(server.files.values())
    stats = cache.stats()
    assert (stats.hits, stats.misses, stats.hit_rate, stats.entries) == (20, 20, 0.5, 20)
    assert server.sent == 20 * 2000
    server.files["3.bin"] = noise(2000, seed="new")
    assert bodies(pickle.loads(pickle.dumps(dataset))) == list(server.files.values())
    assert (server.sent, cache.stats().entries) == (21 * 2000, 20)


def test_without_an_etag_any_other_date_or_size_is_a_change(serve, tmp_path):
    def answer(exchange):
        exchange.reply(200, body, {"Last-Modified": f"Tue, 01 Dec {year} 00:00:00 GMT"})

    server = serve({"a": b""}, answer)
    dataset = cached(server, al.DiskCache(tmp_path, "1MB"))
    for body, year in ((b"new", 2026), (b"new", 2026), (b"old", 2020), (b"longer", 2020)):  # noqa: B007
        assert bodies(dataset) == [body]
    assert server.sent == len(b"newoldlonger")


def test_without_validation_a_hit_makes_no_request(serve, tmp_path):
    server = serve(numbered(5), lambda exchange: exchange.file(versions=False))
    dataset = cached(server, al.DiskCache(tmp_path, "1MB", validate=False))
    assert bodies(dataset) == bodies(dataset) == list(server.files.values())
    assert len(server.requests) == 5


def test_what_has_no_version_is_not_kept_and_the_log_says_why(serve, tmp_path, caplog):
    server = serve(numbered(5), lambda exchange: exchange.file(versions=False))
    assert bodies(cached(server, al.DiskCache(tmp_path, "1MB"))) == list(server.files.values())
    assert not entries(tmp_path)
    assert caplog.text.count("validate=False") == 1


async def test_the_least_recently_used_entry_goes_first(serve, tmp_path):
    server, cache = serve({**numbered(6), "big": noise(9000)}), al.DiskCache(tmp_path, 6500)
    async with cached(server, cache) as dataset:
        outcomes = []
        for index in (0, 1, 2, 0, 3, 2, 6, 4, 2, 3, 0):
            hits = cache.stats().hits
            assert (await dataset.get(index))["bytes"] == list(server.files.values())[index]
            outcomes.append("h" if cache.stats().hits > hits else "m")
            assert cache.stats().bytes == sum(p.stat().st_size for p in entries(tmp_path)) <= 6500
    assert ("".join(outcomes), cache.stats().evictions) == ("mmmhmhmmhhm", 3)


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b"", lambda b: b[:-1] + b"?"])
def test_damaged_entries_and_a_damaged_ledger_are_rebuilt(serve, tmp_path, damage):
    server = serve(numbered(4))
    bodies(cached(server, al.DiskCache(tmp_path, "1MB")))
    for path in entries(tmp_path):
        path.write_bytes(damage(path.read_bytes()))
    (tmp_path / "aioloader-cache.json").write_text('{"vers')
    cache = al.DiskCache(tmp_path, "1MB")
    assert bodies(cached(server, cache)) == list(server.files.values())
    assert (cache.stats().misses, cache.stats().entries) == (4, 4)


async def test_a_file_read_in_sequence_is_kept_in_blocks_and_taken_up_where_it_was_left(
    serve, tmp_path
):
    shard = noise(10 * 2**20)
    server = serve({"shard": shard})
    (url,), cache = server.urls, al.DiskCache(tmp_path, "100MB")
    async with storage(cache) as store:
        chunks = store.chunks(url)
        await anext(chunks)
        await chunks.aclose()
        assert await read_in_sequence(store, url) == shard
        assert server.requests[-1].headers["Range"] == f"bytes={4 * 2**20}-"
        sent = server.sent
        assert await read_in_sequence(store, url, 5_000_000) == shard[5_000_000:]
        assert server.sent == sent
        server.files["shard"] = shard = noise(5 * 2**20, seed=1)
        assert await read_in_sequence(store, url) == shard


async def test_a_range_of_a_known_version_needs_no_request(serve, tmp_path):
    server = serve({"a": b"0123456789"})
    async with storage(al.DiskCache(tmp_path, "1MB")) as store:
        version = (await store.stat(server.urls[0])).version
        assert [await store.read(server.urls[0], 2, 5, version) for _ in range(3)] == [b"234"] * 3
    assert len(server.requests) == 2


def test_objects_from_s3_are_validated_too(s3, tmp_path):
    write_files(s3.root / "cached", {"a": b"first"})
    cache = al.DiskCache(tmp_path, "1MB")
    dataset = al.UrlDataset(
        ["s3://cached/a"], kind="bytes", storage_options=s3.options, cache=cache
    )
    assert bodies(dataset) == bodies(dataset) == [b"first"]
    write_files(s3.root / "cached", {"a": b"second"})
    assert (bodies(dataset), cache.stats().hits) == ([b"second"], 1)


READER = """
import hashlib, os, signal
if {killed}:
    os.replace = lambda *paths: os.kill(os.getpid(), signal.SIGKILL)
dataset = al.UrlDataset({urls}, kind="bytes", cache=al.DiskCache({folder!r}, 700_000))
loader = al.DataLoader(dataset, 4)
print(hash(tuple(int.from_bytes(body) for _ in range(3) for b in loader for body in b["bytes"])))
"""


def test_four_processes_share_a_cache_though_one_is_killed_in_mid_write(serve, tmp_path):
    names = [f"{split}/{number}.tar" for split in ("train", "val") for number in range(6)]
    server = serve({name: noise(100_000, name) for name in names})

    def source(killed):
        return READER.format(killed=killed, urls=server.urls, folder=str(tmp_path))

    def expected():
        return hash(tuple(map(int.from_bytes, server.files.values())) * 3)

    processes = [
        subprocess.Popen(script(source(killed)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        for killed in (True, False, False, False)
    ]
    outputs = [process.communicate()[0] for process in processes]
    assert processes[0].returncode == -signal.SIGKILL
    assert list(map(int, outputs[1:])) == [expected()] * 3
    server.files.update({name: noise(100_000, name + "new") for name in names[::2]})
    assert int(run_script(source(False))) == expected()
    assert 500_000 < sum(path.stat().st_size for path in entries(tmp_path)) <= 700_000


@pytest.mark.parametrize("room", [0, 10_000])
def test_a_full_disk_costs_a_warning_but_no_sample_and_no_partial_entry(serve, tmp_path, room):
    server = serve(numbered(5, 50_000))
    output = run_script(f"""
        import logging, resource
        logging.basicConfig(stream=sys.stdout)
        resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))
        cache = al.DiskCache({str(tmp_path)!r}, "1MB")
        (batch,) = al.UrlDataset({server.urls}, kind="bytes", cache=cache).batch(5)
        print(sum(map(len, batch["bytes"])), cache.stats().bytes)
    """)
    assert output.count(f"Can't write to the cache in {tmp_path}") == 1
    assert output.endswith("250000 0\n")
    assert not entries(tmp_path)


async def test_a_folder_that_cannot_be_used_is_named(serve, tmp_path):
    write_files(tmp_path, {"file": b"", "newer/aioloader-cache.json": b'{"version": 2}'})
    for name, reason in (("file", "can't keep a cache in"), ("newer", "has version 2")):
        with pytest.raises(al.StorageError, match=reason):
            await cached(serve(numbered(1)), al.DiskCache(tmp_path / name, "1MB")).get(0)


async def test_the_command_shows_totals_and_clears_nothing_but_entries(
    serve, tmp_path, capsys, monkeypatch
):
    server = serve(numbered(3))
    write_files(tmp_path, {"mine.txt": b"keep"})
    for _ in range(4):
        async with cached(server, al.DiskCache(tmp_path, "1MB")) as dataset:
            await dataset.read([0, 1, 2])
    assert main(["cache", "info", str(tmp_path), "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert [figures[name] for name in ("entries", "hits", "misses", "hit_rate")] == [3, 9, 3, 0.75]
    monkeypatch.setenv("AIOLOADER_CACHE", os.fspath(tmp_path))
    assert main(["cache", "clear"]) == main(["cache", "info"]) == 0
    assert (
        f"removed 3 entries, {figures['bytes']:,} bytes\n{tmp_path}: 0 entries"
        in capsys.readouterr().out
    )
    assert (entries(tmp_path), (tmp_path / "mine.txt").read_text()) == ([], "keep")
    assert main(["cache", "info", str(tmp_path / "typo")]) == 1
