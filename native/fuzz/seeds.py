"""Writes the fuzzer's first inputs to a folder. It needs libjpeg-turbo's `cjpeg`."""

import itertools
import random
import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

PLAN_SIZE = 40  # as in fuzz.c
SCAN, END = b"\xff\xda", b"\xff\xd9"
SAMPLINGS = ["1x1", "2x1", "1x2", "2x2", "4x1", "1x4", "3x2", "2x2,2x1,1x2", "1x1,2x2,1x1"]
COLOURS = [*(["-sample", each] for each in SAMPLINGS), ["-grayscale"], ["-rgb"]]
CODINGS = [
    [],
    ["-optimize"],
    ["-progressive"],
    ["-restart", "1B"],
    ["-progressive", "-restart", "1"],
]


def picture(rng: random.Random) -> bytes:
    """A PPM file of noisy gradients, most often with a part of a block at its edges."""
    height, width = rng.randint(1, 72), rng.randint(1, 96)
    places = itertools.product(range(height), range(width), range(3))
    levels = bytes((x * (c + 1) + y * (5 - 2 * c) + rng.randrange(24)) % 256 for y, x, c in places)
    return f"P6 {width} {height} 255\n".encode() + levels


def exif(rng: random.Random) -> bytes:
    """A segment with a maker's name, which lies after the directory, and an orientation."""
    order, magic = rng.choice([(">", b"MM\0*"), ("<", b"II*\0")])
    entries = struct.pack(f"{order}HHII HHIHH", 0x10F, 2, 6, 38, 0x112, 3, 1, rng.randint(1, 8), 0)
    body = b"Exif\0\0" + magic + struct.pack(f"{order}IH", 8, 2) + entries + b"\0\0\0\0maker\0"
    return b"\xff\xe1" + struct.pack(">H", len(body) + 2) + body


def files(rng: random.Random) -> Iterator[bytes]:
    for colour, coding in itertools.product(COLOURS, CODINGS):
        command = ["cjpeg", "-quality", str(rng.randint(30, 95)), *colour, *coding]
        data = subprocess.check_output(command, input=picture(rng))
        yield data[:2] + exif(rng) + data[2:] if rng.random() < 0.3 else data
        if "-progressive" in coding:  # libjpeg smooths the blocks of one that lacks its last scans
            yield SCAN.join(data.split(SCAN)[: rng.randint(2, 6)]) + END
    for size in (30, 600, 4000):
        yield rng.randbytes(size)


if __name__ == "__main__":
    rng = random.Random(0)
    for number, (data, _) in enumerate(itertools.product(files(rng), range(8))):
        Path(sys.argv[1], f"seed-{number}").write_bytes(rng.randbytes(PLAN_SIZE) + data)
