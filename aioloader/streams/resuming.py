"""Opening a stream at a bookmark, which may have been made by other ranks or under other weights.

A change splits what was left in two. What lay beyond every reach is read afresh, in the new way.
What the steps were holding, such as the rest of a shuffle's window, is a leftover: one rank opens
the stream as its old owner had it, with sources that stop at that owner's reach.
"""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

from aioloader.runtime import loops
from aioloader.runtime.watch import Watch
from aioloader.sampling.stream_state import DONE, UNKNOWN, Bookmark, Leftover, Weights
from aioloader.stages.item import Batch, Item
from aioloader.streams.flow import PAUSE, Flow, Portions, Tap, pull
from aioloader.streams.node import Node, Pass
from aioloader.streams.past import Past
from aioloader.streams.stretches import stamped

_SKIPPED_IN_A_TURN = 1024


class OpenStream:
    """A node that is being read. It may outlive an iteration."""

    def __init__(self, node: Node, trip: Pass, spot: Bookmark) -> None:
        self.trip, self.spot = trip, spot
        """The spot is that of the latest item that was taken."""
        self.tap = tap = Tap(_skipping(_resumed(node, trip, spot), spot.skip), Watch())
        trip.resources.on_close.append(lambda: loops.call_soon(loops.background.loop, tap.close))

    def spot_after(self, last: Item | Batch) -> Bookmark:
        """An item of a leftover has it for its mark."""
        if isinstance(last.mark, Bookmark):
            return last.mark
        return Bookmark(last.mark, 0, last.reach, self.spot.deals)


def _skipping(flow: Flow, count: int) -> Flow:
    with contextlib.closing(flow):
        portions, turn = Portions(flow), 0
        while count and (item := (yield from portions.pull(count))):
            count, turn = count - item.count, turn + 1
            if not turn % _SKIPPED_IN_A_TURN:
                yield PAUSE
        yield from portions.rest()


def _resumed(node: Node, trip: Pass, spot: Bookmark) -> Flow:
    mark, _, reach, deals, leftovers, given = spot
    for number, leftover in enumerate(map(Leftover._make, leftovers)):
        old = trip._replace(
            rank=leftover.rank,
            world_size=leftover.world_size,
            past=Past(deals[: leftover.deals], stop=leftover.stop),
            weights=dict(zip(node.mixes(), leftover.weights, strict=True)),
        )

        def note(rest: Any, given: int, item: Item, _: int) -> None:
            going_on = (rest[0][:-1] + (item.mark,), *rest[1:])  # noqa: RUF005
            item.mark = Bookmark(mark, 0, reach, deals, going_on, given)

        with contextlib.closing(node.open(old, leftover.mark)) as flow:
            while item := (yield from pull(flow)):
                given += item.members is not None
                yield stamped(item, functools.partial(note, leftovers[number:], given))

    if mark != DONE:
        yield from node.open(trip._replace(past=Past(deals, reach), batches_before=given), mark)


def dealt_anew(
    node: Node, spots: Sequence[Bookmark], weights: Sequence[Weights], rank: int, world_size: int
) -> Bookmark:
    """Where `rank` goes on from the spots of all of the old ranks."""
    deals, skip = spots[0].deals, sum(spot.skip for spot in spots) // world_size
    if any(spot.deals != deals for spot in spots):
        raise ValueError("the states are not all from one run")
    if all(spot.reach is None for spot in spots) and not deals:
        return Bookmark(skip=skip)
    _check(node, spots, "on another number of ranks", ranks_change=True)
    leftovers = [
        leftover
        for old_rank, spot in enumerate(spots)
        for leftover in _leftovers(node, spot, old_rank, len(spots), weights[old_rank])
    ]
    deals = (*deals, tuple(spot.reach for spot in spots))
    return Bookmark(None, skip, None, deals, tuple(leftovers[rank::world_size]))


def weighed_anew(
    node: Node, spot: Bookmark, weights: Weights, rank: int, world_size: int
) -> Bookmark:
    """Where a rank goes on from its own spot, which it had reached under `weights`."""
    if spot.reach is None:
        return spot
    _check(node, [spot], "under other weights", ranks_change=False)
    leftovers = tuple(_leftovers(node, spot, rank, world_size, weights))
    return spot._replace(mark=node.mark_at(spot.reach), leftovers=leftovers, given=0)


def _leftovers(
    node: Node, spot: Bookmark, rank: int, world_size: int, weights: Weights
) -> list[tuple[Any, ...]]:
    own = Leftover(len(spot.deals), rank, world_size, weights, spot.reach, spot.mark)
    holds = spot.reach is not None and spot.mark != DONE and node.holds_samples
    return [*spot.leftovers, *[tuple(own)] * holds]


def _check(node: Node, spots: Sequence[Bookmark], how: str, ranks_change: bool) -> None:
    if any(_is_unknown(spot.reach) for spot in spots):
        raise ValueError(
            f"a state of version 1 doesn't say enough to resume {how}. Resume it as it was, take "
            "a batch from every source, and save again."
        )
    for one in node.walk():
        if (reason := one.why_not_elastic(ranks_change)) is not None:
            raise ValueError(f"this stream can't resume {how} within a pass: {reason}")


def _is_unknown(reach: Any) -> bool:
    return any(map(_is_unknown, reach)) if isinstance(reach, tuple) else bool(reach == UNKNOWN)
