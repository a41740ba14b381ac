import asyncio
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import aioloader as al
from aioloader.cli.main import main
from aioloader.ingestion.output import Output
from tests.ingesting import asked, contents, ledger, members, mixed_links, statuses, web, write_list
from tests.support import eventually

PRIVATE = {"allow_private": True, "retries": 0}


def photos(server, tmp_path, count):
    return write_list(tmp_path / "list.csv", [f"{server.url}/photo/{n}" for n in range(count)])


def test_killed_twenty_times_it_ends_as_an_unbroken_run_does(serve, tmp_path):
    server = serve(answer=lambda exchange: exchange.wait(0.004) and web(exchange))
    links = mixed_links(server, 2500, ["gone", "page"])
    source, out = write_list(tmp_path / "list.csv", [url for url, _ in links]), tmp_path / "out"
    command = [
        sys.executable,
        "-m",
        "aioloader",
        "ingest",
        source,
        "--allow-private",
        "--size",
        "32",
    ]
    command += ["--shard-size", "10", "--concurrency", "4", "--retries", "0"]
    dice = random.Random(0)
    for _ in range(20):
        until = len(server.requests) + dice.randrange(1, 150)
        with subprocess.Popen([*command, out]) as child:
            while child.poll() is None and len(server.requests) < until:
                time.sleep(0.001)
            child.kill()
        assert child.returncode == -9
        in_shards = {name[:9] for name, _ in members(out)}
        assert {entry["key"] for entry in ledger(out) if entry["status"] == "ok"} <= in_shards
    assert 0 < len(ledger(out)) < len(links)
    for folder in (out, tmp_path / "unbroken"):
        subprocess.run([*command, folder], check=True, capture_output=True)
    assert statuses(out) == links
    assert contents(out) == contents(tmp_path / "unbroken")


async def test_a_rerun_fetches_only_the_shards_that_are_missing(serve, tmp_path):
    source, out = photos(server := serve(answer=web), tmp_path, 10), tmp_path / "out"
    await al.ingest(source, out, shard_size=3, **PRIVATE)
    before = contents(out)
    (out / "000001.tar.ledger.jsonl").unlink()
    server.requests.clear()
    report = await al.ingest(
        source.rename(tmp_path / "moved.csv"), out, shard_size=3, concurrency=2, **PRIVATE
    )
    assert (asked(server), report.already_done) == (["photo/3", "photo/4", "photo/5"], 3)
    assert contents(out) == before


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("format", ["tar", "parquet"])
async def test_retrying_fetches_only_transient_failures_and_keeps_the_rest(
    serve, tmp_path, format, killed, monkeypatch
):
    if format == "parquet":
        pytest.importorskip("pyarrow")
    failing = {"photo/1": 503, "photo/2": 404, "photo/7": 429, "photo/8": 500}
    server = serve(answer=lambda e: e.reply(failing[e.name]) if e.name in failing else web(e))
    source, out = photos(server, tmp_path, 9), tmp_path / "out"
    options = {"shard_size": 4, "format": format, "size": 20, **PRIVATE}
    await al.ingest(source, out, **options)
    failing = {"photo/2": 404}
    server.requests.clear()
    assert not (await al.ingest(source, out, **options)).counts
    if killed:  # between a shard and its ledger
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(Output, "write_ledger", lambda *_: 1 / 0)
            await al.ingest(source, out, retry_failed=True, **options)
    await al.ingest(source, out, retry_failed=not killed, **options)
    assert set(asked(server)) == {"photo/1", "photo/7", "photo/8"}
    await al.ingest(source, tmp_path / "fresh", **options)
    assert contents(out) == contents(tmp_path / "fresh")


async def test_another_list_other_options_and_a_foreign_folder_are_refused(serve, tmp_path):
    source, out = photos(serve(answer=web), tmp_path, 3), tmp_path / "out"
    await al.ingest(source, out, **PRIVATE)
    before = contents(out)
    with pytest.raises(al.OutputMismatchError, match="size was None, and is now 20"):
        await al.ingest(source, out, size=20, **PRIVATE)
    source.write_text(source.read_text().replace("photo/1", "photo/7"), newline="\r\n")
    with pytest.raises(al.OutputMismatchError, match="list of URLs has changed"):
        await al.ingest(source, out, **PRIVATE)
    assert contents(out) == before
    (out / "_ingest.json").unlink()
    with pytest.raises(al.OutputMismatchError, match="from elsewhere"):
        await al.ingest(source, out, **PRIVATE)


async def test_one_run_at_a_time_and_a_cancelled_one_leaves_nothing_behind(serve, tmp_path):
    server, out = serve(answer=web), tmp_path / "out"
    source = write_list(tmp_path / "list.csv", [f"{server.url}/{k}/1" for k in ("photo", "silent")])
    first = asyncio.create_task(al.ingest(source, out, shard_size=1, **PRIVATE))
    await eventually(lambda: ledger(out))
    with pytest.raises(al.StorageError, match="another run"):
        await al.ingest(source, out, shard_size=1, **PRIVATE)
    first.cancel()
    await asyncio.wait([first])
    assert sorted(contents(out)) == ["000000.tar", "000000.tar.ledger.jsonl", "_ingest.json"]
    assert (await al.ingest(source, out, shard_size=1, timeout=0.3, **PRIVATE)).counts == {
        "timeout": 1
    }


