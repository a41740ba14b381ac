"""Listing a bucket as if it were a disk."""

import contextlib
import itertools
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from typing import Any

import obstore

from aioloader.errors import SourceNotFoundError, StorageError
from aioloader.storage.buckets import ODD_KEY, Bucket, as_failures
from aioloader.storage.interface import visible
from aioloader.storage.s3 import is_beyond_obstore
from aioloader.storage.transport import Failure, InterruptedTransfer

_PAGE = 1000
_MOST_ASKED_SINGLY = 8
_FOR_OUR_OWN_HTTP = (ODD_KEY, "http_429", "http_503")


async def list_bucket(
    bucket: Bucket,
    folder: str,
    depth: int | None,
    folders: bool,
    read: Callable[[str], Awaitable[bytes]],
) -> AsyncGenerator[list[str], None]:
    prefix = f"{folder}/" if folder else ""

    def names(paths: Iterable[str]) -> list[str]:
        return visible((path[len(prefix) :] for path in paths), depth, folders)

    given: list[str] = []
    if bucket.s3 is None or not is_beyond_obstore(folder):
        try:
            async with contextlib.aclosing(_paths(bucket, folder, depth == 1, folders)) as pages:
                async for page in pages:
                    given += (found := names(page))
                    yield found
            return
        except Failure as failure:
            if bucket.s3 is None or failure.code not in _FOR_OUR_OWN_HTTP:
                raise
    seen = set(given)
    try:
        async for objects in bucket.s3.list(prefix, depth == 1 and not folders, read):
            paths = (key for key, size in objects if key.endswith("/") or _is_data(key, size))
            yield [name for name in names(paths) if name not in seen]
    except StorageError as error:  # it names a page, and not the folder
        transient, missing = (
            isinstance(error, k) for k in (InterruptedTransfer, SourceNotFoundError)
        )
        raise Failure(error._reason[1], transient=transient, missing=missing) from None


async def _paths(
    bucket: Bucket, folder: str, one_level: bool, folders: bool
) -> AsyncGenerator[list[str], None]:
    """Consoles make an empty object for each folder, and obstore drops its closing slash."""
    pages: Any = None

    async def first_page() -> Any:
        nonlocal pages
        if one_level:
            level = await _one_level(bucket, folder)
            inner = level["common_prefixes"] if folders else ()
            return [*level["objects"], *({"path": f"{path}/", "size": 1} for path in inner)]
        pages = obstore.list(bucket.retrying_store(), folder or None, chunk_size=_PAGE)
        return await next_page()

    async def next_page() -> Any:
        with as_failures():
            return None if pages is None else await anext(pages, None)

    in_doubt: dict[str, list[str]] = {}  # each folder's empty objects, which may be markers
    page = await bucket.in_its_region(first_page)
    while page is not None:
        files = []
        for entry, following in itertools.zip_longest(page, page[1:]):
            path, size = entry["path"], entry["size"]
            if size:
                files.append(path)
            elif path != folder and not (following and following["path"].startswith(path + "/")):
                in_doubt.setdefault(path.rpartition("/")[0], []).append(path)
                files += [path] * _is_data(path, size)
        yield files
        page = await next_page()
    for parent, paths in in_doubt.items() if folders else ():
        yield [f"{path}/" for path in await _folders_among(bucket, parent, paths)]


async def _folders_among(bucket: Bucket, parent: str, paths: list[str]) -> Iterable[str]:
    """A marker lies within its own folder. For many, listing the parent again is cheaper."""
    if len(paths) > _MOST_ASKED_SINGLY:
        return list((await _one_level(bucket, parent))["common_prefixes"])
    with as_failures():
        store = bucket.retrying_store()
        return [
            path for path in paths if await anext(obstore.list(store, path, chunk_size=1), None)
        ]


async def _one_level(bucket: Bucket, folder: str) -> Any:
    with as_failures():
        return await obstore.list_with_delimiter_async(bucket.retrying_store(), folder or None)


def _is_data(key: str, size: int) -> bool:
    """An empty object with no file ending, such as Spark's _SUCCESS, is none."""
    return size > 0 or "." in key.rpartition("/")[2]
