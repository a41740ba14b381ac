"""The bridge to other libraries' transforms."""

import contextlib
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from aioloader import arguments, extras
from aioloader.sample import Audio, is_array_like, is_pil_image
from aioloader.transforms.base import Rng, Transform, is_torchvisions, plain_function, takes_rng
from aioloader.transforms.copying import unshared
from aioloader.transforms.fields import IMAGE


class Apply(Transform):
    """Run `fn` on one field, handed over as a NumPy array, a Pillow image or a torch tensor.

    `on` defaults to the sample's image. For "torch", a uint8 HWC image goes in as CHW and a
    uint8 CHW result comes back as HWC. Results come back as NumPy arrays. With `seed_torch`,
    what `fn` draws through torch comes from the sample's generator. That is the default for
    torchvision's transforms, and not for a function, which may set torch's seed itself.
    """

    _kind, _may_encode, _takes_clips = IMAGE, True, True

    def __init__(
        self,
        fn: Callable[..., Any],
        on: Hashable | None = None,
        input: str = "numpy",
        seed_torch: bool | None = None,
    ) -> None:
        self.fn = plain_function("fn", fn)
        self.input = arguments.choice("input", input, ("numpy", "pil", "torch"))
        seed_torch = is_torchvisions(fn) if seed_torch is None else seed_torch
        self.seed_torch = arguments.flag("seed_torch", seed_torch)
        self._field = on
        self._takes_rng = takes_rng(fn)
        self._random = self._takes_rng or self.seed_torch

    def _repeats(self, trust_functions: bool) -> bool:
        return trust_functions and not self._random

    def _change(self, value: Any, rng: Rng) -> Any:
        given = self._convert(value)
        with _torch_drawing_from(rng if self.seed_torch else None):
            result = self.fn(given, rng=rng) if self._takes_rng else self.fn(given)
        if result is given and self.input == "numpy" and is_torchvisions(self.fn):
            raise TypeError(
                f"{type(self.fn).__name__} passed the NumPy array through unchanged: give Apply "
                'input="pil" or input="torch"'
            )
        if is_pil_image(result):
            return np.atleast_3d(np.array(result))
        if isinstance(result, np.ndarray) or not is_array_like(result):
            return result
        array = np.asarray(result)
        if isinstance(value, Audio) and array.shape == value.samples.shape:
            return Audio(array, value.sample_rate)
        return (
            np.ascontiguousarray(np.moveaxis(array, -3, -1))
            if self._is_pixels(array, -3)
            else array
        )

    def _is_pixels(self, array: Any, channel_axis: int) -> bool:
        """torchvision takes a batch of images as it takes one."""
        is_images = array.ndim == 3 or (array.ndim == 4 and is_torchvisions(self.fn))
        return bool(is_images and array.dtype == np.uint8 and array.shape[channel_axis] <= 4)

    def _convert(self, value: Any) -> Any:
        if self.input == "numpy":
            return np.array(value) if is_array_like(value) else unshared(value)  # fn may write
        array = np.asarray(value.samples if isinstance(value, Audio) else value)
        if self.input == "pil":
            from PIL import Image

            return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
        torch = extras.require("torch", "torch", 'input="torch"')
        return torch.from_numpy(
            (np.moveaxis(array, -1, -3) if self._is_pixels(array, -1) else array).copy()
        )


def _torch_drawing_from(rng: Rng) -> contextlib.AbstractContextManager[Any]:
    if rng is None:
        return contextlib.nullcontext()
    extras.check("torch", "torch", "seed_torch")
    from aioloader.transforms.torch_draws import DrawingFrom

    return DrawingFrom(rng)
