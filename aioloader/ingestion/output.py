"""The output folder: its manifest, and each shard's files.

A shard is done once its ledger exists, so the ledger is published last.
"""

import asyncio
import contextlib
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from aioloader.errors import FormatError, OutputMismatchError, SourceNotFoundError, StorageError
from aioloader.ingestion.rows import Attempt
from aioloader.ingestion.settings import Settings
from aioloader.runtime.threads import shared_pool
from aioloader.storage import locations, staging
from aioloader.storage.local import translated
from aioloader.storage.patterns import list_all
from aioloader.storage.router import Storage
from aioloader.storage.secrets import without_secrets

VERSION = 1
"""Of the ledgers and the shards."""
MANIFEST_VERSION = 2
"""Under version 1, a list is all of a folder's files, and is read by laxer rules."""

_MANIFEST = "_ingest.json"
_LEDGER, _RETRYING = ".ledger.jsonl", ".ledger.retrying"
_NAME = re.compile(r"(\d{6,})\.(?:tar|parquet)(|\.ledger\.jsonl|\.ledger\.retrying)")

Entry = dict[str, Any]
"""A ledger's row."""


def scrubbed(value: Any, name: str = "") -> Any:
    """A ledger's row or a sample without the secrets in its URLs, since those get shared."""
    if isinstance(value, dict):
        return {name: scrubbed(part, name) for name, part in value.items()}
    if isinstance(value, list):
        return list(map(scrubbed, value))
    is_url = isinstance(value, str) and (name == "url" or locations.is_remote(value.lstrip()))
    return without_secrets(value.lstrip()) if is_url and ("@" in value or "=" in value) else value


def entry_for(attempt: Attempt) -> Entry:
    return {
        "key": attempt.row.key,
        "url": attempt.row.url,
        "status": attempt.status,
        "final_url": attempt.final_url,
        "size": attempt.size,
        "sha256": attempt.sha256,
        "error": attempt.error,
        "version": VERSION,
    }


class Found(NamedTuple):
    """The numbers of the shards that earlier runs left."""

    done: set[int]
    retrying: set[int]
    """Their shards may be ahead of their ledgers."""
    with_samples: set[int]


