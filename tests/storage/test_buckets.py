"""A bucket behaves as a disk and a web server do. The stand-in speaks S3, on loopback."""

import asyncio
import gzip
import sys
import threading
from urllib.parse import parse_qsl, quote, urlsplit

import numpy as np
import pytest

import aioloader as al
from aioloader.storage.aws import Account
from aioloader.storage.trees import open_tree
from tests.servers import BUCKET_KEYS, noise, stored_encoded
from tests.support import encode, eventually, storage, write_files

pytest.importorskip("obstore", reason="the `cloud` extra is not installed")


def dot(shade):
    return encode(np.full((1, 1, 3), shade, np.uint8), "PNG")


def listing(files, query):
    """Two keys a page."""
    prefix, escape = query.get("prefix", ""), quote if "encoding-type" in query else str
    keys = sorted(key for key in files if key.startswith(prefix))
    deeper = [key for key in keys if "delimiter" in query and "/" in key[len(prefix) :]]
    folders = sorted({key[: key.index("/", len(prefix)) + 1] for key in deeper})
    keys = [key for key in keys if key not in deeper]
    first = int(query.get("continuation-token", 0))
    page = [f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>" for name in folders]
    page += [
        f"<Contents><Key>{escape(key)}</Key><Size>{len(files[key])}</Size>"
        "<LastModified>2026-12-01T00:00:00Z</LastModified></Contents>"
        for key in keys[first : first + 2]
    ]
    page += [f"<NextContinuationToken>{first + 2}</NextContinuationToken>"] * (
        first + 2 < len(keys)
    )
    page += ["<EncodingType>url</EncodingType>"] * (escape is quote)
    return f"<ListBucketResult>{''.join(page)}</ListBucketResult>".encode()


def s3_answer(exchange):
    exchange.name = exchange.name.partition("/")[2]
    if "list-type" in (query := dict(parse_qsl(urlsplit(exchange.path).query))):
        return exchange.reply(200, listing(exchange.server.files, query))
    return exchange.file()


def options_for(server):
    return {"endpoint": server.url, **BUCKET_KEYS}


@pytest.fixture(autouse=True)
def _no_account(monkeypatch, tmp_path):
    for name in ("PROFILE", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "REGION", "DEFAULT_REGION"):
        monkeypatch.delenv(f"AWS_{name}", raising=False)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def shades_and_labels(dataset):
    (batch,) = dataset.batch(99)
    return batch["image"][:, 0, 0, 0].tolist(), batch["label"].tolist()


@pytest.mark.parametrize("empty", ["d/b/", "d/b/.keep", "d/b/deep/", "d//b/"])
def test_an_empty_class_folder_keeps_its_label_as_on_disk(serve, empty):
    files = {"d/": b"", "d/_SUCCESS": b"", "d/a/0.png": dot(0), empty: b"", "d/c/0.png": dot(1)}
    dataset = al.ImageFolder("s3://b/d", storage_options=options_for(serve(files, s3_answer)))
    assert (dataset.classes, shades_and_labels(dataset)) == (["a", "b", "c"], ([0, 1], [0, 2]))


async def test_many_empty_folders_are_told_from_empty_files(serve):
    folders, files = [f"{n}.x" for n in range(5)], [f"{n}.txt" for n in range(5)]
    server = serve(dict.fromkeys([*(f"{name}/" for name in folders), *files], b""), s3_answer)
    async with storage(**options_for(server)) as store:
        assert (await open_tree(store, "s3://b", bool)).top() == (folders, files)


async def test_a_tree_shows_the_empty_folders_within_a_folder(serve, tmp_path):
    server = serve({"d/train/a/x": b"x", "d/train/b/": b"", "d/train/y": b"y"}, s3_answer)
    (write_files(tmp_path, {"train/a/x": b"x", "train/y": b"y"}) / "train/b").mkdir()
    async with storage(**options_for(server)) as store:
        for root in (str(tmp_path), "s3://b/d"):
            tree = await open_tree(store, root, bool)
            assert (tree.top(), tree.top("train")) == ((["train"], []), (["a", "b"], ["y"]))
            assert list(tree.walk("train")) == ["train/y", "train/a/x"]


def test_keys_with_two_slashes_are_listed_and_read_as_on_disk(serve):
    keys = ["d/a/0.png", "d//a/1 +.png", "d/a/2.png", "d/b//0.png", "d/b/1.png"]
    server = serve({key: dot(shade) for shade, key in enumerate(keys)}, s3_answer)
    dataset = al.ImageFolder("s3://b/d", storage_options=options_for(server))
    assert shades_and_labels(dataset) == ([0, 1, 2, 3, 4], [0, 0, 0, 1, 1])


async def test_an_odd_key_after_the_first_thousand_doubles_none_of_them(serve, monkeypatch):
    monkeypatch.setattr("aioloader.storage.bucket_listing._PAGE", 2)
    server = serve(dict.fromkeys(["a", "b", "c", "d", "e//f"], b"x"), s3_answer)
    async with storage(**options_for(server)) as store:
        assert [name async for page in store.list("s3://b") for name in page] == [*server.files]


async def test_a_real_server_accepts_the_signature_of_our_own_requests(s3, monkeypatch):
    monkeypatch.setattr("aioloader.storage.cloud.is_beyond_obstore", lambda key: True)
    monkeypatch.setattr("aioloader.storage.bucket_listing.is_beyond_obstore", lambda key: True)
    write_files(s3.root / "signed", {"my set/é+%~.bin": b"0123"})
    async with storage(**s3.options) as store:
        assert [page async for page in store.list("s3://signed/my set")] == [["é+%~.bin"]]
        assert await store.read("s3://signed/my set/é+%~.bin", 1, 3) == b"12"


async def test_an_encoded_object_is_decoded_as_over_http(serve):
    text = b"0123456789" * 1000
    server = serve({"b/a": gzip.compress(text)}, stored_encoded)
    for start, stop in ((0, None), (3, 9), (9000, 9009)):
        async with storage(**options_for(server)) as store:
            assert await store.read("s3://b/a", start, stop) == text[start:stop]


async def test_a_buckets_retry_after_is_waited_out(serve):
    def answer(exchange):
        refused = exchange.attempt < 3
        return exchange.reply(503, headers={"Retry-After": "1"}) if refused else exchange.file()

    server = serve({"b/a": b"body"}, answer)
    async with storage(**options_for(server)) as store:
        assert await store.read("s3://b/a") == b"body"
    assert len(server.requests) == 3
    assert server.requests[2].at - server.requests[1].at >= 0.99


@pytest.mark.parametrize("status", [301, 400])
def test_a_bucket_in_another_region_is_followed(serve, status):
    def answer(exchange):
        if "/eu-west-1/s3/" in exchange.headers.get("Authorization", ""):
            return s3_answer(exchange)
        return exchange.reply(status, headers={"x-amz-bucket-region": "eu-west-1"})

    options = options_for(serve({"a/0.png": dot(0), "b/0.png": dot(1)}, answer))
    assert shades_and_labels(al.ImageFolder("s3://b", storage_options=options)) == ([0, 1], [0, 1])


async def test_a_region_that_cannot_be_followed_is_named(serve):
    server = serve(answer=lambda e: e.reply(301, headers={"x-amz-bucket-region": "eu-west-1"}))
    async with storage(**options_for(server)) as store:
        with pytest.raises(al.StorageError, match=r"eu-west-1: check the region"):
            await store.read("s3://b/a")


@pytest.mark.parametrize("how", ["default", "variable", "option", "process"])
async def test_a_profile_gives_the_keys_and_the_region(serve, put, monkeypatch, how):
    server, name = serve({"a": b"body"}, s3_answer), "default" if how == "default" else "work"
    # Should the profile be passed over, obstore still reaches nothing but loopback.
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", server.url)
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    config = f"[{'profile ' * (name == 'work')}{name}]\nregion=eu-north-1\n"
    if how == "process":
        keys = '{"Version": 1, "AccessKeyId": "dummy", "SecretAccessKey": "dummy"}'
        config += f"credential_process={sys.executable} {put('keys.py', f'print({keys!r})')}\n"
    else:
        put("credentials", f"[{name}]\naws_access_key_id=dummy\naws_secret_access_key=dummy\n")
    put("config", config)
    if how == "option":
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "outranked")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "outranked")
    if how == "variable":
        monkeypatch.setenv("AWS_PROFILE", name)
    async with storage(**({"profile": name} if how in ("option", "process") else {})) as store:
        assert await store.read("s3://b/a") == b"body"
    (request,) = server.requests
    assert "Credential=dummy/" in request.headers["Authorization"]
    assert "/eu-north-1/s3/" in request.headers["Authorization"]


