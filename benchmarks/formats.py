"""Each format against the reader that people use for it today."""

import csv
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import aioloader as al
from benchmarks import recipes
from benchmarks.harness import Row, alternate_in_processes, best, contender, ratio_row

_TABLE_BATCH, _MNIST_BATCH = 4096, 256
_PHOTO_SHARDS, _PHOTO_COPIES = 8, 4


def _against_best(work, seconds, ours, peer, samples) -> Row:
    seconds = {**seconds, "aioloader": seconds[ours]}
    return ratio_row(work, seconds, best(seconds, peer), samples=samples)


def _our_mnist(path: Path):
    return al.MnistDataset(path).transform(al.ToTensor()).batch(_MNIST_BATCH, shuffle=True)


def _hugging_face_mnist(path: Path, cache: str, workers: int):
    os.environ["HF_HUB_OFFLINE"] = "1"
    import datasets
    import torch
    from torchvision.transforms import ToTensor

    datasets.disable_progress_bars()
    table, to_tensor = datasets.Dataset.from_parquet(str(path), cache_dir=cache), ToTensor()
    table.set_transform(lambda rows: rows | {"image": list(map(to_tensor, rows["image"]))})
    options = {"persistent_workers": True, "multiprocessing_context": "fork"} if workers else {}
    return torch.utils.data.DataLoader(table, _MNIST_BATCH, True, num_workers=workers, **options)


def _write_digits(path: Path) -> None:
    import datasets
    from PIL import Image

    rng = np.random.default_rng(0)
    strokes = (rng.random((10_000, 7, 7)) < 0.15).astype(np.uint8) * 255
    images = [
        Image.fromarray(small).resize((28, 28), Image.Resampling.BICUBIC) for small in strokes
    ]
    labels = rng.integers(0, 10, len(images))
    datasets.Dataset.from_dict({"image": images, "label": labels}).to_parquet(path)


def mnist(path: str | Path | None, rounds: int) -> Iterator[Row]:
    """Without a file, on generated digits."""
    with tempfile.TemporaryDirectory() as scratch:
        if path is None:
            _write_digits(path := Path(scratch, "digits.parquet"))
        contenders = {
            "first": contender(_our_mnist, path, fresh=True),
            "later": contender(_our_mnist, path),
        }
        for workers in (0, 2, 3):
            name = f"datasets, {workers} workers"
            contenders[name] = contender(_hugging_face_mnist, path, scratch, workers)
        for workers in (0, 2):
            name = f"newly opened datasets, {workers} workers"
            contenders[name] = contender(_hugging_face_mnist, path, scratch, workers, fresh=True)
        seconds, count = alternate_in_processes(contenders, rounds), len(al.MnistDataset(path))
    yield _against_best("MNIST, opening and a first epoch", seconds, "first", "newly", count)
    yield _against_best("MNIST, later epochs", seconds, "later", "datasets", count)


def _our_shards(shards: tuple[str, ...], streamed: bool):
    options = {"rename": {"jpg": "image", "cls": "label"}}
    if streamed:
        stream = al.load_stream(shards, shuffle=True, **options).shuffle(250)
        return stream.transform(recipes.our_steps()).batch(recipes.BATCH)
    dataset = al.load(shards, **options).transform(recipes.our_steps())
    return dataset.batch(recipes.BATCH, shuffle=True)


def _webdataset(shards: tuple[str, ...], workers: int):
    import torch
    import webdataset

    samples = webdataset.WebDataset(list(shards), shardshuffle=len(shards)).shuffle(250)
    samples = (
        samples.decode("pil").to_tuple("jpg", "cls").map_tuple(recipes.torchvision_steps(), int)
    )
    options = {"persistent_workers": True, "multiprocessing_context": "fork"}
    batches = samples.batched(recipes.BATCH)
    return torch.utils.data.DataLoader(batches, None, num_workers=workers, **options)


