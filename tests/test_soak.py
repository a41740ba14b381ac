"""A few seconds of `python -m benchmarks.soak`."""

import asyncio
from collections import Counter

import pytest

from benchmarks.soak.run import soak, usage


async def two_rounds(seeds):
    events, readings = Counter(), []
    for _ in range(2):
        assert [seed async for seed in soak(seeds, events)] == list(seeds)
        readings.append(await usage())
    return events, readings


@pytest.mark.parametrize(("loop", "seeds"), [("asyncio", range(15)), ("uvloop", range(15, 30))])
def test_no_sample_is_lost_or_doubled_and_nothing_is_left_open(loop, seeds):
    runner = asyncio if loop == "asyncio" else pytest.importorskip(loop, reason="it is missing")
    events, (first, second) = runner.run(two_rounds(seeds))
    assert min(events[kind] for kind in ("breaks", "cancellations", "resumes", "new loaders")) > 0
    assert second.descriptors <= first.descriptors
    assert second.children <= first.children
    assert second.threads <= first.threads + 8  # shared pools keep idle threads for a while
