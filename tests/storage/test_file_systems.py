"""Any fsspec file system is a location."""

import asyncio
import io
import json
import os
import pickle
import traceback
import uuid
import zipfile

import numpy as np
import pytest
from PIL import Image

import aioloader as al
from aioloader.storage import locations
from aioloader.storage.secrets import without_secrets

fsspec = pytest.importorskip("fsspec", reason="fsspec is not installed")
AsyncFileSystem = pytest.importorskip("fsspec.asyn").AsyncFileSystem

VAULT = {}
READS = []


def entries(path):
    if path in VAULT:
        data = VAULT[path]
        return [{"name": path, "type": "file", "size": len(data), "etag": hash(data)}]
    prefix = f"{path}/".lstrip("/")
    names = {prefix + n[len(prefix) :].split("/")[0] for n in VAULT if n.startswith(prefix)}
    if not names:
        raise FileNotFoundError(path)
    folder = {"type": "directory", "size": 0}
    return [entries(name)[0] if name in VAULT else {"name": name, **folder} for name in names]


class Vault(fsspec.AbstractFileSystem):
    protocol = "vault"

    def __init__(self, password="open", **options):
        super().__init__(**options)
        if password != "open":
            raise PermissionError(f"{password} is wrong")

    def ls(self, path, detail=True, **options):
        return entries(path)

    def cat_file(self, path, start=None, end=None, **options):
        with pytest.raises(RuntimeError, match="no running event loop"):
            asyncio.get_running_loop()
        READS.append(len(data := VAULT[path][start:end]))
        return data


class AsyncVault(AsyncFileSystem):
    protocol = "avault"

    async def _ls(self, path, detail=True, **options):
        return entries(path)

    async def _info(self, path, **options):
        found = entries(path)
        return found[0] if path in VAULT else {"name": path, "type": "directory", "size": 0}

    async def _cat_file(self, path, start=None, end=None, **options):
        await asyncio.sleep(0)
        return VAULT[path][start:end]


fsspec.register_implementation("vault", Vault, clobber=True)
fsspec.register_implementation("avault", AsyncVault, clobber=True)


@pytest.fixture
def memory():
    root = f"memory://{uuid.uuid4().hex}"
    yield root
    if (system := fsspec.filesystem("memory")).exists(root):
        system.rm(root, recursive=True)


@pytest.fixture(params=["memory", "zip", "vault", "avault"])
def store(request, memory, tmp_path):
    """Stores the files, and gives the function from a name to its URL."""

    def put(files):
        if request.param == "memory":
            fsspec.filesystem("memory").pipe({f"{memory}/{n}": data for n, data in files.items()})
            return lambda name: f"{memory}/{name}"
        if request.param == "zip":
            with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
                for name, data in files.items():
                    archive.writestr(name, data)
            return lambda name: f"zip://{name}::{tmp_path}/all.zip"
        VAULT.update({f"top/{name}": data for name, data in files.items()})
        return lambda name: f"{request.param}://top/{name}"

    yield put
    VAULT.clear()


def lines(numbers, pad=0):
    return b"".join(json.dumps({"n": n, "pad": "x" * pad}).encode() + b"\n" for n in numbers)


def png(shade):
    Image.new("RGB", (2, 2), (shade,) * 3).save(file := io.BytesIO(), "png")
    return file.getvalue()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def numbers(data):
    return [int(n) for batch in data.batch(64) for n in batch["n"]]


@pytest.mark.parametrize("open_it", [al.load, al.load_stream])
def test_files_folders_and_patterns_are_read(store, open_it):
    url = store({"a.jsonl": lines([0, 1]), "b/c.jsonl": lines([2]), ".d.jsonl": lines([9])})
    assert numbers(open_it(url("a.jsonl"))) == [0, 1]
    assert numbers(open_it(url(""))) == [0, 1, 2]
    assert numbers(open_it(url("b"))) == [2]
    assert numbers(open_it(url("*.jsonl"))) == [0, 1]
    assert numbers(open_it(url("**/?.jsonl"))) == [0, 1, 2]
    assert numbers(pickle.loads(pickle.dumps(open_it(url("{b/c,a}.jsonl"))))) == [2, 0, 1]
    with pytest.raises(FileNotFoundError, match=r"z\.jsonl"):
        numbers(open_it(url("z.jsonl")))


def test_a_file_of_several_pieces_is_streamed_whole(store):
    url = store({"a.jsonl": lines(range(100), pad=100_000)})
    assert numbers(al.load_stream(url("a.jsonl"))) == list(range(100))


