"""One shard, from its first result to its files.

Results come in any order, since one slow server must not hold up the rest. They wait in a
temporary file, and are written in the list's order.
"""

import contextlib
import os
import pickle
import tempfile
import threading
from collections import Counter, deque
from typing import Any, NamedTuple

from aioloader.codecs.image import EncodedImage
from aioloader.errors import FormatError
from aioloader.formats.load import load
from aioloader.ingestion.output import Entry, Output, entry_for, scrubbed
from aioloader.ingestion.rows import OK, Attempt, Row
from aioloader.ingestion.settings import Settings
from aioloader.runtime.threads import shared_pool
from aioloader.sample import Encoded, Stored
from aioloader.saving.writers import ParquetWriter, WebDatasetWriter, Writer
from aioloader.storage import locations, staging
from aioloader.storage.local import translated
from aioloader.storage.staging import StagedFile

_BYTES_IN_MEMORY = 256 * 1024  # so that many tiny shards need no descriptors
_WORTH_AN_OPEN_FILE = 1000
_READ_AT_ONCE = 64
_OUR_FIELDS = ("__key__", "jpg", "txt")


class Job(NamedTuple):
    """A shard's rows that are to be fetched."""

    number: int
    rows: list[Row]
    earlier: list[Entry] | None = None
    """Its ledger, if this is a retry."""
    replaces: bool = False
    """A shard of this number exists."""


class Outcome(NamedTuple):
    counts: Counter[str]
    shard: str | None


def _sample(attempt: Attempt, tar: bool) -> dict[str, Any]:
    assert attempt.shape is not None
    assert attempt.original_shape is not None
    row = attempt.row
    facts: dict[str, Any] = {"key": row.key, "url": row.url, "sha256": attempt.sha256}
    facts["height"], facts["width"] = attempt.shape
    facts["original_height"], facts["original_width"] = attempt.original_shape
    for name, value in (row.kept or {}).items():
        if name not in facts or (name, value) != ("url", row.url):
            facts[f"source_{name}" if name in facts or name in _OUR_FIELDS else name] = value
    sample: dict[str, Any] = {"__key__": row.key, "jpg": Stored(EncodedImage(attempt.data))}
    if row.caption is not None:
        sample["txt"] = row.caption.encode(errors="replace").decode()
    return sample | ({"json": facts} if tar else facts)


class OpenShard:
    def __init__(self, job: Job, settings: Settings, output: Output) -> None:
        self._job, self._settings, self._output = job, settings, output
        self.missing = len(job.rows)
        self.last_failure = 0
        """By `Health`'s clock."""
        self._tar = settings.recipe.format == "tar"
        self._entries = {int(entry["key"]): entry for entry in job.earlier or ()}
        self._counts: Counter[str] = Counter()
        self._offsets: dict[int, int] = {}
        folder = settings.output if output.local else None
        self._waiting = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY, dir=folder)  # noqa: SIM115
        self._unwritten = deque(sorted({*self._entries, *(row.number for row in job.rows)}))
        self._writer: Writer | None = None
        self._staged = StagedFile(output.shard(job.number))
        self._lock = threading.Lock()  # a thread may outlive the run that was cancelled

    def add(self, attempts: list[Attempt]) -> None:
        """It blocks."""
        for attempt in attempts:
            self._entries[attempt.row.number] = entry_for(attempt)
            self._counts[attempt.status] += 1
        self._set_aside([_sample(a, self._tar) for a in attempts if a.status == OK])
        if len(self._job.rows) >= _WORTH_AN_OPEN_FILE and not self._job.earlier:
            self._write(last=False)

    def _set_aside(self, samples: list[dict[str, Any]]) -> None:
        with self._lock, translated("write", locations.shown(self._staged.location)):
            for sample in samples:
                self._offsets[int(sample["__key__"])] = self._waiting.seek(0, os.SEEK_END)
                pickle.dump(scrubbed(sample), self._waiting)

    async def publish(self) -> Outcome:
        job, output, location = self._job, self._output, self._staged.location
        await self._take_over_earlier_samples()
        await shared_pool.run(self._write, True)
        async with output.retrying(job.number) if job.earlier else contextlib.nullcontext():
            if self._offsets:
                await self._staged.publish(output.storage)
            elif job.replaces:
                await staging.remove(output.storage, location)
            await output.write_ledger(job.number, [e for _, e in sorted(self._entries.items())])
        return Outcome(self._counts, location if self._offsets else None)

    async def _take_over_earlier_samples(self) -> None:
        wanted = {entry["key"] for entry in self._job.earlier or () if entry["status"] == OK}
        if not wanted:
            return
        location = self._staged.location
        async with load(location, storage_options=self._settings.storage_options) as old:
            for start in range(0, len(old), _READ_AT_ONCE):
                samples: Any = await old.read(range(start, min(len(old), start + _READ_AT_ONCE)))
                kept = [
                    _as_written(s)
                    for s in samples
                    if isinstance(s, dict) and s["__key__"] in wanted
                ]
                await shared_pool.run(self._set_aside, kept)
        if lost := wanted.difference(f"{number:09d}" for number in self._offsets):
            raise FormatError(
                f"{locations.shown(location)} has lost sample {min(lost)}. Delete its ledger, and "
                "it is made again"
            )

    def _write(self, last: bool) -> None:
        """As far as there is no gap, so that little is left to do at the end."""
        with self._lock, translated("write", locations.shown(self._staged.location)):
            while self._unwritten and self._unwritten[0] in self._entries:
                if (number := self._unwritten.popleft()) not in self._offsets:
                    continue
                self._waiting.seek(self._offsets[number])  # it raises once the shard is discarded
                if self._writer is None:
                    self._writer = WebDatasetWriter() if self._tar else ParquetWriter(None)
                    self._writer.begin(self._staged.path)
                self._writer.add(self._writer.prepare(pickle.load(self._waiting)), number)
            if last and self._writer is not None:
                self._writer.finish()

    def discard(self) -> None:
        """It blocks."""
        with self._lock, contextlib.suppress(OSError), contextlib.ExitStack() as ending:
            ending.callback(self._staged.discard)
            ending.callback(self._waiting.close)
            if self._writer is not None:
                self._writer.close()


def _as_written(sample: dict[str, Any]) -> dict[str, Any]:
    """Parquet gives numbers back as NumPy's."""
    return {
        name: Stored(value)
        if isinstance(value, Encoded)
        else value.item()
        if getattr(value, "ndim", 1) == 0
        else value
        for name, value in sample.items()
    }
