"""What earlier releases stored must open in every later one. These files are never rewritten.

Saved pipelines and shards have theirs in `tests/saving`, and ledgers in `tests/ingest`.
"""

import json
import shutil
from pathlib import Path

import pytest

import aioloader as al
from tests.stored.loaders import LINES, LOADERS
from tests.support import epoch

HERE = Path(__file__).parent


@pytest.mark.parametrize("name", LOADERS)
def test_a_state_of_version_1_resumes_with_the_batches_that_followed_it(name, put):
    saved = json.loads((HERE / "states-v1.json").read_text())[name]
    loader = LOADERS[name](put("rows.jsonl", LINES))
    loader.load_state_dict(saved["state"])
    assert (loader.epoch, loader.step) == (1, 2)
    assert epoch(loader) == saved["rest"]


def test_a_cache_of_version_1_answers_without_its_server(tmp_path):
    folder = shutil.copytree(HERE / "cache-v1", tmp_path / "cache")
    cache, url = al.DiskCache(folder, validate=False), (folder / "url.txt").read_text()
    assert cache.stats().entries == 1
    sample = al.UrlDataset([url], kind="bytes", cache=cache, retries=0)[0]
    assert sample["bytes"] == b"kept since version 1"


def test_an_index_of_version_1_spares_the_scan(serve, tmp_path, monkeypatch):
    monkeypatch.setenv("AIOLOADER_CACHE", str(tmp_path))
    lines = [f"{n}".ljust(50_000 + n) for n in range(100)]
    server = serve({"a.txt": "".join(f"{line}\n" for line in lines).encode()})
    len(al.load(server.urls))
    [built] = tmp_path.glob("indexes-v1/*")  # its name depends on the server's port
    shutil.copy(HERE / "index-v1", built)
    server.sent, dataset = 0, al.load(server.urls)
    assert len(dataset) == 100
    assert server.sent < 1_000_000
    assert dataset[77]["text"] == lines[77]
