"""A recording as Chrome trace-event JSON, which Perfetto and chrome://tracing open."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from aioloader.runtime.timeline import Recording, Span

_PROCESS = 1
_CONSUMER, _FETCH, _FIRST_WORKER = 1, 2, 3


def trace(recording: Recording, started: float, gathers: bool) -> dict[str, Any]:
    """Unless it `gathers`, fetch reports sums over concurrent fetches, which are no spans."""
    tracks: dict[int, list[Span]] = defaultdict(list)
    workers: dict[int, int] = {}
    arrivals: list[Span] = []
    for span in sorted(recording.spans(), key=lambda span: span.end):
        if span.activity == "waiting":
            tracks[_CONSUMER].append(span)
        elif span.activity in ("fetching", "held back"):
            tracks[_FETCH].append(span)
        elif span.activity == "fetch" and not gathers:
            arrivals.append(span)
        else:
            tracks[workers.setdefault(span.thread, _FIRST_WORKER + len(workers))].append(span)
    deliveries = tracks[_CONSUMER]
    tracks[_CONSUMER] = list(_with_steps(deliveries))

    events = [_metadata("process_name", 0, name="aioloader")]
    for track, spans in sorted(tracks.items()):
        names = {_CONSUMER: "your loop", _FETCH: "fetch"}
        name = names.get(track, f"worker {track - _FIRST_WORKER + 1}")
        events.append(_metadata("thread_name", track, name=name))
        events.append(_metadata("thread_sort_index", track, sort_index=track))
        events += _slices(track, spans, started)
    events += _counter("fetched", arrivals, started)
    events += _counter("delivered", deliveries, started)
    return {
        "traceEvents": events,
        "displayTimeUnit": "ms",
        "otherData": {"dropped_records": recording.dropped},
    }


def _with_steps(waits: list[Span]) -> Iterator[Span]:
    yield from waits[:1]
    for last, wait in itertools.pairwise(waits):
        yield last._replace(activity="step", start=last.end, end=wait.start)
        yield wait


def _microseconds(moment: float, started: float) -> int:
    return max(0, round((moment - started) * 1e6))


def _metadata(kind: str, track: int, **values: Any) -> dict[str, Any]:
    return {"name": kind, "ph": "M", "ts": 0, "pid": _PROCESS, "tid": track, "args": values}


def _slices(track: int, spans: list[Span], started: float) -> Iterator[dict[str, Any]]:
    end = 0
    for span in spans:
        # A span is stamped just after it ends, and viewers drop slices that partly overlap.
        start = max(end, _microseconds(span.start, started))
        end = max(start, _microseconds(span.end, started))
        yield {
            "name": span.activity,
            "cat": "aioloader",
            "ph": "X",
            "ts": start,
            "dur": end - start,
            "pid": _PROCESS,
            "tid": track,
            "args": {"samples": span.samples} if span.samples else {},
        }


def _counter(name: str, spans: list[Span], started: float) -> Iterator[dict[str, Any]]:
    total = 0
    for span in spans:
        if span.samples:
            total += span.samples
            moment, values = _microseconds(span.end, started), {"samples": total}
            yield {"name": name, "ph": "C", "ts": moment, "pid": _PROCESS, "tid": 0, "args": values}
