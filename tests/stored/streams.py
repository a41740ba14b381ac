"""The streams whose states are in `states-v*-streams.json`. Never change one: add another.

Each entry there has the states of all ranks, and what each rank gave for the rest of that epoch.
"""

import aioloader as al


def _files(folder, count):
    for file in range(count):
        rows = "".join(f'{{"n": {100 * file + n}}}\n' for n in range(5 + file))
        (folder / f"{file}.jsonl").write_text(rows)
    return al.load_stream(folder, shuffle=True).shuffle(4).map(lambda row: row["n"])


def _mixed(weights):
    inner = al.mix([range(9), range(10, 19)], [1, 3]).shuffle(4)
    return al.mix([inner, al.as_dataset(range(20, 40)).stream(True)], weights, "cycle").shuffle(3)


def _sums(rows):
    return rows.map(lambda row: int(row["input_ids"].sum()))


def _documents():
    return al.Stream([[n] * (1 + n % 5) for n in range(30)])


def _twice(number):
    yield from (number, -number)


VERSION_1 = {
    "whole files": lambda folder: _files(folder, 5),
    "a stride of records": lambda folder: _files(folder, 2),
    "mixes": lambda _: _mixed([2, 0.5]),
}
# These were saved on 2 ranks, and "mixes" under other weights, before they went on with 3.
VERSION_2 = VERSION_1 | {
    "packed": lambda _: _sums(_documents().shuffle(4).pack(6)),
    "whole documents": lambda _: _sums(_documents().pack(8, whole_documents=True, window=9)),
    "flat_map": lambda _: al.Stream(range(30)).flat_map(_twice).map_batches(list, 5),
    "buckets": lambda _: al.Stream(range(1, 40)).bucket(float, 80, 11),
}


def loader(stream, rank, world_size=3):
    return al.DataLoader(stream, seed=7, rank=rank, world_size=world_size, steps_per_epoch=9)
