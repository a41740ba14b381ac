"""`UrlDataset`, and `ImageFolder` over patterns, web folders and buckets."""

import copy
import functools
import io
import pickle
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import soundfile

import aioloader as al
from tests.servers import numbered
from tests.support import bodies, encode, epoch, run_script, write_files

NAMES = [
    "cat/a b.png",
    "cat/z+1%20.png",
    "cat/deep/é.PNG",
    "cat-2/b#.png",
    "dog/0.png",
    "dog/1.png",
]
CLUTTER = {"cat/.hidden.png": b"", "__MACOSX/x.png": b"", ".git/x.png": b"", "dog/notes.txt": b""}


def dot(shade):
    return encode(np.full((1, 1, 3), shade, np.uint8), "PNG")


def shades_and_labels(dataset):
    (batch,) = al.DataLoader(dataset, 2000)
    return batch["image"][:, 0, 0, 0].tolist(), batch[
        "label"
    ].tolist() if "label" in batch else None


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *message):
        pass


@pytest.fixture(params=["disk", "file url", "web", "s3"])
def photos(request, tmp_path):
    """Opens a location within the same folder of photos, wherever that is."""
    folder, options, server = tmp_path, None, None
    root = tmp_path.as_uri() if request.param == "file url" else str(tmp_path)
    if request.param == "s3":
        s3 = request.getfixturevalue("s3")
        folder, root, options = s3.root / "photos/my set", "s3://photos/my set", s3.options
    elif request.param == "web":
        handler = functools.partial(QuietFiles, directory=tmp_path)
        server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        root = f"http://127.0.0.1:{server.server_port}"
    write_files(folder, {name: dot(shade) for shade, name in enumerate(NAMES)} | CLUTTER)
    yield lambda within="", **more: al.ImageFolder(root + within, storage_options=options, **more)
    if server is not None:
        server.shutdown()
        server.server_close()


def test_a_folder_gives_the_same_samples_in_the_same_order_from_any_store(photos):
    assert photos().classes == ["cat", "cat-2", "dog"]
    assert shades_and_labels(photos("/")) == ([0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 2, 2])
    assert shades_and_labels(photos(classes=["dog", "cat-2"])) == ([4, 5, 3], [0, 0, 1])
    assert shades_and_labels(photos("/dog")) == ([4, 5], None)


@pytest.mark.parametrize(
    ("pattern", "shades", "labels"),
    [
        ("/*/*.png", [0, 1, 3, 4, 5], [0, 0, 1, 2, 2]),
        ("/**/*.{PNG,gif}", [2], [0]),
        ("/{dog,cat}", [0, 1, 2, 4, 5], [0, 0, 0, 1, 1]),
        ("/cat*", [0, 1, 2, 3], [0, 0, 0, 1]),
        ("/dog/{0..1}.png", [4, 5], None),
        ("/dog/[1-9].png", [5], None),
    ],
)
def test_globs_and_braces_choose_among_them(photos, pattern, shades, labels):
    assert shades_and_labels(photos(pattern)) == (shades, labels)


@pytest.mark.parametrize(
    ("within", "reason"),
    [
        ("/dog/*.jpg", r"no file matches .*/dog/\*\.jpg"),
        ("/typo", "/typo"),
        ("/{0..9999999999}.png", "more than"),
    ],
)
def test_a_source_with_nothing_in_it_is_named(photos, within, reason):
    with pytest.raises(al.StorageError, match=reason):
        len(photos(within))


def test_a_name_with_brackets_that_exists_is_no_pattern(tmp_path, s3):
    for folder, root in ((tmp_path, tmp_path), (s3.root / "brackets", "s3://brackets")):
        write_files(folder, {"set* [12]{a,b}/x.png": dot(7), "set 1a/x.png": dot(8)})
        for within in ("", "/*.png"):
            dataset = al.ImageFolder(f"{root}/set* [12]{{a,b}}{within}", storage_options=s3.options)
            assert shades_and_labels(dataset) == ([7], None)


