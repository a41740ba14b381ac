"""Which world size dealt each part of an order that depends on it."""

from typing import NamedTuple, TypeAlias


class Segment(NamedTuple):
    """It lasts until the next one starts. The first stands for all that came before it too."""

    epoch: int
    position: int
    world_size: int


Segments: TypeAlias = tuple[Segment, ...]


def continued(segments: Segments, here: Segment) -> Segments:
    """For ranks that go on from `here`. After a step back, what lay ahead is forgotten."""
    before = tuple(segment for segment in segments if segment[:2] < here[:2])
    if not before and segments and segments[0][:2] == here[:2]:
        before = segments[:1]
    return before if before and before[-1].world_size == here.world_size else (*before, here)


class Timeline(NamedTuple):
    """Segments over the rounds of an order. Without `steps_per_epoch`, a round is an epoch."""

    segments: Segments
    round_length: int
    epoch_length: int

    def _start(self, segment: Segment) -> int:
        return segment.epoch * self.epoch_length + min(segment.position, self.epoch_length)

    def rounds_of(self, epoch: int) -> range:
        if not self.round_length:
            return range(epoch, epoch + 1)
        start = epoch * self.epoch_length
        return range(
            start // self.round_length, -(-(start + self.epoch_length) // self.round_length)
        )

    def since(self, number: int) -> Segments:
        """Without the segments that have no bearing on this round or a later one."""
        begun = sum(self._start(later) <= number * self.round_length for later in self.segments[1:])
        return self.segments[begun:]

    def within(self, number: int) -> list[tuple[int, int]]:
        """The segments of a round: the position in it at which each starts, and its world size."""
        first, *later = self.since(number)
        starts = [(self._start(one) - number * self.round_length, one.world_size) for one in later]
        return [(0, first.world_size), *(pair for pair in starts if pair[0] < self.round_length)]
