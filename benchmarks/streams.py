"""What streams' steps achieve, in counts: calls under a rate limit, padding, and like lengths."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import aioloader as al
from benchmarks.harness import Row


def rate_limit() -> Iterator[Row]:
    starts = []

    async def call(number: int) -> int:
        starts.append(time.perf_counter())
        return number

    loader = al.Stream(range(100)).map(call).batch(10, rate_limit=10, timeout=2)
    samples = sum(map(len, loader))
    busiest = max(sum(first <= start < first + 1 for start in starts) for first in starts)
    figures = f"{samples} of 100 samples in {starts[-1] - starts[0]:.2f} s"
    yield Row("rate_limit=10, timeout=2: calls in the busiest second", figures, busiest)


def padding(pairs: str | None, tokenizer: str | None) -> Iterator[Row]:
    """`pairs` is a file of questions and answers, and `tokenizer` a folder with one."""
    if not (pairs and tokenizer):
        return
    from transformers import AutoTokenizer

    encode = AutoTokenizer.from_pretrained(tokenizer, local_files_only=True).encode
    rows = map(json.loads, Path(pairs).read_text().splitlines())
    documents = [encode(row["question"]) + encode(row["answer"]) for row in rows]
    for window in (100, 2000):
        packed = al.Stream(documents).pack(1024, eos=0, whole_documents=True, window=window)
        empty = np.array([row["segment_ids"] == 0 for row in packed])
        figures = f"{len(documents)} documents in {len(empty)} rows"
        yield Row(f"whole documents, window={window}: % padding", figures, 100 * empty.mean())


def like_lengths() -> Iterator[Row]:
    seconds = np.random.default_rng(0).lognormal(2, 0.7, 40_000).clip(0.5, 35)
    stream = al.Stream(seconds.tolist()).bucket(float, 200)
    ways = {
        "bucket": lambda **ranks: al.DataLoader(stream, steps_per_epoch=1000, **ranks),
        "BucketSampler": lambda **ranks: al.DataLoader(
            seconds, batch_sampler=al.BucketSampler(seconds, 200), **ranks
        ),
    }
    for name, make in ways.items():
        ranks = [list(make(rank=rank, world_size=4)) for rank in range(4)]
        longest = np.array([[batch.max() for batch in batches] for batches in ranks])
        filled = sum(batch.sum() for batch in ranks[0]) / sum(b.size * b.max() for b in ranks[0])
        work = f"{name}, 4 ranks: the longest over the shortest rank at a step"
        yield Row(work, f"{1 - filled:.1%} padding", np.median(longest.max(0) / longest.min(0)))
