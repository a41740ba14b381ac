"""Photos in a zip against their folder, and shuffled Zarr against zarr-python under torch."""

import os
import tempfile
import time
import zipfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

import aioloader as al
from benchmarks import recipes
from benchmarks.harness import Row, alternate_in_processes, best, ratio_row
from benchmarks.photos import COPIES, repeat_by_links, time_an_epoch

_CORES = len(os.sched_getaffinity(0))
_BATCH = 64
_ROW = (3, 32, 32)


def zipped_photos(folder: Path, rounds: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as zips:
        samples = COPIES * len(al.ImageFolder(folder))
        linked = repeat_by_links(folder, Path(scratch), samples)
        sources = {"ImageFolder": linked}
        for name, method in (("stored", zipfile.ZIP_STORED), ("deflated", zipfile.ZIP_DEFLATED)):
            sources[f"aioloader, {name}"] = path = Path(zips, f"{name}.zip")
            with zipfile.ZipFile(path, "w", method) as archive:
                for photo in sorted(linked.glob("*/*")):
                    archive.write(photo, photo.relative_to(linked))
        contenders = {
            name: partial(time_an_epoch, samples, recipes.ours, source)
            for name, source in sources.items()
        }
        seconds = alternate_in_processes(contenders, rounds)
    for name in list(sources)[1:]:
        yield ratio_row("photos from a zip", seconds, "ImageFolder", ours=name, samples=samples)


class _ZarrRows:
    """It reads a batch with one call for each array, which is zarr-python's fastest way."""

    def __init__(self, path: Path) -> None:
        import zarr

        group = zarr.open_group(path, mode="r")
        self._arrays = {name: group[name] for name in ("image", "label")}

    def __len__(self) -> int:
        return self._arrays["label"].shape[0]

    def __getitem__(self, indices: list[int]) -> dict[str, np.ndarray]:
        return {name: array.oindex[np.array(indices)] for name, array in self._arrays.items()}


@cache
def _loader(path: Path, workers: int | None):
    if workers is None:
        return al.load(path).batch(_BATCH, shuffle=True)
    from torch.utils.data import BatchSampler, DataLoader, RandomSampler

    rows = _ZarrRows(path)
    batches = BatchSampler(RandomSampler(rows), _BATCH, drop_last=False)
    return DataLoader(
        rows, None, sampler=batches, num_workers=workers, persistent_workers=workers > 0
    )


def _epoch(path: Path, samples: int, workers: int | None) -> float:
    # Ours is made anew, so that it unpacks every chunk in every round.
    started = time.perf_counter()
    loader = _loader.__wrapped__(path, None) if workers is None else _loader(path, workers)
    total = 0
    for batch in loader:
        assert tuple(batch["image"].shape[1:]) == _ROW
        total += int(batch["label"].sum())
    assert total == samples * (samples - 1) // 2
    return time.perf_counter() - started


def shuffled_zarr(rounds: int, samples: int = 2048) -> Iterator[Row]:
    import zarr

    images = np.random.default_rng(0).normal(128, 16, (samples, *_ROW)).astype(np.uint8)
    for rows in (64, 1):
        with tempfile.TemporaryDirectory() as scratch:
            group = zarr.create_group(path := Path(scratch, "images.zarr"))
            group.create_array("image", data=images, chunks=(rows, *_ROW))
            group.create_array("label", data=np.arange(samples))
            contenders = {"aioloader": partial(_epoch, path, samples, None)}
            for workers in (0, _CORES):
                contenders[f"torch, {workers} workers"] = partial(_epoch, path, samples, workers)
            seconds = alternate_in_processes(contenders, rounds)
        work = f"shuffled Zarr, chunks of {rows} x 3 x 32 x 32"
        yield ratio_row(work, seconds, best(seconds, "torch"), samples=samples)
