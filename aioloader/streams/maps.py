"""The nodes that change samples one by one: `map`, `filter` and `transform`."""

import contextlib
from collections.abc import Sequence
from typing import Any

from aioloader import arguments
from aioloader.display.outline import Outline, value_text
from aioloader.runtime import loops
from aioloader.stages.item import Item, Mark
from aioloader.stages.readers import make_tuner
from aioloader.streams.calling import AsyncMap, Caller, PlainMap, Step
from aioloader.streams.flow import Buffer, Flow, filled_by
from aioloader.streams.node import Node, Pass
from aioloader.streams.reordering import Reordering
from aioloader.streams.stretches import stamped
from aioloader.transforms.base import Transform
from aioloader.transforms.chain import Chain


class Transformed(Node):
    """Adds steps to each item's chain. They wait until its value is looked at."""

    def __init__(self, upstream: Node, steps: Sequence[Transform]) -> None:
        super().__init__(upstream)
        self.depth, self.defers_steps = upstream.depth, True
        self.takes_stretches = not Chain(tuple(steps)).tail_start
        self._steps = steps
        self._chains: dict[Chain, Chain] = {}

    def describe(self) -> str:
        return self.inputs[0].describe()

    def outline(self) -> Outline:
        return self.inputs[0].outline().transformed(self._steps)

    def open(self, trip: Pass, mark: Mark) -> Flow:
        with contextlib.closing(self.inputs[0].open(trip, mark)) as flow:
            for entry in flow:
                yield stamped(entry, self._add_steps) if isinstance(entry, Item) else entry

    def _add_steps(self, item: Item, later: int) -> None:
        if item.chain not in self._chains:
            self._chains[item.chain] = Chain((*item.chain.steps, *self._steps))
        item.chain = self._chains[item.chain]


class Mapped(Caller):
    """Calls a function on decoded and transformed samples. Without one, it only finishes them."""

    has_buffer = True
    name = "map"
    keeps_count = True
    """Each sample gives one."""
    gives_many = False

    def __init__(self, upstream: Node, step: Step | None = None, remote: bool = False) -> None:
        super().__init__(upstream)
        self.defers_steps, self.remote, self.step = False, remote, step or Step()
        self.calls_users_code = step is not None
        self._awaits = arguments.is_async(self.step.function)
        self.needs_callers_loop = self._awaits and not self.step.background

    def describe(self) -> str:
        return self.inputs[0].describe() + f".{self.name}()" * (self.step.function is not None)

    def outline(self) -> Outline:
        outline = self.inputs[0].outline()
        if self.step.function is None:
            return outline
        fields = outline.fields if self.name == "filter" else None
        return outline.then(f"{self.name}({value_text(self.step.function)})")._replace(
            fields=fields
        )

    def open(self, trip: Pass, mark: Mark) -> Flow:
        resources, settings, awaits = trip.resources, trip.resources.settings, self._awaits

        async def write(buffer: Buffer) -> None:
            reader = (AsyncMap if awaits else PlainMap)(self, trip)
            # Twice the workers, so that a thread finds its next chunk without waiting for a loop.
            lanes = 2 * settings.workers
            concurrency = self.step.concurrency or (settings.concurrency if awaits else lanes)
            flow = self.inputs[0].open(trip if self.keeps_count else trip.unlimited(), mark)
            reordering = Reordering(flow, buffer, resources, reader=reader, waits=awaits)
            await reordering.fill(make_tuner([reader], concurrency))

        loop = resources.loop_for(self.step.background) if awaits else loops.background.loop
        yield from filled_by(resources, loop, write, holds_samples=not self.gives_many)


class Filtered(Mapped):
    name, keeps_count = "filter", False

    @staticmethod
    def digest(result: Any) -> bool:
        return bool(result)  # a regular expression's match can't be pickled

    def store(self, item: Item, result: Any) -> None:
        item.dropped = not result


def finished(node: Node) -> Node:
    """For a step that looks at the values."""
    return Mapped(node) if node.defers_steps else node
