"""The folder when it is full, shared, killed, damaged or can't be written."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

import aioloader as al
from aioloader.caching import folder as folders
from aioloader.caching import keys, store
from tests.caching.support import (
    Filled,
    assert_filled,
    bytes_in,
    counts,
    everything,
    photo,
    resized,
    write_photos,
)
from tests.support import assert_same, run_script, script, write_files

ROOT = Path(__file__).parents[2]
PRELUDE = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from tests.caching.support import *
"""


@pytest.fixture(autouse=True)
def _no_rest(monkeypatch):
    monkeypatch.setattr(store, "_REST_FACTOR", 0)


def filled(folder, length=40, max_bytes="1GB", key="1"):
    return Filled(length).cache(max_bytes, folder=folder, key=key)


def test_data_that_does_not_fit_keeps_what_it_has(tmp_path):
    for expected in (0, 9, 9):
        kept = filled(tmp_path, max_bytes=200_000)
        assert_filled(kept)
        assert (kept.cache_stats().hits, kept.cache_stats().evictions) == (expected, 0)
        assert 180_000 < bytes_in(tmp_path) <= 200_000


def test_another_recipe_gives_up_its_room_only_once_nobody_has_it_open(tmp_path):
    (tmp_path / "samples-v1/notes").mkdir(parents=True)
    printed = run_script(f"""{PRELUDE}
kept = Filled(9).cache(200_000, folder={str(tmp_path)!r}, key="old")
print(len(everything(kept)))""")
    new = filled(tmp_path, 9, 200_000, "new")
    assert_filled(new)
    other = filled(tmp_path, 9, 200_000, "other")
    assert_filled(other)
    assert (printed, new.cache_stats().entries, other.cache_stats().entries) == ("9\n", 9, 0)
    assert bytes_in(tmp_path) <= 200_000
    assert (tmp_path / "samples-v1/notes").exists()


@pytest.mark.parametrize("new_names", [False, True])
def test_changed_and_removed_files_give_up_their_room(new_names, tmp_path):
    root, folder = write_photos(tmp_path), tmp_path / "kept"
    held = everything(resized(root).cache(33_000, folder=folder)), everything(resized(root))
    for path in list(root.glob("a/*")):
        path.unlink()
        write_files(root, {f"a/{'x' * new_names}{path.name}": photo(50)})
    for _ in range(3):
        kept = resized(root).cache(33_000, folder=folder)
        assert_same(everything(kept), everything(resized(root)))
    assert counts(kept) == (12, 0)
    assert bytes_in(folder) <= 33_000
    assert_same(*held)  # though their files have gone


def start_writer(folder, length, seed=None):
    source = f"""{PRELUDE}
kept = Filled({length}).cache("10GB", folder={str(folder)!r}, key="1")
for batch in kept.batch(8, shuffle={seed is not None}, seed={seed or 0}):
    assert (batch == batch[:, :1]).all()"""
    return subprocess.Popen(script(source))


def test_ranks_that_fill_it_at_once_keep_each_sample_once(tmp_path):
    ranks = [start_writer(tmp_path, 300, seed) for seed in range(3)]
    assert [rank.wait(60) for rank in ranks] == [0, 0, 0]
    assert_filled(kept := filled(tmp_path, 300))
    assert counts(kept) == (300, 0)
    assert bytes_in(tmp_path) == kept.cache_stats().bytes + 8


def test_killed_writers_leave_only_whole_entries(tmp_path):
    for _ in range(2):
        enough = bytes_in(tmp_path) + 1_000_000
        writers = [start_writer(tmp_path, 50_000) for _ in range(2)]
        try:
            while bytes_in(tmp_path) < enough:
                assert [process.poll() for process in writers] == [None, None]
                time.sleep(0.002)
        finally:
            for process in writers:
                process.kill()
                process.wait()
    length = bytes_in(tmp_path) // 20_000 + 300
    for _ in range(2):
        assert_filled(kept := filled(tmp_path, 50_000)[:length])
        assert kept.cache_stats().hits >= 90
    assert counts(kept) == (length, 0)


DAMAGE = {
    "cut short": lambda data: data[: len(data) // 2 + 3],
    "unwritten": lambda data: data[:300] + bytes(len(data) - 300),
    "one bit": lambda data: data[:-65] + bytes([data[-65] ^ 1]) + data[-64:],
    "noise": lambda data: (bytes(range(251)) * len(data))[: len(data)],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["*.data", "index"])
def test_damaged_files_are_made_again(name, damage, tmp_path):
    assert_filled(filled(tmp_path, 10))
    [path] = tmp_path.rglob(name)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    for _ in range(2):
        assert_filled(kept := filled(tmp_path, 10))
    assert counts(kept) == (10, 0)


def test_the_folder_may_be_deleted_while_it_is_in_use(tmp_path):
    kept = filled(tmp_path / "kept")
    for _ in range(2):
        assert_filled(kept[:20])
    shutil.rmtree(tmp_path / "kept")
    for _ in range(2):
        assert_filled(kept)
    assert_filled(again := filled(tmp_path / "kept"))
    assert counts(again) == (40, 0)


def test_a_writer_that_is_stuck_holds_up_nobody_for_long(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(folders, "_PATIENCE_SECONDS", 0.01)
    with folders.locked(tmp_path / "samples-v1"):
        assert_filled(filled(tmp_path))
    assert ["keeps it locked" in message for message in caplog.messages] == [True]


def test_a_full_or_read_only_disk_warns_once_and_serves_what_it_has(tmp_path):
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=256k none "$0" && exec "$@"']
    if not shutil.which("unshare") or subprocess.run([*mount, tmp_path, "true"]).returncode:
        pytest.skip("unshare can't mount a small file system")
    source = f"""{PRELUDE}
import subprocess
for remount in (False, True):
    if remount:
        subprocess.run(["mount", "-o", "remount,ro", {str(tmp_path)!r}], check=True)
    kept = Filled(40).cache("1GB", folder={str(tmp_path)!r}, key="1")
    assert_filled(kept)
    assert_filled(kept)
    print(kept.cache_stats().hits // kept.cache_stats().entries)"""
    result = subprocess.run([*mount, tmp_path, *script(source)], capture_output=True, text=True)
    assert (result.returncode, result.stdout.split()) == (0, ["1", "2"]), result.stderr
    [full, read_only] = result.stderr.splitlines()
    assert "No space left" in full
    assert "Read-only" in read_only


def test_held_samples_do_not_use_up_descriptors(tmp_path):
    kept = filled(tmp_path, 30)
    kept[0]
    before = len(os.listdir("/dev/fd"))
    held = [everything(kept[n : n + 1]) + everything(kept[n : n + 1]) for n in range(30)]
    assert len(os.listdir("/dev/fd")) < before + 10
    assert [hit[0] for _, hit in held] == list(range(1, 31))


def test_a_folder_of_version_1_gives_its_samples(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "software", list)
    shutil.copytree(ROOT / "tests/stored/samples-v1", tmp_path / "samples-v1")
    kept = al.as_dataset([None, None]).cache("1MB", folder=tmp_path, key="stored")
    first, second = everything(kept)
    assert (first["image"].tolist(), first["label"]) == ([[[0, 1, 2], [3, 4, 5]]], 7)
    assert second == ("text", b"bytes", 0.5)
