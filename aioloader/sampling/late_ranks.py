"""Ranks that start after the loader was made, as under Lightning and in many scripts."""

from aioloader.sampling import ranks


class LateRanks:
    """Watches the job's ranks until it has a process group, unless the user gave a world size."""

    def __init__(self, world_size: int | None) -> None:
        self._watching = world_size is None and ranks.process_group_ranks() is None
        self._seen = ranks.detect_ranks() if self._watching else None

    def changed(self) -> bool:
        return self._watching and ranks.detect_ranks() != self._seen

    def accept(self) -> None:
        """Call this once the loader fits the ranks, so that a refusal is repeated until then."""
        if self._watching:
            self._seen, self._watching = ranks.detect_ranks(), ranks.process_group_ranks() is None
