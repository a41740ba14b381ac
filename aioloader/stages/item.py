"""What travels through the stages. Each object belongs to one stage at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from aioloader.errors import SampleError, UnusableFunctionError, name_of_sample, sample_error
from aioloader.runtime.buffers import Allocate
from aioloader.runtime.user_errors import as_failure
from aioloader.sample import measure
from aioloader.sampling.plan import Step
from aioloader.stages.canvas import Canvas
from aioloader.transforms.base import Rng
from aioloader.transforms.chain import Chain
from aioloader.transforms.tail import Kernels

Mark: TypeAlias = Any
"""Where a stream goes on after an item: nested tuples of integers, booleans and None. None alone is
the start. Marks are part of the state format, and seed random draws: changing one needs a new state
version."""

Reach: TypeAlias = Any
"""How far the sources were read to make an item: see `streams.past`. States hold it too."""

Tally: TypeAlias = tuple[list[int], int, int]
"""A mix's totals, a place in them, and what to add there once the item is delivered."""

NO_STEPS = Chain(())


@dataclass(slots=True, eq=False)
class Item:
    """A sample, or the failure that stands in its place, on its way to a batch."""

    index: int
    """Its index in the loader's dataset, or its place in a stream's source."""
    source_index: int
    position: int = 0
    """Its place in the epoch's global order, which seeds its draws."""
    number: int = 0
    """Its age in the queues: its batch's number or, in a stream, its own."""
    key_of: Callable[[int], object] | None = None
    """Turns `source_index` into what names the sample in an error, such as a path."""
    chain: Chain = NO_STEPS
    reader: Any = None
    """The `Reader` that is to fetch it."""
    value: Any = None
    encoded: int = 0
    """`ENCODED` or `LINKED`, while it awaits decoding."""
    size: int = 0
    """The bytes of `value` when it was last measured."""
    peak: int = 0
    charge: int = 0
    """The bytes that it counts for against the memory limit."""
    stage: str | None = "fetch"
    rng: Rng = None
    steps_done: int = 0
    kernels: Kernels | None = None
    """The trailing steps, which collate will do for the whole batch."""
    canvases: tuple[Canvas, ...] = ()
    """The batches that its image, or each view of it, was written straight into."""
    error: BaseException | None = None
    fatal: bool = False
    """The error is a fault in the dataset's code, which no policy passes over."""
    attempts: int = 0
    mark: Mark = None
    reach: Reach = None
    tallies: tuple[Tally, ...] = ()
    dropped: bool = False
    count: int = 1
    """The places that it takes in a batch. Only a stretch of rows takes more than one."""
    tried: int = 1
    """The samples that it was made of, against which failures are counted."""
    members: "list[Item] | None" = None
    """Set where its value is a list of other items' values."""
    length: float = 0.0
    """What `bucket` sorts by."""

    def fill(self, outcome: Any) -> None:
        """Take a sample, or the exception that stands for it."""
        if isinstance(outcome, BaseException):
            self.fail(outcome)
        else:
            self.value = outcome

    def fail(self, error: BaseException, stage: str | None = None) -> None:
        self.error, self.value, self.size, self.stage = error, None, 0, stage or self.stage
        self.fatal |= isinstance(error, UnusableFunctionError)

    def measure(self) -> None:
        try:
            self.size, self.encoded = measure(self.value)
        except Exception as error:  # a lazy mapping that fails, or a sample within itself
            self.fail(error)

    @property
    def unfinished(self) -> bool:
        """Whether it has yet to be decoded or transformed."""
        return self.error is None and bool(self.encoded or self.chain.steps)

    @property
    def outcome(self) -> Any:
        """The sample, or an exception that is safe to raise."""
        return self.value if self.error is None else as_failure(self.error)

    @property
    def key(self) -> object:
        return self.source_index if self.key_of is None else self.key_of(self.source_index)

    @property
    def name(self) -> str:
        return name_of_sample(self.index, self.key)

    def failure(self, raised: bool = False) -> SampleError:
        hint = ' Pass on_error="skip" to go on without it.' if raised and not self.fatal else ""
        return sample_error(self.index, self.key, self.stage, self.error, hint)


@dataclass(slots=True, eq=False)
class Batch:
    """The items of one step, and then what collate has made of them."""

    step: Step
    number: int
    """Its place in this iteration's plan."""
    items: list[Item] = field(default_factory=list)
    gather: Callable[["Batch", Allocate], tuple[Any, Kernels] | None] | None = None
    """In place of items: gives the stacked values, or None after it has filled `items`."""
    first: Item | None = None
    """It names the batch in an error that comes after collation."""
    missing: int = 0
    turn: int = 0
    """Its place in delivery, which is `number` unless order was given up."""
    charge: int = 0
    tried: int = 0
    """How many samples its failures are out of."""
    failures: list[tuple[int, SampleError]] = field(default_factory=list)
    """Each with its place among those."""
    size: int = 0
    """How many samples it delivers."""
    value: Any = None
    error: BaseException | None = None
    mark: Mark = None
    reach: Reach = None
    tallies: tuple[Tally, ...] = ()


def look_up_keys(items: list[Item]) -> None:
    """So that naming them later can't block: some formats read a sample's key from its file."""
    for item in items:
        item.key_of = {item.source_index: item.key}.get


def add_tallies(tallies: tuple[Tally, ...]) -> None:
    for totals, place, amount in tallies:
        totals[place] += amount
