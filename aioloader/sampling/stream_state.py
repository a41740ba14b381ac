"""A rank's place in a stream, and its saved form."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from aioloader.sampling.state import VERSION, checked

DONE = "done"
"""As a reach: all that there was has been read."""
UNKNOWN = "unknown"
"""The reach that goes with a mark from a state of version 1."""

Weights: TypeAlias = tuple[tuple[float, ...], ...]
"""Those of each mix in a stream."""

_KIND = "stream"
_PLACE: dict[str, tuple[type, ...]] = {
    "epoch": (int,),
    "step": (int,),
    "position": (int,),
    "finished": (bool,),
    "spot": (list, tuple),
    "epoch_spot": (list, tuple),
}
_FIELDS = _PLACE | {
    "rank": (int,),
    "world_size": (int,),
    "weights": (list, tuple),
    "version_1_epoch": (int, type(None)),
}
_WEIGHTS_IN_TEXT = re.compile(r"weights=\(([^)]*?),?\), ")


class Leftover(NamedTuple):
    """What a rank's steps were holding when the ranks or the weights changed."""

    deals: int
    """How many had ended before that rank began."""
    rank: int
    world_size: int
    weights: Weights
    stop: Any
    mark: Any


class Bookmark(NamedTuple):
    """Give the leftovers, go on from `mark`, and of all that throw `skip` samples away."""

    mark: Any = None
    skip: int = 0
    reach: Any = None
    deals: tuple[tuple[Any, ...], ...] = ()
    """For each earlier set of ranks in this pass, the reach of each."""
    leftovers: tuple[tuple[Any, ...], ...] = ()
    given: int = 0
    """The buckets that leftovers have given."""


class StreamPlace(NamedTuple):
    epoch: int = 0
    step: int = 0
    position: int = 0
    """How many of this rank's samples the epoch has used."""
    finished: bool = False
    spot: Bookmark = Bookmark()
    epoch_spot: Bookmark = Bookmark()
    """Where the epoch began."""
    epoch_samples: int | None = None
    """Set where epochs are cut from one endless run."""

    def following(self) -> "StreamPlace":
        return self._begun(self.epoch + 1, self.spot)

    def start_of(self, epoch: int) -> "StreamPlace":
        """An epoch that wasn't reached starts where whole epochs without failures would end."""
        if epoch == self.epoch + 1 and self.step:
            return self.following()
        known, spot = (self.epoch, self.epoch_spot) if epoch >= self.epoch else (0, Bookmark())
        skip = spot.skip + (epoch - known) * (self.epoch_samples or 0)
        return self._begun(epoch, spot._replace(skip=skip))

    def ended(self) -> "StreamPlace":
        return self._replace(finished=True)

    def _begun(self, epoch: int, spot: Bookmark) -> "StreamPlace":
        spot = spot if self.epoch_samples else Bookmark()
        return StreamPlace(epoch, spot=spot, epoch_spot=spot, epoch_samples=self.epoch_samples)


class StreamState(NamedTuple):
    rank: int
    world_size: int
    weights: Weights
    place: StreamPlace
    version_1_epoch: int | None
    """As a dataset's `State` has it."""

    def to_dict(self, identity: Mapping[str, Any]) -> dict[str, Any]:
        fields = self._asdict() | self.place._asdict()
        saved = {name: _rebuilt(fields[name], list) for name in _FIELDS}
        return {"version": VERSION, "kind": _KIND, **identity, **saved}

    @classmethod
    def from_dict(
        cls, saved: Any, identity: Mapping[str, Any], epoch_samples: int | None
    ) -> "StreamState":
        """`identity` is what must be as it was."""
        try:
            old = isinstance(saved, Mapping) and (saved.get("version"), saved.get("kind"))
            if old == (1, _KIND):
                saved = _with_reach_and_weights(saved) | {"sources": identity["sources"]}
        except (TypeError, ValueError, KeyError) as error:
            raise ValueError(f"the state is damaged: {error!r}") from None
        saved = checked(saved, _KIND, _FIELDS)
        for name, ours in identity.items():
            if saved.get(name) != ours:
                raise ValueError(
                    f"the state was saved with {name}={saved.get(name)}, and this loader has "
                    f"{name}={ours}"
                )
        try:
            fields = {name: _rebuilt(saved[name], tuple) for name in _FIELDS}
            fields |= {name: Bookmark._make(fields[name]) for name in ("spot", "epoch_spot")}
        except TypeError as error:
            raise ValueError(f"the state is damaged: {error}") from None
        place = StreamPlace._make([*(fields.pop(name) for name in _PLACE), epoch_samples])
        return cls(place=place, **fields)


def _with_reach_and_weights(saved: Mapping[str, Any]) -> dict[str, Any]:
    """A stream's own part of the migration from version 1, which had the weights in its text."""

    def bookmark(mark: Any, skip: int) -> list[Any]:
        return [*Bookmark(mark, skip, None if mark is None else UNKNOWN)]

    found = _WEIGHTS_IN_TEXT.findall(saved["stream"])
    return {
        **saved,
        "stream": _WEIGHTS_IN_TEXT.sub("", saved["stream"]),
        "weights": [list(map(float, weights.split(","))) for weights in found],
        **{name: bookmark(*saved[name]) for name in ("spot", "epoch_spot")},
    }


def _rebuilt(value: Any, kind: type) -> Any:
    """JSON turns tuples into lists, and a mark must come back as it was."""
    if isinstance(value, list | tuple):
        return kind(_rebuilt(part, kind) for part in value)
    if not (isinstance(value, int | float | None) or value in (DONE, UNKNOWN)):
        raise TypeError(f"a place in a stream holds {value!r}")
    return value
