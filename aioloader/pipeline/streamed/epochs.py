"""A loader's epochs over a stream."""

from collections.abc import Mapping
from typing import Any

from aioloader.datasets.streams.flow import settle_credits
from aioloader.datasets.streams.node import Node, Pass
from aioloader.datasets.streams.ordering import Cycled, one_shot_error
from aioloader.datasets.streams.scope import Limits, Scope
from aioloader.datasets.streams.stream import Stream
from aioloader.pipeline.engine import Shared
from aioloader.pipeline.epochs import Epochs
from aioloader.pipeline.streamed.assembly import Cutting, StreamBatch
from aioloader.pipeline.streamed.run import Reading, StreamRun
from aioloader.pipeline.work import Batch, Settings
from aioloader.runtime.loops import Loop
from aioloader.sampling import stream_state
from aioloader.sampling.cursor import Cursor, next_batch
from aioloader.sampling.plan import Planner
from aioloader.sampling.stream_state import Spot, StreamPlace


class StreamEpochs(Epochs):
    """With `steps_per_epoch`, epochs are cut from one endless run."""

    cursor: Cursor[StreamPlace]

    def __init__(self, stream: Stream, planner: Planner, settings: Settings) -> None:
        _check_options(stream, planner, settings)
        self._stream, steps = stream, planner.steps_per_epoch
        self._node: Node = self._stream._node
        if steps is not None:
            self._node = Cycled(self._node, "the stream, as steps_per_epoch does")
        self._dealer, self._seed, self._steps = planner.dealer, planner.seed, steps
        first = StreamPlace(epoch_samples=steps and steps * planner.dealer.batch_size)
        iterables = [node.users_iterable() for node in self._node.walk()]
        super().__init__(Cursor(first), self._node.datasets(), iterables)
        self._reading: Reading | None = None

    def size(self) -> int:
        raise TypeError("a stream has no length")

    def count_steps(self) -> int:
        if self._steps is None:
            raise TypeError("a loader over a stream has no length, unless given steps_per_epoch")
        return self._steps

    @property
    def step(self) -> int:
        return next_batch(self.cursor.place).step

    def save(self) -> dict[str, Any]:
        self._require_repeatable("save the stream's state")
        return stream_state.save(self._identity(), self.cursor.place, self._version_1_epoch)

    def load(self, saved: Mapping[str, Any]) -> StreamPlace:
        self._require_repeatable("resume the stream")
        epoch_samples = self.cursor.place.epoch_samples
        place, version_1_epoch = stream_state.load(saved, self._identity(), epoch_samples)
        if version_1_epoch != self._version_1_epoch:
            self._version_1_epoch = version_1_epoch
            self.stop_reading_ahead()
        return place

    def _identity(self) -> dict[str, Any]:
        return {
            "seed": self._seed,
            "stream": self._node.describe(),
            "rank": self._dealer.rank,
            "world_size": self._dealer.world_size,
            "steps_per_epoch": self._steps,
        }

    def seek(self, step: int) -> tuple[StreamPlace, int]:
        place = next_batch(self.cursor.place)
        return (
            (place, step - place.step)
            if step >= place.step
            else (place.start_of(place.epoch), step)
        )

    def loop_for_blocking_call(self, call: str, instead: str) -> Loop:
        return self._stream._loop_for_blocking_call(call, instead)

    def start(
        self, place: StreamPlace, steps: int | None, shared: Shared, callers_loop: Loop
    ) -> StreamRun:
        settings, dealer = shared.settings, self._dealer
        if steps is not None:
            self._require_repeatable("look at a batch without using it up")
        reading = self._go_on(place, callers_loop) if steps is None else None
        if reading is None:
            limits = Limits(
                dealer.batch_size,
                settings.workers,
                settings.memory_limit,
                self._node.count_buffers(),
                settings.concurrency,
                settings.timeout,
                settings.ordered,
                settings.node,
                settings.process_session(),
            )
            epoch = place.epoch if self._steps is None else 0
            scope = Scope(limits, callers_loop, self._holder)
            trip = Pass(scope, self._seed, epoch, dealer.rank, dealer.world_size)
            inherited = self._begun_in_version_1(place)
            trip = trip._replace(announces_epoch=not inherited, from_version_1=inherited)
            reading = Reading(self._node, trip, place.spot)
        if steps is None:
            self._reading = reading
        limits = reading.scope.limits
        shared.read_ahead.set_aside(limits.buffers * limits.buffer_bytes)
        steps_left = None if self._steps is None else self._steps - place.step
        can_be_saved = settings.ordered and not self._node.one_shot and steps is None
        looks_ahead = can_be_saved and self._steps is None and settings.max_wait is None
        steps_left = 0 if place.finished else steps_left
        cutting = Cutting(
            dealer.batch_size, dealer.drop_last, steps_left, looks_ahead, place.position
        )
        return StreamRun(reading, cutting, place.epoch, shared)

    def _begun_in_version_1(self, place: StreamPlace) -> bool:
        """Sources weren't told their epoch then, and a replay must find the same samples."""
        endless = self._steps is not None
        return (
            self._version_1_epoch is not None if endless else self._version_1_epoch == place.epoch
        )

    def _go_on(self, place: StreamPlace, callers_loop: Loop) -> Reading | None:
        """The last epoch's reading, if it stands where this one starts. Opening another would
        replay a source from its beginning, in every epoch."""
        reading = self._reading
        if (
            reading is not None
            and reading.outlives_run
            and place.spot == Spot(reading.mark)
            and reading.scope.carry_over(callers_loop)
        ):
            reading.outlives_run = False
            return reading
        self.stop_reading_ahead()
        return None

    def note_delivery(self, start: StreamPlace, batch: Batch) -> None:
        assert isinstance(batch, StreamBatch)
        assert self._reading is not None
        self.cursor.place = start._replace(
            step=start.step + batch.steps_so_far,
            position=batch.step.end,
            finished=batch.step.last,
            spot=Spot(batch.mark),
        )
        self._reading.outlives_run = batch.step.last and self._steps is not None
        settle_credits(batch.credits)

    def replan(self, planner: Planner, settings: Settings) -> None:
        _check_options(self._stream, planner, settings)
        self._dealer, place = planner.dealer, self.cursor.place
        self.stop_reading_ahead()
        if place.position:  # its marks are those of another split
            self.cursor.load(StreamPlace(epoch_samples=place.epoch_samples))

    def stop_reading_ahead(self) -> None:
        if self._reading is not None:
            self._reading.close()

    def _require_repeatable(self, action: str) -> None:
        if self._node.one_shot:
            raise one_shot_error(action)


def _check_options(stream: Stream, planner: Planner, settings: Settings) -> None:
    dealer, steps = planner.dealer, planner.steps_per_epoch
    if planner.sampler is not None:
        raise ValueError("a sampler can't be used with a stream, which has no indices")
    if planner.shuffle:
        raise ValueError("shuffle=True needs indices. For a stream, use stream.shuffle(window)")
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
