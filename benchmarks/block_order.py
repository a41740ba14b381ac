"""How well `shuffle=True` mixes remote data that is sorted by class, and how much it reads."""

import contextlib
import io
import os
import tarfile
import tempfile
import threading
from collections.abc import Iterable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import numpy as np

import aioloader as al
from benchmarks.harness import Row

_CLASSES, _BATCH, _SHARDS = 200, 256, 20
_SAMPLE_BYTES = 16 * 1024
_SAMPLES = 10 * 256 * 2**20 // _SAMPLE_BYTES
_LABELS = np.arange(_SAMPLES) * _CLASSES // _SAMPLES
_TAR_HEADERS = 3 * 512


class _Ranges(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # the client has gone
            super().handle()

    def do_GET(self) -> None:
        path = self.server.folder / Path(self.path).name
        size, wanted = path.stat().st_size, self.headers["Range"]
        first, _, last = (wanted or "bytes=0-").removeprefix("bytes=").partition("-")
        start, stop = int(first), min(size, int(last or size) + 1)
        self.send_response(206 if wanted else 200)
        self.send_header("Content-Length", str(stop - start))
        self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.server.sent.append(stop - start)
        with path.open("rb") as file:
            self.connection.sendfile(file, start, stop - start)

    def log_message(self, *message) -> None:
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextlib.contextmanager
def _serving(folder: Path) -> Iterator[tuple[list[str], list[int]]]:
    """Gives the files' URLs, and a live list of the sizes of replies."""
    with _Server(("127.0.0.1", 0), _Ranges) as server:
        server.folder, server.sent = folder, []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        try:
            yield [f"{site}/{path.name}" for path in sorted(folder.iterdir())], server.sent
        finally:
            server.shutdown()


def _write_tar(folder: Path) -> None:
    payload = bytes(_SAMPLE_BYTES - _TAR_HEADERS)
    for shard, numbers in enumerate(np.array_split(np.arange(_SAMPLES), _SHARDS)):
        with tarfile.open(folder / f"{shard:02}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for number in numbers.tolist():
                for ending, data in (("bin", payload), ("cls", b"%d" % _LABELS[number])):
                    member = tarfile.TarInfo(f"{number}.{ending}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))


def _write_hdf5(folder: Path) -> None:
    import h5py

    with h5py.File(folder / "sorted.h5", "w") as root:
        root["cls"] = _LABELS
        rows = root.create_dataset("bin", (_SAMPLES, _SAMPLE_BYTES), "u1")
        for start in range(0, _SAMPLES, 4096):
            rows[start : start + 4096] = np.ones((4096, _SAMPLE_BYTES), "u1")


def _classes_a_batch(batches: Iterable[np.ndarray]) -> float:
    return float(np.mean([len(np.unique(batch)) for batch in batches]))


def _measure(name: str, folder: Path) -> Iterator[Row]:
    stored = sum(path.stat().st_size for path in folder.iterdir())
    full = _classes_a_batch(np.random.default_rng(0).permutation(_LABELS).reshape(-1, _BATCH))
    with _serving(folder) as (urls, sent):
        len(al.load(urls))  # the first scan keeps copies, which would flatter the count
        dataset = al.load(urls)
        len(dataset)
        sent.clear()
        labels = [batch["cls"].copy() for batch in dataset.batch(_BATCH, shuffle=True)]
    assert np.array_equal(np.sort(np.concatenate(labels)), _LABELS)
    ours, work = _classes_a_batch(labels), f"remote {name} sorted by class"
    yield Row(f"{work}, classes a batch", f"{ours:.1f}, a full shuffle {full:.1f}", ours / full)
    figures = f"{sum(sent) / 2**20:,.0f} MiB of {stored / 2**20:,.0f} MiB"
    yield Row(f"{work}, bytes read in an epoch", figures, sum(sent) / stored)


def sorted_classes() -> Iterator[Row]:
    """It needs 2.5 GiB of disk, which is ten windows."""
    for name, write in (("tar", _write_tar), ("HDF5", _write_hdf5)):
        with (
            tempfile.TemporaryDirectory() as scratch,
            mock.patch.dict(os.environ, AIOLOADER_CACHE=f"{scratch}/cache"),
        ):
            (folder := Path(scratch, "data")).mkdir()
            write(folder)
            yield from _measure(name, folder)