def write_shards(folder: Path, target: str | Path) -> tuple[str, ...]:
    import webdataset

    photos = sorted(path for path in folder.rglob("*") if path.is_file()) * _PHOTO_COPIES
    shards = tuple(f"{target}/{number}.tar" for number in range(_PHOTO_SHARDS))
    for number, shard in enumerate(shards):
        with open(shard, "wb") as file, webdataset.TarWriter(file) as writer:
            for key in range(number, len(photos), _PHOTO_SHARDS):
                writer.write({"__key__": str(key), "jpg": photos[key].read_bytes(), "cls": 0})
    return shards


def tar(folder: Path, rounds: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        shards = write_shards(folder, scratch)
        count = len(al.load(shards))
        contenders = {
            "indexed": contender(_our_shards, shards, False),
            "streamed": contender(_our_shards, shards, True),
            **{f"WebDataset, {n} workers": contender(_webdataset, shards, n) for n in (2, 4)},
        }
        seconds = alternate_in_processes(contenders, rounds)
    for way in ("indexed", "streamed"):
        yield _against_best(f"tar shards, {way}", seconds, way, "WebDataset", count)


def _our_table(path: str):
    return al.load(path).batch(_TABLE_BATCH)


def _arrow_batches(path: str, threads: bool):
    import pyarrow.parquet as pq

    for batch in pq.ParquetFile(path).iter_batches(_TABLE_BATCH, use_threads=threads):
        yield {
            name: values.to_numpy() for name, values in zip(batch.schema.names, batch, strict=True)
        }


def parquet(rounds: int) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng, rows = np.random.default_rng(0), 4_000_000
    columns = {f"x{n}": rng.standard_normal(rows, np.float32) for n in range(15)}
    table = pa.table(columns | {"label": rng.integers(0, 10, rows)})
    for group in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as scratch:
            pq.write_table(table, path := f"{scratch}/table.parquet", row_group_size=group)
            contenders = {
                "aioloader": contender(_our_table, path, fresh=True),
                "pyarrow, threads": contender(_arrow_batches, path, True, fresh=True),
                "pyarrow, one thread": contender(_arrow_batches, path, False, fresh=True),
            }
            seconds = alternate_in_processes(contenders, rounds)
        work = f"Parquet, row groups of {group:,}"
        yield ratio_row(work, seconds, best(seconds, "pyarrow"), samples=rows)


def _our_csv(path: str, how: str):
    """Each time with an empty cache, so the scan is counted."""
    if how == "no pyarrow":
        sys.modules["pyarrow"] = None
    with tempfile.TemporaryDirectory() as os.environ["AIOLOADER_CACHE"]:
        yield from (al.load_stream if how == "streamed" else al.load)(path).batch(_TABLE_BATCH)


def _dict_reader(path: str):
    with open(path, newline="") as file:
        yield from csv.DictReader(file)


def write_trips(path: str, rows: int, text_columns: int) -> None:
    rng, zones = (
        np.random.default_rng(0),
        [f"Zone {n}, East" if n % 9 == 0 else f"Zone {n}" for n in range(200)],
    )
    columns = {"id": range(rows), "passengers": rng.integers(1, 7, rows).tolist()}
    for n in range(10 - text_columns):
        columns[f"amount{n}"] = rng.gamma(2, 8, rows).round(2).tolist()
    for n in range(text_columns):
        columns[f"place{n}"] = [zones[zone] for zone in rng.integers(0, 200, rows)]
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])


def csv_tables(rounds: int) -> Iterator[Row]:
    rows = 300_000
    for kind, text_columns in (("numbers", 0), ("half text", 6)):
        with tempfile.TemporaryDirectory() as scratch:
            write_trips(path := f"{scratch}/trips.csv", rows, text_columns)
            ways = (
                ("scan and epoch", "no pyarrow", "streamed")
                if text_columns
                else ("scan and epoch",)
            )
            contenders = {how: contender(_our_csv, path, how, fresh=True) for how in ways}
            contenders["later epochs"] = contender(_our_table, path)
            peer = {"DictReader": contender(_dict_reader, path, fresh=True)}
            seconds = alternate_in_processes(contenders | peer, rounds)
        for how in contenders:
            yield _against_best(f"CSV, {kind}, {how}", seconds, how, "DictReader", rows)