def test_an_image_folder_has_its_classes_and_pixels(store):
    url = store({f"{'cat' if n < 20 else 'dog'}/{n:02}@2x.png": png(n) for n in range(40)})
    dataset = al.ImageFolder(url(""))
    [batch] = dataset.batch(40)
    assert dataset.classes == ["cat", "dog"]
    assert batch["label"].tolist() == [0] * 20 + [1] * 20
    assert np.asarray(batch["image"]).reshape(40, -1)[:, 0].tolist() == list(range(40))


def test_a_changed_file_is_an_error_and_no_cache_is_stale(store, tmp_path):
    cache = al.DiskCache(tmp_path / "cache")
    url = store({"a.npy": npy(np.full((200, 2500), 1))})("a.npy")

    def values():
        return {
            int(n) for b in al.load(url, cache=cache).batch(50) for v in b.values() for n in v[:, 0]
        }

    assert values() == values() == {1}
    assert cache.stats().hits > 0
    opened = al.load(url)
    assert len(opened) == 200
    store({"a.npy": npy(np.full((200, 2500), 2))})
    with pytest.raises(al.StorageError, match="changed"):
        opened[150]
    assert values() == {2}


async def test_a_file_is_downloaded(store, tmp_path):
    url = store({"a.bin": (data := os.urandom(1000))})("a.bin")
    assert (await al.download(url, tmp_path / "got", progress=False)).read_bytes() == data


def test_one_row_costs_a_small_part_of_a_file(monkeypatch):
    monkeypatch.setitem(VAULT, "top/a.npy", npy(np.arange(4_000_000).reshape(-1, 1000)))
    READS.clear()
    [row] = al.load("vault://top/a.npy")[3000].values()
    assert row.tolist() == list(range(3_000_000, 3_001_000))
    assert sum(READS) < len(VAULT["top/a.npy"]) / 3


async def test_shards_are_saved_and_replaced(memory):
    await al.save([{"n": n} for n in range(6)], f"{memory}/{{}}.tar", shard_size=2)
    assert numbers(al.load(memory)) == list(range(6))
    await al.save([{"n": 7}], f"{memory}/{{}}.tar", overwrite=True)
    assert fsspec.filesystem("memory").cat(f"{memory}/*").keys() == {f"{memory[8:]}/0.tar"}
    assert numbers(al.load(memory)) == [7]


@pytest.mark.parametrize("nested", [False, True])
def test_options_reach_the_file_system_and_stay_out_of_errors(nested):
    options = {"password": "hunter" + "2"}
    with pytest.raises(al.StorageError, match=r"PermissionError: \.\.\. is wrong") as caught:
        len(al.load("vault://a.jsonl", storage_options={"vault": options} if nested else options))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("url", "safe"),
    [
        ("vault://me:hunter2@host/a.csv", "vault://host/a.csv"),
        ("vault://me:hun::ter2@host/a.csv", "vault://host/a.csv"),
        ("zip://a@b.csv::vault://me:hunter2@host/a.zip", "zip://a@b.csv::vault://host/a.zip"),
    ],
)
def test_a_password_in_a_url_is_neither_shown_nor_stored(url, safe):
    assert locations.shown(url) == without_secrets(url) == safe


def test_a_list_of_urls_reaches_no_file_system(store):
    url = store({"a.bin": b"private"})("a.bin")
    with pytest.raises(al.StorageError, match="a URL starts with one of"):
        al.UrlDataset([url], kind="bytes")[0]


def test_a_name_in_a_metadata_file_starts_no_other_url(store, tmp_path):
    (tmp_path / "private.png").write_bytes(png(1))
    row = {"file_name": f"a.png::{tmp_path}/private.png", "n": 1}
    url = store({"a.png": png(0), "metadata.jsonl": json.dumps(row).encode()})
    with pytest.raises((al.StorageError, al.FormatError), match="private"):
        al.ImageFolder(url(""))[0]


def test_an_unknown_scheme_is_named():
    with pytest.raises(al.StorageError, match=r"nosuch://a\.csv: a URL starts.*fsspec knows"):
        len(al.load("nosuch://a.csv"))


def test_a_saved_pipeline_reads_the_same_files_and_holds_no_options(store):
    data = al.load(store({"a.jsonl": lines([0, 1])})("a.jsonl"), storage_options={"mode": "r"})
    with pytest.warns(UserWarning, match="left out"):
        text = al.to_json(data)
    assert '"mode"' not in text
    assert numbers(al.from_json(text)) == [0, 1]
