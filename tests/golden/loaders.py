"""The loaders whose batches and states are in `golden.json`. Never change one: add another.

`python -m tests.golden.loaders` records those that the file lacks.
"""

import hashlib
import json
import tempfile
from pathlib import Path

import numpy as np

import aioloader as al
from tests.support import Numbers, encode, fragile, plain, with_draw

GOLDEN = Path(__file__).with_name("golden.json")
RANK = {"rank": 1, "world_size": 3}


class Bulk(al.Dataset):
    def __len__(self):
        return 30

    async def read(self, indices):
        if 17 in indices:
            raise OSError("this call fails as a whole")
        return {index: 2 * index for index in indices if index != 4}


def images():
    pixels = np.arange(20 * 12 * 12 * 3).reshape(20, 12, 12, 3) % 251
    files = [encode(one, "PNG") for one in pixels.astype(np.uint8)]
    files[7] = b"no image"
    return al.as_dataset([al.EncodedImage(file) for file in files])


def augment():
    return al.Compose([al.RandomCrop(3), al.RandomHorizontalFlip(), al.Multiply(2)])


def rows():
    return al.TensorDataset(features=np.arange(90.0).reshape(30, 3), label=np.arange(30))


def table(folder):
    lines = [f"{n},{n * n}" if n % 11 != 6 else f"{n},x" for n in range(30)]
    (folder / "table.csv").write_text("\n".join(["n,square", *lines, ""]))
    return al.load(folder / "table.csv", types=int)


def files(folder):
    for part in range(4):
        lines = (f'{{"n": {10 * part + n}}}\n' if n != 3 else "{oops\n" for n in range(7))
        (folder / f"part-{part}.jsonl").write_text("".join(lines))
    return al.load_stream(folder / "part-*.jsonl", shuffle=True)


def documents(first, count):
    return al.Stream([[first + n] * (1 + n % 5) for n in range(count)])


def mixed(**options):
    sources = [documents(0, 14).shuffle(4), documents(100, 9).map(longer)]
    return al.mix(sources, [2, 1], **options)


def longer(tokens, rng):
    return [*tokens, int(rng.integers(1000))]


async def awaited_draw(sample, rng):
    return with_draw(sample, rng)


def shift(batch, rng):
    return batch + rng.integers(100)


def generated(epoch):
    yield from range(epoch, epoch + 23)


async def generated_async(rank, world_size):
    for number in range(rank, 40, world_size):
        yield number


def drawn(data):
    return data.transform(fragile).transform(with_draw)


