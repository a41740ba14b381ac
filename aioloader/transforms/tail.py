"""The element-wise steps that end a chain, and can wait until a whole batch is there."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from aioloader.runtime.buffers import Allocate
from aioloader.sample import Frames, Path, Video, replace_at, value_at
from aioloader.transforms.base import Transform
from aioloader.transforms.elementwise import Elementwise, ToTensor
from aioloader.transforms.frames import as_frames
from aioloader.transforms.kernel import ClipKernel, Kernel, compile_kernel
from aioloader.transforms.views import paths_of_views, pick

Kernels: TypeAlias = dict[Path, Kernel]

_SHAPES_REMEMBERED = 256
_NUMPY = np.ndarray, np.generic


class Tail:
    def __init__(self, steps: Sequence[Elementwise]) -> None:
        self.steps = steps
        self._finders = {(step._kind, step._field): step for step in steps}
        self._compiled: dict[Hashable, Kernels | None] = {}

    def __len__(self) -> int:
        return len(self.steps)

    def converts_in(self, last: Sequence[Transform]) -> bool:
        """Whether it is all of these last steps of its chain, and begins with `ToTensor`."""
        return len(last) == len(self.steps) and isinstance(self.steps[0], ToTensor)

    def kernels_for(self, sample: Any) -> Kernels | None:
        """What remains to be done to this sample: the same object for samples that are alike.

        None if the steps have to run one by one, which is also how their errors are reported.
        """
        if isinstance(sample, list):  # collate doesn't look inside lists
            return None
        if paths := paths_of_views(sample):
            return self._kernels_for_views(sample, paths)
        signature: list[Hashable] = []
        try:
            for step in self._finders.values():
                path = step._find(sample)
                value = value_at(sample, path)
                kind = type(value)
                if kind is Frames or not (kind is Video or isinstance(value, _NUMPY)):
                    return None
                signature += path, value.shape, value.dtype, kind is Video
        except ValueError:
            return None
        key = tuple(signature)
        try:
            return self._compiled[key]
        except KeyError:
            return self._remember(key, self._compile(sample))

    def _kernels_for_views(self, sample: Any, paths: list[Path]) -> Kernels | None:
        count, *others = {len(value_at(sample, path)) for path in paths}
        kernels: Kernels = {}
        for view in range(count):
            if others or (found := self.kernels_for(pick(sample, paths, view))) is None:
                return None
            for field, kernel in found.items():
                depth = next((len(path) for path in paths if field[: len(path)] == path), None)
                kernels[field if depth is None else (*field[:depth], view, *field[depth:])] = kernel
        return self._remember(tuple(kernels.items()), kernels)

    def _remember(self, key: Hashable, kernels: Kernels | None) -> Kernels | None:
        if len(self._compiled) >= _SHAPES_REMEMBERED:
            self._compiled = {}
        return self._compiled.setdefault(key, kernels)

    def acts_on(self, sample: Any, path: Path) -> bool:
        """Whether it changes this field and no other."""
        try:
            return all(step._find(sample) == path for step in self._finders.values())
        except ValueError:
            return False

    def native_kernel(self, sample: Any, path: Path) -> Kernel | None:
        """Its kernel, if all that it does is to scale this image's channels."""
        kernels = self.kernels_for(sample) or {}
        kernel = kernels.get(path) if len(kernels) == 1 else None
        return kernel if kernel and kernel.channel_affine else None

    def _compile(self, sample: Any) -> Kernels | None:
        by_path: dict[Path, list[Elementwise]] = {}
        for step in self.steps:
            by_path.setdefault(step._find(sample), []).append(step)
        kernels: Kernels = {}
        for path, steps in by_path.items():
            try:
                kernel = _kernel_for(steps, value_at(sample, path))
            except ValueError:
                kernel = None
            if kernel is None:
                return None
            kernels[path] = kernel
        return kernels


def trailing_tail(steps: Sequence[Transform]) -> Tail | None:
    fusing = itertools.takewhile(lambda s: isinstance(s, Elementwise) and s._fuses, reversed(steps))
    trailing = [step for step in fusing if isinstance(step, Elementwise)]
    return Tail(trailing[::-1]) if trailing else None


def _kernel_for(steps: Sequence[Elementwise], value: Any) -> Kernel | None:
    if not isinstance(value, Video):
        return compile_kernel(steps, np.asarray(value))
    if not isinstance(steps[0], ToTensor):  # the result keeps its timestamps
        return None
    frame = compile_kernel(steps, as_frames(value)[0])
    return frame and ClipKernel.of(frame, len(value))


def finish_sample(sample: Any, kernels: Kernels, allocate: Allocate) -> Any:
    for path, kernel in kernels.items():
        batch_of_one = np.asarray(value_at(sample, path))[None]
        sample = replace_at(sample, path, kernel.finish(batch_of_one, allocate, overwrite=False)[0])
    return sample
