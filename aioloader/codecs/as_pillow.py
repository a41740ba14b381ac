"""An image file as `Image.open(file).convert("RGB")` gives it, which is torchvision's meaning.

EXIF is ignored, alpha is dropped, and whatever Pillow and its globals accept is accepted.
"""

import io

import numpy as np

from aioloader.codecs import jpeg
from aioloader.codecs.image import EncodedImage
from aioloader.codecs.limits import MAX_PIXELS
from aioloader.sample import Array


class ImageAsPillowOpens(EncodedImage):
    __slots__ = ()

    def _header(self) -> jpeg.Jpeg | None:
        from PIL import Image

        header = jpeg.read_header(self.data, exif=False)
        most = min(MAX_PIXELS, Image.MAX_IMAGE_PIXELS or MAX_PIXELS)
        return header if header and header.height * header.width <= most else None

    def _whole(self) -> Array:
        from PIL import Image

        if (header := self._header()) and (pixels := header.decode("RGB")) is not None:
            return pixels
        with Image.open(io.BytesIO(self.data)) as image:
            return np.array(image.convert("RGB"))
