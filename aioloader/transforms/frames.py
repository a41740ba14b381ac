"""An image step on a clip: every frame gets the same draws."""

from collections.abc import Callable
from typing import Any

import numpy as np

from aioloader.sample import Array, Frames, Path, Video, is_clip, replace_at, value_at


def holds_clip(path: Path, value: Any) -> bool:
    """A plain array of four axes may be a batch or a volume, so it needs the name "video"."""
    return is_clip(value) or (path[-1:] == ("video",) and getattr(value, "ndim", 0) == 4)


def as_frames(clip: Any) -> Array:
    frames = np.asarray(clip)
    if frames.ndim != 4 or not len(frames):
        raise ValueError(f"a clip has the shape (T, H, W, C), with T above 0, not {frames.shape}")
    return frames


def frame_by_frame(
    sample: Any,
    path: Path,
    rng: "np.random.Generator | None",
    on_sample: Callable[[Any, Any], Any],
    on_frame: Callable[[Any, Any], Any],
) -> Any:
    """The first frame goes through `on_sample` in its sample, so that targets move once."""
    clip = value_at(sample, path)
    frames = as_frames(clip)
    state = None if rng is None else rng.bit_generator.state
    sample = on_sample(replace_at(sample, path, frames[0]), rng)
    first = value_at(sample, path)
    changed = np.empty((len(frames), *first.shape), first.dtype)
    changed[0] = first
    for number in range(1, len(frames)):
        if rng is not None and state is not None:
            rng.bit_generator.state = state
        changed[number] = on_frame(frames[number], rng)
    return replace_at(sample, path, with_frames(clip, changed))


def with_frames(clip: Any, frames: Any) -> Any:
    """These frames, as the same kind of value as `clip`."""
    if isinstance(clip, Video):
        return Video(frames, clip.timestamps)
    return frames.view(Frames) if isinstance(clip, Frames) else frames


def still_a_clip(clip: Any, result: Any) -> Any:
    """What another library made of a clip, with the type that later steps know it by."""
    if not (is_clip(clip) and isinstance(result, np.ndarray) and result.ndim == 4):
        return result
    if result.shape[-1] <= 4:
        keeps_times = isinstance(clip, Video) and len(result) == len(clip)
        return Video(result, clip.timestamps) if keeps_times else result
    return result.view(Frames) if len(result) == len(clip) else result
