"""The budget and the two assemblers, with no event loop at all."""

import itertools

import numpy as np
import pytest

from aioloader.pipeline.failures import ErrorPolicy
from aioloader.pipeline.feeds.assembly import Assembler
from aioloader.pipeline.feeds.stream_assembly import Cutting, StreamAssembler
from aioloader.sampling.plan import Step
from aioloader.stages.budget import Budget
from aioloader.stages.decode_budget import DecodeBudget
from aioloader.stages.item import Batch, Item
from aioloader.stages.settings import Settings

MB = 1_000_000


def budget_for(settings):
    return Budget(settings, DecodeBudget(settings.memory_limit, settings.workers))


def batch_of(number, size=2):
    places = range(number * size, (number + 1) * size)
    items = [Item(place, place, place, number) for place in places]
    return Batch(Step(np.array(places), places, places.stop, False), number, items, missing=size)


def make_whole(budget, batch, sample_bytes):
    budget.admit(batch.items, budget.sample_bytes)
    for item in batch.items:
        item.size = sample_bytes
        budget.fetched(item)
    budget.park(batch.items)
    budget.assembled(batch)
    return batch


def indices(assembler):
    return [[item.index for item in batch.items] for batch in assembler.whole]


def test_over_the_limit_only_the_oldest_batch_goes_on_and_delivery_frees_every_byte():
    budget = budget_for(Settings(1, memory_limit=3 * MB))
    batch = make_whole(budget, batch_of(0), 2 * MB)
    assert 4 * MB <= budget.held_bytes < 4.01 * MB
    assert budget.fetch_room(1) <= 0 < budget.fetch_room(0)
    assert budget.ready_room() == 1
    budget.sent(batch)
    budget.collated(batch, 5 * MB)
    assert (budget.ready_room(), budget.held_bytes) == (0, 5 * MB)
    budget.delivered(batch, now=0.0)
    assert budget.held_bytes == 0
    assert budget.fetch_room(1) >= 2


@pytest.mark.parametrize("prefetch", [1, 3])
def test_for_a_slow_consumer_prefetch_batches_are_made_ready(prefetch):
    budget, numbers, ahead = budget_for(Settings(4, prefetch=prefetch)), itertools.count(), []
    for second in range(5):
        while budget.ready_room():
            ahead.append(make_whole(budget, batch_of(next(numbers)), 100))
            budget.sent(ahead[-1])
        assert len(ahead) == prefetch
        budget.delivered(ahead.pop(0), now=float(second))


def assembled(order, **options):
    settings, batches = Settings(1, **options), [batch_of(0), batch_of(1)]
    assembler = Assembler(settings, ErrorPolicy(settings, None), budget_for(settings))
    items = batches[0].items + batches[1].items
    for batch in batches:
        assembler.expect(batch)
    for place in order:
        assert assembler.accept([items[place]]) == []
    return indices(assembler)


def test_a_datasets_batches_are_the_same_for_every_order_of_arrival():
    for order in itertools.permutations(range(4)):
        assert assembled(order) == [[0, 1], [2, 3]]
    assert assembled([3, 2, 0]) == []


def test_unordered_samples_go_first_come_first_served_unless_batches_stay_together():
    assert assembled([3, 0, 2, 1], ordered=False) == [[3, 0], [2, 1]]
    assert assembled([3, 0, 2, 1], ordered=False, keep_batches_together=True) == [[2, 3], [0, 1]]


def stream_assembler(count, drop_last=False, **options):
    settings = Settings(1, **options)
    budget = budget_for(settings)
    assembler = StreamAssembler(Cutting(2, drop_last, None, lambda: True, 0), settings, budget)
    items = [Item(number, number, number, number, mark=number + 1) for number in range(count)]
    assembler.expect(items, now=10.0)
    return assembler, items, budget


@pytest.mark.parametrize(
    ("drop_last", "expected"),
    [
        (False, [([0, 1], 2, False), ([2, 3], 4, False), ([4], 5, True)]),
        (True, [([0, 1], 2, False), ([2, 3], 4, True)]),
    ],
)
def test_a_streams_batches_and_marks_are_the_same_whenever_samples_and_the_end_come(
    drop_last, expected
):
    for order in itertools.permutations([*range(5), "end"]):
        assembler, items, _ = stream_assembler(5, drop_last)
        for event in order:
            assembler.end(well=True) if event == "end" else assembler.accept([items[event]])
        cut = zip(indices(assembler), assembler.whole, strict=True)
        assert [(found, batch.mark, batch.step.last) for found, batch in cut if found] == expected
        assert assembler.done


def test_a_failed_sample_of_a_stream_gives_its_place_to_the_next():
    assembler, items, _ = stream_assembler(5, on_error="replace")
    items[1].fail(OSError("bad"))
    assembler.accept(items)
    assembler.end(well=True)
    good = [[item.index for item in batch.items if not item.error] for batch in assembler.whole]
    assert list(filter(None, good)) == [[0, 2], [3, 4]]
    assert [error.index for batch in assembler.whole for _, error in batch.failures] == [1]


def test_max_wait_counts_from_the_first_arrival_and_only_for_a_waiting_consumer():
    assembler, items, budget = stream_assembler(1, max_wait=0.5)
    assembler.accept(items)
    assert assembler.deadline() is None
    budget.consumer_waiting = True
    assert (assembler.deadline(), indices(assembler)) == (10.5, [])
    assembler.cut_short()
    assert indices(assembler) == [[0]]
