"""Telling an outage from dead links. No I/O and no loop."""

from collections import Counter, deque
from collections.abc import Iterable

from aioloader.ingestion.rows import is_transient, shows_a_working_network
from aioloader.storage import locations

_WINDOW = 200
_SUCCESSES_THAT_VOUCH = 10
_LAST_FAILURES_DOUBTED, _FEWEST_WITHOUT_PROOF = 5, 20
_WITNESSES = 6


class Health:
    """A failure is believed once enough successes have followed it, or a witness still answers.

    `witnesses` are URLs that have worked.
    """

    def __init__(self, min_success: float, witnesses: Iterable[str] = ()) -> None:
        self._min_success = min_success
        self._by_host: dict[str, str] = {}
        self.add_witnesses(witnesses)
        self._recent: deque[str | None] = deque(maxlen=_WINDOW)
        """Each failure's status, and None for a success."""
        self._good = self._failed_in_a_row = 0
        self._clock = self._believed = 0
        self._successes: deque[int] = deque(maxlen=_SUCCESSES_THAT_VOUCH)

    @property
    def witnesses(self) -> list[str]:
        return list(self._by_host.values())

    def add_witnesses(self, urls: Iterable[str]) -> None:
        """The first hosts stay and the latest take turns, since one that has banned us proves
        nothing about the network."""
        for url in urls:
            self._by_host[locations.split(url).authority] = url
            if len(self._by_host) > _WITNESSES:
                del self._by_host[list(self._by_host)[_WITNESSES // 2]]

    def record(self, url: str, status: str) -> int:
        """Gives what to ask `believes` about."""
        good = shows_a_working_network(status)
        if good is None or not self._min_success:
            return 0
        self._clock += 1
        if len(self._recent) == _WINDOW:
            self._good -= self._recent[0] is None
        self._recent.append(None if good else status)
        self._good += good
        self._failed_in_a_row = 0 if good else self._failed_in_a_row + 1
        if not good:
            return self._clock
        self.add_witnesses([url])
        self._successes.append(self._clock)
        if len(self._successes) == _SUCCESSES_THAT_VOUCH:
            self._believed = max(self._believed, self._successes[0])
        return 0

    def believes(self, moment: int) -> bool:
        return moment <= self._believed

    @property
    def collapsed(self) -> bool:
        return len(self._recent) == _WINDOW and self._good < self._min_success * _WINDOW

    @property
    def ended_in_doubt(self) -> bool:
        """Without a witness, a short list of dead links gets the benefit of the doubt."""
        if self.witnesses:
            return self._failed_in_a_row >= _LAST_FAILURES_DOUBTED
        silent = sum(s in ("unknown_host", "html") or is_transient(s or "") for s in self._recent)
        return silent >= max(_FEWEST_WITHOUT_PROOF, len(self._recent) / 2)

    def believe_all(self) -> None:
        self._believed, self._good, self._failed_in_a_row = self._clock, 0, 0
        self._recent.clear()

    def describe(self) -> str:
        reasons = Counter(filter(None, self._recent)).most_common(3)
        listed = ", ".join(f"{count} {status}" for status, count in reasons)
        count = len(self._recent)
        return f"{count - self._good} of the last {count} URLs failed ({listed})"
