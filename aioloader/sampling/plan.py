"""Dealing an epoch's global order to ranks, step by step."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeGuard

import numpy as np

from aioloader import arguments
from aioloader.sample import Indices
from aioloader.sampling.blocks import Layout
from aioloader.sampling.buckets import BucketSampler
from aioloader.sampling.descriptions import describe, unrepeatable
from aioloader.sampling.elastic import by_ranks
from aioloader.sampling.orders import BatchOrder, ComputedOrder, Order, SamplerOrder
from aioloader.sampling.samplers import (
    ComputedSampler,
    CycledSampler,
    RandomSampler,
    SequentialSampler,
    repeatable,
)
from aioloader.sampling.seeding import with_default_seed, with_torch_generator
from aioloader.sampling.seeds import hashed
from aioloader.sampling.segments import Segment, Segments, continued
from aioloader.sampling.set_epoch import announce_epoch

_NEARBY_ATTEMPTS = 8


class Step(NamedTuple):
    """One rank's batch."""

    indices: Indices
    positions: range
    """Each sample's place in the global order, which seeds its random draws."""
    end: int
    """How much of the global order is used up once every rank has taken this step."""
    last: bool
    checksum: int | None = None
    """Of the order up to `end`."""
    segments: Segments = ()


@dataclass(frozen=True, slots=True)
class Dealer:
    """Each step deals the next `batch_size * world_size` entries, one to each rank in turn."""

    batch_size: int
    rank: int = 0
    world_size: int = 1
    even: bool = True
    drop_last: bool = False

    @property
    def span(self) -> int:
        return self.batch_size * self.world_size

    def _dealt(self, entries: int) -> int:
        """How many positions are dealt when this many entries remain."""
        if self.drop_last:
            return entries - entries % self.span
        return entries + (-entries % self.world_size if self.even else 0)

    def count_steps(self, entries: int) -> int:
        return -(-len(range(self.rank, self._dealt(entries), self.world_size)) // self.batch_size)

    def deal(self, order: Order, start: int, segments: Segments = ()) -> Iterator[Step]:
        stretch = self.span * max(1, order.lookahead // self.batch_size)
        while True:
            # Looking one step further tells whether this stretch holds the last one.
            known = order.reach(start, start + stretch + self.span)
            end = start + self._dealt(max(0, known - start))
            if start >= end:
                return
            mine = range(start + self.rank, min(start + stretch, end), self.world_size)
            for step, (indices, positions) in enumerate(order.take(mine, self.batch_size), 1):
                used = start + step * self.span
                reached = min(used, known)
                checksum = order.checksum(reached)
                yield Step(indices, positions, reached, used >= end, checksum, segments)
            start += stretch


class Plan(NamedTuple):
    """What one iteration delivers to one rank."""

    steps: Iterator[Step]
    seed: int
    epoch: int
    order: Order
    dataset_length: int
    dealer: Dealer
    start: int
    nearby: int
    """Under a shuffle by blocks, a stretch of a rank's samples whose blocks are all in memory."""
    announces_epoch: bool = True
    """False where datasets must be left at the epoch that they have."""

    def probe(self, position: int, distance: int, most: int) -> Indices:
        """Some of this rank's samples in a stretch of a computed order, evenly spread."""
        ranks = self.dealer.world_size
        stop = self.order.reach(position, position + distance)
        places = range(position + self.dealer.rank, stop, ranks * max(1, distance // ranks // most))
        taken = self.order.take(places, len(places)) if places else ()
        return next((indices for indices, _ in taken), np.empty(0, np.int64))

    def substitute(self, position: int, attempt: int) -> int | None:
        """The sample to try in place of a failed one, or None when all have been tried.

        It comes from the epoch's own order, so a sampler's held-out samples stay out.
        """
        count, sample_at = self.order.substitutes()
        first, stride = map(int, hashed(2, "substitute", self.seed, self.epoch, position))
        if self.nearby and attempt < _NEARBY_ATTEMPTS:  # from a block that costs no further read
            away = (first + attempt * stride) % self.nearby - self.nearby // 2
            return sample_at((position + away * self.dealer.world_size) % count)
        attempt -= _NEARBY_ATTEMPTS * bool(self.nearby)
        if attempt >= count:
            return None
        while math.gcd(stride, count) != 1:  # then no sample comes up twice
            stride += 1
        index = sample_at((first + attempt * stride) % count)
        return arguments.position(index, self.dataset_length)


@dataclass(frozen=True, slots=True)
class Planner:
    """Everything that decides order. With `batched`, the sampler gives whole batches."""

    dealer: Dealer
    seed: int
    shuffle: bool | Literal["full", "blocks"]
    sampler: Iterable[Any] | None
    batched: bool
    steps_per_epoch: int | None = None
    version_1_epoch: int | None = None
    """As in `State`."""

    @classmethod
    def from_options(
        cls, dealer: Dealer, seed: Any, shuffle: Any, sampler: Any, batch_sampler: Any, steps: Any
    ) -> "Planner":
        arguments.choice("shuffle", shuffle, (False, True, "full", "blocks"))
        shuffle = shuffle if isinstance(shuffle, str) else bool(shuffle)
        if bool(shuffle) + (sampler is not None) + (batch_sampler is not None) > 1:
            raise ValueError("shuffle, sampler and batch_sampler each set the order: pass only one")
        if batch_sampler is not None:
            if dealer.batch_size != 1:
                raise ValueError("batch_sampler sets the batches' sizes: leave out batch_size")
            sampler = repeatable("batch_sampler", batch_sampler)
        elif isinstance(sampler, BucketSampler):
            raise TypeError("a BucketSampler gives whole batches: pass it as batch_sampler")
        elif sampler is not None:
            sampler = repeatable("sampler", sampler)
        seed = arguments.integer("seed", seed)
        if steps is not None:
            steps = arguments.integer("steps_per_epoch", steps, minimum=1)
            if batch_sampler is not None or not (sampler is None or _is_computed(sampler)):
                raise ValueError(
                    "steps_per_epoch can't cycle a batch_sampler, or a sampler of your own: give "
                    "the sampler the length that you want"
                )
        return cls(dealer, seed, shuffle, sampler, batch_sampler is not None, steps)

    def _seeded_sampler(self) -> Iterable[Any] | None:
        seed = self.seed if self.version_1_epoch is None else 0
        seeded: Iterable[Any] | None = with_default_seed(self.sampler, seed)
        return seeded

    def _sampler(self, dataset_length: int, sampler: Iterable[Any] | None) -> Iterable[Any]:
        if isinstance(sampler, BucketSampler):
            sampler._check_size(dataset_length)
        if sampler is None and self.shuffle:
            sampler = RandomSampler(dataset_length, self.seed)
        elif sampler is None:
            sampler = SequentialSampler(dataset_length)
        if self.steps_per_epoch is not None and isinstance(sampler, ComputedSampler):
            return CycledSampler(sampler, self.steps_per_epoch * self.dealer.span)
        return sampler

    def count_steps(self, dataset_length: int) -> int:
        sampler = self._sampler(dataset_length, self._seeded_sampler())
        if not isinstance(sampler, Sized):
            raise TypeError(f"the loader has no length, because {type(sampler).__name__} has none")
        return self.dealer.count_steps(len(sampler))

    def plan(
        self,
        dataset_length: int,
        epoch: int,
        start: int,
        blocks: Layout | None = None,
        segments: Segments = (),
    ) -> Plan:
        """With `blocks`, the shuffle is by blocks."""
        dealer, nearby, old = self.dealer, 0, epoch == self.version_1_epoch
        announce_epoch(self.sampler, epoch)
        segments = continued(segments, Segment(epoch, start, dealer.world_size))
        source = blocks or self._seeded_sampler()
        cycle = self.steps_per_epoch and self.steps_per_epoch * dealer.span
        given, segments = by_ranks(source, segments, self.seed, epoch, cycle, self.version_1_epoch)
        if blocks is not None:
            # A rank keeps its run into the next epoch, though this one resumed out of step.
            dealer = replace(dealer, rank=(dealer.rank - start) % dealer.world_size)
            nearby = (blocks.in_version_1() if old else blocks).window_length // 2
        order = self._order(dataset_length, epoch, given)
        if self.dealer.drop_last and not start:
            self._warn_if_no_step(order.reach(0, self.dealer.span))
        steps = dealer.deal(order, start, segments)
        return Plan(steps, self.seed, epoch, order, dataset_length, dealer, start, nearby, not old)

    def _order(self, length: int, epoch: int, given: Iterable[Any] | None) -> Order:
        sampler, ranks = self._sampler(length, given), self.dealer.world_size
        if _is_computed(sampler) and not self.batched:
            return ComputedOrder(sampler, epoch, length)
        kind = BatchOrder if self.batched else SamplerOrder
        if epoch == self.version_1_epoch:
            return kind(sampler, ranks, length)
        seeded: Any = with_torch_generator(sampler, self.seed, epoch)
        order = kind(seeded, ranks, length)
        known_to_repeat = seeded is not self.sampler or isinstance(seeded, BucketSampler)
        if ranks > 1 and not known_to_repeat:
            # Both readings may share the sampler's state, so the one that is used comes last.
            announce_epoch(seeded, epoch)
            first, order = order, kind(seeded, ranks, length)
            if not order.begins_like(first):
                raise unrepeatable(seeded, "each time it is read, so ranks would overlap")
        return order

    def _warn_if_no_step(self, entries: int) -> None:
        dealer = self.dealer
        if 0 < entries < dealer.span:
            warnings.warn(
                f"drop_last=True leaves no step: the epoch has {entries} "
                f"{'batches' if self.batched else 'samples'}, and a step takes {dealer.span} "
                f"(batch_size {dealer.batch_size} x world_size {dealer.world_size}).",
                stacklevel=1,
            )

    def describe_order(self, blocks: str | None) -> str:
        """Names the order in a saved state, so that another one is refused."""
        order = "shuffle=full" if self.shuffle else "shuffle=False"
        if blocks is not None:
            order = f"shuffle=blocks ({blocks})"
        if (sampler := self._seeded_sampler()) is not None:
            order = f"{'batch_sampler' if self.batched else 'sampler'}={describe(sampler)}"
        if self.steps_per_epoch is not None:
            order += f" in epochs of {self.steps_per_epoch * self.dealer.span} samples"
        return order


def _is_computed(sampler: object) -> TypeGuard[ComputedSampler]:
    return (
        isinstance(sampler, ComputedSampler) and type(sampler).__iter__ is ComputedSampler.__iter__
    )
