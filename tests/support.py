"""Datasets, images and waits that several test files use."""

import io
import itertools
import json
import os
import random
import subprocess
import sys
import textwrap
import threading
import time

import anyio
import numpy as np
from PIL import Image

import aioloader as al
from aioloader.storage.options import Options
from aioloader.storage.router import Storage


class Numbers(al.Dataset):
    """Sample i is i. Records what was asked for, and can be slow, stuck or broken."""

    def __init__(self, length, *, jitter=0.0, bad=(), stuck=()):
        self.length, self.jitter, self.bad, self.stuck = length, jitter, bad, stuck
        self.asked, self.cancelled = [], []
        self.in_flight = self.most_in_flight = 0

    def __len__(self):
        return self.length

    async def get(self, index):
        self.asked.append(index)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            if index in self.stuck:
                await anyio.sleep_forever()
            if self.jitter:
                await anyio.sleep(random.random() * self.jitter)
        except anyio.get_cancelled_exc_class():
            self.cancelled.append(index)
            raise
        finally:
            self.in_flight -= 1
        if index in self.bad:
            raise OSError(f"bad sample {index}")
        return index


def with_draw(sample, rng):
    return sample, int(rng.integers(2**62))


def plain(batch):
    """A batch as nested lists, for comparing."""
    if isinstance(batch, dict):
        return {key: plain(value) for key, value in batch.items()}
    return [plain(part) for part in batch] if isinstance(batch, tuple) else batch.tolist()


def epoch(loader):
    return [plain(batch) for batch in loader]


async def aepoch(loader):
    return [plain(batch) async for batch in loader]


def flat(batches):
    return [value for batch in batches for value in batch]


async def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        await anyio.sleep(0.002)


async def settled(read, quiet=0.15):
    """What `read` gives once it has stopped changing."""
    while True:
        before = read()
        await anyio.sleep(quiet)
        if read() == before:
            return before


def epoch_threads():
    names = ("aioloader-worker", "aioloader-reader", "aioloader-decoder")
    return [thread for thread in threading.enumerate() if thread.name in names]


def picture(height, width, seed=0):
    """Smooth colour with some fine detail, and no symmetry."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (7, 9, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC), float)
    return (smooth + rng.normal(0, 6, (height, width, 1))).clip(0, 255).astype(np.uint8)


def encode(pixels, format="JPEG", orientation=None, **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def decode(data, mode="RGB"):
    return al.as_dataset([al.EncodedImage(data, mode)])[0]


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def grey_levels(first, second):
    assert np.shape(first) == np.shape(second)
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def script(source):
    header = "import asyncio, sys, time\nimport numpy as np\nimport aioloader as al\n"
    return [sys.executable, "-W", "default", "-c", header + textwrap.dedent(source)]


def run_script(source, **environment):
    """The script's output. It must end well, in silence and soon."""
    result = subprocess.run(
        script(source), capture_output=True, text=True, timeout=60, env=os.environ | environment
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout


def storage(cache=None, **options):
    return Storage(Options.parse(options), cache)


async def read_in_sequence(store, location, start=0):
    return b"".join([chunk async for chunk in store.chunks(location, start)])


def bodies(dataset, **options):
    """The bytes of every sample of a `kind="bytes"` dataset."""
    return [body for batch in al.DataLoader(dataset, 8, **options) for body in batch["bytes"]]


def run_until(loader, epochs):
    """Each batch, with the state after it as it would come back from a file."""
    steps = []
    while loader.epoch < epochs:
        steps += [(plain(batch), json.loads(json.dumps(loader.state_dict()))) for batch in loader]
    return steps


def check_resume_at_every_step(make, epochs=2):
    unbroken = run_until(make(), epochs)
    for cut, (_, state) in enumerate([(None, make().state_dict()), *unbroken]):
        loader = make()
        loader.load_state_dict(state)
        assert loader.state_dict() == state
        assert [batch for batch, _ in run_until(loader, epochs)] == [b for b, _ in unbroken[cut:]]
    return [batch for batch, _ in unbroken]


def in_turns(make, turns, state=None):
    """The batches of each rank in each `(world_size, steps)`, which goes on from the one before."""
    parts = []
    for world_size, steps in turns:
        loaders = [make(rank=rank, world_size=world_size) for rank in range(world_size)]
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        parts.append([list(map(plain, itertools.islice(loader, steps))) for loader in loaders])
        state, *others = (json.loads(json.dumps(loader.state_dict())) for loader in loaders)
        assert steps is None or all(other == state for other in others)
    return parts


def fragile(number):
    return number + 0 // (number % 13 != 5)


def rng(seed=0):
    return np.random.default_rng(seed)


def assert_same(found, expected):
    """Equal values in the same structure, and arrays of the same dtype."""
    if isinstance(expected, al.Audio):
        assert getattr(found, "sample_rate", None) == expected.sample_rate
        assert_same(found.samples, expected.samples)
    elif isinstance(expected, dict):
        assert list(found) == list(expected)
        assert_same(list(found.values()), list(expected.values()))
    elif isinstance(expected, list | tuple):
        assert (type(found), len(found)) == (type(expected), len(expected))
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray | np.generic):
        assert isinstance(found, np.ndarray) == isinstance(expected, np.ndarray)
        np.testing.assert_array_equal(found, expected, strict=True)
    else:
        found = found.item() if isinstance(found, np.generic) else found
        assert (type(found), repr(found)) == (type(expected), repr(expected))
