"""A rank's place in a stream, from its own state or from those of all ranks."""

from collections.abc import Callable, Sequence

from aioloader.sampling.stream_state import Bookmark, StreamPlace, StreamState, Weights
from aioloader.streams.node import Node
from aioloader.streams.resuming import dealt_anew, weighed_anew


def weights_of(node: Node) -> Weights:
    return tuple(mix.weights or () for mix in node.mixes())


def place_from(
    states: Sequence[StreamState], node: Node, rank: int, world_size: int
) -> StreamPlace:
    states = sorted(states, key=lambda state: state.rank)
    ranks, saved_size = [state.rank for state in states], states[0].world_size
    if (ranks, saved_size) == ([rank], world_size):
        return _own_place(states[0], node)
    if len(states) == 1 and saved_size > 1:
        name, theirs, ours = (
            ("rank", ranks[0], rank)
            if saved_size == world_size
            else ("world_size", saved_size, world_size)
        )
        raise ValueError(
            f"the state was saved with {name}={theirs}, and this loader has {name}={ours}. A "
            "stream's state is per rank: pass this rank's own, or the list of all ranks' states"
        )
    if ranks != list(range(saved_size)) or any(s.world_size != saved_size for s in states):
        raise ValueError(
            f"a list of states needs one from each of the {saved_size} ranks, and has those of "
            f"ranks {ranks}"
        )
    if saved_size == world_size:
        own = states[rank].place
        others_go_on = any(s.place.epoch == own.epoch and not s.place.finished for s in states)
        own = own._replace(finished=False) if others_go_on and not own.epoch_samples else own
        return _own_place(states[rank]._replace(place=own), node)
    return _dealt_place(states, node, rank, world_size)


def _own_place(state: StreamState, node: Node) -> StreamPlace:
    place = state.place
    if state.weights == weights_of(node):
        return place

    def anew(spot: Bookmark) -> Bookmark:
        return weighed_anew(node, spot, state.weights, state.rank, state.world_size)

    is_over = place.finished and not place.epoch_samples
    spot = _or(place.spot, lambda: anew(place.spot)) if is_over else anew(place.spot)
    return place._replace(spot=spot, epoch_spot=_or(spot, lambda: anew(place.epoch_spot)))


def _dealt_place(states: list[StreamState], node: Node, rank: int, world_size: int) -> StreamPlace:
    places, weights = [state.place for state in states], [state.weights for state in states]
    endless = places[0].epoch_samples is not None
    # Only ranks that cycle are in step. Others may have run out while the rest went on.
    if len({(place.epoch, place.step * endless) for place in places}) > 1:
        steps = ", ".join(f"epoch {place.epoch} step {place.step}" for place in places)
        raise ValueError(f"the ranks' states must be from one step, and are from {steps}")
    finished = all(place.finished for place in places)
    joint = max(places, key=lambda place: place.step)._replace(finished=finished)
    # Positions seed draws, so the new ranks begin beyond any that an old one had.
    position = -(-max(place.position for place in places) * len(places) // world_size)
    if finished and not endless:
        return joint._replace(position=position, spot=Bookmark())

    def anew(spots: list[Bookmark]) -> Bookmark:
        return dealt_anew(node, spots, weights, rank, world_size)

    spot = anew([place.spot for place in places])
    epoch_spot = _or(spot, lambda: anew([place.epoch_spot for place in places]))
    return joint._replace(position=position, spot=spot, epoch_spot=epoch_spot)


def _or(otherwise: Bookmark, anew: Callable[[], Bookmark]) -> Bookmark:
    """For a spot from which the next batch doesn't come, and which so is no reason to refuse."""
    try:
        return anew()
    except ValueError:
        return otherwise
