"""Steps that choose and name fields. At the start of a chain, they run before decoding."""

from collections.abc import Hashable, Mapping
from typing import Any

from aioloader.codecs.audio import EncodedAudio
from aioloader.codecs.image import EncodedImage
from aioloader.codecs.video.encoded import EncodedVideo
from aioloader.sample import Stored, map_values, measure, replace_at, value_at
from aioloader.transforms.base import Rng, Transform
from aioloader.transforms.fields import find_field


class _Arranging(Transform):
    _decodes = False

    def _apply(self, sample: Any, rng: Rng) -> Any:
        path = () if self._field is None else self._find(sample)
        return replace_at(sample, path, self._change(value_at(sample, path), rng))

    def _key(self, sample: Any, field: Hashable) -> Any:
        return find_field(sample, self._kind, field, self)[0]


class Select(_Arranging):
    """Keep only these fields of a dict, or these places of a tuple, in this order."""

    def __init__(self, *fields: Any) -> None:
        listed = len(fields) == 1 and isinstance(fields[0], list | tuple)
        self.fields = tuple(fields[0]) if listed else fields
        if not all(isinstance(field, str | int) for field in self.fields):
            raise TypeError(f"Select takes the names of fields, not {fields!r}")
        if not self.fields or len(set(self.fields)) < len(self.fields):
            raise ValueError(f"Select needs at least one field, and each once, not {fields!r}")

    def _change(self, value: Any, rng: Rng) -> Any:
        kept = {field: value[self._key(value, field)] for field in self.fields}
        return kept if isinstance(value, Mapping) else tuple(kept.values())


class Rename(_Arranging):
    """Give fields other names, as `{"old": "new"}` or `old="new"`. A tuple becomes a dict."""

    def __init__(self, names: Mapping[Any, Hashable] | None = None, /, **more: Hashable) -> None:
        if not isinstance(names, Mapping | None):
            raise TypeError(f'Rename takes a dict such as {{"jpg": "image"}}, not {names!r}')
        self.names = {**(names or {}), **more}
        if not self.names or len(set(self.names.values())) < len(self.names):
            raise ValueError(f"Rename needs a name of its own for each field, not {self.names}")

    def _change(self, value: Any, rng: Rng) -> Any:
        value = value._asdict() if hasattr(value, "_asdict") else value
        names = {self._key(value, old): new for old, new in self.names.items()}
        fields = value if isinstance(value, Mapping) else dict(enumerate(value))
        renamed = {names.get(key, key): part for key, part in fields.items()}
        if len(renamed) < len(fields):
            taken = next(new for new in names.values() if new in fields and new not in names)
            raise ValueError(f"Rename would overwrite the field {taken!r}")
        return renamed


class KeepEncoded(_Arranging):
    """Hides files' bytes from the decoder. A chain drops it after any step that needs values."""

    def _change(self, value: Any, rng: Rng) -> Any:
        if not measure(value)[1]:
            return value
        return map_values(value, lambda part: Stored(part) if _is_whole_file(part) else part)


def _is_whole_file(value: Any) -> bool:
    """A user's kind, or a segment, is saved as what it decodes to."""
    media = EncodedImage, EncodedAudio, EncodedVideo
    return isinstance(value, media) and getattr(value, "span", None) is None
