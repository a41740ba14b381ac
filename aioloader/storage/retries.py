"""Whether and when a transfer tries again. No I/O and no loop.

One broken file should fail soon, and an outage should be waited out. They look alike, so once
its retries are spent a transfer asks for a witness: a file that the host has served before.
"""

from aioloader.runtime import backoff
from aioloader.storage import locations, pacing
from aioloader.storage.hosts import Host
from aioloader.storage.options import DEFAULT_RETRIES, Options
from aioloader.storage.transport import Failure

_MOST_WITNESSES = 4096


def note_answer(host: Host, options: Options, location: str) -> None:
    """Remember that the host has served this."""
    if host.has_answered or options.retries is not None:
        return
    host.has_answered, witnesses = True, options.learnt.witnesses
    if len(witnesses) >= _MOST_WITNESSES:
        witnesses.pop(next(iter(witnesses), ""), None)
    witnesses[locations.split(location).origin] = location


class Retries:
    """The failures of one transfer."""

    def __init__(self, host: Host, options: Options, location: str) -> None:
        self._host, self._origin = host, locations.split(location).origin
        self._most = DEFAULT_RETRIES if options.retries is None else options.retries
        self._witnesses = options.learnt.witnesses if options.retries is None else {}
        self._failures = 0
        self.witness: str | None = None
        """What to ask for before the next try. While that fails too, the host is down."""

    def host_is_up(self) -> None:
        """After an outage the count restarts. Without one, the next try is the last."""
        if self._failures > self._most + 1:
            self._failures = 0
        self.witness = None

    def delay_after(
        self, failure: Failure, progressed: bool, now: float, seconds_left: float
    ) -> float | None:
        """Seconds to wait, or None to give up. The count of failures restarts on progress."""
        known = self._witnesses.get(self._origin)
        if failure.code == "unknown_host" and known:  # as a resolver says when it is offline
            failure.transient = True
        wish = failure.retry_after or 0.0
        too_long = wish > pacing.LONGEST_RETRY_AFTER_SECONDS and not failure.over_quota
        if too_long or not failure.transient:
            return None
        self._slow_the_host(failure, now)
        self._failures = 1 if progressed else self._failures + 1
        if failure.over_quota:  # it waits in the host's queue
            return 0.0 if self._failures <= self._most else None
        delay = max(wish, backoff.seconds_after(self._failures))
        if self._failures <= self._most:
            return None if wish > seconds_left else delay
        host_is_down = self.witness is not None
        if known is None or not (host_is_down or self._failures == self._most + 1):
            return None
        if delay > seconds_left:
            if host_is_down:  # for so long that later transfers needn't wait again
                self._witnesses.pop(self._origin, None)
                self._host.has_answered = False
            return None
        self.witness = known
        return delay

    def _slow_the_host(self, failure: Failure, now: float) -> None:
        throttle = self._host.throttle
        if failure.throttled:
            throttle.refused(now, failure.retry_after, self._host.active)
        elif failure.retry_after:
            throttle.pause(now, failure.retry_after)
        if failure.retry_after:
            throttle.awaits_quota = failure.over_quota
