"""The bridge to other libraries' transforms."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from aioloader import arguments
from aioloader.sample import is_array_like, is_pil_image
from aioloader.transforms.base import Rng, Transform, plain_function, takes_rng
from aioloader.transforms.fields import IMAGE


class Apply(Transform):
    """Run `fn` on one field, handed over as a NumPy array, a Pillow image or a torch tensor.

    `on` defaults to the sample's image. For "torch", a uint8 HWC image goes in as CHW and a
    uint8 CHW result comes back as HWC. Results come back as NumPy arrays. A function that draws
    from a global generator, as torchvision's do, is not reproducible.
    """

    _kind = IMAGE

    def __init__(
        self, fn: Callable[..., Any], on: Hashable | None = None, input: str = "numpy"
    ) -> None:
        self.fn = plain_function("fn", fn)
        self.input = arguments.choice("input", input, ("numpy", "pil", "torch"))
        self._field = on
        self._random = takes_rng(fn)

    def _change(self, value: Any, rng: Rng) -> Any:
        given = self._convert(value)
        result = self.fn(given, rng=rng) if self._random else self.fn(given)
        if is_pil_image(result):
            return np.atleast_3d(np.array(result))
        if isinstance(result, np.ndarray) or not is_array_like(result):
            return result
        array = np.asarray(result)
        return np.ascontiguousarray(array.transpose(1, 2, 0)) if _is_pixels(array, 0) else array

    def _convert(self, value: Any) -> Any:
        if self.input == "numpy":
            return np.array(value) if is_array_like(value) else value  # a copy: fn may write to it
        array = np.asarray(value)
        if self.input == "pil":
            from PIL import Image

            return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
        try:
            import torch
        except ImportError as error:
            raise ImportError('input="torch" needs torch: install the extra "torch"') from error
        return torch.from_numpy(
            (array.transpose(2, 0, 1) if _is_pixels(array, 2) else array).copy()
        )


def _is_pixels(array: Any, channel_axis: int) -> bool:
    return bool(array.dtype == np.uint8 and array.ndim == 3 and array.shape[channel_axis] <= 4)
