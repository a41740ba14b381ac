"""What a training framework tells a loader that it iterates. Its side is in `integrations`."""

from typing import Any, NamedTuple, Protocol

NO_STATE = {"version": 1, "kind": "none"}
"""Stands in a checkpoint for a loader that can't be resumed. A refusal would lose all of it."""
NO_STATE_WARNING = "This loader had no state to save, so its epoch restarts."


class Orders(NamedTuple):
    epoch: int
    reads_ahead: bool = False
    """The trainer always holds a batch that it has not begun to use."""
    skipped: int = 0
    """The batches that it has taken off the front of the sampler, in order to resume."""
    seed: int | None = None
    """For a loader of torch's kind that has none yet. With None, it draws one."""


class Trainer(Protocol):
    def drives(self, loader: Any) -> bool: ...

    def begin(self, loader: Any) -> Orders:
        """As an iteration starts. It may load a state into the loader."""


running: list[Trainer] = []
"""Those that can't be handed to their loaders, since they start an iteration before any hook."""


def trainer_of(loader: Any) -> Trainer | None:
    return next((trainer for trainer in running if trainer.drives(loader)), None)
