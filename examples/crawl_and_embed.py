"""Crawl pages, cut them into paragraphs, and have a server embed each batch. Then stop, and resume.

The site and the embedding server both run here, on loopback. The server is busy now and then.
"""

import asyncio
import itertools
import zlib
from collections import Counter
from collections.abc import AsyncIterator

import aiohttp
import numpy as np
from aiohttp import test_utils, web

import aioloader as al


def make_loader(site: str, session: aiohttp.ClientSession) -> al.DataLoader:
    async def paragraphs(url: str) -> AsyncIterator[dict]:
        async with session.get(url, raise_for_status=True) as reply:
            async for line in reply.content:
                yield {"url": url, "text": line.decode().strip()}

    async def embed(batch: dict) -> dict:
        async with session.post(
            f"{site}/embed", json=batch["text"], raise_for_status=True
        ) as reply:
            return batch | {"embedding": np.array(await reply.json(), np.float32)}

    pages = al.Stream([f"{site}/pages/{number}" for number in range(100)])
    texts = pages.flat_map(paragraphs, concurrency=8, rate_limit=200)
    return texts.batch(16, batch_transform=embed, rate_limit=50, retries=5, timeout=10)


def application(fetched: Counter) -> web.Application:
    calls = itertools.count()

    async def page(request: web.Request) -> web.Response:
        fetched[number := request.match_info["number"]] += 1
        return web.Response(text="".join(f"Paragraph {n} of page {number}.\n" for n in range(3)))

    async def embed(request: web.Request) -> web.Response:
        if next(calls) % 7 == 3:
            raise web.HTTPServiceUnavailable
        seeds = [zlib.crc32(text.encode()) for text in await request.json()]
        return web.json_response([np.random.default_rng(n).normal(size=8).tolist() for n in seeds])

    served = web.Application()
    served.add_routes([web.get("/pages/{number}", page), web.post("/embed", embed)])
    return served


async def main() -> None:
    fetched: Counter = Counter()
    server = test_utils.TestServer(application(fetched), host="127.0.0.1")
    async with server, aiohttp.ClientSession() as session:
        site, embeddings = str(server.make_url("")), []
        async with make_loader(site, session) as loader:
            async for batch in loader:
                embeddings += zip(batch["text"], batch["embedding"], strict=True)
                if loader.step == 18:
                    checkpoint = loader.state_dict()
                    break

        fetched.clear()
        async with make_loader(site, session) as resumed:
            resumed.load_state_dict(checkpoint)
            async for batch in resumed:
                embeddings += zip(batch["text"], batch["embedding"], strict=True)
    assert len(dict(embeddings)) == len(embeddings)
    print(f"{len(embeddings)} paragraphs of 100 pages, each once")
    print(f"the resumed run fetched {len(fetched)} pages again")


if __name__ == "__main__":
    asyncio.run(main())
