import numpy as np

import aioloader as al
from tests.support import encode, picture, write_files


def photo(seed):
    return encode(picture(40, 56, seed))


def photos(count=12):
    return {f"{'ab'[n % 2]}/{n:02d}.jpg": photo(n) for n in range(count)}


def write_photos(tmp_path, count=12):
    return write_files(tmp_path / "photos", photos(count))


def resized(root, size=24, **options):
    return al.ImageFolder(root, **options).transform(al.Resize(size))


def everything(dataset, **options):
    """Its samples, through a loader."""
    return [sample for batch in dataset.batch(5, collate_fn=list, **options) for sample in batch]


def counts(dataset):
    stats = dataset.cache_stats()
    return stats.hits, stats.misses


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


class Filled(al.Dataset):
    """Sample `n` is 20 kB of the number `n + 1`."""

    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    async def get(self, index):
        return np.full(5000, index + 1, np.int32)


def assert_filled(dataset):
    found = everything(dataset)
    assert np.array_equal(found, np.arange(1, len(dataset) + 1)[:, None].repeat(5000, 1))