def test_a_bucket_of_more_than_one_page_is_listed_whole(s3):
    files = {f"{n % 2}/photo {n:04d} a+b.png": dot(n % 256) for n in range(1100)}
    write_files(s3.root / "many", files)
    dataset = al.ImageFolder("s3://many", storage_options=s3.options)
    order = [*range(0, 1100, 2), *range(1, 1100, 2)]
    assert shades_and_labels(dataset) == ([n % 256 for n in order], [n % 2 for n in order])
    matches = al.UrlDataset("s3://many/1/*9 a+b.png", kind="bytes", storage_options=s3.options)
    assert bodies(matches) == [dot(n % 256) for n in range(9, 1100, 10)]


@pytest.mark.parametrize(
    ("url", "change", "reason"),
    [
        ("s3://errors/missing", {}, "HTTP 404"),
        (
            "s3://errors/a",
            {"secret_access_key": "wrong"},
            r"HTTP 403 Forbidden \(SignatureDoesNotMatch\)$",
        ),
        ("s3://errors/a", {"colour": "red"}, "'colour' is not valid"),
    ],
)
async def test_a_buckets_errors_name_the_object(s3, url, change, reason):
    write_files(s3.root / "errors", {"a": b""})
    with pytest.raises(al.StorageError, match=f"can't read {url}: .*{reason}"):
        await al.UrlDataset([url], storage_options=s3.options | change).get(0)


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_each_cloud_client_recovers_from_faults_without_stacking_retries(serve, scheme):
    pytest.importorskip("obstore", reason="the `cloud` extra is not installed")

    def answer(exchange):
        exchange.name = exchange.name.rpartition("/")[2]
        if exchange.attempt == 1 or exchange.name == "down":
            return exchange.reply(503)
        return exchange.file(cut=0.5 if exchange.attempt == 2 else None)

    server = serve(numbered(1, 1_000_000), answer)
    options = {
        "s3": {"endpoint": server.url, "access_key_id": "dummy", "secret_access_key": "dummy"},
        "gs": {"base_url": server.url, "bearer_token": "dummy"},
        "az": {"endpoint": server.url, "account_name": "dummy", "account_key": "ZHVtbXk="},
    }[scheme] | {"skip_signature": True, "hedge": False}
    urls = [f"{scheme}://bucket/0.bin", f"{scheme}://bucket/down"]
    dataset = al.UrlDataset(urls, kind="bytes", retries=2, storage_options=options)
    assert bodies(dataset, on_error="skip") == [server.files["0.bin"]]
    assert server.attempts["bucket/down"] == 3


def test_a_script_that_breaks_off_while_reading_a_bucket_exits_cleanly(s3):
    write_files(s3.root / "exits", numbered(300))
    source = f"""
        dataset = al.UrlDataset("s3://exits/*", kind="bytes", storage_options={s3.options})
        batches = iter(dataset.batch(4))
        print(len(next(batches)["url"]))
    """
    assert {run_script(source) for _ in range(5)} == {"4\n"}


async def test_without_obstore_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    monkeypatch.delitem(sys.modules, "aioloader.storage.cloud", raising=False)
    with pytest.raises(ImportError, match=r"aioloader\[cloud\]"):
        await al.ImageFolder("s3://bucket").open()


def test_urls_give_images_with_their_urls_and_labels_as_a_folder_would(serve, tmp_path):
    files = {f"{n}/a.jpg": encode(np.full((40, 50, 3), 20 * n, np.uint8)) for n in range(9)}
    server, steps = serve(files), al.Compose([al.RandomResizedCrop(8), al.ToTensor()])
    remote = al.UrlDataset(iter(server.urls), np.arange(9), headers={"x-team": "a"})
    (batch,) = al.DataLoader(remote.transform(steps), 9, shuffle=True)
    local = al.ImageFolder(write_files(tmp_path, files)).transform(steps)
    assert batch.pop("url") == [server.urls[label] for label in batch["label"]]
    assert epoch([batch]) == epoch(al.DataLoader(local, 9, shuffle=True))
    assert {request.headers["X-Team"] for request in server.requests} == {"a"}
    for twin in (pickle.loads(pickle.dumps(remote)), copy.copy(remote)):
        assert twin[-1]["image"].shape == (40, 50, 3)


def test_audio_is_decoded_and_one_text_is_a_pattern(serve):
    soundfile.write(clip := io.BytesIO(), np.zeros(800), 8000, format="WAV")
    server = serve(
        {"08.wav": clip.getvalue(), "09.wav": clip.getvalue(), "10.wav": clip.getvalue()}
    )
    (batch,) = al.UrlDataset(server.url + "/{08..10}.wav?a={1,2}", kind="audio").batch(3)
    assert (batch["audio"].samples.shape, batch["audio"].sample_rate) == ((3, 1, 800), 8000)
    assert batch["url"] == [f"{url}?a={{1,2}}" for url in server.urls]


