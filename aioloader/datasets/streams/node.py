"""What every part of a stream offers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from aioloader.datasets.base import Dataset
from aioloader.datasets.streams.flow import Flow, Mark
from aioloader.datasets.streams.scope import Scope


class Pass(NamedTuple):
    """One rank's trip through a node."""

    scope: Scope
    seed: int = 0
    epoch: int = 0
    rank: int = 0
    world_size: int = 1
    branch: tuple[int, ...] = ()
    """Tells apart a mix's sources and a cycle's rounds, so that no two draw alike."""
    limit: int | None = None
    """The most elements that will be wanted, so that none is read ahead in vain."""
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


class Node:
    """Holds no place of its own, so any number of readers may open it."""

    has_buffer = False
    needs_callers_loop = False
    may_need_callers_loop = False
    """Only calling the user's function will tell."""

    def __init__(self, *inputs: "Node") -> None:
        self.inputs = inputs
        self.depth: int = 1 + max((node.depth for node in inputs), default=0)
        self.one_shot: bool = any(node.one_shot for node in inputs)
        self.defers_steps: bool = any(node.defers_steps for node in inputs)
        """Its elements may carry transforms that are still to be applied."""

    def open(self, trip: Pass, mark: Mark) -> Flow:
        raise NotImplementedError

    def describe(self) -> str:
        """Names in a saved state all that decides the order, so that another stream is refused."""
        raise NotImplementedError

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
