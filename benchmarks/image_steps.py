"""The libraries chosen for each image step, against the obvious alternative."""

import io
from collections.abc import Iterator
from pathlib import Path

import numexpr
import numpy as np
from PIL import Image

import aioloader as al
from aioloader.runtime.buffers import BufferPool
from aioloader.transforms.kernel import compile_kernel
from benchmarks.harness import Row, alternate, ratio_row, timed


def against_alternatives(folder: Path, rounds: int) -> Iterator[Row]:
    files = [path.read_bytes() for path in sorted(folder.glob("*/*"))[:128]]
    resize = al.Compose([al.Resize((224, 224))])

    def with_pillow(file: bytes):
        image = Image.open(io.BytesIO(file)).convert("RGB")
        return np.asarray(image.resize((224, 224), Image.Resampling.BILINEAR))

    contenders = {
        "aioloader": timed(lambda: [resize(al.EncodedImage(file)) for file in files]),
        "Pillow": timed(lambda: [with_pillow(file) for file in files]),
    }
    seconds = alternate(contenders, rounds)
    yield ratio_row("decode and resize, one thread", seconds, "Pillow", samples=len(files))

    images, buffers = [with_pillow(file) for file in files[:64]], BufferPool()
    kernel = compile_kernel(
        [al.ToTensor(), al.Normalize(al.IMAGENET_MEAN, al.IMAGENET_STD)], images[0]
    )
    scale, offset = kernel.byte_affine

    def with_numexpr() -> None:
        values = {"x": np.stack(images).transpose(0, 3, 1, 2), "a": scale, "b": offset}
        numexpr.evaluate("x*a + b", values, out=buffers.allocate(values["x"].shape, kernel.dtype))

    contenders = {
        "aioloader": timed(lambda: kernel.stack(images, buffers.allocate)),
        f"numexpr, {numexpr.get_num_threads()} threads": timed(with_numexpr),
    }
    seconds = alternate(contenders, rounds)
    yield ratio_row("uint8 images to a normalised batch", seconds, list(contenders)[1])