@pytest.mark.parametrize(
    ("pattern", "sent"),
    [
        ("/o/a%2F{0..1},x+y@%5B1%5D", ["/o/a%2F0,x+y@%5B1%5D", "/o/a%2F1,x+y@%5B1%5D"]),
        ("/get?id={9..10}", ["/get?id=9", "/get?id=10"]),
    ],
)
def test_what_braces_stand_for_is_sent_as_written(serve, pattern, sent):
    server = serve(answer=lambda exchange: exchange.reply(200, exchange.path.encode()))
    assert bodies(al.UrlDataset(server.url + pattern, kind="bytes")) == [*map(str.encode, sent)]


def test_folder_markers_in_a_bucket_are_no_files(serve):
    pytest.importorskip("obstore", reason="the `cloud` extra is not installed")
    sizes = {"x/": 0, "x/empty/": 0, "x/v1.0/": 0, "x/v1.0/a": 1, "x/v1.0/empty.txt": 0}
    listing = "".join(
        f"<Contents><Key>{key}</Key><Size>{size}</Size>"
        "<LastModified>2026-12-01T00:00:00Z</LastModified></Contents>"
        for key, size in sizes.items()
    )
    page = f"<ListBucketResult>{listing}</ListBucketResult>".encode()
    server = serve(
        answer=lambda e: e.reply(200, page) if e.path.endswith("=x%2F") else e.reply(403)
    )
    options = {"endpoint": server.url, "access_key_id": "dummy", "secret_access_key": "dummy"}
    assert len(al.UrlDataset("s3://bucket/x/**", storage_options=options)) == 2


def test_a_forked_worker_reads_the_web_and_is_told_why_it_cannot_read_a_bucket(serve, s3):
    write_files(s3.root / "forks", {"a": b"bucket"})
    output = run_script(f"""
        import os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        urls = [{serve({"a": b"web"}).urls[0]!r}, "s3://forks/a"]
        dataset = al.UrlDataset(urls, kind="bytes", storage_options={s3.options})
        list(dataset)
        if os.fork() == 0:
            try:
                print(dataset[0]["bytes"])
                dataset[1]
            except al.StorageError as error:
                print("spawn" in str(error), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert output == "b'web'\nTrue\n"


def test_an_entry_that_is_no_url_fails_alone_and_never_reads_a_local_file(serve, tmp_path):
    path = write_files(tmp_path, {"private": b"private"}) / "private"
    bad = [
        str(path),
        path.as_uri(),
        "",
        None,
        float("nan"),
        "ftp://127.0.0.1/a",
        "http://[",
        "http://",
    ]
    dataset = al.UrlDataset([*bad, *serve({"a": b"ok"}).urls], kind="bytes")
    loader = al.DataLoader(dataset, 9, on_error="skip")
    assert [batch["bytes"] for batch in loader] == [[b"ok"]]
    assert [type(failure.__cause__) for failure in loader.failures] == [al.StorageError] * 8


def test_a_script_that_never_closes_its_datasets_exits_in_silence(serve):
    source = f"""
        import gc
        urls = {serve(numbered(50)).urls}
        al.UrlDataset(urls, kind="bytes")[0]
        gc.collect()
        asyncio.run(al.UrlDataset(urls, kind="bytes").get(0))
        loader = al.UrlDataset(urls * 20, kind="bytes").batch(4)
        print(len(next(iter(loader))["url"]))
    """
    assert {run_script(source) for _ in range(4)} == {"4\n"}


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"labels": [1, 2]}, "1 URLs, but 2 labels"),
        ({"kind": "text"}, "kind must be"),
        ({"retries": -1}, "retries must be"),
        ({"headers": {"A": "b\r\nHost: c"}}, "line break"),
        ({"cache": "folder"}, "DiskCache"),
        ({"storage_options": {"per_host": 0}}, "per_host"),
    ],
)
def test_bad_arguments_raise_at_once(options, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        al.UrlDataset(["http://127.0.0.1/a"], **options)
