"""Arrays in memory: shuffled batches, and fused arithmetic."""

import asyncio
from collections.abc import Iterator
from functools import partial

import numpy as np

import aioloader as al
from benchmarks.harness import Row, alternate, best, ratio_row, timed

_ROWS, _BATCH, _EPOCHS = 60_000, 256, 3


def gather(rounds: int) -> Iterator[Row]:
    import torch

    rng = np.random.default_rng(0)
    features, labels = rng.random((_ROWS, 784), np.float32), rng.integers(10, size=_ROWS)
    ours = al.DataLoader(al.TensorDataset(features, labels), _BATCH, shuffle=True)

    async def our_epochs() -> None:
        for _ in range(_EPOCHS):
            assert sum([len(x) async for x, _ in ours]) == _ROWS

    def epochs(batches) -> None:
        for _ in range(_EPOCHS):
            assert sum(len(x) for x, _ in batches()) == _ROWS

    def bare():
        order = rng.permutation(_ROWS)
        for start in range(0, _ROWS, _BATCH):
            rows = order[start : start + _BATCH]
            yield features[rows], labels[rows]

    contenders = {
        "aioloader": timed(lambda: asyncio.run(our_epochs())),
        "NumPy gather": timed(partial(epochs, bare)),
    }
    tensors = torch.utils.data.TensorDataset(torch.from_numpy(features), torch.from_numpy(labels))
    for workers in (0, 2):
        loader = torch.utils.data.DataLoader(
            tensors, _BATCH, shuffle=True, num_workers=workers, persistent_workers=workers > 0
        )
        contenders[f"torch, {workers} workers"] = timed(partial(epochs, loader.__iter__))
    seconds = alternate(contenders, rounds)
    for peer in (best(seconds, "torch"), "NumPy gather"):
        yield ratio_row("60,000 x 784, shuffled", seconds, peer, samples=_ROWS * _EPOCHS)


def arithmetic(rounds: int) -> Iterator[Row]:
    batch = np.random.default_rng(0).random((64, 3, 224, 224), np.float32)
    fused = al.Compose([al.Add(1.5), al.Multiply(2.0), al.Subtract(0.5), al.Divide(3.0)])

    def four_steps(x):
        x = x + 1.5
        x = x * 2.0
        x = x - 0.5
        return x / 3.0

    def one_line(x):
        return ((x + 1.5) * 2.0 - 0.5) / 3.0  # NumPy reuses the temporary arrays of this form

    np.testing.assert_allclose(fused(batch), four_steps(batch), atol=1e-5)

    def per_call(step) -> float:
        return timed(lambda: [step(batch).shape for _ in range(10)])() / 10

    steps = {"aioloader": fused, "four NumPy steps": four_steps, "NumPy in one line": one_line}
    kept = np.empty_like(batch)
    steps["floor: a copy"] = lambda x: np.copyto(kept, x) or kept
    seconds = alternate({name: partial(per_call, step) for name, step in steps.items()}, rounds)
    for peer in ("four NumPy steps", "NumPy in one line"):
        yield ratio_row("four operations on 38 MB", seconds, peer)
    yield ratio_row("four operations on 38 MB", seconds, "floor: a copy")
