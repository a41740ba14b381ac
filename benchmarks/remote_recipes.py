"""The training recipe over URLs, in each library."""

import http.client
import io
import random
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

import aioloader as al
from benchmarks.recipes import BATCH, MEAN, STD, our_steps, random_crop, torchvision_steps


def ours(urls: Sequence[str]) -> al.DataLoader:
    dataset = al.UrlDataset(urls, labels=range(len(urls)))
    return al.DataLoader(dataset.transform(our_steps()), BATCH, shuffle=True)


def ours_streamed(urls: Sequence[str]) -> al.DataLoader:
    dataset = al.UrlDataset(urls, labels=range(len(urls)))
    return al.DataLoader(dataset.stream(shuffle=True).transform(our_steps()), BATCH)


class _TorchUrls:
    """Each worker keeps one connection, through the lightest client that there is."""

    def __init__(self, urls: Sequence[str]) -> None:
        self.urls, self.steps = urls, torchvision_steps()

    @cached_property
    def connection(self) -> http.client.HTTPConnection:
        url = urlsplit(self.urls[0])
        if url.scheme == "https":
            return http.client.HTTPSConnection(url.netloc)
        return http.client.HTTPConnection(url.netloc)

    def __len__(self) -> int:
        return len(self.urls)

    def __getitem__(self, index: int):
        from PIL import Image

        self.connection.request("GET", urlsplit(self.urls[index]).path)
        image = Image.open(io.BytesIO(self.connection.getresponse().read()))
        return self.steps(image.convert("RGB")), index


def torch_classic(urls: Sequence[str], workers: int):
    import torch

    return torch.utils.data.DataLoader(
        _TorchUrls(urls),
        BATCH,
        shuffle=True,
        num_workers=workers,
        persistent_workers=True,
        multiprocessing_context="fork",
    )


class Spdl:
    """As in SPDL's ImageNet example: async fetches, FFmpeg for decoding, cropping and scaling, and
    batches in completion order, which is its default and its fastest. Files are read by FFmpeg."""

    def __init__(self, urls: Sequence[str | Path], threads: int, fetches: int) -> None:
        import torch

        torch.set_num_threads(1)
        self.urls, self.threads, self.fetches = urls, threads, fetches

    def __iter__(self) -> Iterator:
        import aiohttp
        from spdl.pipeline import PipelineBuilder

        sessions, left = [], len(self.urls)

        async def fetch(index: int) -> tuple[bytes, int]:
            nonlocal left
            if not sessions:
                sessions.append(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
            async with sessions[0].get(self.urls[index]) as response:
                data = await response.read()
            if not (left := left - 1):
                await sessions[0].close()
            return data, index

        order = random.sample(range(len(self.urls)), len(self.urls))
        if self.fetches:
            encoded = PipelineBuilder().add_source(order).pipe(fetch, concurrency=self.fetches)
        else:
            encoded = PipelineBuilder().add_source([(str(self.urls[n]), n) for n in order])
        pipeline = (
            encoded.pipe(_spdl_decode, concurrency=self.threads)
            .aggregate(BATCH)
            .pipe(_spdl_collate)
            .add_sink(2)
            .build(num_threads=self.threads + 1)
        )
        with pipeline.auto_stop():
            yield from pipeline.get_iterator(timeout=60)


def _spdl_decode(sample: tuple[bytes, int]):
    import spdl.io

    packets = spdl.io.demux_image(sample[0])
    left, top, across, down = random_crop(packets.width, packets.height)
    steps = [f"crop={across}:{down}:{left}:{top}", "scale=w=224:h=224:flags=bilinear"]
    steps += ["hflip"] * (random.random() < 0.5) + ["format=pix_fmts=rgb24"]
    return spdl.io.decode_packets(packets, filter_desc=",".join(steps)), sample[1]


def _spdl_collate(samples: list):
    import spdl.io
    import torch

    frames, labels = zip(*samples, strict=True)
    pixels = spdl.io.to_torch(spdl.io.convert_frames(list(frames))).permute(0, 3, 1, 2)
    mean, std = (255 * torch.tensor(values).view(3, 1, 1) for values in (MEAN, STD))
    images = pixels.to(torch.float32, memory_format=torch.contiguous_format).sub_(mean).div_(std)
    return images, np.array(labels)
