import asyncio
import bz2
import gzip
import hashlib
import io
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest

import aioloader as al
from aioloader.storage import archives, places
from tests.servers import noise
from tests.support import eventually, run_script, script, write_files

BODY = noise(1_000_000)
DIGEST = hashlib.sha256(BODY).hexdigest()
FILES = {"top/a.txt": b"a", "top/in/b c.txt": b"b"}


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def visible(folder):
    return {name: data for name, data in tree(folder).items() if not name.startswith(".")}


def tar(members, mode="w"):
    """A member is bytes, or the type and target of a link."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                info.size = len(content)
            else:
                (info.type, info.linkname), content = content, b""
            archive.addfile(info, io.BytesIO(content))
    return file.getvalue()


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


async def test_a_file_is_fetched_once_checked_and_shown_on_a_bar(serve, tmp_path, capsys):
    server = serve({"my data.bin": BODY})
    url = f"{server.url}/my%20data.bin?token=secret"
    paths = await asyncio.gather(*(al.download(url, tmp_path, DIGEST.upper()) for _ in range(3)))
    assert paths == [tmp_path / "my data.bin"] * 3
    assert (list(tmp_path.iterdir()), paths[0].read_bytes()) == (paths[:1], BODY)
    assert len(server.requests) == 1
    assert "my data.bin: 100%" in capsys.readouterr().err


async def test_without_dest_files_of_one_name_stay_apart(serve):
    server = serve({"train/0.tar": b"train", "val/0.tar": b"val"})
    paths = [await al.download(url, progress=False) for url in server.urls]
    assert [(path.name, path.read_bytes()) for path in paths] == [
        ("0.tar", b"train"),
        ("0.tar", b"val"),
    ]


async def test_other_stores_download_too(s3, tmp_path):
    write_files(s3.root / "downloads", {"a+b.bin": BODY})
    path = await al.download(
        "s3://downloads/a+b.bin", f"{tmp_path}/new/", storage_options=s3.options
    )
    await al.download(path, tmp_path / "copy", DIGEST)
    assert tree(tmp_path) == {"new/a+b.bin": BODY, "copy": BODY}


async def test_a_wrong_file_is_replaced_only_by_a_right_one(serve, tmp_path):
    server, dest = serve({"a": b"tampered"}), write_files(tmp_path, {"a": b"old"}) / "a"
    with pytest.raises(al.StorageError, match=f"{server.url}/a fails its checksum"):
        await al.download(server.urls[0], dest, DIGEST)
    assert tree(tmp_path) == {"a": b"old"}
    server.files["a"] = BODY
    await al.download(server.urls[0], dest, DIGEST)
    assert tree(tmp_path) == {"a": BODY}


@pytest.mark.parametrize("how", ["dropped", "cancelled", "killed"])
@pytest.mark.parametrize("replaced", [False, True])
async def test_an_interrupted_download_goes_on_unless_the_file_changed(
    serve, tmp_path, how, replaced
):
    def answer(exchange):
        exchange.file(cut=0.4 if exchange.attempt == 1 else None)
        if exchange.attempt == 1:
            exchange.wait(0.3 if how == "dropped" else 60)

    def written():
        return sum(path.stat().st_size for path in tmp_path.glob(".*/data")) == 400_000

    server, dest = serve({"a": BODY}, answer), tmp_path / "a"
    (url,) = server.urls
    if how == "dropped":
        with pytest.raises(al.StorageError, match="cut short"):
            await al.download(url, dest, storage_options={"retries": 0})
    elif how == "cancelled":
        task = asyncio.create_task(al.download(url, dest))
        await eventually(written)
        task.cancel()
    else:
        command = script(f"asyncio.run(al.download({url!r}, {str(dest)!r}, progress=False))")
        with subprocess.Popen(command) as process:  # noqa: ASYNC220
            await eventually(written, seconds=30)
            process.kill()
    assert not dest.exists()
    server.files["a"] = noise(1_000_000, seed=1) if replaced else BODY
    await al.download(url, dest)
    assert tree(tmp_path) == server.files
    assert server.requests[-1].headers["Range"] == (None if replaced else "bytes=399999-")


@pytest.mark.parametrize("url", ["{}/missing", "htp://127.0.0.1/a", "not a url", "http://"])
async def test_bad_input_is_named_and_leaves_nothing(serve, tmp_path, url):
    url = url.format(serve().url)
    with pytest.raises(al.StorageError, match=url):
        await al.download(url, tmp_path / "a")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("extract", [False, True])
def test_a_full_disk_is_named_and_leaves_nothing(serve, tmp_path, extract):
    (url,) = serve({"a": tar({"big": bytes(10**6)}, "w:gz" if extract else "w")}).urls
    output = run_script(f"""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            dest = {str(tmp_path / "a")!r}
            asyncio.run(al.download({url!r}, dest, extract={extract}, progress=False))
        except al.StorageError as error:
            print(error)
    """)
    assert output == f"can't download {url} to {tmp_path}/a: File too large\n"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "archive", [tar(FILES), tar(FILES, "w:gz"), tar(FILES, "w:xz"), zipped(FILES)], ids=range(4)
)
async def test_an_archive_is_unpacked_once_by_its_content(serve, tmp_path, archive):
    server = serve({"data": archive})
    for _ in range(2):
        assert await al.download(server.urls[0], tmp_path / "out", extract=True) == tmp_path / "out"
    assert (visible(tmp_path / "out"), len(server.requests)) == (FILES, 1)
    assert list(tmp_path.iterdir()) == [tmp_path / "out"]


async def test_unpacking_adds_to_a_folder_and_keeps_an_archive_that_dest_names(serve, tmp_path):
    server = serve({"data.zip": zipped(FILES), "labels.csv.gz": gzip.compress(b"1,2")})
    write_files(tmp_path, {"data/top/mine.txt": b"mine"})
    folder = await al.download(server.urls[0], tmp_path / "data.zip", extract=True)
    await al.download(server.urls[1], folder, extract=True)
    assert visible(tmp_path / "data") == {**FILES, "top/mine.txt": b"mine", "labels.csv": b"1,2"}
    assert (tmp_path / "data.zip").read_bytes() == server.files["data.zip"]


async def test_links_within_an_archive_are_kept(serve, tmp_path):
    links = {"top/in/soft": (tarfile.SYMTYPE, "../a.txt"), "hard": (tarfile.LNKTYPE, "top/a.txt")}
    await al.download(serve({"a": tar(links | FILES)}).urls[0], tmp_path, extract=True)
    assert visible(tmp_path) == {**FILES, "top/in/soft": b"a", "hard": b"a"}


async def test_a_cancelled_extraction_is_never_taken_for_a_whole_one(serve, tmp_path):
    files = {f"{number}": b"x" for number in range(3000)}
    (url,) = serve({"a": tar(files)}, lambda exchange: exchange.file(versions=False)).urls
    task = asyncio.create_task(al.download(url, tmp_path / "out", extract=True))
    await eventually(lambda: task.done() or list(tmp_path.glob(".*/unpacked/10")))
    task.cancel()
    assert visible(await al.download(url, tmp_path / "out", extract=True)) == files


async def test_odd_but_valid_archives_are_unpacked(serve, tmp_path):
    zeros = bytes(2048) + b"end"
    twice = tar({"./a": b"a", "a": (tarfile.LNKTYPE, "a")})
    for url in serve({"zeros.gz": gzip.compress(zeros), "twice": twice}).urls:
        await al.download(url, tmp_path, extract=True)
    assert visible(tmp_path) == {"zeros": zeros, "a": b"a"}


async def test_an_expired_signature_costs_none_of_the_bytes_already_here(serve, tmp_path):
    def answer(exchange):
        if exchange.attempt == 2:
            return exchange.reply(403)
        exchange.file(cut=0.4 if exchange.attempt == 1 else None)
        return exchange.wait(0.1)

    server = serve({"a": BODY}, answer)
    for _ in range(2):
        with pytest.raises(al.StorageError):
            await al.download(server.urls[0] + "?old", tmp_path, storage_options={"retries": 0})
    await al.download(server.urls[0] + "?new", tmp_path, DIGEST)
    assert server.requests[-1].headers["Range"] is not None


@pytest.mark.parametrize("second", ["test/data.csv", "train/data.csv?part=2"])
@pytest.mark.parametrize("has_receipt", [True, False])
async def test_a_file_is_never_taken_for_another_urls(
    serve, tmp_path, monkeypatch, second, has_receipt
):
    server = serve(answer=lambda e: e.reply(200, hashlib.md5(e.path.encode()).digest()))
    first = await al.download(f"{server.url}/train/data.csv", tmp_path, progress=False)
    if not has_receipt:
        monkeypatch.setenv("AIOLOADER_CACHE", str(tmp_path / ".another"))
    with pytest.raises(al.StorageError, match="a dest of its own"):
        await al.download(f"{server.url}/{second}", tmp_path)
    assert await al.download(f"{server.url}/train/data.csv", tmp_path) == first
    assert visible(tmp_path) == {"data.csv": hashlib.md5(b"/train/data.csv").digest()}


async def test_a_checksum_replaces_no_other_urls_file_in_a_shared_folder(serve, tmp_path):
    server = serve({"train/a": b"train", "test/a": BODY})
    await al.download(server.urls[0], tmp_path, progress=False)
    with pytest.raises(al.StorageError, match="came from another URL"):
        await al.download(server.urls[1], tmp_path, DIGEST)
    assert tree(tmp_path) == {"a": b"train"}


async def test_a_mirror_or_a_new_signature_finds_the_file_there(serve, tmp_path):
    server = serve({"a": BODY, "mirror/a": BODY})
    await al.download(f"{server.url}/a?sig=1", tmp_path, progress=False)
    await al.download(f"{server.url}/a?sig=2", tmp_path)
    assert server.sent < 1.2 * len(BODY)
    assert (await al.download(server.urls[1], tmp_path)).read_bytes() == BODY


async def test_a_part_of_one_query_is_not_finished_with_anothers_bytes(serve, tmp_path):
    def answer(exchange):
        exchange.server.files["a"] = noise(len(BODY), seed=exchange.path[-1])
        cut = 0.4 if exchange.attempt == 1 else None
        exchange.file(versions=False, cut=cut, headers={"ETag": '"the same"'})
        exchange.wait(0.1 * bool(cut))

    server = serve(answer=answer)
    with pytest.raises(al.StorageError):
        await al.download(f"{server.url}/a?id=1", tmp_path, storage_options={"retries": 0})
    assert (await al.download(f"{server.url}/a?id=0", tmp_path)).read_bytes() == BODY


async def test_an_archive_replaces_no_file_of_another_urls_archive(serve, tmp_path):
    same = {"README": b"about", "labels": b"cat"}
    sets = [{"x/data": b"train"}, {"README": b"other", "val": b"val"}, {"x/data": b"test"}]
    server = serve({f"{n}/a.zip": zipped(same | files) for n, files in enumerate(sets)})
    for url in server.urls[:2]:
        await al.download(url, tmp_path, extract=True, progress=False)
    with pytest.raises(al.StorageError, match=r"would replace .*x/data"):
        await al.download(server.urls[2], tmp_path, extract=True, progress=False)
    assert visible(tmp_path) == same | sets[0] | sets[1]


@pytest.mark.parametrize("kind", ["bzip2", "tar", "zip"])
async def test_unpacking_stops_at_max_bytes(serve, tmp_path, kind):
    parts = {"a": bytes(600_000), "b": bytes(600_000)}
    archive = {"bzip2": bz2.compress(bytes(1_200_000)), "tar": tar(parts, "w:gz")}.get(kind)
    if archive is None:
        with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as members:
            for name, content in parts.items():
                members.writestr(name, content)
    (url,) = serve({"a": archive or file.getvalue()}).urls
    with pytest.raises(al.StorageError, match=r"over 1,000,000 bytes.*max_bytes"):
        await al.download(url, tmp_path, extract=True, storage_options={"max_bytes": "1MB"})
    assert not list(tmp_path.iterdir())
    await al.download(url, tmp_path, extract=True, storage_options={"max_bytes": "2MB"})
    assert sum(map(len, visible(tmp_path).values())) == 1_200_000


async def test_unpacking_has_a_limit_with_nothing_configured(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "_ALWAYS_ALLOWED_BYTES", 2**20)
    (url,) = serve({"a.bz2": bz2.compress(bytes(2**20)) * 640}).urls
    with pytest.raises(al.StorageError, match="it unpacks to over"):
        await al.download(url, tmp_path, extract=True, progress=False)


async def test_downloads_of_version_1_are_taken_up(serve, tmp_path, monkeypatch):
    def answer(exchange):
        exchange.name = exchange.name.rpartition("/")[2]
        exchange.file()

    folder = shutil.copytree(Path(__file__).parent / "downloads-v1", tmp_path / "here")
    proxy = serve({}, answer)  # it stands for the host that the files name
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    url = "http://files.test/{}?sig=1".format
    unpacked = await al.download(url("data.zip"), folder / "unpacked", extract=True)
    assert (visible(unpacked), proxy.requests) == ({"top/a.txt": b"unpacked by version 1"}, [])
    for proxy.files in ({}, {"whole.bin": noise(500)}):
        assert (await al.download(url("whole.bin"), folder)).read_bytes() == noise(500)
    (folder / "half.part").rename(places.choose_places(url("half.bin"), folder, False).workshop)
    proxy.files = {"half.bin": noise(1000)}
    assert (await al.download(url("half.bin"), folder)).read_bytes() == noise(1000)
    assert proxy.requests[-1].headers["Range"] == "bytes=399-"


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


BAD_ARCHIVES = {
    "parent": (tar({"fine": b"", "../../escaped": b"x"}), "outside"),
    "absolute": (lambda folder: tar({f"{folder}/escaped": b"x"}), "outside"),
    "zip": (zipped({"../../escaped": b"x"}), "outside"),
    "backslash": (zipped({"..\\..\\escaped": b"x"}), "outside"),
    "symlink": (tar({"up": (tarfile.SYMTYPE, "../.."), "up/escaped": b"x"}), "outside"),
    "hard link": (tar({"up": (tarfile.LNKTYPE, "../../escaped")}), "outside"),
    "chain": (
        tar({"a/b/c": (tarfile.SYMTYPE, "../.."), "a/b/c/up": (tarfile.SYMTYPE, "../..")}),
        "within another link",
    ),
    "pipe": (tar({"pipe": (tarfile.FIFOTYPE, "")}), "device or a pipe"),
    "cut between members": (tar(FILES)[:1024], "cut short"),
    "cut gzip": (tar({"a": BODY}, "w:gz")[:500_000], "can't extract"),
    "flipped bit": (flipped(gzip.compress(tar({"a": BODY}), 0), 5000), "CRC"),
    "html": (b"<html>Sign in</html>", "not a zip"),
}


@pytest.mark.parametrize("name", BAD_ARCHIVES)
async def test_a_bad_archive_is_refused_and_writes_nowhere(serve, tmp_path, name):
    archive, reason = BAD_ARCHIVES[name]
    (url,) = serve({"a": archive(tmp_path) if callable(archive) else archive}).urls
    with pytest.raises(al.StorageError, match=reason) as caught:
        await al.download(url, tmp_path / "out", extract=True)
    assert url in str(caught.value)
    assert not list(tmp_path.iterdir())


def test_download_works_under_trio(serve, tmp_path):
    trio = pytest.importorskip("trio", reason="trio is not installed")
    [url] = serve({"a.bin": b"abc"}).urls
    assert trio.run(al.download, url, tmp_path / "a.bin").read_bytes() == b"abc"
