"""What a Lightning `Trainer` does with a loader and doesn't tell it.

It reads one batch ahead of an unsized loader, and checkpoints the loader's state as if that batch
had been trained on. From a checkpoint at an epoch's end it loads no state at all. There is no hook
for either, so this looks for its objects among the callers. It finds nothing if they are renamed.
"""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from aioloader.pipeline.delivery import Listener
from aioloader.stages.item import Batch

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
NO_STATE = {"version": 1, "kind": "none"}
"""Stands in a checkpoint for a loader that can't be resumed."""


class Trainer(NamedTuple):
    epoch: int | None = None
    """The epoch that it is training."""
    reads_ahead: bool = False


def calling_trainer() -> Trainer:
    """For the call that starts an iteration."""
    if not any(package in sys.modules for package in _PACKAGES):
        return Trainer()
    callers = {type(caller).__name__: caller for caller in _lightning_callers()}
    if "_PrefetchDataFetcher" not in callers or "_EvaluationLoop" in callers:
        return Trainer()
    fetcher, progress = callers["_PrefetchDataFetcher"], callers.get("_FitLoop")
    for name in ("epoch_progress", "current", "processed"):
        progress = getattr(progress, name, None)
    return Trainer(progress, getattr(fetcher, "length", 0) is None)


def is_checkpointing() -> bool:
    """It asks every loader for a state, and would lose its checkpoint to a refusal."""
    return any(type(caller).__name__ == "CombinedLoader" for caller in _lightning_callers())


def _lightning_callers() -> Iterator[Any]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith(_PACKAGES):
            yield frame.f_locals.get("self")
        frame = frame.f_back


class OneBehind(Listener):
    """For a consumer that always holds a batch which it has not begun to use."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._unused: Batch | None = None

    def delivered(self, batch: Batch) -> None:
        self._pass_on()
        self._unused = batch

    def finished(self) -> None:
        self._pass_on()
        self._listener.finished()

    def _pass_on(self) -> None:
        if self._unused is not None:
            self._listener.delivered(self._unused)

    def failed_to_start(self) -> None:
        self._listener.failed_to_start()

    def stopped(self) -> None:
        self._listener.stopped()