@pytest.mark.parametrize(("start", "count"), [(0, 40), (100, 130), (100, 2000)])
@pytest.mark.parametrize("fault", ["reset", "busy"])
async def test_an_outage_stops_the_run_and_is_not_recorded(serve, tmp_path, start, count, fault):
    def answer(exchange):
        exchange.name = f"{fault}/0" if len(server.requests) > start else exchange.name
        web(exchange)

    source, out = photos(server := serve(answer=answer), tmp_path, count), tmp_path / "out"
    options = {"shard_size": 7, "concurrency": 4, **PRIVATE}
    with pytest.raises(al.OutageError, match="URLs failed"):
        await al.ingest(source, out, **options)
    assert {status for _, status in statuses(out)} == ({"ok"} if start else set())
    server.answer = web
    await al.ingest(source, out, **options)
    assert [status for _, status in statuses(out)] == ["ok"] * count


async def test_a_long_stretch_of_dead_links_is_no_outage_even_in_a_rerun(serve, tmp_path):
    server, out = serve(answer=web), tmp_path / "out"
    urls = [f"{server.url}/{'photo' if n < 20 else 'busy'}/{n}" for n in range(520)]
    source = write_list(tmp_path / "list.csv", urls)
    for _ in range(2):
        report = await al.ingest(
            source, out, shard_size=100, concurrency=4, retry_failed=True, **PRIVATE
        )
        assert report.counts["http_503"] == 500
    dead = write_list(tmp_path / "dead.csv", urls[20:])
    assert (await al.ingest(dead, tmp_path / "b", min_success=0, **PRIVATE)).counts.total() == 500


async def test_an_output_of_the_first_version_is_taken_up(tmp_path):
    out = shutil.copytree(Path(__file__).parent / "output-v1", tmp_path / "out")
    report = await al.ingest(
        out.parent / "out/links.txt", out, size=8, retry_failed=True, **PRIVATE
    )
    assert (report.counts, report.already_done) == ({}, 1)
    assert [status for _, status in statuses(out)] == ["ok", "http_404"]
    assert al.load(out)[0]["jpg"].shape == (8, 11, 3)


def test_the_command_shows_reasons_and_tells_its_endings_apart(serve, tmp_path, capsys):
    server, out = serve(answer=web), tmp_path / "out"

    def run(kinds, *flags):
        source = write_list(
            tmp_path / "a.csv", [f"{server.url}/{k}/1" for k in kinds], a=kinds, b=kinds
        )
        return main(["ingest", str(source), str(out), "--allow-private", "--retries=0", *flags])

    assert run(["busy"] * 30) == 3
    assert run(["photo", "gone"], "--keep", "a,b", "--progress") == 0
    printed = capsys.readouterr()
    assert all("ok 1 (50%), http_404 1" in text for text in printed)
    assert al.load(out)[0]["json"]["b"] == "photo"
    assert (run(["photo", "gone"]), run(["photo"], "--url-column", "link")) == (4, 1)
    with pytest.raises(SystemExit, match="2"):
        run(["photo"], "--quality", "0")


async def test_a_host_that_starts_refusing_is_no_outage_while_another_works(serve, tmp_path):
    good = serve(answer=web)
    banning = serve(answer=lambda e: e.reply(403) if len(banning.requests) > 30 else web(e))
    urls = [
        f"{server.url}/photo/{n}"
        for server, count in ((good, 5), (banning, 400))
        for n in range(count)
    ]
    report = await al.ingest(
        write_list(tmp_path / "a.csv", urls), tmp_path / "out", concurrency=4, **PRIVATE
    )
    assert report.counts.total() == 405


async def test_a_deleted_shard_is_made_again(serve, tmp_path):
    source, out = photos(serve(answer=web), tmp_path, 2), tmp_path / "out"
    await al.ingest(source, out, **PRIVATE)
    before = contents(out)
    (out / "000000.tar").unlink()
    await al.ingest(source, out, **PRIVATE)
    assert contents(out) == before


async def test_the_lists_options_may_change_to_get_past_a_row_but_not_to_move_one(put, tmp_path):
    source = put("a.tsv", "url\ttext\n" + f"a\t{'b' * 200}\n" * 5000 + 'c\t"Hello" she said\n')
    options = {"output": tmp_path / "out", "shard_size": 500}
    with pytest.raises(al.FormatError, match="quotechar"):
        await al.ingest(source, **options)
    assert ledger(tmp_path / "out")
    with pytest.raises(al.OutputMismatchError, match="source_options"):
        await al.ingest(
            source, **options, source_options={"quotechar": None, "names": ["x", "url"]}
        )
    await al.ingest(source, **options, source_options={"quotechar": None})
    assert len(ledger(tmp_path / "out")) == 5001


async def test_a_kept_value_of_an_unexpected_type_loses_no_row(serve, tmp_path):
    urls = ["x" * 200] * 2000 + [f"{serve(answer=web).url}/photo/1"]
    source = write_list(tmp_path / "a.csv", urls, score=[1] * 2000 + ["1.5"])
    await al.ingest(source, tmp_path / "out", keep=["score"], **PRIVATE)
    assert al.load(tmp_path / "out")[0]["json"]["score"] == "1.5"
