"""A run of element-wise steps, folded into one pass over a batch."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from aioloader.codecs import native
from aioloader.collate.stacking import stack_into
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Array, Frames
from aioloader.transforms.elementwise import (
    Arithmetic,
    Elementwise,
    Operation,
    ToTensor,
    channels_first,
    float_dtype,
    needs_float64,
)
from aioloader.transforms.formula import Formula
from aioloader.transforms.layouts import as_image

# Folding `(x - 1e6) / 3` into `x * a + b` would subtract two huge, rounded numbers. With offsets
# up to this size, measured in the result, float32 stays within 1e-5 of the separate steps.
_LARGEST_FOLDED_OFFSET = 16.0
_SCALE_RANGE = (1e-30, 1e30)

_SMALLEST_IMAGE_BY_IMAGE = 16 * 1024
_PARTS_SHARED = 8


Share: TypeAlias = Callable[[Callable[[int], None], int], None]


def in_turn(work: Callable[[int], None], count: int) -> None:
    for part in range(count):
        work(part)


class Affine(NamedTuple):
    scale: Array
    offset: Array


@dataclass(frozen=True, slots=True, eq=False)
class ScaledBytes:
    """Stands for the float32 batch `values * scale + offset`, at a quarter of its size."""

    values: Any
    scale: Any
    offset: Any

    @property
    def nbytes(self) -> int:
        return int(self.values.nbytes)


@dataclass(frozen=True, slots=True, eq=False)
class Kernel:
    """The steps for values of one shape and dtype. `shape` and `dtype` describe a result."""

    to_channels_first: bool
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    passes: tuple[Formula, ...]
    byte_affine: Affine | None
    """Set where the values are uint8, and this is all that the passes do."""
    channel_affine: native.ChannelAffine | None = None
    """The same, where it has one number for each channel of an image, as the extension needs."""
    float16: bool = False
    """The passes work in `dtype`, and the result is rounded once at the end."""
    channels_last: bool = False

    @property
    def is_plain(self) -> bool:
        return not (self.float16 or self.channels_last)

    def empty(self, count: int, allocate: Allocate) -> Array:
        """The memory for a finished batch."""
        dtype = np.dtype(np.float16) if self.float16 else self.dtype
        if self.channels_last:
            return allocate((count, *self.shape[1:], self.shape[0]), dtype).transpose(0, 3, 1, 2)
        return allocate((count, *self.shape), dtype)

    @property
    def _image_affine(self) -> Affine | None:
        """For large images NumPy beats numexpr, by working on each while it is in cache."""
        return self.byte_affine if math.prod(self.shape) >= _SMALLEST_IMAGE_BY_IMAGE else None

    @property
    def result_bytes(self) -> int:
        return math.prod(self.shape) * (2 if self.float16 else self.dtype.itemsize)

    def stack(self, values: Sequence[Array], allocate: Allocate, share: Share = in_turn) -> Array:
        """One finished batch from the samples' values. `share` may spread images over threads."""
        if self._image_affine and self.channel_affine and all(map(native.takes, values)):
            return self._stack_natively(values, allocate, share)
        if self.is_plain:
            return self._stack_plainly(values, allocate, share)
        batch = self.empty(len(values), allocate)
        batch[...] = self._stack_plainly(values, allocate, share)
        return batch

    def _stack_natively(self, values: Sequence[Array], allocate: Allocate, share: Share) -> Array:
        batch, whole = self.empty(len(values), allocate), (0, 0, self.shape[1], self.shape[2])
        targets = batch.transpose(0, 2, 3, 1)
        jobs = [
            native.Job(value, None, whole, 0, target, self.channel_affine)
            for value, target in zip(values, targets, strict=True)
        ]
        parts = 1 if share is in_turn else _PARTS_SHARED
        share(lambda part: native.run(jobs[part::parts]), parts)
        return batch

    def _stack_plainly(self, values: Sequence[Array], allocate: Allocate, share: Share) -> Array:
        if self.to_channels_first:
            values = [channels_first(value) for value in values]
        batch = allocate((len(values), *self.shape), self.dtype)
        if (affine := self._image_affine) is None:
            return self._evaluate(stack_into(batch, values), batch)
        scale, offset = affine

        def fill(place: int) -> None:
            result = batch[place]
            np.copyto(result, values[place])
            result *= scale
            result += offset

        share(fill, len(values))
        return batch

    def stack_bytes(self, values: Sequence[Array], allocate: Allocate) -> ScaledBytes:
        """As `stack`, but with the arithmetic of `byte_affine` left to a GPU."""
        assert self.byte_affine is not None
        if self.to_channels_first:
            values = [channels_first(value) for value in values]
        batch = allocate((len(values), *self.shape), np.dtype(np.uint8))
        return ScaledBytes(stack_into(batch, values), *self.byte_affine)

    def finish(self, batch: Array, allocate: Allocate, *, overwrite: bool) -> Array:
        """One finished batch from the values already stacked."""
        if self._image_affine is not None or not self.is_plain:
            return self.stack(list(batch), allocate)
        if self.to_channels_first:
            batch = batch.transpose(0, 3, 1, 2) if batch.ndim == 4 else batch[:, None]
        usable = batch.dtype == self.dtype and not self.to_channels_first
        out = batch if usable and overwrite else allocate(batch.shape, self.dtype)
        if not usable:
            out[...] = batch
        return self._evaluate(batch if usable else out, out)

    def _evaluate(self, batch: Array, out: Array) -> Array:
        for formula in self.passes:
            batch = formula.evaluate(batch, out)
        return out


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ClipKernel(Kernel):
    """A frame's kernel for whole clips: a batch of B clips of T frames is one of B x T images."""

    frame: Kernel

    @classmethod
    def of(cls, frame: Kernel, length: int) -> "ClipKernel":
        parts = {field.name: getattr(frame, field.name) for field in dataclasses.fields(frame)}
        return cls(**{**parts, "shape": (length, *frame.shape)}, frame=frame)

    def empty(self, count: int, allocate: Allocate) -> Array:
        return self._by_clip(self.frame.empty(count * self.shape[0], allocate)).view(Frames)

    def stack(self, values: Sequence[Array], allocate: Allocate, share: Share = in_turn) -> Array:
        return self._by_clip(self.frame.stack(_frames_of(values), allocate, share))

    def stack_bytes(self, values: Sequence[Array], allocate: Allocate) -> ScaledBytes:
        stacked = self.frame.stack_bytes(_frames_of(values), allocate)
        return dataclasses.replace(stacked, values=self._by_clip(stacked.values))

    def finish(self, batch: Array, allocate: Allocate, *, overwrite: bool) -> Array:
        return self.stack(list(batch), allocate).view(Frames)

    def _by_clip(self, images: Array) -> Array:
        return images.reshape(-1, *self.shape)


