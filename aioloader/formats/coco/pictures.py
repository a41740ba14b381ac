"""Making sure that an image is the one that its annotations were drawn on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from aioloader.codecs import pillow
from aioloader.codecs.image import EncodedImage
from aioloader.codecs.orientation import UPRIGHT, Orientation, read_orientation
from aioloader.codecs.resize import own_copy
from aioloader.errors import FormatError
from aioloader.sample import Array, Encoded

Exif: TypeAlias = Literal["apply", "ignore"] | None


@dataclass(frozen=True, repr=False)
class UnturnedImage(Encoded):
    """An image file whose EXIF orientation is not to be applied."""

    mode: str | None
    orientation: Orientation

    def decode(self) -> Array:
        return own_copy(self.orientation.stored(EncodedImage(self.data, self.mode).decode()))

    def decode_nbytes(self) -> int:
        return EncodedImage(self.data, self.mode).decode_nbytes()


def as_annotated(
    image: EncodedImage, stated: Sequence[float], exif: Exif, naming_file: str
) -> tuple[Encoded, tuple[int, int]]:
    """The image to give, with its height and width. A `stated` side of 0 is unknown."""
    stored, orientation = _header_of(image)
    upright = orientation.size(*stored)

    def fits(size: tuple[int, int]) -> bool:
        return all(said in (0, side) for said, side in zip(stated, size, strict=True))

    if exif is None and orientation != UPRIGHT and fits(stored):
        raise FormatError(
            f"the image has an EXIF orientation, and {naming_file} doesn't tell whether it was "
            'annotated after turning. Pass exif="apply" if so, or exif="ignore" for the pixels as '
            "stored, as torchvision reads them"
        )
    size = stored if exif == "ignore" else upright
    if not fits(size):
        turned = fits(stored) or fits(upright)
        raise FormatError(
            f"the image is {size[1]} x {size[0]}, but {naming_file} says {stated[1]:.0f} x "
            f"{stated[0]:.0f}, so its objects would be misplaced. "
            + (
                f'Its EXIF orientation is the cause: see exif="{exif}"'
                if turned
                else "Give the root of the images that were annotated, or correct the file"
            )
        )
    if exif == "ignore" and orientation != UPRIGHT:
        return UnturnedImage(image.data, image.mode, orientation), size
    return image, size


def _header_of(image: EncodedImage) -> tuple[tuple[int, int], Orientation]:
    """The height and width as stored, and how decoding will turn them."""
    if jpeg := image._header():
        return (jpeg.height, jpeg.width), jpeg.orientation
    with pillow.opened(image.data) as opened:
        size = opened.height, opened.width
        if opened.format == "TIFF":  # Pillow turns it itself, for every library
            return size, UPRIGHT
        # Pillow decodes all of a PNG to look for an orientation behind the pixels.
        if opened.format == "PNG" and not any(
            mark in image.data for mark in (b"eXIf", b"Raw profile type exif", b"tiff:Orientation")
        ):
            return size, UPRIGHT
        return size, read_orientation(opened.getexif)
