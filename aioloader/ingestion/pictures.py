"""Judging a download, and shrinking it. It runs on the loader's workers."""

import hashlib
import re

import numpy as np

from aioloader.codecs.image import EncodedImage, upright_size
from aioloader.codecs.limits import TooManyPixels
from aioloader.codecs.media import IMAGE_STARTS
from aioloader.errors import FormatError
from aioloader.ingestion.rows import OK, Attempt
from aioloader.ingestion.settings import Recipe
from aioloader.transforms.chain import Chain
from aioloader.transforms.geometry import Resize

_HASHES = {32: "md5", 40: "sha1", 64: "sha256", 128: "sha512"}
_MARKUP = re.compile(rb"<(!doctype html|html|head|body|script|meta|title)[\s>]", re.IGNORECASE)
_GLANCE = Chain([Resize((8, 8))])  # it reads all of a JPEG, and decodes an eighth


class Inspector:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._shrink = Chain([] if recipe.size is None else [Resize(recipe.size)])

    def __call__(self, attempt: Attempt) -> Attempt:
        if attempt.status != OK:
            return attempt
        data, expected = attempt.data, attempt.row.hash
        attempt = attempt._replace(sha256=hashlib.sha256(data).hexdigest())
        if not IMAGE_STARTS.match(data):
            if _MARKUP.search(data, 0, 2048):
                return attempt.failed("html", "it is a web page")
            return attempt.failed("not_an_image", f"it starts with {data[:16]!r}")
        if expected and len(expected) not in _HASHES:
            return attempt.failed("bad_row", "its hash is no MD5, SHA-1, SHA-256 or SHA-512")
        if expected:
            found = hashlib.new(_HASHES[len(expected)], data, usedforsecurity=False).hexdigest()
            if found != expected:
                return attempt.failed(
                    "hash_mismatch", f"the list has {expected}, and it is {found}"
                )
        try:
            return self._as_picture(attempt, EncodedImage(data))
        except TooManyPixels as error:
            return attempt.failed("too_many_pixels", str(error))
        except (FormatError, ValueError) as error:  # such as a side too long for JPEG
            return attempt.failed("damaged_image", str(error))

    def _as_picture(self, attempt: Attempt, image: EncodedImage) -> Attempt:
        import simplejpeg

        recipe, shape = self._recipe, upright_size(image)
        attempt, (short, long) = attempt._replace(original_shape=shape), sorted(shape)
        described = f"it is {shape[1]} x {shape[0]}"
        if short * long > recipe.max_pixels:
            return attempt.failed("too_many_pixels", described)
        if short < max(1, recipe.min_size):
            return attempt.failed("too_small", described)
        if recipe.max_aspect is not None and long > short * recipe.max_aspect:
            return attempt.failed("bad_aspect", described)
        if recipe.size is None:
            _GLANCE.run(image, None, np.empty)
            return attempt._replace(shape=shape)
        pixels = (self._shrink if short > recipe.size else Chain(())).run(image, None, np.empty)
        data = simplejpeg.encode_jpeg(pixels, recipe.quality, colorsubsampling="420")
        return attempt._replace(data=data, shape=pixels.shape[:2])
