"""What travels through the pipeline. Each object belongs to one stage at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from aioloader.datasets.base import Route
from aioloader.datasets.sample_cache import Shelf
from aioloader.errors import SampleError, UnusableFunctionError, name_of_sample, sample_error
from aioloader.outputs.base import Output
from aioloader.runtime.numa import Node
from aioloader.sampling.plan import Step
from aioloader.transforms.base import Rng
from aioloader.transforms.tail import Kernels

if TYPE_CHECKING:
    from aioloader.runtime.processes.pool import ProcessPool, Session


@dataclass(frozen=True, slots=True)
class Settings:
    workers: int
    concurrency: int | None
    prefetch: int
    memory_limit: int
    timeout: float | None
    ordered: bool
    keep_batches_together: bool
    """Out of order, a batch sampler's batches may change places but not samples."""
    on_error: Literal["raise", "skip", "replace"]
    max_error_rate: float
    keep_every_step: bool
    """Ranks that must stay even can't leave out a batch."""
    collate_fn: Callable[..., Any] | None
    batch_transform: Callable[..., Any] | None
    max_wait: float | None
    output: Output = field(default_factory=Output)
    node: Node | None = None
    processes: "ProcessPool | None" = None

    def process_session(self) -> "Session | None":
        return None if self.processes is None else self.processes.session()


@dataclass(slots=True, eq=False)
class Batch:
    step: Step
    number: int
    """Its place in this iteration's plan."""
    items: list["Item"] = field(default_factory=list)
    missing: int = 0
    turn: int = 0
    """Its place in delivery, which is `number` unless order was given up."""
    charge: int = 0
    substitutes: int = 0
    failures: list[tuple[int, SampleError]] = field(default_factory=list)
    """Each with its place among this batch's samples and then its substitutes."""
    size: int = 0
    """How many samples it delivers."""
    value: Any = None
    error: BaseException | None = None

    @property
    def tried(self) -> int:
        """How many samples its failures are out of."""
        return len(self.step.indices) + self.substitutes


@dataclass(slots=True, eq=False)
class Item:
    """One place in a batch, and the sample that is filling it."""

    batch: Batch
    index: int
    position: int
    route: Route
    source_index: int
    value: Any = None
    encoded: bool = False
    size: int = 0
    """The bytes of `value` when it was last measured."""
    peak: int = 0
    charge: int = 0
    """The bytes that it counts for against the memory limit."""
    stage: str | None = "fetch"
    rng: Rng = None
    steps_done: int = 0
    kernels: Kernels | None = None
    error: BaseException | None = None
    fatal: bool = False
    """The error is a fault in the dataset's code, which no policy passes over."""
    attempts: int = 0

    def fail(self, error: BaseException) -> None:
        self.error, self.value = error, None
        self.fatal |= isinstance(error, UnusableFunctionError)

    def start_again(self, index: int) -> None:
        self.index = index
        self.stage, self.steps_done, self.size, self.encoded = "fetch", 0, 0, False
        self.value = self.rng = self.kernels = self.error = None

    @property
    def shelf(self) -> Shelf | None:
        return self.route.shelf

    @property
    def key(self) -> object:
        return self.route.source._key_of_sample(self.source_index)

    @property
    def name(self) -> str:
        return name_of_sample(self.index, self.key)

    def failure(self, raised: bool = False) -> SampleError:
        hint = ' Pass on_error="skip" to go on without it.' if raised and not self.fatal else ""
        return sample_error(self.index, self.key, self.stage, self.error, hint)