class Output:
    def __init__(self, settings: Settings, storage: Storage) -> None:
        self._folder, self._recipe, self.storage = settings.output, settings.recipe, storage
        self._name = locations.shown(self._folder)
        self.local = None if locations.is_remote(self._folder) else Path(self._folder)

    def shard(self, number: int) -> str:
        return locations.join(self._folder, f"{number:06d}.{self._recipe.format}")

    @contextlib.asynccontextmanager
    async def claimed(self) -> AsyncIterator[None]:
        """One run at a time, where a lock can say so. It clears away what killed ones left."""
        if self.local is None:
            yield
            return
        import filelock

        lock = filelock.FileLock(self.local / ".lock", blocking=False, thread_local=False)

        def acquire() -> None:
            with translated("write to", self._folder):
                Path(self._folder).mkdir(parents=True, exist_ok=True)
                try:
                    lock.acquire()
                except filelock.Timeout:
                    raise StorageError(f"another run is writing to {self._name}") from None

        acquiring = asyncio.ensure_future(shared_pool.run(acquire))
        try:
            await asyncio.shield(acquiring)
            yield
        finally:
            await asyncio.gather(acquiring, return_exceptions=True)  # the release must come last
            await asyncio.shield(shared_pool.run(lock.release))

    async def sweep(self) -> None:
        if self.local is not None:
            await shared_pool.run(staging.discard_all, self.local)

    async def version(self) -> int:
        """The manifest's, once there is work to go on from. An output keeps it for good."""
        names = await self._names()
        begun = _MANIFEST in names and any(map(_NAME.fullmatch, names))
        return (await self.manifest())["version"] if begun else MANIFEST_VERSION

    async def _names(self) -> list[str]:
        with contextlib.suppress(SourceNotFoundError):
            return await list_all(self.storage, self._folder, 1)
        return []

    async def prepare(
        self,
        version: int,
        fingerprint: str,
        source_options: Mapping[str, Any],
        reads_as_before: Callable[[set[int]], Awaitable[bool]],
    ) -> Found:
        """Check this run against the manifest, and write it."""
        names = await self._names()
        found = Found(set(), set(), set())
        kinds = {_LEDGER: found.done, _RETRYING: found.retrying, "": found.with_samples}
        for match in filter(None, map(_NAME.fullmatch, names)):
            kinds[match[2]].add(int(match[1]))
        options = self._recipe.as_json() | {"source_options": _plain(source_options)}
        manifest = {"version": version, "list": fingerprint, "options": options}
        if any(found) and _MANIFEST not in names:
            raise OutputMismatchError(
                f"{self._name} holds shards from elsewhere: choose another output"
            )
        saved = await self.manifest() if any(found) else None  # with nothing done, anything goes
        if saved is not None:
            read_anew = saved["options"].get("source_options") != options["source_options"]
            if read_anew and saved["list"] == fingerprint and await reads_as_before(found.done):
                saved["options"]["source_options"] = options["source_options"]
            self._compare(saved, manifest)
        if saved is None or read_anew:
            text = json.dumps(manifest, indent=1).encode()
            await staging.write(self.storage, locations.join(self._folder, _MANIFEST), text)
        return found

    async def manifest(self) -> dict[str, Any]:
        location = locations.join(self._folder, _MANIFEST)
        try:
            saved: dict[str, Any] = json.loads(await self.storage.read(location))
            if saved["version"] not in (1, MANIFEST_VERSION):
                raise FormatError(
                    f"{self._name} was written in version {saved['version']}, and this aioloader "
                    f"reads up to version {MANIFEST_VERSION}. Upgrade aioloader"
                )
            return {
                "version": saved["version"],
                "list": saved["list"],
                "options": dict(saved["options"]),
            }
        except (ValueError, KeyError, TypeError):
            raise FormatError(f"{locations.shown(location)} is damaged") from None

    def _compare(self, saved: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
        changes = [
            f"{name} was {saved['options'].get(name)!r}, and is now {value!r}"
            for name, value in wanted["options"].items()
            if saved["options"].get(name) != value
        ]
        changes += ["the list of URLs has changed"] * (saved["list"] != wanted["list"])
        if changes:
            raise OutputMismatchError(
                f"can't go on with {self._name}: {'; '.join(changes)}. Undo that, or choose "
                "another output"
            )

    async def ledger(self, number: int) -> list[Entry]:
        location = self.shard(number) + _LEDGER
        data = await self.storage.read(location)
        try:
            return await shared_pool.run(_parse_ledger, data)
        except (ValueError, KeyError, TypeError):
            raise FormatError(
                f"{locations.shown(location)} is damaged. Delete it, and its shard is made again"
            ) from None

    async def write_ledger(self, number: int, entries: list[Entry]) -> None:
        lines = await shared_pool.run(
            lambda: "".join(f"{json.dumps(scrubbed(e))}\n" for e in entries)
        )
        await staging.write(self.storage, self.shard(number) + _LEDGER, lines.encode())

    @contextlib.asynccontextmanager
    async def retrying(self, number: int) -> AsyncIterator[None]:
        """Two files can't be replaced at once. The mark stays if the second isn't."""
        await staging.write(self.storage, self.shard(number) + _RETRYING, b"")
        yield
        await staging.remove(self.storage, self.shard(number) + _RETRYING)


def _plain(options: Mapping[str, Any]) -> Any:
    stated = {
        name: value for name, value in options.items() if name not in ("storage_options", "cache")
    }
    return json.loads(json.dumps(stated, default=repr))


def _parse_ledger(data: bytes) -> list[Entry]:
    entries = list(map(json.loads, data.splitlines()))
    if not entries or not all(isinstance(e["status"], str) and int(e["key"]) >= 0 for e in entries):
        raise ValueError
    return entries
