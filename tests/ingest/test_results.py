"""What an ingestion writes, and why it leaves a URL out."""

import hashlib
import io
import json

import numpy as np
import pytest
from PIL import Image

import aioloader as al
from tests import files
from tests.ingesting import (
    LIMITS,
    image_of,
    ledger,
    members,
    mixed_links,
    photo,
    statuses,
    web,
    write_list,
)
from tests.support import encode, grey_levels, picture


@pytest.fixture
def run(tmp_path):
    async def ingest(urls, columns=None, **options):
        source = write_list(tmp_path / "list.csv", urls, **(columns or {}))
        return await al.ingest(source, tmp_path / "out", allow_private=True, **options)

    return ingest


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.usefixtures("no_collections")
async def test_a_list_with_30_percent_bad_links_ends_with_the_right_reason_for_each(
    serve, run, out
):
    links = mixed_links(server := serve(answer=web), 300)
    # The server shares this process, and on a busy machine is slow to take 300 connections.
    report = await run([url for url, _ in links], shard_size=64, **LIMITS | {"timeout": 6})
    assert statuses(out) == links
    good = [n for n, (_, status) in enumerate(links) if status == "ok"]
    assert [(name, data) for name, data in members(out) if name.endswith("jpg")] == [
        (f"{n:09d}.jpg", photo(n)) for n in good
    ]
    assert ledger(out)[10] == {
        "key": "000000010",
        "url": f"{server.url}/moved/10",
        "status": "ok",
        "final_url": f"{server.url}/photo/10",
        "size": len(photo(10)),
        "sha256": hashlib.sha256(photo(10)).hexdigest(),
        "error": None,
        "version": 1,
    }
    assert (report.counts["ok"], report.counts.total(), len(report.shards)) == (210, 300, 5)
    assert [sample["__key__"] for sample in al.load_stream(out)] == [f"{n:09d}" for n in good]
    assert len(al.load(out / "*.ledger.jsonl")) == 300


async def test_a_large_shard_is_in_the_lists_order_whatever_comes_first(serve, run, out):
    server = serve(answer=lambda e: e.wait(0.3 * e.name.endswith("00")) and web(e))
    links = mixed_links(server, 1200, ["gone"])
    await run([url for url, _ in links], retries=0)
    expected = [photo(n) for n, (_, status) in enumerate(links) if status == "ok"]
    assert [data for name, data in members(out) if name.endswith("jpg")] == expected


async def test_images_are_shrunk_upright_and_never_enlarged(serve, run, out):
    wide = picture(120, 200)
    server = serve(
        {
            "a": encode(wide),
            "b": encode(wide, orientation=6),
            "c": encode(wide[:20, :30], "PNG"),
            "d": encode(Image.new("RGBA", (90, 90)), "WEBP"),
        }
    )
    await run(server.urls, size=60, quality=90)
    images = [image_of(data) for name, data in members(out) if name.endswith("jpg")]
    assert [(image.format, image.size) for image in images] == [
        ("JPEG", size) for size in ((100, 60), (60, 100), (30, 20), (60, 60))
    ]
    expected = image_of(server.files["a"]).resize((100, 60), Image.Resampling.BILINEAR)
    assert grey_levels(images[0], image_of(encode(expected, quality=90))) < 1.5
    assert images[0].quantization == image_of(encode(expected, quality=90)).quantization
    assert np.asarray(images[3]).min() > 250
    facts = al.load(out)[1]["json"]
    assert [facts[f"{p}{side}"] for p in ("", "original_") for side in ("width", "height")] == [
        60,
        100,
        120,
        200,
    ]


async def test_filters_and_hashes(serve, run, out):
    good = encode(picture(30, 60))
    server = serve(
        {"good": good, "small": encode(picture(29, 40)), "long": encode(picture(61, 30))}
    )
    hashes = [
        hashlib.md5(good).hexdigest().upper(),
        hashlib.sha256(good).hexdigest(),
        "",
        "0" * 32,
        "abc",
        "",
        "",
    ]
    urls = [server.urls[0]] * 4 + server.urls
    await run(urls, {"h": hashes}, hash_column="h", min_size=30, max_aspect=2)
    assert [status for _, status in statuses(out)] == [
        "ok",
        "ok",
        "ok",
        "hash_mismatch",
        "bad_row",
        "too_small",
        "bad_aspect",
    ]


