"""The bridge to other libraries' transforms."""

import contextlib
from collections.abc import Callable, Hashable
from typing import Any, Self

import numpy as np

from aioloader import arguments, extras
from aioloader.sample import (
    Audio,
    Encoded,
    Path,
    is_array_like,
    is_clip,
    is_pil_image,
    replace_at,
    value_at,
)
from aioloader.targets import Mask, is_target
from aioloader.transforms import with_albumentations, with_torchvision
from aioloader.transforms.base import Rng, Transform, is_torchvisions, plain_function, takes_rng
from aioloader.transforms.copying import unshared
from aioloader.transforms.fields import IMAGE, WRAPPERS, is_image, path_name
from aioloader.transforms.following import (
    check_canvas,
    find_targets,
    followers,
    is_plain_pair,
    named_mask,
    plain_mask,
    refuse_second_item,
    unwrapped,
)
from aioloader.transforms.frames import holds_clip, still_a_clip
from aioloader.transforms.layouts import as_pil_image
from aioloader.transforms.signs import sign_of_moving
from aioloader.transforms.with_torchvision import image_size


class Apply(Transform):
    """Run another library's step, or a function, on the image or on the field `on`.

    `input` says how the value is handed over: "numpy", "pil" or "torch". For "torch", a uint8 HWC
    image goes in as CHW and a uint8 CHW result comes back as HWC. Results come back as NumPy
    arrays. With "torchvision", `fn` gets the whole sample as `tv_tensors`. Steps of torchvision v2
    and albumentations are given the image's boxes, keypoints and masks too.

    With `seed_torch`, what `fn` draws through torch comes from the sample's generator. That is the
    default for torchvision, and not for a function, which may set torch's seed itself.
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
        self.input = arguments.choice("input", input, ("numpy", "pil", "torch", "torchvision"))
        if seed_torch is None:
            seed_torch = is_torchvisions(fn) or input == "torchvision"
        self.seed_torch = arguments.flag("seed_torch", seed_torch)
        self._field = on
        self._takes_rng = takes_rng(fn)
        augments = with_albumentations.is_albumentations(fn)
        if augments and input != "numpy":
            raise ValueError(f'albumentations takes NumPy arrays: leave out input="{input}"')
        self._augmenter = with_albumentations.Augmenter(fn) if augments else None
        library = with_albumentations if augments else with_torchvision
        self._moves_pixels = input == "torchvision" or library.moves_pixels(fn)
        self._is_v2 = with_torchvision.is_v2(fn)
        self._sees_targets = self._is_v2 and with_torchvision.may_change_targets(fn)
        if (
            input == "torchvision"
            and is_torchvisions(fn)
            and not with_torchvision.takes_samples(fn)
        ):
            raise ValueError(f'input="torchvision" is for torchvision.transforms.v2, not {fn!r}')
        self._random = self._takes_rng or self.seed_torch or augments

    def on(self, field: Hashable, mask: Hashable | None = None) -> Self:
        """Act on `field`. torchvision v2 and albumentations move the field `mask` with it."""
        return self._replace(_field=field, _mask=mask if self._moves_pixels else None)

    def _apply(self, sample: Any, rng: Rng) -> Any:
        path = self._find(sample)
        value = value_at(sample, path)
        if self.input == "pil" and holds_clip(path, value):
            raise TypeError('a Pillow image can\'t hold a clip: give Apply input="torch"')
        if self._moves_pixels and is_plain_pair(sample, path, self):
            refuse_second_item(sample, image_size(value))
        if self._augmenter is not None:
            targets = followers(sample, path, self) if self._moves_pixels else []
            return self._augmenter.run(sample, path, targets, rng, self)
        targets = self._targets(sample, path) if self._moves_pixels or self._sees_targets else []
        if self.input == "torchvision" or (targets and self.input != "numpy"):
            exchange = with_torchvision.Exchange(sample, path, targets, self.input == "pil")
            return exchange.run(lambda given: self._call(given, rng))
        result = still_a_clip(value, self._change(value, rng))
        if not self._moves_pixels:
            self._refuse_moving(sample, path, result)
        return replace_at(sample, path, result)

    def _targets(self, sample: Any, path: Path) -> list[Path]:
        """Those that torchvision must be given. It raises if that can't be done."""
        targets = []
        for found in followers(sample, path, self):
            value, size = value_at(sample, found), image_size(value_at(sample, path))
            if is_target(value):
                check_canvas(value, found, *size)
            elif not self._moves_pixels:
                continue
            elif found[-1] in WRAPPERS:
                raise unwrapped(found)
            elif plain_mask(value, found, *size) is None:
                if found == named_mask(sample, self):
                    raise ValueError(f"the mask has shape {np.shape(value)}, and its image {size}")
                continue
            targets.append(found)
        if targets and not self._is_v2 and self.input != "torchvision":
            raise TypeError(
                f"{type(self.fn).__name__} moves only the image, and would leave "
                f"{path_name(targets[0])} behind. Use only steps of torchvision.transforms.v2"
            )
        return targets

    def _refuse_moving(self, sample: Any, path: Path, result: Any) -> None:
        """Nothing tells what a function does, but its result may show that it moved the pixels."""
        found = [each for each in find_targets(sample, path) if is_target(value_at(sample, each))]
        before = value_at(sample, path)
        are_images = is_image(before) and is_image(result) and not isinstance(result, Encoded)
        if not found or not are_images or is_target(before):
            return
        if found[0] in followers(sample, path, self) and (sign := sign_of_moving(before, result)):
            raise ValueError(
                f"the function of Apply {sign}, and left {path_name(found[0])} behind. Use a "
                "built-in step, torchvision v2 or albumentations, or a function of the whole sample"
            )

    def _call(self, given: Any, rng: Rng) -> Any:
        with _torch_drawing_from(rng if self.seed_torch else None):
            return self.fn(given, rng=rng) if self._takes_rng else self.fn(given)

    def _repeats(self, trust_functions: bool) -> bool:
        return trust_functions and not self._random

    def _change(self, value: Any, rng: Rng) -> Any:
        given = self._convert(value)
        result = self._call(given, rng)
        if result is given and self.input == "numpy" and is_torchvisions(self.fn):
            raise TypeError(
                f"{type(self.fn).__name__} passed the NumPy array through unchanged: give Apply "
                'input="pil" or input="torch"'
            )
        if is_pil_image(result):
            return np.atleast_3d(np.array(result))
        if isinstance(result, Mask) and result.shape[2:] == (1,) and not is_target(value):
            return result._with(result.array[..., 0])  # as a grey file is decoded
        if isinstance(result, np.ndarray) or is_target(result) or not is_array_like(result):
            return result
        array = np.asarray(result)
        if isinstance(value, Audio) and array.shape == value.samples.shape:
            return Audio(array, value.sample_rate)
        return (
            np.ascontiguousarray(np.moveaxis(array, -3, -1))
            if self._is_pixels(array, -3, value)
            else array
        )

    def _is_pixels(self, array: Any, channel_axis: int, given: Any) -> bool:
        """torchvision takes a batch of images as it takes one."""
        is_images = array.ndim == 3 or (
            array.ndim == 4 and (is_clip(given) or is_torchvisions(self.fn))
        )
        return bool(is_images and array.dtype == np.uint8 and array.shape[channel_axis] <= 4)

    def _convert(self, value: Any) -> Any:
        if self.input == "numpy":
            return np.array(value) if is_array_like(value) else unshared(value)  # fn may write
        array = np.asarray(value.samples if isinstance(value, Audio) else value)
        if self.input == "pil":
            return as_pil_image(array)
        torch = extras.require("torch", "torch", 'input="torch"')
        return torch.from_numpy(
            (np.moveaxis(array, -1, -3) if self._is_pixels(array, -1, value) else array).copy()
        )


def _torch_drawing_from(rng: Rng) -> contextlib.AbstractContextManager[Any]:
    if rng is None:
        return contextlib.nullcontext()
    extras.check("torch", "torch", "seed_torch")
    from aioloader.transforms.torch_draws import DrawingFrom

    return DrawingFrom(rng)
