"""A loader's epochs over a dataset."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

from aioloader.datasets.base import Dataset
from aioloader.datasets.blocks.cache import RecentBlocks
from aioloader.datasets.blocks.dataset import BlockDataset
from aioloader.datasets.blocks.locality import (
    Prefetch,
    block_layout,
    describe_blocks,
    plan_prefetch,
    shuffles_by_blocks,
    window_of,
)
from aioloader.datasets.reading import Reading, fetch_loop, opened
from aioloader.pipeline.epochs.base import Epochs
from aioloader.pipeline.feeds.gathered import GatheredFeed
from aioloader.pipeline.feeds.samples import SampleFeed
from aioloader.pipeline.run import Run
from aioloader.runtime.buffers import BufferPool
from aioloader.runtime.loops import Loop
from aioloader.runtime.threads import shared_pool
from aioloader.sampling.cursor import Cursor, Place, next_batch
from aioloader.sampling.descriptions import unrepeatable
from aioloader.sampling.plan import Plan, Planner
from aioloader.sampling.ranks import detect_ranks, splits_itself
from aioloader.sampling.segments import Segment, continued
from aioloader.sampling.state import State
from aioloader.stages.item import Batch
from aioloader.stages.resources import Resources
from aioloader.stages.settings import Settings

_ANY_ORDER = "unknown"


class DatasetEpochs(Epochs):
    cursor: Cursor[Place]

    def __init__(self, dataset: Dataset, planner: Planner, settings: Settings) -> None:
        if settings.max_wait is not None:
            raise ValueError("max_wait is for streams: a dataset's batches are fixed by its order")
        super().__init__(Cursor(Place(0)), dataset._distinct_sources(), [planner.sampler])
        self._dataset = dataset
        self._planner = planner
        self._loaded: State | None = None
        self._latest_epoch: int | None = None
        self._planned_size: int | None = None
        self._recent_blocks: dict[int, RecentBlocks] = {}

    def count_steps(self) -> int:
        return self._planner.count_steps(len(self._dataset))

    @property
    def step(self) -> int:
        return -(-next_batch(self.cursor.place).position // self._planner.dealer.span)

    def save(self) -> dict[str, Any]:
        if self._latest_epoch is not None and self._scan_is_unfinished():
            # As after Ctrl-C during a long scan, which must not be waited for.
            state = self._loaded or State(self._planner.seed, _ANY_ORDER, None, self.cursor.place)
            return state._replace(place=self.cursor.place).to_dict()
        size = self._known_size()
        size = self._planned_size if size is None else size
        if size is None and self._loaded is not None:
            size = self._loaded.dataset_size
        (order, window), place = self._order(self._version_1_epoch), self.cursor.place
        if self._sampler_may_split():  # any rank's state must load on every other
            place = place._replace(checksum=None)
        return State(
            self._planner.seed, order, size, place, self._version_1_epoch, window
        ).to_dict()

    def _sampler_may_split(self) -> bool:
        unsplit_job = self._planner.dealer.world_size == 1 and detect_ranks()[1] > 1
        return unsplit_job or splits_itself(self._planner.sampler)

    def _planner_after(self, version_1_epoch: int | None) -> Planner:
        return dataclasses.replace(self._planner, version_1_epoch=version_1_epoch)

    def _scan_is_unfinished(self) -> bool:
        return any(isinstance(one, BlockDataset) and not one._has_blocks() for one in self._sources)

    def _order(self, version_1_epoch: int | None) -> tuple[str, int | None]:
        """Its name, and its window if it is a shuffle by blocks."""
        dataset, planner = self._dataset, self._planner_after(version_1_epoch)
        if shuffles_by_blocks(dataset, planner.shuffle):
            return planner.describe_order(describe_blocks(dataset)), window_of(dataset)
        return planner.describe_order(None), None

    def load(self, saved: Mapping[str, Any]) -> Place:
        loaded = State.from_dict(saved)
        unbegun = loaded.order == _ANY_ORDER and not loaded.place.position
        order, window = (_ANY_ORDER, None) if unbegun else self._order(loaded.version_1_epoch)
        loaded.check_order(self._planner.seed, order, window)
        if (size := self._known_size()) is not None:
            loaded.check_size(size)
        self._loaded, self._version_1_epoch = loaded, loaded.version_1_epoch
        return loaded.place

    def seek(self, step: int) -> tuple[Place, int]:
        place, dealer = next_batch(self.cursor.place), self._planner.dealer
        segments = continued(
            place.segments, Segment(place.epoch, place.position, dealer.world_size)
        )
        return Place(place.epoch, step * dealer.span, segments=segments), 0

    def start(
        self, place: Place, steps: int | None, settings: Settings, buffers: BufferPool, loop: Loop
    ) -> Run:
        if steps is None:
            self._latest_epoch = place.epoch
        planner = self._planner_after(self._version_1_epoch)
        dataset, loaded = self._dataset, self._loaded
        resources = Resources(settings, loop, planner.dealer.batch_size)

        async def feed(run: Run) -> None:
            async with opened(dataset, self.lease, resources) as size:
                plan, prefetch = await shared_pool.run(  # a sampler may block
                    self._plan, planner, loaded, place, steps, size
                )
                epoch = plan.epoch if plan.announces_epoch else None
                reading = Reading(dataset, resources, plan.seed, epoch, prefetch)
                by_sample = settings.collate_fn or settings.timeout
                if not by_sample and (columnar := reading.columnar()):
                    await run.drive(GatheredFeed(plan, reading, resources, run.outbox, columnar))
                else:
                    await run.drive(SampleFeed(plan, reading, resources, run.outbox))

        return Run(resources, buffers, fetch_loop(dataset, loop), feed)

    def delivered(self, batch: Batch) -> None:
        assert self._latest_epoch is not None
        step = batch.step
        self.cursor.place = Place(
            self._latest_epoch, step.end, step.last, step.checksum, step.segments
        )

    def replan(self, planner: Planner, settings: Settings) -> None:
        self._planner = planner
        self.stop_reading_ahead()

    def stop_reading_ahead(self) -> None:
        self._recent_blocks.clear()

    def _known_size(self) -> int | None:
        """None while the length may still depend on a user's `open`."""
        known = all(source._knows_its_length() for source in self._sources)
        return len(self._dataset) if known else None

    def _plan(
        self, planner: Planner, loaded: State | None, place: Place, steps: int | None, size: int
    ) -> tuple[Plan, Prefetch | None]:
        """On a thread, once the dataset is open and has this `size`."""
        if loaded is not None and place in (loaded.place, next_batch(loaded.place)):
            loaded.check_size(size)
        dataset, self._planned_size = self._dataset, size
        if place.epoch == planner.version_1_epoch:
            for source in dataset._distinct_sources():
                source._check_state_of_version_1()
        blocks, dealer = block_layout(dataset, size, planner.shuffle), planner.dealer
        plan = planner.plan(size, place.epoch, place.position, blocks, place.segments)
        if place.checksum is not None and not place.finished:
            plan.order.reach(place.position, place.position)
            if plan.order.checksum(place.position) != place.checksum:
                raise unrepeatable(
                    planner.sampler, "than it did up to this step, so it can't resume"
                )
        plan = plan._replace(steps=itertools.islice(plan.steps, 0 if place.finished else steps))
        if steps is not None or place.finished:  # a look at a batch reads nothing ahead
            return plan, None
        in_order = None if planner.shuffle or planner.sampler is not None else size
        prefetch = plan_prefetch(dataset, blocks, in_order, dealer.span, dealer.world_size)
        if prefetch is not None and planner.steps_per_epoch is not None:  # it goes on in these
            recent = self._recent_blocks.setdefault(prefetch.lead, prefetch.recent)
            prefetch = prefetch._replace(recent=recent, lasting=True)
        return plan, prefetch
