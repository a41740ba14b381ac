"""Several flows into one, in proportion to their weights."""

import contextlib
import functools
import heapq
import itertools
import operator
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from aioloader.datasets.base import Dataset
from aioloader.display.outline import Outline, value_text
from aioloader.sampling.seeds import hashed
from aioloader.sampling.stream_state import DONE, UNKNOWN
from aioloader.stages.item import Mark, Reach
from aioloader.streams.documents import tokens_of
from aioloader.streams.flow import Flow, pull
from aioloader.streams.maps import finished
from aioloader.streams.node import Node, Pass
from aioloader.streams.ordering import Cycled
from aioloader.streams.past import Past


class Recipe(NamedTuple):
    weights: tuple[float, ...]
    on_exhausted: str
    by: str
    seed: int


class _Progress(NamedTuple):
    mark: Mark = None
    samples: int = 0
    amount: int = 0
    """What the weights count: samples, or tokens."""
    drained: bool = False


def _named(title: str, index: int) -> str:
    """The key of a sample from a source that has no keys of its own."""
    return title


def _reach(source: _Progress, past: Past) -> Reach:
    """Until the source gives its next sample."""
    if past.reach == UNKNOWN and (source.drained or source.mark is None):
        return DONE if source.drained else None
    return past.reach


class Mixed(Node):
    """Each source is due at what it has given, plus a random part of its mean sample, over its
    weight. The earliest goes next. Independent draws would let the shares drift; this keeps them
    within about one sample of the weights at all times. The mark is each source's `_Progress`."""

    def __init__(
        self,
        sources: Sequence[Node],
        names: Sequence[Hashable],
        recipe: Recipe,
        check_classes: bool,
    ) -> None:
        titles = [f"source {name!r} of the mix" for name in names]
        if recipe.by == "tokens":
            sources = [finished(source) for source in sources]
        if recipe.on_exhausted == "cycle":
            sources = list(map(Cycled, sources, titles))
        super().__init__(*sources)
        self._recipe, self._check_classes, self.weights = recipe, check_classes, recipe.weights
        self._keys = [functools.partial(_named, title) for title in titles]
        # What a function makes is known only once its turn has come, which timing would decide.
        self.may_be_live = any(node.may_be_live for node in self.walk())
        self.names, self.ends_early = names, recipe.on_exhausted == "stop"
        self.delivered = [0] * len(sources)

    def describe(self) -> str:
        sources = ", ".join(source.describe() for source in self.inputs)
        _, on_exhausted, by, seed = self._recipe
        return f"mix([{sources}], on_exhausted={on_exhausted}, by={by}, seed={seed})"

    def outline(self) -> Outline:
        options = (f"{name}={value_text(value)}" for name, value in self._recipe._asdict().items())
        return Outline("mix", ", ".join(options), parts=[node.outline() for node in self.inputs])

    def labelled(self) -> list[Dataset]:
        read = itertools.compress(self.inputs, self._recipe.weights) if self._check_classes else ()
        return [dataset for node in read for dataset in node.labelled()]

    def _mark_at(self, reach: Reach) -> Mark:
        """Its counts begin again, so that no source has to make up for its share so far."""
        return tuple(
            tuple(_Progress(drained=True) if inner == DONE else _Progress(source.mark_at(inner)))
            for source, inner in zip(self.inputs, reach, strict=True)
        )

    def open(self, trip: Pass, mark: Mark) -> Flow:
        weights, on_exhausted, by, seed = self._recipe
        weights = weights if trip.weights is None else trip.weights[self]
        # In a leftover, a source that ends has only come to its stop.
        stops = on_exhausted == "stop" and trip.past.stop == DONE
        peers = (trip.mixed_with or self.labelled()) if self._check_classes else ()
        trip = trip._replace(mixed_with=peers)
        progress = [_Progress(*saved) for saved in mark or [()] * len(self.inputs)]
        plain = [tuple(source) for source in progress]
        if stops and any(source.drained for source in progress):
            return
        pasts = [trip.past.within(operator.itemgetter(n)) for n in range(len(progress))]
        reaches = [_reach(*pair) for pair in zip(progress, pasts, strict=True)]
        seeds = "/".join(map(str, (*trip.own_seeds, self.depth, seed)))

        def due(number: int) -> tuple[float, int]:
            _, samples, amount, _ = progress[number]
            part = int(hashed(1, "mix", seeds, number, samples)[0]) / 2**64
            mean = amount / samples if samples else 1.0
            return (amount + part * mean) / weights[number], number

        def note(number: int, source: _Progress) -> None:
            progress[number], plain[number] = source, tuple(source)

        queue = sorted(
            due(n) for n, source in enumerate(progress) if weights[n] and not source.drained
        )
        with contextlib.ExitStack() as stack:
            flows = {}
            for _, number in queue:
                branch = trip._replace(
                    branch=(*trip.branch, number), past=pasts[number], limit=None
                )
                flow = self.inputs[number].open(branch, progress[number].mark)
                flows[number] = stack.enter_context(contextlib.closing(flow))
            while queue:
                number = heapq.heappop(queue)[1]
                if (item := (yield from pull(flows[number]))) is None:
                    if stops:
                        return
                    reaches[number] = DONE
                    note(number, progress[number]._replace(drained=True))
                    continue
                tokens = tokens_of(item) if by == "tokens" else None
                amount = 1 if tokens is None else len(tokens)
                _, samples, given, _ = progress[number]
                note(number, _Progress(item.mark, samples + 1, given + max(1, amount)))
                heapq.heappush(queue, due(number))
                reaches[number] = item.reach
                item.mark, item.reach = tuple(plain), tuple(reaches)
                item.key_of = item.key_of or self._keys[number]
                item.tallies += ((self.delivered, number, amount),)
                yield item
