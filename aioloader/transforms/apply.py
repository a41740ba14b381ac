"""The bridge to other libraries' transforms."""

import contextlib
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from aioloader import arguments, extras
from aioloader.sample import Audio, is_array_like, is_pil_image
from aioloader.transforms.base import Rng, Transform, plain_function, takes_rng
from aioloader.transforms.fields import IMAGE


class Apply(Transform):
    """Run `fn` on one field, handed over as a NumPy array, a Pillow image or a torch tensor.

    `on` defaults to the sample's image. For "torch", a uint8 HWC image goes in as CHW and a
    uint8 CHW result comes back as HWC. Results come back as NumPy arrays. What `fn` draws through
    torch, as torchvision's transforms do, comes from the sample's generator.
    """

    _kind, _may_encode = IMAGE, True

    def __init__(
        self, fn: Callable[..., Any], on: Hashable | None = None, input: str = "numpy"
    ) -> None:
        self.fn = plain_function("fn", fn)
        self.input = arguments.choice("input", input, ("numpy", "pil", "torch"))
        self._field = on
        self._takes_rng, self._random = takes_rng(fn), True

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_takes_rng": state["_random"], **state})  # older pickles lack it

    def _repeats(self, trust_functions: bool) -> bool:
        return trust_functions and not self._takes_rng

    def _change(self, value: Any, rng: Rng) -> Any:
        given = self._convert(value)
        with _torch_drawing_from(rng):
            result = self.fn(given, rng=rng) if self._takes_rng else self.fn(given)
        if is_pil_image(result):
            return np.atleast_3d(np.array(result))
        if isinstance(result, np.ndarray) or not is_array_like(result):
            return result
        array = np.asarray(result)
        return np.ascontiguousarray(array.transpose(1, 2, 0)) if _is_pixels(array, 0) else array

    def _convert(self, value: Any) -> Any:
        if self.input == "numpy":
            return np.array(value) if is_array_like(value) else value  # a copy: fn may write to it
        array = np.asarray(value.samples if isinstance(value, Audio) else value)
        if self.input == "pil":
            from PIL import Image

            return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
        torch = extras.require("torch", "torch", 'input="torch"')
        return torch.from_numpy(
            (array.transpose(2, 0, 1) if _is_pixels(array, 2) else array).copy()
        )


def _torch_drawing_from(rng: Rng) -> contextlib.AbstractContextManager[Any]:
    if rng is None or sys.modules.get("torch") is None:
        return contextlib.nullcontext()
    from aioloader.transforms.torch_draws import DrawingFrom

    return DrawingFrom(rng)


def _is_pixels(array: Any, channel_axis: int) -> bool:
    return bool(array.dtype == np.uint8 and array.ndim == 3 and array.shape[channel_axis] <= 4)
