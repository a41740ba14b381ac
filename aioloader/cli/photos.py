"""Generated JPEGs that cost about as much to decode as ImageNet's."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

_SIZES = ((500, 375), (500, 333), (375, 500), (500, 400))
_DISTINCT = 32
_CLASSES = 4


def write_photos(folder: Path, count: int) -> None:
    """Encoding is slower than what is being measured, so a few photos are written many times."""
    photos = [_photo(seed) for seed in range(min(count, _DISTINCT))]
    for number in range(count):
        path = folder / f"class{number % _CLASSES}" / f"{number:06d}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(photos[number % len(photos)])


def _photo(seed: int) -> bytes:
    """Noise at several scales, which has detail at each as a photograph does."""
    rng = np.random.default_rng(seed)
    width, height = _SIZES[seed % len(_SIZES)]
    pixels = np.full((height, width, 3), 128.0, np.float32)
    for cells, strength in ((4, 0.7), (24, 0.3), (160, 0.12)):
        noise = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), np.uint8))
        smooth = np.asarray(noise.resize((width, height), Image.Resampling.BILINEAR), np.float32)
        pixels += (smooth - 128) * strength
    pixels += 4 * rng.standard_normal((height, width, 1), np.float32)
    encoded = io.BytesIO()
    photo = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    photo.save(encoded, "JPEG", quality=94, subsampling="4:4:4")
    return encoded.getvalue()