async def test_webdataset_reads_the_captions_and_the_kept_columns(serve, run, out):
    webdataset, server = pytest.importorskip("webdataset"), serve(answer=web)
    columns = {"TEXT": ["007", 'é, "x"\n', ""], "score": [0.5, "", 2], "width": [1, 2, 3]}
    urls = [f"{server.url}/photo/{n}" for n in range(3)]
    await run(urls, columns, caption_column="text", keep=["score", "width"])
    shard = {"url": "", "stream": io.BytesIO((out / "000000.tar").read_bytes())}
    found = webdataset.tariterators.group_by_keys(
        webdataset.tariterators.tar_file_expander([shard])
    )
    samples = list(webdataset.decode("pil")(found))
    assert [sample["txt"] for sample in samples] == columns["TEXT"]
    assert [(s["jpg"].width, s["json"]["score"], s["json"]["source_width"]) for s in samples] == [
        (60, 0.5, 1),
        (60, None, 2),
        (60, 2, 3),
    ]


async def test_parquet_shards_in_a_bucket(serve, s3, tmp_path):
    pytest.importorskip("pyarrow")
    (s3.root / "ingested").mkdir()
    links = mixed_links(serve(answer=web), 20, ["gone"])
    source = write_list(tmp_path / "list.csv", [url for url, _ in links], text=range(20))
    options = {
        "format": "parquet",
        "shard_size": 8,
        "caption_column": "text",
        "allow_private": True,
    }
    storage = {"storage_options": s3.options}
    await al.ingest(source, "s3://ingested/a", **options, **storage)
    samples = list(al.load("s3://ingested/a", **storage).stream())
    assert [(s["url"], s["txt"], s["jpg"].shape[1]) for s in samples] == [
        (url, str(n), 60) for n, (url, status) in enumerate(links) if status == "ok"
    ]
    again = await al.ingest(source, "s3://ingested/a", **options, **storage)
    assert (again.counts, again.already_done) == ({}, 3)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.txt", lambda urls: "\ufeff\r\n" + "".join(f" {url}\r\n\r\n" for url in urls)),
        ("a.csv", lambda urls: "My links\n\nid;URL\n" + "".join(f"1;{url}\n\n" for url in urls)),
        ("a.tsv", lambda urls: "Url\tx\n" + "".join(f"{url}\t1\n" for url in urls)),
        ("a.jsonl", lambda urls: "".join(json.dumps({"url": url}) + "\n" for url in urls)),
        ("a.json", lambda urls: json.dumps([{"url": url} for url in urls], indent=1)),
        ("a.parquet", lambda urls: files.parquet_bytes({"URL": urls}, row_group_size=2)),
    ],
)
async def test_a_list_in_any_format_gives_the_same_keys(serve, put, out, name, write):
    urls = [f"{serve(answer=web).url}/photo/{n}?crop=1,2" for n in range(5)]
    await al.ingest(put(name, write(urls)), out, allow_private=True, shard_size=3)
    assert [(int(e["key"]), e["url"], e["status"]) for e in ledger(out)] == [
        (n, url, "ok") for n, url in enumerate(urls)
    ]


async def test_a_bad_row_fails_alone_and_a_shard_without_samples_has_only_a_ledger(serve, put, out):
    good = json.dumps({"url": f"{serve(answer=web).url}/photo/1"})
    source = put("a.jsonl", f'{good}\n{{"url": oops\n{{"url": null}}\n{{"url": "s3://b/k"}}\n')
    await al.ingest(source, out, allow_private=True, shard_size=2)
    assert [status for _, status in statuses(out)] == [
        "ok",
        "bad_row",
        "invalid_url",
        "invalid_url",
    ]
    assert [path.name for path in out.glob("*.tar")] == ["000000.tar"]


async def test_a_slow_host_holds_up_no_other_and_gets_only_its_share(serve, run, out):
    def held(exchange):
        with exchange.counted():
            while (
                exchange.name != "robots.txt" and len(quick.requests) < 31 and exchange.wait(0.01)
            ):
                pass
            web(exchange)

    slow, quick = serve(answer=held), serve(answer=web)
    urls = [f"{server.url}/photo/{n}" for server in (slow, quick) for n in range(30)]
    assert (await run(urls, per_host=2, concurrency=8)).counts == {"ok": 60}
    assert slow.most_active <= 3  # a handler may still be counted when the next request arrives


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url_column": "link"}, r"no column \"link\".*'url'"),
        ({"quality": 101}, "quality"),
        ({"size": 0}, "size"),
        ({"max_aspect": 0.5}, "max_aspect"),
        ({"format": "zip"}, "format"),
        ({"user_agent": "a\r\nX: y"}, "line break"),
    ],
)
async def test_a_bad_option_is_named_before_anything_is_written(run, out, options, message):
    with pytest.raises(ValueError, match=message):
        await run(["x"], **options)
    assert not out.exists()
