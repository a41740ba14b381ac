"""An iteration without workers."""

from time import perf_counter
from typing import Any

from anyio.lowlevel import checkpoint

from aioloader.integrations.torch import generators
from aioloader.integrations.torch.beginning import Beginning
from aioloader.integrations.torch.epochs.base import Epoch, ended_early
from aioloader.integrations.torch.feeds import batch_of
from aioloader.integrations.torch.fetching import Outcome, Task
from aioloader.integrations.torch.order import Loader
from aioloader.integrations.torch.output import Pinning
from aioloader.pipeline.delivery import END
from aioloader.runtime.meters import Meters
from aioloader.sampling.seeds import global_seed


class OwnThreadEpoch(Epoch):
    """With `num_workers=0`, nothing is read before it is asked for."""

    def __init__(self, loader: Loader, beginning: Beginning, reads_ahead: bool) -> None:
        if loader.timeout:
            raise ValueError("timeout needs num_workers above 0")
        super().__init__(loader, beginning, reads_ahead)
        self.meters, self._output = Meters(), Pinning(loader.pin_memory, translated=False)
        self._own_fetcher, self._drawn, self._over = self._fetcher(), False, False
        self._handed_over: float | None = None
        self._after_last_fetch: generators.Globals | None = None
        self._drawn_from_by_others: set[str] = set()
        seeds = beginning.seeds
        self._drawing = generators.private(global_seed("iterable", *seeds) if seeds else None)
        with self._drawing:
            self._own_fetcher.begin()
        if beginning.resumes and self._place.batches:
            self._start_drawing()
        beginning.end_replay()
        loader._follow(self, self._place)

    def _start_drawing(self) -> None:
        self._drawn, self._own_fetcher.policy = True, self._first_draws(ahead=1)
        for _ in range(self._place.batches * self._identity.is_iterable):
            if (task := self._order.next()) is None or self._fetch(task).ended:
                raise ended_early(self._place.batches)

    async def next(self) -> Any:
        await checkpoint()
        return self.next_blocking()

    def next_blocking(self) -> Any:
        if self._over:
            return END
        asked = perf_counter()
        self.meters.asked(asked - (self._handed_over or asked))
        if not self._drawn:
            self._start_drawing()
        while (task := self._order.next()) and not (outcome := self._fetch(task)).ended:
            self._advance(task)
            self.meters.stages["fetch"].add(outcome.size, outcome.seconds)
            try:
                self._failures.record(batch_of(outcome, task, task.number))
            except Exception:
                self._handing_over(None)
                raise
            finally:
                self.meters.failures = self._failures.count
            if outcome.size:
                batch, self._handed_over = self._output.convert(outcome.batch), perf_counter()
                self.meters.handed_over(outcome.size, asked, self._handed_over)
                return self._handing_over(batch)
        self.stop()
        self._failures.finish()
        return self._handing_over(END)

    def _fetch(self, task: Task) -> Outcome:
        place = self._place
        watched = self._identity.is_iterable and place.seed is None and place.replayable
        before = generators.get_globals() if watched else {}
        with self._drawing if task.seed is None else generators.Private(task.seed):
            outcome = self._own_fetcher.fetch(task)
        if watched:
            self._drawn_from_by_others |= generators.moved(self._after_last_fetch or before, before)
            self._after_last_fetch = generators.get_globals()
            if self._drawn_from_by_others & generators.moved(before, self._after_last_fetch):
                self._place = self._place._replace(replayable=False)
        return outcome

    def stop(self) -> None:
        self._over = True
        self.meters.end()
        self.on_stop()
