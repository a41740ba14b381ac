"""The tuner against simulated sources, with no loop and no clock."""

import heapq
import random
import statistics

from aioloader.runtime.tuning import ChunkSizer, ConcurrencyTuner


def simulate(latency, seconds, start=16, demand=10**6):
    """The limit after each fetch, where `latency(now, in_flight)` is the source."""
    tuner, flights, now, limits = ConcurrencyTuner(start, 512, least=2), [], 0.0, []
    while now < seconds:
        wanted = min(tuner.limit, demand)
        while len(flights) < wanted:
            heapq.heappush(flights, (now + latency(now, wanted), now))
        now, started = heapq.heappop(flights)
        tuner.record(started, now, 1)
        limits.append(tuner.limit)
    return limits


def test_it_climbs_to_the_cap_within_two_seconds_at_50_ms():
    assert simulate(lambda *_: 0.05, 2)[-1] == 512


def test_it_climbs_through_noise_and_stragglers():
    rng = random.Random(0)

    def latency(*_):
        return 2.0 if rng.random() < 0.01 else rng.expovariate(20)

    assert max(simulate(latency, 6)) >= 256


def test_it_stays_near_the_capacity_of_a_source_that_queues():
    limits = simulate(lambda _, in_flight: 0.05 * max(1, in_flight / 32), 30)
    assert 32 <= statistics.median(limits) <= 64
    assert max(limits) <= 128


def test_it_backs_off_when_the_source_loses_capacity():
    limits = simulate(lambda now, n: 0.05 * max(1, n / (512 if now < 3 else 8)), 200)
    assert statistics.median(limits[-2000:]) <= 32


def test_a_source_that_only_gets_slower_keeps_its_concurrency():
    assert statistics.median(simulate(lambda now, _: 0.05 if now < 2 else 0.3, 30)[-9000:]) == 512


def test_it_does_not_climb_while_something_else_holds_fetching_back():
    assert set(simulate(lambda *_: 0.05, 5, demand=4)) == {16}


def test_chunks_grow_to_the_target_time_and_shrink_for_slow_entries():
    sizer = ChunkSizer(0.010)
    for cost, size in ((2**-10, 10), (0.1, 1)):
        for _ in range(5):
            sizer.record(sizer.size, sizer.size * cost)
        assert sizer.size == size
