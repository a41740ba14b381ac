"""A rank's place in a stream, and its saved form."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from aioloader.sampling.state import VERSION, checked

_KIND = "stream"
_FIELDS: dict[str, tuple[type, ...]] = {
    "epoch": (int,),
    "step": (int,),
    "position": (int,),
    "finished": (bool,),
    "spot": (list, tuple),
    "epoch_spot": (list, tuple),
}


class Bookmark(NamedTuple):
    """Open the stream at `mark`, and throw `skip` samples away."""

    mark: Any = None
    skip: int = 0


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
        known, (mark, skip) = (
            (self.epoch, self.epoch_spot) if epoch >= self.epoch else (0, Bookmark())
        )
        return self._begun(
            epoch, Bookmark(mark, skip + (epoch - known) * (self.epoch_samples or 0))
        )

    def ended(self) -> "StreamPlace":
        return self._replace(finished=True)

    def _begun(self, epoch: int, spot: Bookmark) -> "StreamPlace":
        spot = spot if self.epoch_samples else Bookmark()
        return StreamPlace(epoch, spot=spot, epoch_spot=spot, epoch_samples=self.epoch_samples)


def save(
    identity: Mapping[str, Any], place: StreamPlace, version_1_epoch: int | None
) -> dict[str, Any]:
    fields = {name: _rebuilt(getattr(place, name), list) for name in _FIELDS}
    return {
        "version": VERSION,
        "kind": _KIND,
        **identity,
        **fields,
        "version_1_epoch": version_1_epoch,
    }


def load(
    saved: Any, identity: Mapping[str, Any], epoch_samples: int | None
) -> tuple[StreamPlace, int | None]:
    """The place, and `version_1_epoch` as a dataset's `State` has it."""
    saved = checked(saved, _KIND, _FIELDS | {"version_1_epoch": (int, type(None))})
    for name, ours in identity.items():
        if saved.get(name) != ours:
            advice = ". A stream's state is per rank" * (name in ("rank", "world_size"))
            raise ValueError(
                f"the state was saved with {name}={saved.get(name)}, and this loader has "
                f"{name}={ours}{advice}"
            )
    try:
        spots = [Bookmark(*_rebuilt(saved[name], tuple)) for name in ("spot", "epoch_spot")]
    except TypeError as error:
        raise ValueError(f"the state is damaged: {error}") from None
    counts = saved["epoch"], saved["step"], saved["position"], saved["finished"]
    return StreamPlace(*counts, spots[0], spots[1], epoch_samples), saved["version_1_epoch"]


def _rebuilt(value: Any, kind: type) -> Any:
    """JSON turns tuples into lists, and a mark must come back as it was."""
    if isinstance(value, list | tuple):
        return kind(_rebuilt(part, kind) for part in value)
    if not isinstance(value, int | None):
        raise TypeError(f"a place in a stream holds {value!r}")
    return value
