"""A transform that holds the GIL, on threads, in processes, and under torch's DataLoader."""

import os
from collections import Counter
from collections.abc import Iterator

import numpy as np

import aioloader as al
from benchmarks.harness import Row, alternate_in_processes, contender, ratio_row

_CORES = len(os.sched_getaffinity(0))
_SAMPLES, _BATCH = 3000, 32


def hashed_trigrams(text: str) -> np.ndarray:
    counts: Counter[int] = Counter()
    for first, second, third in zip(text, text[1:], text[2:], strict=False):
        counts[(961 * ord(first) + 31 * ord(second) + ord(third)) % 1024] += 1
    return np.array([counts[bucket] for bucket in range(1024)], np.float32)


def _texts() -> list[str]:
    return [row["text"] for row in al.synthetic.text(_SAMPLES, words=(400, 600)).stream()]


def _ours(executor: str) -> al.DataLoader:
    dataset = al.as_dataset(_texts()).transform(hashed_trigrams)
    return al.DataLoader(dataset, _BATCH, shuffle=True, executor=executor, output="torch")


class _Transformed:
    def __init__(self) -> None:
        self.texts = _texts()

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: int) -> np.ndarray:
        return hashed_trigrams(self.texts[index])


def _torchs():
    import torch

    options = {"num_workers": _CORES, "persistent_workers": True, "multiprocessing_context": "fork"}
    return torch.utils.data.DataLoader(_Transformed(), _BATCH, shuffle=True, **options)


def pure_python(rounds: int) -> Iterator[Row]:
    contenders = {
        "aioloader": contender(_ours, "process"),
        "aioloader on threads": contender(_ours, "thread"),
        "torch": contender(_torchs),
    }
    seconds = alternate_in_processes(contenders, rounds)
    for peer in ("aioloader on threads", "torch"):
        yield ratio_row("a pure-Python transform", seconds, peer, samples=_SAMPLES)
