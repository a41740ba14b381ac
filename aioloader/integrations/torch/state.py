"""The place of torch's loader, and its saved form."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from aioloader.integrations.torch.generators import Globals

VERSION, KIND = 1, "torch"


class Place(NamedTuple):
    """How an epoch began, which is enough to draw its order again, and how far it has come."""

    epoch: int = -1
    finished: bool = True
    batches: int = 0
    """Those that failed count too."""
    checksum: int | None = None
    """Of their indices."""
    sampler_epochs: tuple[int | None, ...] = ()
    base_seed: int | None = None
    keeps_workers: bool = False
    """It went on with the last epoch's persistent workers, and so drew no `base_seed`."""
    draws: tuple[dict[str, Any], ...] = ()
    """The generators at `iter` and, without workers, at the first `next`."""
    first_generators: tuple[Globals | None, ...] = ()
    """Of each worker as an iterable's epoch began. None stands for those that it starts with."""
    generators: tuple[Globals | None, ...] = ()
    """Of each worker after the last batch that was taken from it."""
    seed: int | None = None
    """Under a trainer, this, `epoch` and `repeat` decide every draw, and no generator is saved."""
    repeat: int = 0
    """How many iterations came earlier in the trainer's epoch."""
    replayable: bool = True
    """False once an iterable has drawn from a generator that other code had moved."""


class Identity(NamedTuple):
    """What a place means something under."""

    dataset_size: int | None
    batch_size: int | None
    is_iterable: bool
    num_workers: int
    rank: int
    world_size: int


class State(NamedTuple):
    place: Place
    identity: Identity
    draws: dict[str, Any] | None
    """The generators as it was saved, from which later epochs draw."""
    sampler_epochs: list[int | None]
    """Likewise."""

    def to_dict(self) -> dict[str, Any]:
        place = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in self.place._asdict().items()
        }
        parts = {"place": place, "identity": self.identity._asdict()}
        return {"version": VERSION, "kind": KIND, **self._asdict(), **parts}

    @classmethod
    def from_dict(cls, saved: Any) -> "State":
        if not isinstance(saved, Mapping):
            raise TypeError(f"a loader state is a dict, not {type(saved).__name__}")
        if saved.get("kind") != KIND:
            raise ValueError("this is not a state of aioloader.torch.DataLoader")
        if saved.get("version") != VERSION:
            raise ValueError(
                f"the state has version {saved.get('version')!r}, and this aioloader reads up to "
                f"version {VERSION}. Upgrade aioloader."
            )
        try:
            values = (saved["place"][name] for name in Place._fields)
            place = Place._make(tuple(one) if isinstance(one, list) else one for one in values)
            identity = Identity(**saved["identity"])
            state = cls(place, identity, saved["draws"], saved["sampler_epochs"])
        except (KeyError, TypeError) as error:
            raise ValueError(f"the state is damaged: {error!r}") from None
        if type(place.batches) is not int or place.batches < 0:
            raise ValueError(f'the state is damaged: "batches" is {place.batches!r}')
        return state

    def adapted(self, ours: Identity, order_follows_epoch: bool) -> "State":
        """Without what belongs to another rank or other workers, if the same samples remain."""
        place, saved = self.place, self.identity
        same = ["dataset_size", "batch_size", "is_iterable", "world_size"]
        same += ["num_workers"] * ours.is_iterable
        for name in () if place.finished else same:
            if getattr(saved, name) != getattr(ours, name):
                raise ValueError(
                    f"the state was saved with {name}={getattr(saved, name)}, and this loader has "
                    f"{name}={getattr(ours, name)}"
                )
        if saved.num_workers != ours.num_workers:
            place = place._replace(generators=())
        if saved.rank == ours.rank:
            return self._replace(place=place)
        if place.seed is not None:
            return self._replace(place=place._replace(checksum=None))
        if not place.finished and (ours.is_iterable or not order_follows_epoch):
            raise ValueError(
                f"the state is that of rank {saved.rank}, and this is rank {ours.rank}. Save one "
                "for each rank, or use a DistributedSampler"
            )
        bare = Place(place.epoch, place.finished, place.batches, None, place.sampler_epochs)
        return self._replace(place=bare, draws=None)
