"""Decoding counts towards `memory_limit`, however many workers there are."""

import sys

import pytest
from PIL import Image

from tests.support import encode, run_script

PIXELS = 2000 * 2000


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize(
    "data",
    [
        "images.transform(shrink)",
        "images.transform(lambda image: image[:8, :8].copy())",
        "images.transform(shrink).cache('10MB')",
        "images.stream().transform(shrink).map(lambda image: image)",
    ],
)
def test_many_workers_decode_large_images_within_the_limit(put, data):
    png = put("a.png", encode(Image.new("RGB", (2000, 2000), (9, 9, 9)), "PNG"))
    output = run_script(
        f"""
        from pathlib import Path
        def peak():
            return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
        images = al.as_dataset([al.EncodedImage(Path({str(png)!r}).read_bytes())] * 128)
        shrink = al.Resize(8)
        images.transform(shrink)[0]
        before = peak()
        loader = al.DataLoader({data}, 64, num_workers=64, memory_limit="256MiB")
        print(sum(batch.sum() for batch in loader), peak() - before)
    """,
        MALLOC_ARENA_MAX="512",
    )  # as on a machine with 64 cores
    total, growth = map(int, output.split())
    assert total == 128 * 8 * 8 * 3 * 9
    assert growth < 1.5 * 256 * 2**20 < 64 * 3 * PIXELS
