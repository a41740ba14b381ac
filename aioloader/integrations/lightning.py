"""The callback that Lightning adds to every `Trainer`, through our entry point.

Lightning saves only rank 0's loader, reads a batch ahead of one that has no length, and loads no
state at an epoch's end or once `estimated_stepping_batches` has been read. This makes up for those,
and does nothing in a fit that has no loader of ours.
"""

import contextlib
import functools
import importlib
from collections.abc import Mapping
from typing import Any

from aioloader import trainers

_KEY, _VERSION = "aioloader", 1
_OURS = {"aioloader.loader", "aioloader.integrations.torch.loader"}


def callback() -> Any:
    return _callback_class("lightning.pytorch")()


def standalone_callback() -> Any:
    return _callback_class("pytorch_lightning")()


@functools.cache
def _callback_class(package: str) -> type:
    """The two packages have a `Callback` each, and neither accepts the other's."""
    base = importlib.import_module(package).Callback
    factory = callback if package == "lightning.pytorch" else standalone_callback
    return type("AioloaderResume", (_Resume, base), {"__reduce__": lambda _: (factory, ())})


class _Resume:
    def __init__(self) -> None:
        self._trainer: Any = None
        self._states: list[Any] = []
        """From a checkpoint, for each loader that has a state. They hold until a step is taken."""
        self._first_epoch, self._at_epochs_end = 0, False
        self._latest: dict[int, Any] = {}
        """By place among the loaders. One that is made anew takes over its forerunner's seed."""

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage == "fit":
            self.teardown(trainer, pl_module, stage)
            self._trainer = trainer
            trainers.running.append(self)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage == "fit":
            _Resume.__init__(self)
            trainers.running[:] = [other for other in trainers.running if other is not self]

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "fit")

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        self._states = []

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        from torch import distributed

        if trainer.world_size > 1 and any(map(_is_ours, _flattened(trainer.train_dataloader))):
            ranks = [None] * trainer.world_size
            if distributed.is_initialized():
                distributed.all_gather_object(ranks, _fit_loop(checkpoint)["combined_loader"])
                checkpoint[_KEY] = {"version": _VERSION, "ranks": ranks}

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if self._trainer is None or "loops" not in checkpoint:
            return
        gathered = checkpoint.get(_KEY, {"version": _VERSION, "ranks": []})
        if gathered["version"] != _VERSION:
            raise ValueError("the checkpoint's loader states are from a later aioloader")
        if len(gathered["ranks"]) == trainer.world_size:
            _fit_loop(checkpoint)["combined_loader"] = gathered["ranks"][trainer.global_rank]
        elif gathered["ranks"]:  # a stream needs all the old ranks' states
            _fit_loop(checkpoint)["combined_loader"] = [
                list(states) if states[0].get("kind") == "stream" else states[0]
                for states in zip(*gathered["ranks"], strict=True)
            ]
        self._states = list(_fit_loop(checkpoint).get("combined_loader", []))
        epochs = checkpoint["loops"]["fit_loop"]["epoch_progress"]["current"]
        self._first_epoch = epochs["processed"]
        self._at_epochs_end = epochs["started"] == epochs["processed"]

    def drives(self, loader: Any) -> bool:
        return any(loader is one for one in _flattened(self._trainer.train_dataloader))

    def begin(self, loader: Any) -> trainers.Orders:
        loaders = _flattened(self._trainer.train_dataloader)
        stateful = [id(one) for one in loaders if _has_state(one)]
        number = stateful.index(id(loader))
        if len(stateful) == len(self._states):
            # A new epoch may have other data, for which the last one's state doesn't matter.
            with contextlib.suppress(*[ValueError] * self._at_epochs_end):
                state = self._states[number]
                if not (self._at_epochs_end and state == trainers.NO_STATE):
                    loader.load_state_dict(state)
        epoch = max(self._first_epoch, self._trainer.current_epoch)
        has_limit = isinstance(self._trainer.limit_train_batches, int)  # a float is a share
        reads_ahead = not (has_limit or all(map(_has_length, loaders)))
        forerunners_place = getattr(self._latest.get(number), "_place", None)
        self._latest[number] = loader
        return trainers.Orders(epoch, reads_ahead, seed=getattr(forerunners_place, "seed", None))


def _fit_loop(checkpoint: dict[str, Any]) -> dict[str, Any]:
    state: dict[str, Any] = checkpoint["loops"]["fit_loop"]["state_dict"]
    return state


def _flattened(loaders: Any) -> list[Any]:
    """In Lightning's order. A list of batches is itself one loader, but holds none of ours."""
    if isinstance(loaders, Mapping | list | tuple):
        parts = loaders.values() if isinstance(loaders, Mapping) else loaders
        return [loader for part in parts for loader in _flattened(part)]
    return [loaders]


def _is_ours(loader: Any) -> bool:
    return any(kind.__module__ in _OURS for kind in type(loader).__mro__)


def _has_state(loader: Any) -> bool:
    return hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict")


def _has_length(loader: Any) -> bool:
    try:
        len(loader)
    except (TypeError, NotImplementedError):
        return False
    return True
