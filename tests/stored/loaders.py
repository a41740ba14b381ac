"""The loaders whose states are in `states-v1.json`. Never change one: add another."""

import aioloader as al
from tests.files import parquet_bytes

LINES = "".join(f'{{"n": {n}}}\n' for n in range(20))


def _mixed(_):
    sources = [al.Stream([[n] * 3 for n in range(9)]).shuffle(4), al.Stream([[50, 51]] * 5)]
    return al.DataLoader(al.mix(sources, [2, 1]).filter(sum).pack(4, eos=99), 2)


LOADERS = {
    "shuffled": lambda _: al.DataLoader(range(20), 3, shuffle=True, seed=7, rank=1, world_size=2),
    "weighted": lambda _: al.DataLoader(range(4), 3, sampler=al.WeightedRandomSampler([1] * 4, 12)),
    "cycled": lambda _: al.DataLoader(al.Stream(range(5)).shuffle(3), 2, steps_per_epoch=4),
    "mixed and packed": _mixed,
    "blocks": lambda _: al.DataLoader(range(3000), 2, shuffle="blocks", steps_per_epoch=4),
    "buckets": lambda _: al.DataLoader(range(12), batch_sampler=al.BucketSampler([1, 2] * 6, 4)),
    "file stream": lambda lines: al.DataLoader(al.load_stream(lines).shuffle(8), 4),
}


class Rotating:
    """A sampler, or a stream's source, whose order depends on the epoch that it is told."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return ((n + 5 * self.epoch) % 12 for n in range(12))


def _sampled(sampler):
    return al.DataLoader(range(12), 3, seed=7, sampler=sampler)


def _batched(sampler):
    return al.DataLoader(range(12), seed=7, batch_sampler=sampler)


# Those of `states-v1-seeds.json`, which also has the epoch after the one that was cut.
SEEDED = {
    "random": lambda: _sampled(al.RandomSampler(12)),
    "random, own seed": lambda: _sampled(al.RandomSampler(12, seed=3)),
    "weighted": lambda: _sampled(al.WeightedRandomSampler([1, 2, 3] * 4, 12)),
    "batches": lambda: _batched(al.BatchSampler(al.RandomSampler(12), 3)),
    "buckets": lambda: _batched(al.BucketSampler([1, 2] * 6, 4)),
    "cycled sampler": lambda: al.DataLoader(
        range(12), 2, seed=7, sampler=al.RandomSampler(12), steps_per_epoch=4
    ),
    "own sampler": lambda: _sampled(Rotating()),
    "shuffled stream": lambda: al.Stream(range(12)).shuffle(5).batch(3, seed=7),
    "mix": lambda: al.mix([range(6), range(10, 16)]).batch(3, seed=7),
    "cycled source": lambda: al.Stream(Rotating()).batch(5, seed=7, steps_per_epoch=4),
}


def _seeded(torch):
    return torch.Generator().manual_seed(3)


# These had no order of their own beyond the epoch that was cut, which is the first for torch's.
FOREIGN = {
    "source": lambda _: al.Stream(Rotating()).shuffle(8).batch(3, seed=7),
    "loader": lambda _: al.Stream(al.DataLoader(range(12), shuffle=True)).batch(3, seed=7),
    "torch random": lambda torch: _sampled(
        torch.utils.data.RandomSampler(range(12), generator=_seeded(torch))
    ),
    "torch weighted": lambda torch: _sampled(
        torch.utils.data.WeightedRandomSampler([1] * 12, 12, generator=_seeded(torch))
    ),
    "torch, global seed": lambda torch: (
        torch.manual_seed(3) and _sampled(torch.utils.data.SubsetRandomSampler(range(12)))
    ),
    "torch distributed": lambda torch: _sampled(
        torch.utils.data.DistributedSampler(range(12), 1, 0)
    ),
}


def _rows(count, group):
    def load(folder):
        path = folder / f"{count}-{group}.parquet"
        if not path.exists():
            path.write_bytes(parquet_bytes({"n": range(count)}, row_group_size=group))
        return al.load(path)

    return load


def _by_blocks(load, batch_size, **options):
    return lambda folder, **ranks: al.DataLoader(
        load(folder), batch_size, shuffle="blocks", seed=7, **options, **ranks
    )


def _buckets(_, **ranks):
    sampler = al.BucketSampler([1 + n * n % 23 for n in range(60)], 48)
    return al.DataLoader(range(60), batch_sampler=sampler, seed=7, even=False, **ranks)


# Those of `states-v1-ranks.json` and `states-v2-ranks.json`, with their world sizes.
ON_RANKS = {
    "blocks": (_by_blocks(_rows(241, 2), 8, even=False), 3),
    "blocks, one rank": (_by_blocks(_rows(241, 2), 16), 1),
    "large blocks": (_by_blocks(_rows(62, 25), 2), 4),
    "a view": (_by_blocks(lambda folder: _rows(241, 2)(folder).split([0.8, 0.2])[0], 8), 2),
    "cycled blocks": (_by_blocks(_rows(161, 2), 8, steps_per_epoch=6), 2),
    "no blocks": (
        _by_blocks(lambda _: range(99_999), 4, steps_per_epoch=6),
        2,
    ),
    "buckets": (_buckets, 3),
}
