"""What every part of a stream offers."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from aioloader.datasets.base import Dataset
from aioloader.datasets.lifecycle.guards import Lease
from aioloader.display.outline import Outline
from aioloader.sampling.stream_state import DONE
from aioloader.stages.item import Mark, Reach
from aioloader.stages.resources import Resources
from aioloader.streams.flow import Flow
from aioloader.streams.past import Past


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
    """The most samples that will be wanted, so that none is read ahead in vain."""
    announces_epoch: bool = False
    """Whether sources that have a `set_epoch` are told `epoch`."""
    from_version_1: bool = False
    """It goes on with a pass that a state of version 1 began."""
    mixed_with: Sequence[Dataset] = ()
    """The datasets of a mix, whose labels must mean the same."""
    past: Past = Past()
    weights: Mapping["Node", tuple[float, ...]] | None = None
    """For a leftover, those that each mix had."""
    batches_before: int = 0
    """How many buckets the leftovers have given, so that ranks keep in step."""
    stretches: bool = False
    """Whether a source may give stretches of rows."""

    @property
    def seeds(self) -> tuple[int | str, ...]:
        """What is random on every rank alike depends on these."""
        return self.seed, self.epoch, str(self.branch)

    @property
    def own_seeds(self) -> tuple[int | str, ...]:
        """For this rank alone. Marks start again with each deal, and draws must not."""
        deals = len(self.past.deals)
        return *self.seeds, f"{self.rank} after {deals}" if deals else self.rank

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
    takes_stretches = False
    """It needs no samples one by one."""
    reads_ahead_of_mark = False
    """Between two items, it may hold samples that it has read and not given."""
    ends_early = False
    """It may end before its sources do."""
    calls_users_code = False
    weights: tuple[float, ...] | None = None
    names: Sequence[Hashable] = ()
    """A mix's weights, and what it calls its sources."""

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

    def mark_at(self, reach: Reach) -> Mark:
        """The mark from which it gives only what lies beyond `reach`."""
        return reach if reach is None or reach == DONE else self._mark_at(reach)

    def _mark_at(self, reach: Reach) -> Mark:
        return self.inputs[0].mark_at(reach) if self.inputs else reach

    def reach_at_end(self, last: Reach) -> Reach:
        """For what it makes once its input has ended. A leftover must come to the same end."""
        return DONE if any(node.ends_early for node in self.walk()) else last

    def why_not_elastic(self, ranks_change: bool) -> str | None:
        """Why a pass can't go on with other ranks or, without `ranks_change`, other weights."""
        return None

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

    @property
    def holds_samples(self) -> bool:
        return any(node.reads_ahead_of_mark for node in self.walk())

    def datasets(self) -> list[Dataset]:
        return [dataset for node in self.walk() for dataset in node.own_datasets()]

    def mixes(self) -> list["Node"]:
        """In the order in which a state lists their weights: each after those inside it."""
        inner = [mix for node in self.inputs for mix in node.mixes()]
        return inner if self.weights is None else [*inner, self]

    def count_buffers(self) -> int:
        return sum(node.has_buffer for node in self.walk())

    def walk(self) -> Iterator["Node"]:
        yield self
        for node in self.inputs:
            yield from node.walk()
