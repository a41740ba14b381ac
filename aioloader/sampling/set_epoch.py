"""Calling `set_epoch` on samplers and sources, and noticing when the user has called it.

There is no hook for the user's call. It shows as an epoch on the object that no loader put there.
"""

import contextlib
import numbers
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

_EPOCH_NAMES = ("epoch", "_epoch", "current_epoch", "_current_epoch")


class PassesEpochOn:
    """A wrapper whose epoch is that of its `sampler`."""

    sampler: Iterable[int]

    def set_epoch(self, epoch: int) -> None:
        """Pass the epoch on to the sampler."""
        for receiver in receivers(self.sampler):
            receiver.set_epoch(epoch)


@dataclass(slots=True)
class _History:
    announced: int | None = None
    expected: set[int | None] = field(default_factory=lambda: {0})
    """The epochs that the object may show without the user having called it."""
    choices: int = 0
    latest_choice: int = 0


_histories: dict[int, _History] = {}


def _history(receiver: Any) -> _History | None:
    """By identity, since a sampler may be unhashable. None if its end can't be noticed."""
    key = id(receiver)
    if key not in _histories:
        with contextlib.suppress(TypeError):
            weakref.finalize(receiver, _histories.pop, key, None)
            _histories.setdefault(key, _History())
    return _histories.get(key)


def receivers(holder: Any, seen: tuple[int, ...] = ()) -> Iterator[Any]:
    """The object if it has `set_epoch`, or else those inside it. torch's wrappers have none."""
    if holder is None or id(holder) in seen:
        return
    set_epoch = getattr(holder, "set_epoch", None)
    if callable(set_epoch) and getattr(set_epoch, "__func__", None) is not PassesEpochOn.set_epoch:
        yield holder
        return
    inner = [getattr(holder, "sampler", None)]
    if type(holder).__module__.startswith("torch.utils.data"):
        inner += [getattr(holder, name, None) for name in ("batch_sampler", "dataset")]
        parts = getattr(holder, "datasets", None)
        inner += parts if isinstance(parts, list | tuple) else ()
    for part in inner:
        yield from receivers(part, (*seen, id(holder)))


def shown_epoch(receiver: Any) -> int | None:
    epochs = (getattr(receiver, name, None) for name in _EPOCH_NAMES)
    return next((int(epoch) for epoch in epochs if isinstance(epoch, numbers.Integral)), None)


def announce_epoch(holder: Any, epoch: int, unless_current: bool = False) -> None:
    """With `unless_current`, only to those to which another epoch was announced last."""
    for receiver in receivers(holder):
        history = _history(receiver) or _History()
        if unless_current and history.announced == epoch:
            continue
        # Some objects, and our own loader, move on by one as they are iterated.
        history.expected = history.expected | {epoch, epoch + 1}
        receiver.set_epoch(epoch)
        history.announced, history.expected = epoch, {epoch, epoch + 1, shown_epoch(receiver)}


def has_chosen_epoch(holder: Any) -> bool:
    return EpochChoices([holder]).take() is not None


class EpochChoices:
    """The user's calls of `set_epoch` on these objects, as one loader learns of them."""

    def __init__(self, holders: Iterable[Any]) -> None:
        self._receivers = [receiver for holder in holders for receiver in receivers(holder)]
        self._taken = [0] * len(self._receivers)

    def take(self) -> int | None:
        """The epoch that was chosen since the last call, if any."""
        chosen = None
        for number, receiver in enumerate(self._receivers):
            if (history := _history(receiver)) is None:
                continue
            shown = shown_epoch(receiver)
            if shown is not None and shown >= 0 and shown not in history.expected:
                history.expected, history.latest_choice = {shown}, shown
                history.choices, history.announced = history.choices + 1, None
            if self._taken[number] != history.choices:
                self._taken[number], chosen = history.choices, history.latest_choice
        return chosen
