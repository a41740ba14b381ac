"""Shards and ledgers get shared, so they hold no secret. Those of version 1 still go on."""

import json
import shutil
from pathlib import Path

import pytest

import aioloader as al
from tests.ingesting import contents, ledger, statuses, web, write_list

OPTIONS = {"allow_private": True, "retries": 0, "shard_size": 3, "size": 8}


def with_secrets(url):
    return url.replace("//", "//me:hunter2@") + "?w=9&X-Amz-Signature=hunter2"


def guarded(exchange):
    if exchange.name.startswith("moved"):
        return exchange.reply(302, headers={"Location": "/photo/1?Expires=1&Signature=hunter2"})
    is_open = exchange.name == "robots.txt" or "hunter2" in exchange.path
    return web(exchange) if is_open else exchange.reply(403)


@pytest.mark.parametrize("format", ["tar", "parquet"])
async def test_passwords_and_signatures_are_sent_but_not_written(serve, tmp_path, format):
    if format == "parquet":
        pytest.importorskip("pyarrow")
    server, out = serve(answer=guarded), tmp_path / "out"
    plain = [f"{server.url}/{name}" for name in ("photo/0", "moved/1", "gone/2")]
    urls = list(map(with_secrets, plain))
    source = write_list(tmp_path / "a.csv", urls, page=urls)
    await al.ingest(source, out, keep=["url", "page"], format=format, **OPTIONS)
    stored = [f"{url}?w=9" for url in plain]
    assert statuses(out) == list(zip(stored, ["ok", "ok", "http_404"], strict=True))
    assert ledger(out)[1]["final_url"] == f"{server.url}/photo/1"
    facts = [sample.get("json", sample) for sample in al.load(out)]
    assert [(fact["url"], fact["page"]) for fact in facts] == [(url, url) for url in stored[:2]]
    assert b"hunter2" not in b"".join(contents(out).values())


async def test_a_rerun_of_dead_links_is_vouched_for_by_urls_that_need_their_secrets(
    serve, tmp_path
):
    server, out = serve(answer=guarded), tmp_path / "out"
    urls = [with_secrets(f"{server.url}/{'photo' if n < 3 else 'busy'}/{n}") for n in range(12)]
    source = write_list(tmp_path / "a.csv", urls)
    for options in ({}, {"delimiter": ","}):
        report = await al.ingest(source, out, retry_failed=True, source_options=options, **OPTIONS)
        assert report.counts["http_503"] == 9


@pytest.fixture
def copy_of(serve, tmp_path, monkeypatch):
    """The stored lists name port 80, so a proxy answers for them."""

    def answer(exchange):
        exchange.name = exchange.name.split("/", 3)[3]
        web(exchange)

    monkeypatch.setenv("HTTP_PROXY", serve(answer=answer).url)
    return lambda name: shutil.copytree(Path(__file__).parent / name, tmp_path / name)


@pytest.mark.parametrize("source_options", [{}, {"encoding": "ascii"}])
async def test_a_ledger_with_secrets_is_finished_and_retried_without_them(copy_of, source_options):
    folder = copy_of("secrets-v1")
    out, options = folder / "out", {"source_options": source_options, **OPTIONS}
    assert (await al.ingest(folder / "links.txt", out, **options)).counts == {"ok": 2}
    report = await al.ingest(folder / "links.txt", out, retry_failed=True, **options)
    assert report.counts == {"ok": 1}
    urls = [f"http://127.0.0.1/photo/{n}?w=9" for n in range(5)]
    assert statuses(out) == [(url, "ok") for url in urls]
    assert [sample["json"]["url"] for sample in al.load(out)] == urls
    assert b"hunter2" not in b"".join(contents(out).values())


async def test_a_list_of_version_1_is_still_all_of_its_folder(copy_of):
    folder = copy_of("splits-v1")
    for wanted in ({"ok": 2}, {}):
        report = await al.ingest(folder / "list", folder / "out", retry_failed=True, **OPTIONS)
        assert report.counts == wanted
    assert statuses(folder / "out") == [(f"http://127.0.0.1/photo/{n}", "ok") for n in range(5)]
    assert json.loads((folder / "out/_ingest.json").read_text())["version"] == 1


async def test_a_new_output_needs_a_split_of_such_a_list(copy_of):
    folder = copy_of("splits-v1")
    with pytest.raises(al.AioloaderError, match="split="):
        await al.ingest(folder / "list", folder / "new", **OPTIONS)
    await al.ingest(folder / "list", folder / "new", source_options={"split": "train"}, **OPTIONS)
    assert statuses(folder / "new") == [(f"http://127.0.0.1/photo/{n}", "ok") for n in (2, 3, 4)]


async def test_a_folders_name_is_a_column_that_can_be_kept(serve, tmp_path):
    (folder := tmp_path / "list/lang=de").mkdir(parents=True)
    write_list(folder / "a.csv", [f"{serve(answer=web).url}/photo/1"])
    await al.ingest(tmp_path / "list", tmp_path / "out", keep=["lang"], **OPTIONS)
    assert al.load(tmp_path / "out")[0]["json"]["lang"] == "de"
