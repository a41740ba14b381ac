"""From a sampler's indices to a batch, as torch does it, in a worker or on the caller's thread."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple

from aioloader.errors import TooManyErrors, describe
from aioloader.integrations.torch.generators import Globals
from aioloader.pipeline.failures import JUDGED_FROM
from aioloader.runtime.user_errors import FALSE_ENDS, USER_ERRORS, as_failure, wrapped
from aioloader.sampling.seeds import hashed


class Task(NamedTuple):
    indices: Any
    """Whatever the sampler gave."""
    number: int
    """Its place in the epoch."""
    position: int
    """How many samples come before it."""
    checksum: int
    """Of the indices up to and with these."""
    seed: int | None = None
    """Set where the global generators start afresh for each batch."""


class Policy(NamedTuple):
    """What one epoch does about failed samples."""

    on_error: str
    keep_every_step: bool
    substitutes: Sequence[Any]
    seed: int


@dataclass(slots=True)
class Outcome:
    batch: Any = None
    size: int = 0
    """How many samples the batch has. With none, there is no batch."""
    tried: int = 0
    failures: list[tuple[int, Any, Exception]] = field(default_factory=list)
    """Each with its place among those tried, and its index."""
    error: Exception | None = None
    ended: bool = False
    """An iterable had nothing left."""
    seconds: float = 0.0
    generators: Globals | None = None
    """A worker's, after this batch."""


@dataclass
class Fetcher:
    dataset: Any
    collate_fn: Callable[[Any], Any]
    batched: bool
    is_iterable: bool
    drop_last: bool
    policy: Policy = field(init=False)

    def begin(self) -> None:
        self._samples: Iterator[Any] | None = iter(self.dataset) if self.is_iterable else None

    def fetch(self, task: Task) -> Outcome:
        outcome, started = Outcome(), perf_counter()
        try:
            read = self._read_on if self.is_iterable else self._look_up
            samples = read(task, outcome)
            if outcome.size:
                outcome.batch = self.collate_fn(samples)
        except USER_ERRORS as error:
            outcome.error = wrapped(error) if isinstance(error, FALSE_ENDS) else as_failure(error)
        outcome.seconds = perf_counter() - started
        return outcome

    def _read_on(self, task: Task, outcome: Outcome) -> Any:
        wanted = len(task.indices) if self.batched else 1
        samples = list(itertools.islice(self._samples or (), wanted))
        if len(samples) < wanted:
            self._samples = None  # some iterators start again once they have ended
        if not samples or (self.drop_last and len(samples) < wanted):
            outcome.ended = True
            return None
        outcome.size = outcome.tried = len(samples)
        return samples if self.batched else samples[0]

    def _look_up(self, task: Task, outcome: Outcome) -> Any:
        dataset, raises = self.dataset, self.policy.on_error == "raise"
        outcome.size = outcome.tried = max(1, len(task.indices)) if self.batched else 1
        if self.batched and getattr(dataset, "__getitems__", None):
            # One at a time, a failure lands on the right sample.
            with contextlib.suppress(*() if raises else USER_ERRORS):
                return dataset.__getitems__(task.indices)
        indices = task.indices if self.batched else [task.indices]
        if raises:
            samples = [dataset[index] for index in indices]
        else:
            samples = self._survivors(indices, task, outcome)
            outcome.size = len(samples)
        return samples if self.batched or not samples else samples[0]

    def _survivors(self, indices: Sequence[Any], task: Task, outcome: Outcome) -> list[Any]:
        policy, outcome.tried = self.policy, 0
        found = [self._attempt(index, outcome) for index in indices]
        if policy.on_error == "replace" or (policy.keep_every_step and not any(found)):
            for slot in [slot for slot, sample in enumerate(found) if not sample]:
                found[slot] = self._substitute(task.position + slot, outcome)
        return [sample for attempt in found for sample in attempt]

    def _attempt(self, index: Any, outcome: Outcome) -> list[Any]:
        """The sample, or nothing."""
        outcome.tried += 1
        try:
            if self.batched and getattr(self.dataset, "__getitems__", None):
                return [self.dataset.__getitems__([index])[0]]
            return [self.dataset[index]]
        except USER_ERRORS as error:
            outcome.failures.append((outcome.tried - 1, index, as_failure(error)))
            return []

    def _substitute(self, position: int, outcome: Outcome) -> list[Any]:
        substitutes = self.policy.substitutes
        for draw in hashed(JUDGED_FROM, "substitute", self.policy.seed, position).tolist():
            if sample := self._attempt(substitutes[draw % len(substitutes)], outcome):
                return sample
        raise TooManyErrors(
            f"no sample could stand in for a failed one, in {JUDGED_FROM} tries. The latest: "
            f"{describe(outcome.failures[-1][2])}"
        )
