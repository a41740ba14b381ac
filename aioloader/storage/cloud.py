"""Requests to S3, Google Cloud Storage and Azure, through obstore."""

import asyncio
import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

try:
    import obstore
except ImportError as error:
    raise ImportError(
        's3://, gs:// and az:// need obstore: pip install "aioloader[cloud]"'
    ) from error

from aioloader.runtime.threads import shared_pool
from aioloader.storage import locations
from aioloader.storage.bucket_listing import list_bucket
from aioloader.storage.buckets import RANGE_REFUSED, Bucket, as_failures
from aioloader.storage.encodings import ENCODINGS, Decoder
from aioloader.storage.interface import Info
from aioloader.storage.local import LocalStore
from aioloader.storage.options import Options
from aioloader.storage.s3 import BucketWeb, is_beyond_obstore
from aioloader.storage.transport import EmptyReply, Failure, Reply, Request
from aioloader.storage.web import Web

_CHUNK_BYTES = 256 * 1024
_PART_BYTES, _MOST_PARTS = 5 * 1024 * 1024, 10_000  # S3's limits
_REFUSALS = ("http_429", "http_503")

_importing_process = os.getpid()


class Cloud:
    times_itself = True

    def __init__(self, options: Options) -> None:
        self._options = options
        self._buckets: dict[str, Bucket] = {}
        self._opening = asyncio.Lock()
        self._own_http: Web | None = None

    async def close(self) -> None:
        self._buckets.clear()
        if self._own_http is not None:
            await self._own_http.close()

    def _web(self) -> Web:
        self._own_http = self._own_http or BucketWeb(self._options)
        return self._own_http

    async def request(self, request: Request, keep_alive: bool) -> Reply:
        bucket, key = await self._locate(request.location)
        return await bucket.in_its_region(lambda: _request(bucket, key, request, keep_alive))

    async def list(
        self, folder: str, depth: int | None, folders: bool, read: Callable[[str], Awaitable[bytes]]
    ) -> AsyncGenerator[list[str], None]:
        bucket, key = await self._locate(folder)
        async with contextlib.aclosing(list_bucket(bucket, key, depth, folders, read)) as pages:
            async for page in pages:
                self._options.learnt.witnesses.setdefault(bucket.origin, folder)
                yield page

    async def upload(self, location: str, path: Path) -> None:
        """An object appears only once all its parts have arrived."""
        bucket, key = await self._locate(location)
        await bucket.in_its_region(lambda: self._put(bucket.retrying_store(), key, path))
        self._options.learnt.witnesses.setdefault(bucket.origin, location)

    async def _put(self, store: Any, key: str, path: Path) -> None:
        """The parts of an upload that is just dropped stay in the bucket, unseen and billed.

        obstore aborts one only if its source fails, so a cancellation makes it fail.
        """
        cancelled, size = False, await shared_pool.run(os.path.getsize, path)

        async def source() -> AsyncIterator[bytes]:
            async with contextlib.aclosing(LocalStore().chunks(str(path))) as chunks:
                async for chunk in chunks:
                    if cancelled:
                        break
                    yield chunk
            if cancelled:
                raise InterruptedError

        with as_failures():
            if size <= _PART_BYTES:
                await obstore.put_async(store, key, path)
                return
            part = max(_PART_BYTES, size // _MOST_PARTS + 1)
            async with contextlib.aclosing(source()) as chunks:  # type: ignore[type-var]
                upload = asyncio.ensure_future(
                    obstore.put_async(store, key, chunks, chunk_size=part)
                )
                try:
                    await asyncio.wait([upload])
                except asyncio.CancelledError:
                    cancelled = True
                    with contextlib.suppress(Exception):
                        await asyncio.wait_for(upload, self._options.idle_timeout)
                    raise
            upload.result()

    async def remove(self, location: str) -> None:
        bucket, key = await self._locate(location)

        async def delete() -> None:
            with as_failures():
                await obstore.delete_async(bucket.retrying_store(), key)

        await bucket.in_its_region(delete)

    async def _locate(self, location: str) -> tuple[Bucket, str]:
        if os.getpid() != _importing_process:
            raise Failure(
                "obstore's threads were lost in a fork, and a request would hang. Start workers "
                'with the "spawn" method'
            )
        parts = locations.split(location)
        if (origin := parts.origin) not in self._buckets:
            async with self._opening:
                if origin not in self._buckets:
                    bucket = await shared_pool.run(Bucket, origin, self._options, self._web)
                    self._buckets[origin] = bucket
        return self._buckets[origin], parts.path.strip("/")


async def _request(bucket: Bucket, key: str, request: Request, keep_alive: bool) -> Reply:
    """While S3 refuses, requests go over our own HTTP, which sees how long it wants a pause."""
    if bucket.s3 is not None and is_beyond_obstore(key):
        return await bucket.s3.request(request, key, keep_alive)
    if bucket.s3 is not None and bucket.is_refusing:
        try:
            reply = await bucket.s3.request(request, key, keep_alive)
            bucket.is_refusing = False
            return reply
        except Failure as failure:  # any other may be for lack of an option that only obstore has
            if failure.code in _REFUSALS:
                raise
            bucket.is_refusing = False
    try:
        return await _get(bucket.store(), key, request)
    except Failure as failure:
        bucket.is_refusing |= failure.code in _REFUSALS
        raise


async def _get(store: Any, key: str, request: Request) -> Reply:
    async def get(**options: Any) -> Any:
        """None if the range is refused."""
        if request.unless is not None:
            options["if_none_match"] = request.unless
        try:
            with as_failures():
                return await obstore.get_async(store, key, options=options)  # type: ignore[arg-type]
        except Failure as failure:
            if failure.code != RANGE_REFUSED or "range" not in options:
                raise
            return None

    start, stop = request.start, request.stop
    if request.ranged:
        result = await get(range={"offset": start} if stop is None else (start, stop))
        if result is None and not _encoding(head := await get(head=True)):
            if start >= (size := head.meta["size"]):
                return EmptyReply(_info(head.meta), start)
            result = await get(range=(start, min(stop or size, size)))
        if result is not None and not _encoding(result):
            return _Reply(result, request, whole=False)
    return _Reply(await get(), request, whole=True)


class _Reply:
    def __init__(self, result: Any, request: Request, whole: bool) -> None:
        self.info, self.start, self.whole = _info(result.meta), result.range[0], whole
        encoding = _encoding(result) if whole else None
        self._body = result.stream(min_chunk_size=_CHUNK_BYTES)
        self.encoded, self._decoder = encoding is not None, None
        if encoding is not None:
            self.info = self.info._replace(size=None)
            self._decoder = Decoder(encoding, self._stored, request.raw, may_be_empty=True)

    async def chunk(self) -> bytes:
        return await (self._decoder.chunk() if self._decoder else self._stored())

    async def _stored(self) -> bytes:
        with as_failures():
            return bytes(await anext(self._body, b""))

    def close(self) -> None:
        self._body = self._decoder = None


def _encoding(result: Any) -> str | None:
    encoding: str = result.attributes.get("Content-Encoding", "").lower()
    return encoding if encoding in ENCODINGS else None


def _info(meta: Any) -> Info:
    return Info(meta["size"], meta["e_tag"])
