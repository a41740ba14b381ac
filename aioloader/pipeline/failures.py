"""What happens when samples fail. It depends on the plan alone, never on timing."""

import logging
from collections import deque

from aioloader.errors import SampleError, TooManyErrors
from aioloader.sampling.plan import Plan
from aioloader.stages.item import Batch, Item
from aioloader.stages.settings import Settings

logger = logging.getLogger("aioloader")

FAILURES_KEPT = 100
_WINDOW, JUDGED_FROM = 1000, 100
MOST_ATTEMPTS = 1000
_ALL_LOGGED_UP_TO = 10


def too_many(reason: str, latest: SampleError) -> TooManyErrors:
    error = TooManyErrors(f"{reason}. The latest: {latest}")
    error.__cause__ = latest.__cause__
    return error


class ErrorPolicy:
    """Applies `on_error` to a dataset's batches."""

    def __init__(self, settings: Settings, plan: Plan) -> None:
        self._settings = settings
        self._plan = plan

    def settle(self, batch: Batch) -> list[Item]:
        """Deal with a batch whose samples have all arrived. Gives the items to fetch again."""
        failed = [(slot, item) for slot, item in enumerate(batch.items) if item.error is not None]
        if not failed:
            return []
        policy = self._settings.on_error
        fatal = [(slot, item) for slot, item in failed if item.fatal]
        if fatal or policy == "raise":
            slot, item = (fatal or failed)[0]
            batch.error = error = item.failure(raised=True)
            batch.failures.append((slot, error))
            return []

        earlier_failures, substitutes = len(batch.failures), batch.tried - len(batch.items)
        for count, (slot, item) in enumerate(failed):
            place = batch.tried - len(failed) + count
            batch.failures.append((place if earlier_failures else slot, item.failure()))
        all_failed = len(failed) == len(batch.items)
        if policy == "skip" and not (all_failed and self._settings.keep_every_step):
            return []

        items = [item for _, item in failed]
        hopeless = all_failed and substitutes >= JUDGED_FROM
        if (hopeless and self._settings.max_error_rate < 1) or not all(map(self._swap, items)):
            reason = f"no sample could stand in for a failed one, in {substitutes} tries"
            batch.error = too_many(reason, batch.failures[-1][1])
            return []
        batch.tried += len(items)
        return items

    def _swap(self, item: Item) -> bool:
        while item.attempts < MOST_ATTEMPTS:
            index = self._plan.substitute(item.position, item.attempts)
            item.attempts += 1
            if index is None:
                break
            if index != item.index:
                item.index = index
                return True
        return False


class FailureLog:
    """Counts an iteration's failures as their batches come due, and raises at too many."""

    def __init__(self, max_error_rate: float, kept: deque[SampleError], resumed: bool) -> None:
        self._resumed = resumed
        self._max_rate = max_error_rate
        self._kept = kept
        self._tried = 0
        self._recent: deque[int] = deque()
        self.count = 0

    def record(self, batch: Batch) -> None:
        """Raises the batch's own error, or `TooManyErrors`."""
        for place, failure in batch.failures:
            self._recent.append(self._tried + place)
            self._keep(failure, log=failure is not batch.error)
        self._tried += batch.tried
        if batch.error is not None:
            raise batch.error
        while self._recent and self._recent[0] < self._tried - _WINDOW:
            self._recent.popleft()
        judged = min(self._tried, _WINDOW)
        if judged >= JUDGED_FROM and len(self._recent) > self._max_rate * judged:
            raise too_many(
                f"{len(self._recent)} of the latest {judged} samples failed, which is over "
                f"max_error_rate={self._max_rate:g}",
                self._kept[-1],
            )

    def finish(self) -> None:
        """An epoch is never empty for failures. What remains of a resumed one may be."""
        if self.count and self.count == self._tried and not self._resumed:
            raise too_many(f"all {self.count} samples failed", self._kept[-1])

    def _keep(self, failure: SampleError, log: bool) -> None:
        if self._kept and self._kept[-1].__cause__ is not failure.__cause__:
            _drop_tracebacks(self._kept[-1])
        self._kept.append(failure)
        self.count += 1
        if log and (self.count <= _ALL_LOGGED_UP_TO or self.count.bit_count() == 1):
            logger.warning("%s (failure %d of this epoch)", failure, self.count)


def _drop_tracebacks(failure: BaseException) -> None:
    """A traceback holds its frames' samples, so only the latest failure keeps one."""
    seen: set[int] = set()
    error: BaseException | None = failure
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        error.__traceback__ = None
        error = error.__cause__ or error.__context__
