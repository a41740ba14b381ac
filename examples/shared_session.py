"""A dataset of your own, whose `async get` uses the aiohttp session that your program already has.

For plain lists of URLs, `al.UrlDataset` does this with retries and limits for each host.
"""

import argparse
import asyncio
from pathlib import Path

import aiohttp
from photo_server import serving

import aioloader as al


class Photos(al.Dataset):
    max_concurrency = 32

    def __init__(self, urls: list[str], session: aiohttp.ClientSession) -> None:
        self.urls, self.session = urls, session

    def __len__(self) -> int:
        return len(self.urls)

    async def get(self, index: int) -> dict:
        # This runs on the loop that iterates, which is the session's. Workers do the decoding.
        async with self.session.get(self.urls[index], raise_for_status=True) as reply:
            return {"image": al.EncodedImage(await reply.read()), "url": self.urls[index]}


async def read(urls: list[str]) -> None:
    steps = al.Compose([al.Resize(64), al.CenterCrop(64), al.ToTensor()])
    async with aiohttp.ClientSession() as session:
        photos = Photos(urls, session).transform(steps)
        async with al.DataLoader(photos, 32, timeout=30, on_error="skip") as loader:
            async for batch in loader:
                print(batch["image"].shape, "from", batch["url"][0])
            print(loader.stats())


async def read_generated() -> None:
    async with serving(100) as rows:
        await read([row["url"] for row in rows])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urls", nargs="?", type=Path, help="a file with a URL on each line")
    listed = parser.parse_args().urls
    asyncio.run(read(listed.read_text("utf-8-sig").split()) if listed else read_generated())
