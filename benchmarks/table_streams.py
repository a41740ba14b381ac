"""Tables in batches of 1,000, against Hugging Face `datasets`."""

import csv
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import aioloader as al
from benchmarks.harness import Row, alternate_in_processes, contender, ratio_row

BATCH = 1000
KINDS = {"parquet": "Parquet", "csv": "CSV", "json": "JSON Lines"}
_ROWS_IN_A_GROUP = 20_000


def _words(random: np.random.Generator, count: int) -> list[str]:
    """Some have accents, commas or quotes, as prose does, which the formats must escape."""
    letters = np.array([*"abcdefghijklmnopqrstuvwxyz"])
    words = ["".join(random.choice(letters, random.integers(2, 9))) for _ in range(count)]
    words[::15] = [f"{word}," for word in words[::15]]
    words[::200] = [f'"{word}"' for word in words[::200]]
    words[::700] = [f"{word}é" for word in words[::700]]
    return words


def _texts(random: np.random.Generator, count: int, fewest: int, most: int) -> list[str]:
    words = np.array(_words(random, 5000), object)
    sizes = random.integers(fewest, most + 1, count)
    return [" ".join(words[random.integers(0, len(words), size)]) for size in sizes]


def mixed(count: int = 500_000) -> dict[str, list]:
    random = np.random.default_rng(0)
    return {
        "id": list(range(count)),
        "clicks": random.integers(0, 5000, count).tolist(),
        "price": random.uniform(0, 1000, count).round(2).tolist(),
        "score": random.normal(size=count).tolist(),
        "paid": (random.random(count) < 0.3).tolist(),
        "country": random.choice(["de", "fr", "in", "jp", "us"], count).tolist(),
        "title": _texts(random, count, 2, 8),
    }


def documents(count: int = 100_000) -> dict[str, list]:
    return {"id": list(range(count)), "text": _texts(np.random.default_rng(1), count, 80, 250)}


TABLES = {"numbers and short text": mixed, "documents of 1 KB": documents}


def write(columns: dict[str, list], folder: Path) -> dict[str, str]:
    """The table's path in each of the `KINDS`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    paths = {kind: str(folder / f"table.{kind.replace('json', 'jsonl')}") for kind in KINDS}
    rows = list(zip(*columns.values(), strict=True))
    pq.write_table(pa.table(columns), paths["parquet"], row_group_size=_ROWS_IN_A_GROUP)
    with open(paths["csv"], "w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([list(columns), *rows])
    with open(paths["json"], "w", encoding="utf-8") as file:
        file.writelines(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)
    return paths


def _datasets():
    os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    import datasets

    datasets.disable_progress_bars()
    return datasets


class _Batches:
    """The peer's dataset is made once, as ours is."""

    def __init__(self, kind: str, path: str) -> None:
        cache = str(Path(path).with_name("cache"))
        self._dataset = _datasets().load_dataset(
            kind, data_files=path, streaming=True, split="train", cache_dir=cache
        )

    def __iter__(self):
        return iter(self._dataset.iter(BATCH))


def _streamed(path: str):
    return al.load_stream(path).batch(BATCH)


def _loaded(path: str):
    return al.load(path).batch(BATCH)


def against_datasets(rounds: int) -> Iterator[Row]:
    """The peer streams in every row, so that both sides parse the file in each round."""
    for table, make in TABLES.items():
        with tempfile.TemporaryDirectory() as scratch:
            columns = make()
            paths, count = write(columns, Path(scratch)), len(columns["id"])
            del columns
            works = [(f"streamed {name}", _streamed, kind) for kind, name in KINDS.items()]
            works.append(("`al.load` of JSON Lines", _loaded, "json"))
            for work, ours, kind in works:
                contenders = {
                    "aioloader": contender(ours, paths[kind]),
                    "datasets": contender(_Batches, kind, paths[kind]),
                }
                seconds = alternate_in_processes(contenders, rounds)
                yield ratio_row(f"{work}, {table}", seconds, "datasets", samples=count)
