"""The engine's feeds for torch's loader. The consumer submits their tasks.

A sampler may draw from the global generators, so it runs on no thread but the caller's.
"""

import itertools
import numbers
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from aioloader.datasets.base import Dataset
from aioloader.datasets.reading import Reading
from aioloader.errors import sample_error
from aioloader.integrations.torch.fetching import Outcome, Policy, Task
from aioloader.integrations.torch.generators import Globals
from aioloader.integrations.torch.workers import Replies
from aioloader.pipeline.feeds.base import Feed
from aioloader.pipeline.feeds.samples import SampleFeed
from aioloader.pipeline.run import Run
from aioloader.sampling.orders import SamplerOrder, in_range
from aioloader.sampling.plan import Dealer, Plan, Step
from aioloader.stages.item import Batch, Item


class Origin(NamedTuple):
    """A batch's mark."""

    task: Task
    worker: int
    generators: Globals | None


def batch_of(outcome: Outcome, task: Task, number: int, worker: int = 0) -> Batch:
    """One that is collated already, and so only has to be gathered."""
    step = Step(np.arange(outcome.size), range(outcome.size), end=0, last=False)
    batch = Batch(step, number, tried=outcome.tried, error=outcome.error)
    batch.mark = Origin(task, worker, outcome.generators)
    for place, index, error in outcome.failures:
        known = isinstance(index, numbers.Integral)
        number, key = (int(index), int(index)) if known else (task.position + place, repr(index))
        batch.failures.append((place, sample_error(number, key, "fetch", error)))
    if outcome.size and outcome.error is None:
        batch.gather = lambda *_: (outcome.batch, {})
    return batch


class Submissions:
    """The tasks that the consumer has submitted, each with its worker, oldest first."""

    def __init__(self) -> None:
        self.tasks: deque[tuple[Task, int]] = deque()
        self.complete = False
        """The sampler has run out."""
        self.answered = 0
        """How many batches the consumer has taken, and submitted another task for if it had one."""
        self.ended: dict[int, Globals | None] = {}
        """The workers whose iterables have run out, with their generators after that."""


class WorkerFeed(Feed):
    """Worker processes do all the work, and this puts their batches in order."""

    waits_for = "a worker process"
    seeds = (0, 0)

    def __init__(self, submitted: Submissions, replies: Replies, run: Run, workers: int) -> None:
        self._submitted, self._replies, self._run = submitted, replies, run
        self._outcomes, self._ordered = replies.outcomes, run.resources.settings.ordered
        self._workers, self._released = workers, 0
        self.whole = deque()
        replies.notify = run.progress.notify

    async def fetch(self, forward: Callable[[list[Item]], None]) -> None:
        run, meter, tasks = self._run, self._run.meters.stages["fetch"], self._submitted.tasks
        run.meters.concurrency = self._workers
        while not self._is_over():
            if (due := self._due()) is None and self._replies.error is not None:
                run.outbox.end_after(self._released, self._replies.error)
                return
            if due is None:
                meter.working.set(bool(tasks))
                waited = bool(tasks)
                await run.progress.until(lambda: self._has_news(waited))  # noqa: B023
                continue
            task, worker = tasks[due]
            del tasks[due]
            outcome = self._outcomes.pop(task.number)
            meter.add(0, outcome.seconds)
            if outcome.ended:
                self._submitted.ended.setdefault(worker, outcome.generators)
            else:
                self.whole.append(batch_of(outcome, task, self._released, worker))
                self._released += 1
                run.progress.notify()
            del outcome
        meter.working.set(False)
        run.outbox.end_after(self._released)

    def _due(self) -> int | None:
        """The place of a task whose batch may go next."""
        tasks = self._submitted.tasks.copy()
        candidates = enumerate(itertools.islice(tasks, 1 if self._ordered else None))
        return next((at for at, (task, _) in candidates if task.number in self._outcomes), None)

    def _is_over(self) -> bool:
        submitted = self._submitted
        no_more = submitted.complete or submitted.answered == self._released  # read before `tasks`
        return no_more and not submitted.tasks

    def _has_news(self, had_tasks: bool) -> bool:
        news = self._due() is not None or self._replies.error is not None or self._is_over()
        return news or had_tasks != bool(self._submitted.tasks)

    def clear(self) -> None:
        self._outcomes.clear()
        self.whole.clear()


class TranslatedFeed(SampleFeed):
    """The feed of any dataset of ours, but that its steps are submitted."""

    def __init__(self, submitted: Submissions, dataset: Dataset, policy: Policy, run: Run) -> None:
        self._submitted, length = submitted, len(dataset)
        order = SamplerOrder(policy.substitutes, 1, length)
        plan = Plan(self._steps(length), policy.seed, 0, order, length, Dealer(1), 0, nearby=0)
        reading = Reading(dataset, run.resources, policy.seed, None, None)
        super().__init__(plan, reading, run.resources, run.outbox)
        self._pumped = False

    def _steps(self, length: int) -> Iterator[Step]:
        while self._submitted.tasks:
            task, _ = self._submitted.tasks.popleft()
            end = task.position + len(task.indices)
            indices: Any = in_range(task.indices, length)
            if not len(indices):
                raise ValueError("batch_sampler gave an empty batch")
            yield Step(indices, range(task.position, end), end, last=False)

    @property
    def _has_steps(self) -> bool:
        return not self._exhausted and (self._submitted.complete or bool(self._submitted.tasks))

    def _next_batches(self, most: int) -> list[Batch]:
        return super()._next_batches(1) if self._has_steps else []
