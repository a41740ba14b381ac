"""A loader's epochs over a stream."""

from collections.abc import Mapping, Sequence
from typing import Any

from aioloader.pipeline.epochs.base import Epochs
from aioloader.pipeline.epochs.stream_states import place_from, weights_of
from aioloader.pipeline.feeds.stream import StreamFeed
from aioloader.pipeline.feeds.stream_assembly import Cutting
from aioloader.pipeline.run import Run
from aioloader.runtime import loops
from aioloader.runtime.buffers import BufferPool
from aioloader.runtime.loops import Loop
from aioloader.sampling.cursor import Cursor, next_batch
from aioloader.sampling.plan import Planner
from aioloader.sampling.stream_state import StreamPlace, StreamState
from aioloader.stages.item import Batch, add_tallies
from aioloader.stages.resources import Resources
from aioloader.stages.settings import Settings
from aioloader.streams.bucketing import Bucketed
from aioloader.streams.node import Node, Pass
from aioloader.streams.ordering import Cycled, one_shot_error
from aioloader.streams.resuming import OpenStream
from aioloader.streams.stream import Stream


class StreamEpochs(Epochs):
    """With `steps_per_epoch`, epochs are cut from one endless run."""

    cursor: Cursor[StreamPlace]

    def __init__(self, stream: Stream, planner: Planner, settings: Settings) -> None:
        _check_options(stream, planner, settings)
        self._stream, steps = stream, planner.steps_per_epoch
        self._node = stream._node if steps is None else _cycled(stream._node)
        self._loaded: list[StreamState] = []
        self._dealer, self._seed, self._steps = planner.dealer, planner.seed, steps
        first = StreamPlace(epoch_samples=steps and steps * planner.dealer.batch_size)
        iterables = [node.users_iterable() for node in self._node.walk()]
        super().__init__(Cursor(first), self._node.datasets(), iterables)
        self._latest: tuple[Run, OpenStream] | None = None
        self._reached = first
        """By the latest run. `set_epoch` may have moved the cursor since."""

    def count_steps(self) -> int:
        if self._steps is None:
            raise TypeError("a loader over a stream has no length, unless given steps_per_epoch")
        return self._steps

    @property
    def step(self) -> int:
        return next_batch(self.cursor.place).step

    def save(self) -> dict[str, Any]:
        self._require_repeatable("save the stream's state")
        dealer, place = self._dealer, self.cursor.place
        weights, old = weights_of(self._node), self._version_1_epoch
        state = StreamState(dealer.rank, dealer.world_size, weights, place, old)
        return state.to_dict(self._identity())

    def load(self, saved: Sequence[Mapping[str, Any]]) -> StreamPlace:
        self._require_repeatable("resume the stream")
        identity, epoch_samples = self._identity(), self.cursor.place.epoch_samples
        states = [StreamState.from_dict(one, identity, epoch_samples) for one in saved]
        place = place_from(states, self._node, self._dealer.rank, self._dealer.world_size)
        self._loaded = states
        if states[0].version_1_epoch != self._version_1_epoch:
            self._version_1_epoch = states[0].version_1_epoch
            self.stop_reading_ahead()
        return place

    def _identity(self) -> dict[str, Any]:
        # Sources that change places in a dict would otherwise pass for new weights.
        names = [
            [str(name) if isinstance(name, str | int) else "" for name in mix.names]
            for mix in self._node.mixes()
        ]
        stream, steps = self._node.describe(), self._steps
        return {"seed": self._seed, "stream": stream, "sources": names, "steps_per_epoch": steps}

    def seek(self, step: int) -> tuple[StreamPlace, int]:
        place = next_batch(self.cursor.place)
        return (
            (place, step - place.step)
            if step >= place.step
            else (place.start_of(place.epoch), step)
        )

    def start(
        self,
        place: StreamPlace,
        steps: int | None,
        settings: Settings,
        buffers: BufferPool,
        loop: Loop,
    ) -> Run:
        dealer, node = self._dealer, self._node
        if steps is not None:
            self._require_repeatable("look at a batch without using it up")
        if steps is None and (carried := self._go_on(place, loop)):
            stream = carried
        else:
            resources = Resources(settings, loop, dealer.batch_size, node.count_buffers())
            epoch, old = place.epoch if self._steps is None else 0, self._begun_in_version_1(place)
            trip = Pass(resources, self.lease, self._seed, epoch, dealer.rank, dealer.world_size)
            whole = not (settings.collate_fn or settings.max_wait)
            whole &= all(one.takes_stretches for one in node.walk())
            trip = trip._replace(announces_epoch=not old, from_version_1=old, stretches=whole)
            stream = OpenStream(node, trip, place.spot)
        left = 0 if place.finished else None if self._steps is None else self._steps - place.step
        is_exact = settings.ordered and settings.max_wait is None and steps is None and left is None

        def looks_ahead() -> bool:
            return is_exact and not any(one.may_be_live for one in node.walk())

        cutting = Cutting(
            dealer.batch_size,
            dealer.drop_last,
            left,
            looks_ahead,
            place.position,
            dealer.world_size,
        )

        async def feed(run: Run) -> None:
            await run.drive(StreamFeed(stream, cutting, place.epoch, run.resources, run.outbox))

        run = Run(stream.trip.resources, buffers, loops.background.loop, feed)
        if steps is None:
            self._latest, self._reached, self._loaded = (run, stream), place, []
        return run

    def _begun_in_version_1(self, place: StreamPlace) -> bool:
        """Sources weren't told their epoch then, and a replay must find the same samples."""
        endless = self._steps is not None
        return (
            self._version_1_epoch is not None if endless else self._version_1_epoch == place.epoch
        )

    def _go_on(self, place: StreamPlace, callers_loop: Loop) -> OpenStream | None:
        """The last epoch's stream, if it stands where this one starts. Opening another would
        replay a source from its beginning, in every epoch."""
        if self._latest is not None:
            run, stream = self._latest
            in_place = run.hands_on_resources and place.spot == stream.spot
            if in_place and run.resources.can_serve(callers_loop):
                run.resources.renew(callers_loop)
                return stream
        self.stop_reading_ahead()
        return None

    def delivered(self, batch: Batch) -> None:
        assert self._latest is not None
        end, last, spot = batch.step.end, batch.step.last, self._latest[1].spot_after(batch)
        step = self._reached.step + 1
        self._reached = self._reached._replace(step=step, position=end, finished=last, spot=spot)
        self.cursor.place = self._reached
        self._latest[0].hands_on_resources = last and self._steps is not None
        add_tallies(batch.tallies)

    def replan(self, planner: Planner, settings: Settings) -> None:
        _check_options(self._stream, planner, settings)
        self._dealer, place = planner.dealer, self.cursor.place
        self.stop_reading_ahead()
        if self._loaded:  # before the ranks were known
            dealer = planner.dealer
            self.cursor.load(place_from(self._loaded, self._node, dealer.rank, dealer.world_size))
        elif place.position:  # its marks are those of another split
            self.cursor.load(StreamPlace(epoch_samples=place.epoch_samples))

    def stop_reading_ahead(self) -> None:
        if self._latest is not None:
            self._latest[0].hands_on_resources = False
            self._latest[0].resources.close()

    def _require_repeatable(self, action: str) -> None:
        if self._node.one_shot:
            raise one_shot_error(action)


def _cycled(node: Node) -> Node:
    """Buckets are made of the endless run, so that their schedule goes on from round to round."""
    if isinstance(node, Bucketed):
        return node.over(_cycled)
    return Cycled(node, "the stream, as steps_per_epoch does")


def _check_options(stream: Stream, planner: Planner, settings: Settings) -> None:
    dealer, steps = planner.dealer, planner.steps_per_epoch
    if planner.sampler is not None:
        raise ValueError("a sampler can't be used with a stream, which has no indices")
    if planner.shuffle:
        raise ValueError("shuffle=True needs indices. For a stream, use stream.shuffle(window)")
    if isinstance(stream._node, Bucketed) and dealer.batch_size != 1:
        raise ValueError("bucket sets the batches' sizes: leave out batch_size")
    if dealer.world_size > 1 and dealer.even and steps is None:
        raise ValueError(
            "a stream has no length, so ranks could run out at different steps and wait for each "
            "other for ever. Pass steps_per_epoch for training, or even=False for evaluation."
        )
    for node in stream._node.walk():
        node.check_ranks(dealer.world_size)
    if dealer.drop_last and settings.max_wait is not None:
        raise ValueError(
            "max_wait hands over short batches and drop_last drops them: pass only one"
        )
