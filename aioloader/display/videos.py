"""A clip as a few of its frames, which are then drawn side by side like any views."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from aioloader.codecs.video.encoded import EncodedVideo
from aioloader.display.arrays import is_tensor, to_numpy
from aioloader.sample import Frames, Video, rebuild_sequence
from aioloader.transforms.clips import UniformClip

_FRAMES = 4


def with_frames_apart(batch: Any) -> Any:
    if isinstance(batch, list):
        return list(map(with_frames_apart, batch))
    apart = _apart(batch, None, None)
    return {"video": apart} if _holds_clips(batch, None) else apart


def _apart(value: Any, name: Hashable, lengths: Any) -> Any:
    if isinstance(value, Mapping):
        fields = {
            key: _apart(part, key, value.get(f"{key}_lengths")) for key, part in value.items()
        }
        for key in (key for key, part in value.items() if _holds_clips(part, key)):
            for padding in {f"{key}_lengths", f"{key}_sizes"} & value.keys():
                fields[padding] = (value[padding],) * _FRAMES
        return fields
    if isinstance(value, tuple):
        return rebuild_sequence(value, [_apart(part, name, None) for part in value])
    if not _holds_clips(value, name):
        return value
    if isinstance(value, EncodedVideo):
        value = UniformClip(_FRAMES)(value)
    clips = value.frames if isinstance(value, Video) else value
    if len(clips.shape) == 4:
        return tuple(_spread(clips, len(clips)))
    counts = [clips.shape[1]] * len(clips) if lengths is None else to_numpy(lengths).tolist()
    rows = [_spread(clip, count) for clip, count in zip(clips, counts, strict=True)]
    return tuple(np.stack(rows, axis=1))


def _holds_clips(value: Any, name: Hashable) -> bool:
    if isinstance(value, Video | EncodedVideo):
        return True
    axes = len(value.shape) if is_tensor(value) else 0
    return axes == 5 or (axes == 4 and (name == "video" or isinstance(value, Frames)))


def _spread(clip: Any, count: int) -> Any:
    numbers = np.linspace(0, count - 1, _FRAMES).round().astype(int).tolist()
    return np.stack([to_numpy(clip[number]) for number in numbers])
