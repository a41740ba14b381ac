"""What a run has done, while it runs and afterwards."""

import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from aioloader.ingestion.rows import OK
from aioloader.ingestion.shard import Outcome

_REASONS_SHOWN = 5


@dataclass
class IngestReport:
    """Of one run. The ledgers have the whole output's."""

    counts: Counter[str] = field(default_factory=Counter)
    """How many URLs were recorded with each status."""
    shards: list[str] = field(default_factory=list)
    """Those that were written."""
    already_done: int = 0
    """How many shards earlier runs had finished."""

    def __str__(self) -> str:
        summary = f"{self.counts.total():,} URLs into {len(self.shards):,} shards"
        summary += f", beside {self.already_done:,} that were done" * bool(self.already_done)
        return summary + f": {by_reason(self.counts)}" * bool(self.counts)

    def _add(self, outcome: Outcome) -> None:
        self.counts.update(outcome.counts)
        self.shards += filter(None, [outcome.shard])


def by_reason(counts: Counter[str], most: int | None = None) -> str:
    failures = [(status, count) for status, count in counts.most_common() if status != OK][:most]
    listed = (f"{status} {count:,}" for status, count in failures)
    return ", ".join([f"ok {counts[OK]:,} ({counts[OK] / max(1, counts.total()):.0%})", *listed])


class Progress:
    """With `shown` None, only on a terminal. The list is streamed, so it has no total."""

    def __init__(self, shown: bool | None) -> None:
        self._counts: Counter[str] = Counter()
        self._bar: Any = None
        if shown or (shown is None and sys.stderr is not None and sys.stderr.isatty()):
            from tqdm.auto import tqdm

            self._bar = tqdm(desc="ingest", unit=" URLs", smoothing=0.05)

    def add(self, statuses: Iterable[str]) -> None:
        if self._bar is not None:
            self._counts.update(statuses)
            self._bar.set_postfix_str(by_reason(self._counts, _REASONS_SHOWN), refresh=False)
            self._bar.update(self._counts.total() - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
