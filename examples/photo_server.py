"""Generated photos on loopback, for the examples that read URLs. It is not one itself."""

import contextlib
import io
from collections.abc import AsyncIterator

from aiohttp import test_utils, web
from PIL import Image

import aioloader as al


@contextlib.asynccontextmanager
async def serving(count: int) -> AsyncIterator[list[dict]]:
    """Gives a `url` and a `label` for each photo."""
    photos = al.synthetic.images(count, size=96, num_classes=4)

    async def reply(request: web.Request) -> web.Response:
        sample, file = await photos.get(int(request.match_info["number"])), io.BytesIO()
        Image.fromarray(sample["image"]).save(file, "JPEG")
        return web.Response(body=file.getvalue(), content_type="image/jpeg")

    application = web.Application()
    application.router.add_get(r"/{number:\d+}.jpg", reply)
    async with test_utils.TestServer(application, host="127.0.0.1") as server:
        yield [
            {"url": str(server.make_url(f"/{n}.jpg")), "label": (await photos.get(n))["label"]}
            for n in range(count)
        ]
