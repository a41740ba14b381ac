"""How an epoch of torch's loader begins, afresh or from a state."""

import contextlib

import torch

from aioloader.integrations.torch import order as sampling
from aioloader.integrations.torch.generators import set_globals
from aioloader.integrations.torch.order import Loader, Order
from aioloader.integrations.torch.state import Place, State
from aioloader.sampling.plan import unrepeatable
from aioloader.sampling.seeds import global_seed
from aioloader.trainers import Orders


class Beginning:
    """It draws from the generators what torch's own iterator would, in the same order.

    A resume sets them as they were when the epoch began and does all that again, and `end_replay`
    then moves the global ones on to where they were when the state was saved.
    """

    def __init__(self, loader: Loader, loaded: State | None, orders: Orders | None) -> None:
        self._loader, self._draws_at_save = loader, loaded and loaded.draws
        self.resumes = loaded is not None and _goes_on(loader, loaded.place, orders)
        if loaded is not None and self.resumes:
            self.place = loaded.place
            sampling.set_epochs(loader, self.place.sampler_epochs)
            for draws in self.place.draws[:1]:
                sampling.set_draws(loader, draws)
        else:
            if self._draws_at_save:
                sampling.set_draws(loader, self._draws_at_save)
            self.place = _next_place(loader, loaded, orders)
        self._skipped = orders.skipped if orders else 0

    @property
    def seeds(self) -> tuple[int, ...]:
        """Under a trainer. Ranks may each take a share of one iterable, which must draw alike."""
        place, identity = self.place, self._loader._identity()
        rank = 0 if identity.is_iterable else identity.rank
        return () if place.seed is None else (place.seed, place.epoch, place.repeat, rank)

    def drawing(self) -> contextlib.AbstractContextManager[None]:
        """For a sampler's first draws, in which torch's fix their whole order."""
        if not (seeds := self.seeds):
            return contextlib.nullcontext()
        return sampling.drawing_from(self._loader, *seeds[:3])

    def start_order(self) -> Order:
        loader, place = self._loader, self.place
        with self.drawing():
            if loader.num_workers and not place.keeps_workers:
                iter(sampling.samplers_of(loader)[0])  # torch starts the sampler twice
            else:
                order = Order(loader, self.seeds, self._skipped)
            if not place.keeps_workers:
                self.place = place._replace(base_seed=self._draw_base_seed())
                if loader.num_workers:
                    order = Order(loader, self.seeds, self._skipped)
        return order

    def _draw_base_seed(self) -> int:
        if self.seeds:
            return global_seed("workers", *self.seeds) >> 1
        seed = torch.empty((), dtype=torch.int64).random_(generator=self._loader.generator)
        return int(seed.item())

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
            raise unrepeatable(self._loader.sampler, "than it did up to this step")

    def end_replay(self) -> None:
        if self.resumes and self._draws_at_save:
            set_globals(self._draws_at_save["globals"])
        self._draws_at_save = None


def _goes_on(loader: Loader, place: Place, orders: Orders | None) -> bool:
    """Loading set the samplers' epochs, so any other has been chosen since."""
    if orders is not None:
        return not place.finished and orders.epoch <= place.epoch
    return not place.finished and tuple(sampling.epochs_of(loader)) == place.sampler_epochs


def _next_place(loader: Loader, loaded: State | None, orders: Orders | None) -> Place:
    last = loader._place
    keeps = loader.persistent_workers and last.base_seed is not None
    keeps = keeps and len(last.generators) == loader.num_workers
    place = Place(last.epoch + 1, finished=False)
    if keeps:
        place = place._replace(keeps_workers=True, base_seed=last.base_seed)
    if orders is None:
        place = place._replace(draws=(sampling.get_draws(loader),))
    else:
        epoch, seed = orders.epoch, last.seed
        if loaded is not None:  # Lightning may begin an iteration before it has counted the epoch
            epoch = max(epoch, last.epoch + 1)
            sampling.set_sampler_epochs(loader, epoch)
        if seed is None:
            seed = (loader.generator or torch.default_generator).initial_seed()
        repeat = last.repeat + 1 if epoch == last.epoch else 0
        place = place._replace(epoch=epoch, seed=seed, repeat=repeat, batches=orders.skipped)
    generators = last.generators if keeps else (None,) * loader.num_workers
    return place._replace(
        sampler_epochs=tuple(sampling.epochs_of(loader)),
        generators=generators,
        first_generators=generators if loader._identity().is_iterable else (),
    )
