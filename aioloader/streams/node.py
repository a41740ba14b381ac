"""What every part of a stream offers."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from aioloader.datasets.base import Dataset
from aioloader.datasets.lifecycle.guards import Lease
from aioloader.display.outline import Outline
from aioloader.runtime import loops
from aioloader.runtime.watch import Watch
from aioloader.stages.item import Mark
from aioloader.stages.resources import Resources
from aioloader.streams.flow import PAUSE, Flow, Tap, pull

_SKIPPED_IN_A_TURN = 1024


class Pass(NamedTuple):
    """One rank's trip through a node."""

    resources: Resources
    lease: Lease
    """Keeps datasets open from one pass to the next."""
    seed: int = 0
    epoch: int = 0
    rank: int = 0
    world_size: int = 1
    branch: tuple[int, ...] = ()
    """Tells apart a mix's sources and a cycle's rounds, so that no two draw alike."""
    limit: int | None = None
    """The most items that will be wanted, so that none is read ahead in vain."""
    announces_epoch: bool = False
    """Whether sources that have a `set_epoch` are told `epoch`."""
    from_version_1: bool = False
    """It goes on with a pass that a state of version 1 began."""
    mixed_with: Sequence[Dataset] = ()
    """The datasets of a mix, whose labels must mean the same."""

    @property
    def seeds(self) -> tuple[int | str, ...]:
        """What is random on every rank alike depends on these."""
        return self.seed, self.epoch, str(self.branch)

    def unlimited(self) -> "Pass":
        return self._replace(limit=None)


class Node(ABC):
    """A source or a step of a stream. It holds no place of its own, so any number may open it."""

    has_buffer = False
    needs_callers_loop = False
    may_need_callers_loop = False
    """Only calling the user's function will tell."""
    may_be_live = False
    """Its next sample may come only once the consumer has had the last."""

    def __init__(self, *inputs: "Node") -> None:
        self.inputs = inputs
        self.depth: int = 1 + max((node.depth for node in inputs), default=0)
        self.one_shot: bool = any(node.one_shot for node in inputs)
        self.defers_steps: bool = any(node.defers_steps for node in inputs)
        """Its items may carry transforms that are still to be applied."""

    @abstractmethod
    def open(self, trip: Pass, mark: Mark) -> Flow:
        """The items that follow `mark`."""

    @abstractmethod
    def describe(self) -> str:
        """Names in a saved state all that decides the order, so that another stream is refused."""

    def outline(self) -> Outline:
        """What a notebook shows. For most steps, `describe` says all there is to say."""
        upstream = self.inputs[0]
        return upstream.outline().then(self.describe().removeprefix(f"{upstream.describe()}."))

    def own_datasets(self) -> Sequence[Dataset]:
        return ()

    def labelled(self) -> list[Dataset]:
        """The datasets whose `classes` name the labels that come out of it."""
        return [dataset for node in self.inputs for dataset in node.labelled()]

    def users_iterable(self) -> object:
        """What may have a `set_epoch`."""
        return None

    def check_ranks(self, world_size: int) -> None:
        """Raise if it can't be split among so many."""

    def datasets(self) -> list[Dataset]:
        return [dataset for node in self.walk() for dataset in node.own_datasets()]

    def count_buffers(self) -> int:
        return sum(node.has_buffer for node in self.walk())

    def walk(self) -> Iterator["Node"]:
        yield self
        for node in self.inputs:
            yield from node.walk()


class OpenStream:
    """A node that is being read, from `skip` samples past `mark`. It may outlive an iteration."""

    def __init__(self, node: Node, trip: Pass, mark: Mark, skip: int = 0) -> None:
        self.trip, self.mark = trip, mark
        """The mark is that of the latest item that was taken."""
        self.tap = tap = Tap(_skipping(node, trip, mark, skip), Watch())
        trip.resources.on_close.append(lambda: loops.call_soon(loops.background.loop, tap.close))


def _skipping(node: Node, trip: Pass, mark: Mark, count: int) -> Flow:
    with contextlib.closing(node.open(trip, mark)) as flow:
        for skipped in range(count):
            yield from pull(flow)
            if not skipped % _SKIPPED_IN_A_TURN:
                yield PAUSE
        yield from flow