def _frames_of(clips: Sequence[Array]) -> list[Array]:
    return [frame for clip in clips for frame in np.asarray(clip)]


def compile_kernel(steps: Sequence[Elementwise], value: Array) -> Kernel | None:
    """None where only the steps themselves can give the right result. Raises if they can't."""
    to_channels_first = isinstance(steps[0], ToTensor)
    if to_channels_first:
        value = channels_first(as_image(value, steps[0]))
    dtype = np.dtype(np.float32) if to_channels_first else float_dtype(value.dtype)
    if value.dtype.kind not in "biuf" or dtype.itemsize not in (4, 8) or not value.size:
        return None
    if any(isinstance(step, ToTensor) for step in steps[1:]):
        return None
    operations = [op for step in steps for op in step._operations(value.shape, value.dtype)]
    shapes = [operand.shape for op in operations for operand in _as_formula(op).operands]
    if np.broadcast_shapes(value.shape, *shapes) != value.shape or needs_float64(
        value.dtype, operations
    ):
        return None

    # An expression could magnify what folding rounds, so only the steps after the last are folded.
    cut = max((n + 1 for n, op in enumerate(operations) if isinstance(op, Formula)), default=0)
    affine = _fold([op for op in operations[cut:] if isinstance(op, Arithmetic)], dtype)
    formulas = [_as_formula(op) for op in (operations[:cut] if affine else operations)]
    if affine:
        formulas.append(Formula("{x} * {0} + {1}", affine))
    byte_affine = affine if not cut and value.dtype == np.uint8 else None
    kernel = Kernel(to_channels_first, value.shape, dtype, _merge(formulas), byte_affine)
    if not isinstance(first := steps[0], ToTensor):
        return kernel
    return dataclasses.replace(
        kernel,
        channel_affine=_by_channel(byte_affine, value.shape[0]),
        float16=first.dtype == "float16",
        channels_last=first.channels_last,
    )


def _by_channel(affine: Affine | None, channels: int) -> native.ChannelAffine | None:
    if affine is None or channels not in (1, 3) or any(n > 1 for a in affine for n in a.shape[-2:]):
        return None
    return tuple(float(n) for numbers in affine for n in np.broadcast_to(numbers.ravel(), 3))


def _as_formula(operation: Operation) -> Formula:
    if isinstance(operation, Formula):
        return operation
    return Formula(f"{{x}} {operation.symbol} {{0}}", (operation.operand,))


def _fold(operations: Sequence[Arithmetic], dtype: np.dtype[Any]) -> Affine | None:
    if not operations:
        return None
    scale, offset, all_offsets = np.array(1.0), np.array(0.0), np.array(0.0)
    for symbol, operand in operations:
        if symbol in "+-":
            offset = offset + (operand if symbol == "+" else -operand)
            all_offsets = all_offsets + abs(operand)
        else:
            factor = operand if symbol == "*" else 1 / operand
            scale, offset, all_offsets = scale * factor, offset * factor, all_offsets * abs(factor)
    if all_offsets.max() > _LARGEST_FOLDED_OFFSET:
        return None
    if not _SCALE_RANGE[0] <= abs(scale).min() <= abs(scale).max() <= _SCALE_RANGE[1]:
        return None
    return Affine(np.asarray(scale, dtype), np.asarray(offset, dtype))


def _merge(formulas: Sequence[Formula]) -> tuple[Formula, ...]:
    passes = [formulas[0]]
    for formula in formulas[1:]:
        merged = passes[-1].then(formula)
        passes[-1:] = [merged] if merged else [passes[-1], formula]
    return tuple(passes)
