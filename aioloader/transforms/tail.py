"""The element-wise steps that end a chain, and can wait until a whole batch is there."""

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from aioloader.runtime.buffers import Allocate
from aioloader.sample import Frames, Path, Video, replace_at, value_at
from aioloader.transforms.elementwise import Elementwise, ToTensor
from aioloader.transforms.frames import as_frames
from aioloader.transforms.kernel import ClipKernel, Kernel, compile_kernel

Kernels: TypeAlias = dict[Path, Kernel]

_SHAPES_REMEMBERED = 256
_NUMPY = np.ndarray, np.generic


class Tail:
    def __init__(self, steps: Sequence[Elementwise]) -> None:
        self._steps = steps
        self._finders = {(step._kind, step._field): step for step in steps}
        self._compiled: dict[Hashable, Kernels | None] = {}

    def __len__(self) -> int:
        return len(self._steps)

    def kernels_for(self, sample: Any) -> Kernels | None:
        """What remains to be done to this sample: the same object for samples that are alike.

        None if the steps have to run one by one, which is also how their errors are reported.
        """
        if isinstance(sample, list):  # collate doesn't look inside lists
            return None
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
            if len(self._compiled) >= _SHAPES_REMEMBERED:
                self._compiled = {}
            return self._compiled.setdefault(key, self._compile(sample))

    def _compile(self, sample: Any) -> Kernels | None:
        by_path: dict[Path, list[Elementwise]] = {}
        for step in self._steps:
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
