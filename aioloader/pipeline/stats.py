"""Where an iteration's time went, and what to change."""

import dataclasses
import functools
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

from aioloader.display import markup, plot
from aioloader.display.figure import Figure
from aioloader.display.trace import trace
from aioloader.runtime.meters import Meters
from aioloader.stages.settings import Settings

_CONSUMER_WAITS_LITTLE = 0.15
_WORKERS_SATURATED = 0.75
_LOOP_BLOCKED_OFTEN = 0.2
_GIL_HELD_OFTEN = 0.3
_GIL_JUDGED_FROM_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class StageStats:
    items: int
    """Samples that went through. A stage with nothing to do sees none."""
    busy_seconds: float
    """Summed over the workers, or over the fetches in flight."""
    input_wait_seconds: float
    """Time with nothing to work on."""
    output_wait_seconds: float
    """Time held back because what follows was full."""


class _Detailed:
    """Slots that are no dataclass fields, so that `asdict`, equality and pickles leave them out."""

    __slots__ = ("_fetching_seconds", "_trace")


@dataclass(frozen=True, slots=True, repr=False)
class Stats(_Detailed):
    """A snapshot of the current or latest iteration. Printing it gives a table and advice."""

    stages: dict[str, StageStats]
    bottleneck: str
    """One of "fetch", "decode", "transform", "collate" and "consumer"."""
    advice: str
    samples: int
    batches: int
    failures: int
    elapsed_seconds: float
    first_batch_seconds: float
    consumer_wait_seconds: float
    """Time spent waiting for batches, after the first."""
    workers: int
    concurrency: int
    """The limit on fetches in flight, as tuned or as given."""
    fallbacks: dict[str, int] = field(default_factory=dict)
    """For each fast path, how many samples it had to leave to a slower one."""
    gil_seconds: float = 0.0
    """About how long the loader's threads held the GIL during your steps."""
    translated: bool = False
    """Whether `aioloader.torch.DataLoader` ran torchvision's dataset on the fused path."""
    translation: str = ""
    """The same as a sentence, with the reason."""

    @property
    def samples_per_second(self) -> float:
        return self.samples / self.elapsed_seconds if self.elapsed_seconds else 0.0

    def plot(self) -> Figure:
        """A bar for each stage and for your loop: working, waiting for input, and held back.

        A notebook shows it at once. Elsewhere, `save` the result as .svg or .html.
        """
        drawing = self._drawing()
        html = markup.block(drawing + markup.note(self.advice))
        return Figure("the time in each stage", html, {".svg": drawing.encode})._drawn()

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write what each thread did, as JSON for Perfetto. It has the latest 50,000 records."""
        if (events := getattr(self, "_trace", None)) is None:
            raise ValueError(
                "a copy of stats has no trace: call save_trace on what loader.stats() returns"
            )
        Path(path).expanduser().write_text(json.dumps(events(), separators=(",", ":")), "utf-8")

    def _with(self, **changes: Any) -> "Stats":
        changed = dataclasses.replace(self, **changes)
        for name in _Detailed.__slots__:
            object.__setattr__(changed, name, getattr(self, name))
        return changed

    def _drawing(self) -> str:
        elapsed, bars = self.elapsed_seconds, []
        for name, stage in self.stages.items():
            waits = stage.input_wait_seconds, stage.output_wait_seconds
            working = max(0.0, elapsed - sum(waits))
            if name == "fetch":  # it may have finished early, which neither wait counts
                working = min(working, getattr(self, "_fetching_seconds", stage.busy_seconds))
            seconds = (working, *waits) if stage.items or name == "fetch" else None
            bars.append(plot.Bar(name, seconds, name == self.bottleneck))
        waited = self.first_batch_seconds + self.consumer_wait_seconds if self.batches else elapsed
        yours = max(0.0, elapsed - waited), waited, 0.0
        bars.append(plot.Bar("your loop", yours, self.bottleneck == "consumer" and elapsed > 0))
        return plot.svg(bars, elapsed)

    def _headline(self) -> str:
        failed = f", {self.failures:,} failed" if self.failures else ""
        return (
            f"{self.samples:,} samples in {self.batches:,} batches{failed}, "
            f"{self.elapsed_seconds:.2f} s, {self.samples_per_second:,.0f} samples/s "
            f"({self.workers} workers, concurrency {self.concurrency})"
        )

    def _repr_html_(self) -> str:
        rows = [["stage", "items", "busy s", "input wait s", "output wait s"]]
        for name, stage in self.stages.items():
            seconds = stage.busy_seconds, stage.input_wait_seconds, stage.output_wait_seconds
            rows.append([markup.escaped(name), f"{stage.items:,}", *(f"{s:.2f}" for s in seconds)])
        verdict = f"<b>bottleneck: {markup.escaped(self.bottleneck)}.</b>"
        translation = self.translation and f"<div>{markup.escaped(self.translation)}</div>"
        return markup.block(
            f"<div>{self._headline()}</div>{markup.table(rows, numeric=True)}{translation}"
            f"<div>{verdict} {markup.escaped(self.advice)}</div>"
        )

    def __repr__(self) -> str:
        lines = [
            self._headline(),
            f"{'stage':<10}{'items':>11}{'busy s':>10}{'input wait s':>15}{'output wait s':>15}",
        ]
        lines += (
            f"{name:<10}{stage.items:>11,}{stage.busy_seconds:>10.2f}"
            f"{stage.input_wait_seconds:>15.2f}{stage.output_wait_seconds:>15.2f}"
            for name, stage in self.stages.items()
        )
        lines += (f"fell back from {path}: {n:,} samples" for path, n in self.fallbacks.items())
        lines += [self.translation] if self.translation else []
        return "\n".join([*lines, f"bottleneck: {self.bottleneck}. {self.advice}"])


def summarise(meters: Meters | None, settings: Settings) -> Stats:
    meters = meters or Meters(started=0.0, ended=0.0)
    now = perf_counter() if meters.ended is None else meters.ended
    elapsed = now - meters.started
    stages = {}
    for name, meter in meters.stages.items():
        held_back = meter.held_back.seconds(now)
        idle = max(0.0, elapsed - meter.working.seconds(now) - held_back)
        has_input = name != "fetch" and meter.items  # the plan never keeps fetch waiting
        stages[name] = StageStats(
            meter.items, meter.busy_seconds, idle if has_input else 0.0, held_back
        )

    on_workers = {
        name: stage.busy_seconds
        for name, stage in stages.items()
        if name != "fetch" or meters.gathers
    }
    load = sum(on_workers.values()) / (settings.workers * elapsed) if elapsed else 0.0
    watches = meters.stages["fetch"].working, meters.fetching_links
    fetching = max(watch.seconds(now) for watch in watches) / elapsed if elapsed else 0.0
    busy = meters.consumer_busy_seconds
    gil = min(meters.gil.seconds, busy)
    holds_gil = gil > max(_GIL_HELD_OFTEN * busy, _GIL_JUDGED_FROM_SECONDS)
    if holds_gil:  # which makes the step look slow, and the loader quick enough
        bottleneck = "fetch" if fetching >= load else max(on_workers, key=on_workers.__getitem__)
    elif not elapsed or (
        meters.consumer_wait_seconds < _CONSUMER_WAITS_LITTLE * busy and (meters.batches > 1)
    ):
        bottleneck = "consumer"
    elif meters.awaiting_batches.seconds(now) > max(fetching, load) * elapsed:
        bottleneck = "collate"
    elif fetching >= load and load < _WORKERS_SATURATED:
        bottleneck = "fetch"
    else:
        bottleneck = max(on_workers, key=on_workers.__getitem__)

    advice = _advise(bottleneck, meters, settings, elapsed, load)
    stats = Stats(
        stages=stages,
        bottleneck=bottleneck,
        advice=_advise_on_gil(gil / busy, bottleneck, meters, settings) if holds_gil else advice,
        samples=meters.samples,
        batches=meters.batches,
        failures=meters.failures,
        elapsed_seconds=elapsed,
        first_batch_seconds=meters.first_batch_seconds,
        consumer_wait_seconds=meters.consumer_wait_seconds,
        workers=settings.workers,
        concurrency=settings.workers if meters.gathers else meters.concurrency,
        fallbacks=dict(meters.fallbacks),
        gil_seconds=gil,
    )
    gathering = on_workers.get("fetch", 0.0) / settings.workers
    events = functools.partial(trace, meters.recording(now), meters.started, meters.gathers)
    object.__setattr__(stats, "_trace", events)
    object.__setattr__(stats, "_fetching_seconds", fetching * elapsed + gathering)
    return stats


def _advise(
    bottleneck: str, meters: Meters, settings: Settings, elapsed: float, load: float
) -> str:
    if not elapsed:
        return "Nothing has run yet."
    if bottleneck == "consumer":
        return "The loader keeps up, so tuning it won't speed up your loop."
    if bottleneck == "fetch":
        return _advise_on_fetch(meters, settings, elapsed)
    if meters.awaiting_batches.seconds(meters.started + elapsed) > load * elapsed:
        return (
            "Batches wait for batch_transform. As far as its server, concurrency and rate_limit "
            "allow, raise prefetch to keep more of its calls in flight."
        )
    if load < _WORKERS_SATURATED:
        limit = "memory_limit" if meters.memory_was_full else "prefetch"
        return f"The workers were only {load:.0%} busy: raise {limit} to give them more at once."
    remedy = {
        "decode": "store smaller files, or put crops and resizes first so that they fuse into it",
        "transform": 'prefer built-in steps to Python loops, which need executor="process"',
        "collate": "use larger batches, or do less in collate_fn and batch_transform",
    }[bottleneck]
    return f"The workers were {load:.0%} busy: raise num_workers if cores are free, or {remedy}."


def _advise_on_gil(share: float, stage: str, meters: Meters, settings: Settings) -> str:
    if stage == "collate":
        remedy = "move the Python in collate_fn or batch_transform to .transform(), in processes"
    elif settings.processes is None:
        remedy = 'pass executor="process", which runs __getitem__ and transforms in other processes'
    elif meters.fallbacks["worker processes"]:
        remedy = "let the dataset be pickled, by opening its files on first use"
    else:
        remedy = "move the Python in get, read or decode to .transform()"
    return (
        f"The loader's threads held the GIL for {share:.0%} of your steps' time, and a step waits "
        f"for it after each call into torch: {remedy}."
    )


def _advise_on_fetch(meters: Meters, settings: Settings, elapsed: float) -> str:
    blocked = meters.callers_loop_blocked_seconds / elapsed
    if meters.gathers:
        return (
            "Reading and copying rows takes the time: choose fewer columns or a smaller dtype, "
            "or keep the files on a fast disk."
        )
    if blocked > _LOOP_BLOCKED_OFTEN:
        return (
            f"The data is read on your event loop, which was blocked {blocked:.0%} of the time: "
            "set `background = True` on the dataset or stream, which then makes its own clients."
        )
    if meters.memory_was_full:
        return "memory_limit held fetches back: raise it."
    if meters.most_concurrency == 1 and settings.concurrency != 1:
        return (
            "The dataset is read one call at a time. If it is thread-safe, set max_concurrency "
            "above 1 on it or pass concurrency=. Or move its work to .transform()."
        )
    if settings.concurrency == meters.concurrency:
        return f"concurrency={settings.concurrency} limits it: raise that, or leave it to be tuned."
    if meters.concurrency == meters.most_concurrency:
        return (
            f"It reached its cap of {meters.concurrency} fetches in flight: raise concurrency or "
            "the dataset's max_concurrency, or fetch many samples a call with read()."
        )
    return (
        "The source sets the pace: move the data closer, or fetch many samples a call with read()."
    )