LOADERS = {
    "samples": lambda _: (Numbers(30, jitter=0.001).transform(with_draw), {"shuffle": True}),
    "samples, skipped": lambda _: (drawn(Numbers(30, bad=[0, 1, 2, 3])), {"on_error": "skip"}),
    "samples, replaced": lambda _: (drawn(Numbers(30)), {"on_error": "replace", "shuffle": True}),
    "samples, a rank": lambda _: (
        drawn(Numbers(31)),
        {"on_error": "skip", "shuffle": True, **RANK},
    ),
    "samples, uneven ranks": lambda _: (range(31), {"even": False, "shuffle": True, **RANK}),
    "samples, cycled": lambda _: (range(10), {"steps_per_epoch": 4, "shuffle": True}),
    "samples, a sampler": lambda _: (drawn(Numbers(9)), {"sampler": [8, 1, 1, 2, 7, 0, 3]}),
    "samples, in bulk": lambda _: (Bulk(), {"on_error": "replace", "shuffle": True}),
    "samples, joined": lambda _: (
        al.concat([drawn(Numbers(9)), Bulk()[:9].transform(with_draw), [(1, 2)]]),
        {"on_error": "replace", "shuffle": True},
    ),
    "samples, cached": lambda _: (
        images().transform(al.CenterCrop(6)).cache("1MB").transform(augment()),
        {"on_error": "replace", "shuffle": True},
    ),
    "images": lambda _: (images().transform(augment()), {"on_error": "skip", "shuffle": True}),
    "a random batch transform": lambda _: (range(14), {"batch_transform": shift, **RANK}),
    "arrays": lambda _: (rows().transform(al.Multiply(2)), {"shuffle": True, "drop_last": True}),
    "arrays, a rank": lambda _: (rows().split([0.9, 0.1])[0], {"shuffle": True, **RANK}),
    "arrays, with noise": lambda _: (rows().transform(al.AddNoise.uniform()), {}),
    "a table, skipped": lambda folder: (table(folder), {"on_error": "skip"}),
    "a table, replaced": lambda folder: (table(folder), {"on_error": "replace", "shuffle": True}),
    "a table, by blocks": lambda folder: (
        table(folder).transform(al.Add(1).on("square")),
        {"on_error": "replace", "shuffle": "blocks", **RANK},
    ),
    "a stream": lambda _: (al.Stream(range(24)).shuffle(7).transform(with_draw), {}),
    "a stream, mapped": lambda _: (
        al.Stream(range(30)).filter(lambda n: n % 4).map(with_draw).map(awaited_draw).shuffle(5),
        {},
    ),
    "a stream, skipped": lambda _: (al.Stream(range(30)).map(fragile), {"on_error": "skip"}),
    "a stream, replaced": lambda _: (drawn(al.Stream(range(30))), {"on_error": "replace"}),
    "a stream, cycled on a rank": lambda _: (
        drawn(al.Stream(range(20)).shuffle(3)).map(awaited_draw),
        {"on_error": "skip", "steps_per_epoch": 3, **RANK},
    ),
    "a stream, taken": lambda _: (
        al.Stream(range(99)).map(with_draw).take(14),
        {"drop_last": True},
    ),
    "a generator": lambda _: (al.Stream(generated).map(with_draw), {}),
    "an async generator": lambda _: (al.Stream(generated_async), {"even": False, **RANK}),
    "a streamed dataset": lambda _: (
        images().transform(augment()).stream(shuffle=True).shuffle(4),
        {"on_error": "replace"},
    ),
    "a streamed dataset, mapped": lambda _: (
        images().transform(augment()).stream().map(with_draw),
        {"on_error": "skip"},
    ),
    "a streamed dataset, in bulk": lambda _: (Bulk().stream(shuffle=True), {"on_error": "skip"}),
    "a mix": lambda _: (mixed().map(sum), {}),
    "a mix, packed": lambda _: (mixed(on_exhausted="stop").pack(6, eos=99), {}),
    "a mix by tokens, cycled on a rank": lambda _: (
        mixed(on_exhausted="cycle", by="tokens").pack(5),
        {"steps_per_epoch": 3, **RANK},
    ),
    "files": lambda folder: (files(folder).shuffle(5), {"on_error": "replace"}),
    "files, a rank": lambda folder: (files(folder), {"on_error": "skip", "even": False, **RANK}),
}


def make(name, folder, **options):
    data, own = LOADERS[name](folder)
    return al.DataLoader(data, 4, seed=5, **own, **options)


def record(loader):
    """For each batch of two epochs, a digest of its values and the state's place after it."""
    identity, steps = loader.state_dict(), []
    for _ in range(2):
        for batch in loader:
            digest = hashlib.sha256(json.dumps(plain(batch)).encode()).hexdigest()[:12]
            state = loader.state_dict()
            steps.append(
                [digest, {key: state[key] for key in state if state[key] != identity[key]}]
            )
    failures = [[failure.index, failure.stage] for failure in loader.failures]
    return json.loads(json.dumps({"first state": identity, "steps": steps, "failures": failures}))


if __name__ == "__main__":
    golden = json.loads(GOLDEN.read_text()) if GOLDEN.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in [name for name in LOADERS if name not in golden]:
            golden[name] = record(make(name, Path(scratch)))
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in golden.items())
    GOLDEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")
