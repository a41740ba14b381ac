"""COCO's polygons and run lengths to masks.

pycocotools traces the polygons, since no other rasteriser gives its pixels. It trusts its input,
so it sees only checked polygons, and run lengths never reach it.
"""

from dataclasses import dataclass

import msgspec
import numpy as np

from aioloader import extras
from aioloader.errors import FormatError
from aioloader.sample import Array, Encoded, Indices
from aioloader.targets import Mask

MAX_MASK_BYTES = 2**31
_LONGEST_OUTLINE = 2**20  # tracing takes 80 bytes for each pixel of it
_MOST_DIGITS = 7


class _Runs(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


_SEGMENTATIONS = msgspec.json.Decoder(list[msgspec.Raw])
_SEGMENTATION = msgspec.json.Decoder(list[list[float] | float] | _Runs | None, strict=False)


@dataclass(frozen=True, repr=False)
class EncodedMasks(Encoded):
    """A JSON array with the "segmentation" of each of an image's `count` objects."""

    count: int
    height: int
    width: int

    def decode_nbytes(self) -> int:
        needed = (self.count + 2) * self.height * self.width
        return needed if needed <= MAX_MASK_BYTES else 0

    def decode(self) -> Mask:
        if not self.decode_nbytes():
            raise FormatError(
                f"{self.count:,} masks of {self.width} x {self.height} are over the limit of "
                f"{MAX_MASK_BYTES:,} bytes. Cut the images into tiles, or leave out masks=True"
            )
        masks = np.zeros((self.count, self.height, self.width), np.uint8)
        for number, text in enumerate(_SEGMENTATIONS.decode(self.data)):
            try:
                for runs in self._parts(_SEGMENTATION.decode(text) or []):
                    _paint(masks[number], runs)
            except (ValueError, OverflowError) as error:
                raise FormatError(
                    f'the "segmentation" of the image\'s object {number} is malformed: {error}'
                ) from None
        return Mask(masks)

    def _parts(self, segmentation: list[list[float] | float] | _Runs) -> list[Indices]:
        if isinstance(segmentation, _Runs):
            if (size := list(segmentation.size)) != [self.height, self.width]:
                raise ValueError(f"its size is {size}, and the image's {[self.height, self.width]}")
            counts = segmentation.counts
            if isinstance(counts, str):
                return [_unpacked(counts.encode())]
            return [np.array(counts, np.int64)]
        nested = [part for part in segmentation if isinstance(part, list)]
        polygons = [
            *filter(_has_area, nested if len(nested) == len(segmentation) else [segmentation])
        ]
        if not polygons:
            return []
        coco = extras.require("pycocotools.mask", "coco", "masks=True")
        traced = coco.frPyObjects(polygons, self.height, self.width)
        return [_unpacked(polygon["counts"]) for polygon in traced]


def _has_area(polygon: object) -> bool:
    """pycocotools would take two points for a box."""
    numbers = np.array(polygon, np.float64)
    if len(numbers) % 2:
        raise ValueError(f"a polygon has {len(numbers)} numbers, which are not pairs of x and y")
    if len(numbers) < 6:
        return False
    is_near = abs(numbers).max() <= _LONGEST_OUTLINE  # and not NaN
    if not is_near or abs(numbers[2:] - numbers[:-2]).sum() > _LONGEST_OUTLINE:
        raise ValueError(f"a polygon's outline runs or lies past {_LONGEST_OUTLINE:,} pixels")
    return True


def _unpacked(text: bytes) -> Indices:
    """A letter holds five bits of a signed number, and a sixth that says more follow. From the
    fourth on, a number is the difference from the last run but one."""
    letters = np.frombuffer(text, np.uint8).astype(np.int64) - ord("0")
    if not len(letters) or (letters >> 6).any() or letters[-1] & 32:
        raise ValueError('its "counts" are not compressed run lengths')
    ends = np.flatnonzero(letters < 32) + 1
    starts = np.concatenate([[0], ends[:-1]])
    if (digits := ends - starts).max() > _MOST_DIGITS:
        raise ValueError('its "counts" hold a run that is too long')
    shifts = 5 * (np.arange(len(letters)) - starts.repeat(digits))
    runs: Indices = np.add.reduceat((letters & 31) << shifts, starts)
    runs -= (letters[ends - 1] >> 4) << 5 * digits
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def _paint(mask: Array, runs: Indices) -> None:
    """Runs of 0 and 1 take turns down the columns. Only the columns that hold a 1 are made."""
    height = len(mask)
    if runs.sum() != mask.size or not 0 <= runs.min() <= runs.max() <= mask.size:
        raise ValueError(f"its runs must be lengths that add up to {mask.size:,} pixels")
    first = int(runs[0]) // height
    runs[0] %= height
    if len(runs) % 2:
        runs[-1] %= height
    pixels = (np.arange(len(runs)) & 1).astype(np.uint8).repeat(runs)
    columns = pixels[: len(pixels) // height * height].reshape(-1, height)
    if len(rows := np.flatnonzero(columns.any(axis=0))):
        down = slice(rows[0], rows[-1] + 1)
        mask[down, first : first + len(columns)] |= columns[:, down].T