def test_a_profile_gives_the_endpoint_unless_one_is_given(put):
    put("config", "[profile work]\nendpoint_url=http://127.0.0.1:1\n")
    assert Account({}, "work", None).added == {"endpoint": "http://127.0.0.1:1"}
    assert Account({"endpoint": "http://127.0.0.1:2"}, "work", None).added == {}


async def test_a_profile_that_does_not_exist_is_named(serve):
    async with storage(profile="typo", **options_for(serve())) as store:
        with pytest.raises(al.StorageError, match=r"profile \(typo\)"):
            await store.read("s3://b/a")


@pytest.mark.parametrize("ending", ["cancelled", "refused"])
async def test_an_upload_that_does_not_finish_is_aborted(serve, tmp_path, ending):
    go_on, calls = threading.Event(), []

    def answer(exchange):
        exchange.rfile.read(int(exchange.headers.get("Content-Length", 0)))
        calls.append(exchange.command)
        if exchange.command == "PUT":
            go_on.wait(20)
            return exchange.reply(403 if ending == "refused" else 200, headers={"ETag": '"part"'})
        return exchange.reply(200, b"<Result><UploadId>1</UploadId></Result>")

    with open(path := tmp_path / "big", "wb") as file:  # noqa: ASYNC230
        file.truncate(100 * 2**20)
    async with storage(**options_for(serve(answer=answer))) as store:
        upload = asyncio.create_task(store.remote.upload("s3://b/big", path))
        await eventually(lambda: "PUT" in calls)
        if ending == "cancelled":
            upload.cancel()
            await asyncio.sleep(0)
        go_on.set()
        with pytest.raises(asyncio.CancelledError if ending == "cancelled" else al.StorageError):
            await upload
    assert [call for call in calls if call != "PUT"] == ["POST", "DELETE"]


async def test_an_upload_in_parts_arrives_whole(s3, put):
    (s3.root / "parts").mkdir()
    async with storage(**s3.options) as store:
        await store.remote.upload("s3://parts/a", put("a", noise(11_000_000)))
    assert (s3.root / "parts/a").read_bytes() == noise(11_000_000)


async def test_an_empty_folder_on_the_web_is_a_folder_too(serve):
    pages = {"": b'<a href="a/">a</a><a href="b/">b</a>', "a/": b'<a href="x">x</a>', "b/": b""}
    async with storage() as store:
        assert (await open_tree(store, serve(pages).url, bool)).top() == (["a", "b"], [])
