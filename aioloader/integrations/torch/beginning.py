"""How an epoch of torch's loader begins, afresh or from a state."""

import itertools
from typing import Any, NamedTuple

from torch.utils import data

from aioloader.integrations.torch import order as sampling
from aioloader.integrations.torch.generators import draw_seed, set_globals
from aioloader.integrations.torch.order import Loader, Order
from aioloader.integrations.torch.state import Place, State
from aioloader.sampling.descriptions import unrepeatable
from aioloader.sampling.seeds import global_seed
from aioloader.trainers import Orders

_ticks = itertools.count()
_restored: dict[int, tuple[int, Place]] = {}
"""When each generator was last set back, and for which place. By id, and None is the globals."""


class Loaded(NamedTuple):
    """A state that waits for its iteration."""

    state: State
    tick: int

    @classmethod
    def now(cls, state: State) -> "Loaded":
        return cls(state, next(_ticks))

    def draws_to_go_on_from(self, loader: Loader) -> dict[str, Any] | None:
        """A checkpoint may hold several loaders, such as one for validation. Only the first to
        run sets a generator back, since by the others' turn it has rightly moved on."""
        if (saved := self.state.draws) is None:
            return None
        current, place = sampling.get_draws(loader), self.state.place
        own = [holder.generator for holder in sampling.with_generators(loader)]
        chosen = []
        for generator, then, now in zip(
            [None, *own],
            [saved["globals"], *saved["own"]],
            [current["globals"], *current["own"]],
            strict=False,
        ):
            tick, theirs = _restored.get(id(generator), (-1, place))
            chosen.append(now if tick > self.tick and theirs != place else then)
            if chosen[-1] is then:
                _restored[id(generator)] = next(_ticks), place
        return {"globals": chosen[0], "own": chosen[1:]}


class Beginning:
    """It draws from the generators what torch's own iterator would, in the same order.

    A resume sets them as they were when the epoch began and does all that again, and `end_replay`
    then moves the global ones on to where they were when the state was saved.
    """

    def __init__(self, loader: Loader, loaded: Loaded | None, orders: Orders | None) -> None:
        self._loader, self._skipped = loader, orders.skipped if orders else 0
        self._draws_at_save = loaded and loaded.draws_to_go_on_from(loader)
        self.resumes = loaded is not None and _goes_on(loader, loaded.state.place, orders)
        if loaded is not None and self.resumes:
            self.place = loaded.state.place
            sampling.set_epochs(loader, self.place.sampler_epochs)
            for draws in self.place.draws[:1]:
                sampling.set_draws(loader, draws)
        else:
            if self._draws_at_save:
                sampling.set_draws(loader, self._draws_at_save)
            self.place = _next_place(loader, loaded is not None, orders)

    @property
    def seeds(self) -> tuple[int, ...]:
        """Under a trainer. They hold no rank, since ranks may each take a share of one order."""
        place = self.place
        return () if place.seed is None else (place.seed, place.epoch, place.repeat)

    def start_order(self) -> Order:
        loader, identity = self._loader, self._loader._identity()
        # An iterable is replayed from its start, and may have seeded the generators itself.
        rank = None if identity.is_iterable else identity.rank
        order = Order(loader, self.seeds, self._skipped, rank)
        if not self.place.keeps_workers:
            self.place = self.place._replace(base_seed=self._draw_base_seed())
            if loader.num_workers:  # torch starts the sampler twice
                order = Order(loader, self.seeds, self._skipped, rank)
        return order

    def _draw_base_seed(self) -> int:
        if not (seeds := self.seeds):
            return draw_seed(self._loader.generator)
        # Persistent workers must be the same in whichever epoch a resume starts them.
        return global_seed("workers", *seeds[: 1 if self._loader.persistent_workers else 3]) >> 1

    def before_first_draw(self) -> None:
        """Without workers, other code may draw between `iter` and the first `next`."""
        place = self.place
        if len(place.draws) > 1:
            sampling.set_draws(self._loader, place.draws[1])
        elif place.draws and not (self._loader.num_workers or place.batches):
            self.place = place._replace(draws=(*place.draws, sampling.get_draws(self._loader)))

    def skip_taken(self, order: Order) -> None:
        """The batches of a dataset that came before the state. No sample is read."""
        task, place = None, self.place
        for _ in range(place.batches - self._skipped):
            task = order.next()
        if place.batches > self._skipped and (
            task is None or place.checksum not in (None, task.checksum)
        ):
            samplers = sampling.samplers_of(self._loader)
            at_fault = next(one for one in samplers if type(one) is not data.BatchSampler)
            raise unrepeatable(at_fault, "than it did up to this step")

    def end_replay(self) -> None:
        if self.resumes and self._draws_at_save:
            set_globals(self._draws_at_save["globals"])
        self._draws_at_save = None


def _goes_on(loader: Loader, place: Place, orders: Orders | None) -> bool:
    """Loading set the samplers' epochs, so any other has been chosen since."""
    if orders is not None:
        return not place.finished and orders.epoch <= place.epoch
    return not place.finished and tuple(sampling.epochs_of(loader)) == place.sampler_epochs


def _next_place(loader: Loader, was_loaded: bool, orders: Orders | None) -> Place:
    last = loader._place
    keeps = loader.persistent_workers and last.base_seed is not None
    keeps = keeps and len(last.generators) == loader.num_workers
    place = Place(last.epoch + 1, finished=False)
    if keeps:
        place = place._replace(keeps_workers=True, base_seed=last.base_seed)
    if orders is None:
        place = place._replace(draws=(sampling.get_draws(loader),))
    else:
        epoch, seed = orders.epoch, orders.seed if last.seed is None else last.seed
        if was_loaded:  # Lightning may begin an iteration before it has counted the epoch
            epoch = max(epoch, last.epoch + 1)
            sampling.set_sampler_epochs(loader, epoch)
        if seed is None:
            seed = draw_seed(sampling.generator_of(loader))
        repeat = last.repeat + 1 if epoch == last.epoch else 0
        place = place._replace(epoch=epoch, seed=seed, repeat=repeat, batches=orders.skipped)
    generators = last.generators if keeps and orders is None else (None,) * loader.num_workers
    return place._replace(
        sampler_epochs=tuple(sampling.epochs_of(loader)),
        generators=generators,
        first_generators=generators if loader._identity().is_iterable else (),
    )
