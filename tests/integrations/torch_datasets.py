"""Datasets and samplers as people write them for torch. It imports torch."""

import collections
import itertools
import os
import random
import sqlite3

import numpy as np
import torch
from torch.utils import data

LENGTH = 23
Point = collections.namedtuple("Point", "x y")


def draws():
    return random.random(), np.random.rand(), torch.rand(2)


class Drawing(data.Dataset):
    def __init__(self, length=LENGTH, bad=()):
        self.length, self.bad = length, bad

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        if index in self.bad:
            raise KeyError(f"no sample {index}")
        return index, *draws()


class Nested(Drawing):
    def __getitem__(self, index):
        worker = data.get_worker_info()
        return {
            "array": np.full((2, 3), index, np.float16),
            "list": [index, 0.5, True],
            "point": Point(np.int32(index), torch.tensor([index], dtype=torch.uint8)),
            "text": (f"sample {index}", b"bytes"),
            "worker": (worker.id, worker.num_workers, worker.seed) if worker else -1,
            "offset": getattr(self, "offset", 0),
        }


class Bulk(Drawing):
    def __getitems__(self, indices):
        return [(self[index], len(indices)) for index in indices]


class OpenFile(Drawing):
    """It is opened before the fork, and so can't be pickled."""

    def __init__(self, folder):
        super().__init__()
        (folder / "rows.bin").write_bytes(bytes(range(4 * LENGTH)))
        self.file = open(folder / "rows.bin", "rb")  # noqa: SIM115

    def __del__(self):
        self.file.close()

    def __getitem__(self, index):
        return np.frombuffer(os.pread(self.file.fileno(), 4, 4 * int(index)), np.uint8).copy()


class Sqlite(Drawing):
    connection = None

    def __del__(self):
        if self.connection is not None:
            self.connection.close()

    def __getitem__(self, index):
        self.connection = self.connection or sqlite3.connect(":memory:")
        return self.connection.execute("select ?, ? * 0.5", (int(index), int(index))).fetchone()


class Hdf5(Drawing):
    def __init__(self, folder):
        import h5py

        super().__init__()
        if not (path := folder / "rows.h5").exists():
            with h5py.File(path, "w") as file:
                file["rows"] = np.arange(3 * LENGTH, dtype=np.int16).reshape(-1, 3)
        self.rows = h5py.File(path, "r")["rows"]

    def __getitem__(self, index):
        return self.rows[int(index)]


class Split(data.IterableDataset):
    """The workers' shares differ in length, so some end early."""

    def __iter__(self):
        worker = data.get_worker_info()
        start, step = (worker.id, worker.num_workers) if worker else (0, 1)
        return ((index, *draws()) for index in range(start, LENGTH - 7 * start, step))


class Shuffled(data.IterableDataset):
    """It draws both in `__iter__` itself, and after its last sample."""

    def __iter__(self):
        order = random.sample(range(11), 11)
        return itertools.chain(order, (None for _ in range(1) if random.random() > 1))


class Lazy:
    """Draws each index from the global generator as it is asked for."""

    def __iter__(self):
        return (int(torch.randint(LENGTH, ())) for _ in range(13))


class Counting:
    """It counts its epochs in `__iter__`."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        self.epoch += 1
        return iter(random.Random(self.epoch).sample(range(LENGTH), 10))


def set_offset(worker):
    data.get_worker_info().dataset.offset = 100 + worker
    np.random.seed(torch.initial_seed() % 2**32)


def collate_with_a_draw(samples):
    return data.default_collate(samples), torch.rand(1)


def seed_all(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def described(value):
    """Its structure, types, dtypes and values, in a form that compares with ==."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return type(value), value.dtype, tuple(value.shape), value.tolist()
    if isinstance(value, dict):
        return type(value), [(key, described(part)) for key, part in value.items()]
    if isinstance(value, list | tuple):
        return type(value), list(map(described, value))
    return type(value), value
