"""The same samples behind every way of fetching, with delays and faults that follow no seed."""

import asyncio
import contextlib
import io
import random
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import numpy as np
from aiohttp import test_utils, web
from PIL import Image

import aioloader as al

COUNT = 150


class Glitch(OSError):
    """A fetch that would work if it were tried again."""


def _encoded(number: int, format: str) -> bytes:
    coarse = np.random.default_rng(number).integers(0, 256, (4, 5, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(coarse).resize((90, 80), Image.Resampling.BICUBIC).save(file, format)
    return file.getvalue()


FILES = [_encoded(number, "PNG" if number % 3 else "JPEG") for number in range(COUNT)]
PIXELS = np.stack([np.asarray(Image.open(io.BytesIO(file))) for file in FILES])


def _delay(longest: float) -> float:
    return longest * random.random() ** 4 * (20 if random.random() < 0.01 else 1)


class _Unreliable:
    """Of the `bad` samples, the odd ones can't be fetched, and the even ones can't be decoded."""

    def __init__(self, bad: set[int], glitches: float, delay: float) -> None:
        self.bad, self.glitches, self.delay = bad, glitches, delay

    def __len__(self) -> int:
        return COUNT

    def sample(self, index: int) -> dict:
        if random.random() < self.glitches:
            raise Glitch
        if index in self.bad and index % 2:
            raise OSError(f"sample {index} is missing")
        return {
            "image": al.EncodedImage(FILES[index][: 50 if index in self.bad else None]),
            "label": index,
        }


class _Getting(_Unreliable, al.Dataset):
    async def get(self, index: int) -> dict:
        await asyncio.sleep(_delay(self.delay))
        return self.sample(index)


class _InBackground(_Getting):
    background = True


class _Reading(_Unreliable, al.Dataset):
    async def read(self, indices: list[int]) -> list:
        await asyncio.sleep(_delay(self.delay))
        return [self._or_error(index) for index in indices]

    def _or_error(self, index: int) -> dict | OSError:
        try:
            return self.sample(index)
        except OSError as error:
            return error


class _Blocking(_Unreliable):
    def __getitem__(self, index: int) -> dict:
        time.sleep(_delay(self.delay))
        return self.sample(index)


UNRELIABLE = {
    "get": _Getting,
    "get in the background": _InBackground,
    "read": _Reading,
    "__getitem__": lambda *faults: al.as_dataset(_Blocking(*faults)),
}


@contextlib.asynccontextmanager
async def built_in() -> AsyncIterator[dict[str, Callable[[], al.Dataset]]]:
    """Datasets that have no bad sample. The web server refuses some requests, and drops others."""

    async def reply(request: web.Request) -> web.Response:
        await asyncio.sleep(_delay(0.01))
        if (luck := random.random()) < 0.01 and request.transport is not None:
            request.transport.abort()
        body = FILES[int(request.match_info["number"])]
        return web.Response(status=503) if luck > 0.99 else web.Response(body=body)

    application = web.Application()
    application.router.add_get("/{number}", reply)
    async with test_utils.TestServer(application, host="127.0.0.1") as server:
        urls = [str(server.make_url(f"/{number}")) for number in range(COUNT)]
        with tempfile.TemporaryDirectory() as scratch:
            stored = [{"image": al.EncodedImage(f), "label": n} for n, f in enumerate(FILES)]
            await al.save(al.as_dataset(stored), Path(scratch, "{:02d}.tar"), shard_size=40)
            yield {
                "arrays": lambda: al.TensorDataset(image=PIXELS, label=np.arange(COUNT)),
                "tar shards": lambda: al.load(scratch),
                "HTTP": lambda: al.UrlDataset(urls, labels=range(COUNT)),
            }
