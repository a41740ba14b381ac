"""Listing a web folder by its index pages, as nginx, Apache and `http.server` write them."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin, urlsplit

from aioloader.errors import StorageError
from aioloader.runtime.threads import shared_pool
from aioloader.storage import locations
from aioloader.storage.interface import is_hidden

_DEEPEST = 20  # a server that follows a link to a parent folder has no bottom
_PAGES_AT_ONCE = 64


async def list_web_folder(
    folder: str, depth: int | None, folders: bool, read: Callable[[str], Awaitable[bytes]]
) -> AsyncGenerator[list[str], None]:
    async def entries(subfolder: str) -> list[str]:
        page = locations.join(folder, subfolder)
        return [
            subfolder + name for name in await shared_pool.run(_children, page, await read(page))
        ]

    level = [""]
    for _ in range(depth or _DEEPEST):
        below = []
        for first in range(0, len(level), _PAGES_AT_ONCE):
            reads = map(entries, level[first : first + _PAGES_AT_ONCE])
            for page in await asyncio.gather(*reads, return_exceptions=True):
                if isinstance(page, BaseException):
                    raise page
                below += [path for path in page if path.endswith("/")]
                yield [path for path in page if folders or not path.endswith("/")]
        level = below
    if level and depth is None:
        where = locations.shown(folder)
        raise StorageError(f"can't list {where}: its folders go over {_DEEPEST} levels deep")


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (target := dict(attrs).get("href")):
            self.targets.append(target)


def _children(page: str, html: bytes) -> list[str]:
    """The names of what lies directly in the folder. Those of subfolders end in a slash."""
    links = _Links()
    links.feed(html.decode(errors="replace"))
    here = urlsplit(page)
    names: dict[str, None] = {}
    for target in links.targets:
        try:
            there = urlsplit(urljoin(page, target))
        except ValueError:
            continue
        path, inside = unquote(there.path, errors="surrogateescape"), unquote(here.path)
        name = path.removeprefix(inside)
        if there.hostname == here.hostname and name != path and "/" not in name[:-1]:
            names[name] = None
    return [name for name in names if name.strip("/") and not is_hidden(name.rstrip("/"))]
