"""The loaders whose states are in `states-v1.json`. Never change one: add another."""

import aioloader as al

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
