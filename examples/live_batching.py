"""An HTTP service that answers requests in batches, and keeps none waiting long for a full one."""

import argparse
import asyncio
import itertools
from collections import Counter
from collections.abc import AsyncIterator

import aiohttp
import numpy as np
from aiohttp import test_utils, web

import aioloader as al

MOST_LETTERS = 10_000


def model(letters: np.ndarray) -> np.ndarray:
    """Stands for a network: it counts the spaces in each row."""
    return (letters == ord(" ")).sum(axis=1)


class Service:
    def __init__(self) -> None:
        self.requests: asyncio.Queue[dict] = asyncio.Queue(1024)
        self.replies: dict[int, asyncio.Future[int]] = {}
        self.tickets = itertools.count()
        self.batch_sizes: Counter[int] = Counter()

    async def handle(self, request: web.Request) -> web.Response:
        # Refused here, since a sample that failed in the loader would get no reply.
        if not 0 < len(text := await request.text()) <= MOST_LETTERS:
            raise web.HTTPBadRequest(text=f"send 1 to {MOST_LETTERS} letters")
        ticket = next(self.tickets)
        self.replies[ticket] = asyncio.get_running_loop().create_future()
        try:
            await self.requests.put({"text": text, "ticket": ticket})
            return web.json_response({"spaces": await self.replies[ticket]})
        finally:
            del self.replies[ticket]

    async def arrivals(self) -> AsyncIterator[dict]:
        while True:
            yield await self.requests.get()

    async def answer(self) -> None:
        stream = al.Stream(self.arrivals).transform(al.Tokenize(lambda text: list(text.encode())))
        async for batch in al.DataLoader(stream, 16, max_wait=0.02, collate_fn=al.PadCollate()):
            results = await asyncio.to_thread(model, batch["input_ids"])
            self.batch_sizes[len(results)] += 1
            for ticket, result in zip(batch["ticket"].tolist(), results.tolist(), strict=True):
                if (reply := self.replies.get(ticket)) and not reply.done():  # it may have left
                    reply.set_result(result)


async def main(source: str | None) -> None:
    rows = al.load_stream(source) if source else al.synthetic.text(100).stream()
    texts = [row["text"] async for row in rows.filter(lambda row: row["text"]).take(100)]

    service, application = Service(), web.Application()
    application.router.add_post("/", service.handle)
    async with (
        test_utils.TestServer(application, host="127.0.0.1") as server,
        aiohttp.ClientSession(raise_for_status=True) as session,
        asyncio.TaskGroup() as tasks,
    ):
        answering = tasks.create_task(service.answer())

        async def ask(text: str) -> bool:
            async with session.post(server.make_url("/"), data=text) as reply:
                return (await reply.json())["spaces"] == text.count(" ")

        # One alone is answered after max_wait. A burst fills its batches at once.
        right = [await ask(texts[0]), *await asyncio.gather(*map(ask, texts[1:]))]
        answering.cancel()
    print(f"{sum(right)} of {len(texts)} right; batches by size: {dict(service.batch_sizes)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", help='requests: lines of text, or rows with "text"')
    asyncio.run(main(parser.parse_args().source))
