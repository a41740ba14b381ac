"""Finding the images, sounds and labels in a batch or a sample. Nothing is copied here."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from aioloader.display.arrays import is_tensor, to_numpy
from aioloader.display.pictures import CHANNELS
from aioloader.display.target_fields import split_view, target_names
from aioloader.sample import Audio, Encoded, is_pil_image

_MEDIA_FIELDS = ("image", "audio")
_LABEL_FIELDS = ("label", "labels", "target", "cls")
_TEXT_FIELDS = ("caption", "text", "txt", "sentence", "transcript")

Fields = dict[Hashable, Any]


class Column(NamedTuple):
    """One field's images or sounds."""

    first: list[Any]
    total: int
    is_batch: bool


class Contents(NamedTuple):
    fields: Fields
    drawn: dict[Hashable, Column]
    targets: Sequence[Hashable] = ()
    """The fields that are drawn on the leading one's images."""
    in_dataset: int | None = None
    """The length of the dataset whose first samples these are."""

    @property
    def total(self) -> int:
        return self.in_dataset or self.leading.total

    @property
    def leading(self) -> Column:
        return next(iter(self.drawn.values()))

    def values_of(self, value: Any) -> Sequence[Any] | None:
        """An entry for each drawn sample, if `value` has them."""
        first, total, is_batch = self.leading
        if not is_batch:
            return [value]
        return [value[row] for row in range(len(first))] if _rows(value) == total else None

    def caption_fields(self) -> list[Hashable]:
        """By name alone, since other text, such as a URL, may hold a secret."""
        return [
            name
            for name, value in self.fields.items()
            if name not in self.drawn
            and name not in self.targets
            and (name in _TEXT_FIELDS or _is_label(name))
            and len(getattr(value, "shape", ())) <= 1 + self.leading.is_batch
            and not (name == "labels" and "input_ids" in self.fields)
        ]


def find(batch: Any, chosen: Any, limit: int, sample_rate: int | None) -> Contents:
    fields = _fields_of(batch)
    if chosen is not None:
        names = chosen if isinstance(chosen, list) else [chosen]
        if not names or not all(_with_views([name], fields) for name in names):
            raise ValueError(f"there is no field {chosen!r} among {list(fields)}")
        names = _with_views(names, fields)
    else:
        names = _with_views(_MEDIA_FIELDS, fields)
    targets = target_names(fields, () if chosen is None else names)
    rest = {name: value for name, value in fields.items() if name not in targets}
    labelled = next((_label_count(value) for name, value in rest.items() if _is_label(name)), None)

    drawn: dict[Hashable, Column] = {}
    for place, name in enumerate(names or rest):
        value = fields[name]
        surely_media = bool(names) or (place == 0 and not isinstance(name, str))
        if sample_rate is not None and surely_media and name != "image":
            value = _as_audio(value, sample_rate, labelled)
        elif _only_shaped_like_an_image(name, value, surely_media, labelled):
            continue
        if column := _column(value, limit, labelled, fields.get(f"{name}_lengths")):
            drawn[name] = column
    if not drawn or (chosen is not None and len(drawn) < len(names)):
        raise TypeError(_nothing_to_draw(batch, {name: fields[name] for name in names or fields}))

    total = next(iter(drawn.values())).total
    if not total:
        raise ValueError("there is nothing to show: the batch is empty")
    matching = {name: column for name, column in drawn.items() if column.total == total}
    if chosen is not None and len(matching) < len(drawn):
        counts = {name: column.total for name, column in drawn.items()}
        raise ValueError(f"the fields hold different numbers of samples: {counts}")
    return Contents(fields, matching, targets)


def _with_views(names: Sequence[Hashable], fields: Fields) -> list[Any]:
    """The fields of these names. One with several views stands for them all."""
    return [field for name in names for field in fields if name in (field, split_view(field)[0])]


def _fields_of(batch: Any) -> Fields:
    if isinstance(batch, list) and batch:
        if all(isinstance(sample, Mapping | tuple) for sample in batch):  # not collated
            samples = list(map(_fields_of, batch))
            return {name: [sample.get(name) for sample in samples] for name in samples[0]}
        if not all(entry is None or _is_one(entry) for entry in batch):
            batch = tuple(batch)  # torch collates tuples into lists
    if not isinstance(batch, Mapping | tuple):
        return {None: batch}
    fields: Fields = {}
    if isinstance(batch, tuple):
        batch = dict(zip(getattr(batch, "_fields", range(len(batch))), batch, strict=True))
    for name, value in batch.items():
        if isinstance(value, Mapping) or (isinstance(value, tuple) and any(map(is_tensor, value))):
            fields |= {f"{name}.{inner}": part for inner, part in _fields_of(value).items()}
        else:
            fields[name] = value
    return fields


def _is_label(name: Hashable) -> bool:
    return name in _LABEL_FIELDS or (isinstance(name, int) and name > 0)


def _rows(value: Any) -> int | None:
    has_rows = isinstance(value, list | tuple) or (is_tensor(value) and len(value.shape))
    return len(value) if has_rows else None


def _label_count(labels: Any) -> int | None:
    """Floats may be one sample's one-hot label, so they say nothing of a batch."""
    unsure = is_tensor(labels) and (len(labels.shape) != 1 or "float" in str(labels.dtype))
    return None if unsure else _rows(labels)


def _is_one(value: Any) -> bool:
    if isinstance(value, Audio):
        return len(value.samples.shape) in (1, 2)
    if is_tensor(value):
        return len(value.shape) == 2 or _has_channels(value.shape)
    return isinstance(value, Encoded) or is_pil_image(value)


def _has_channels(shape: Sequence[int]) -> bool:
    return len(shape) == 3 and (shape[0] in CHANNELS or shape[2] in CHANNELS)


def _only_shaped_like_an_image(
    name: Hashable, value: Any, surely_media: bool, labelled: int | None
) -> bool:
    """Rows of features or tokens, and waveforms."""
    if isinstance(value, list) and value:
        value, labelled = value[0], None
    if not is_tensor(value) or len(value.shape) < 2:
        return False
    if name == "audio" and value.shape[-2] <= 2:
        return True
    return len(value.shape) == 2 and (not surely_media or len(value) == labelled)


def _as_audio(value: Any, rate: int, labelled: int | None) -> Any:
    if isinstance(value, list):
        return [_as_audio(entry, rate, None) for entry in value]
    if not is_tensor(value):
        return value
    is_mono_batch = len(value.shape) == 2 and (len(value) > 2 or len(value) == labelled)
    return Audio(value[:, None] if is_mono_batch else value, rate)


def _column(value: Any, limit: int, labelled: int | None, lengths: Any) -> Column | None:
    if isinstance(value, list | tuple):
        is_media = any(map(_is_one, value)) and all(v is None or _is_one(v) for v in value)
        return Column(list(value[:limit]), len(value), True) if is_media or not value else None
    if isinstance(value, Audio) and len(value.samples.shape) == 3:
        total = len(value.samples)
        ends = to_numpy(lengths).tolist() if _rows(lengths) == total else [None] * total
        clips = [
            Audio(value.samples[row, :, : ends[row]], value.sample_rate)
            for row in range(min(limit, total))
        ]
        return Column(clips, total, True)
    if is_tensor(value):
        shape = tuple(value.shape)
        # Only their labels tell three grey images from one in colour.
        are_grey = len(shape) == 3 and (
            not _has_channels(shape) or (shape[0] == labelled and shape[2] not in CHANNELS)
        )
        if are_grey or _has_channels(shape[1:]):
            return Column([value[row] for row in range(min(limit, shape[0]))], shape[0], True)
    return Column([value], 1, False) if _is_one(value) else None


def _nothing_to_draw(batch: Any, fields: Fields) -> str:
    if hasattr(type(batch), "peek") or hasattr(type(batch), "batch"):
        return (
            f"show takes a batch, a sample or a dataset, not a whole {type(batch).__name__}: pass "
            "loader.peek()"
        )
    found = [
        ("" if name is None else f"{name!r}: ") + _kind_of(value) for name, value in fields.items()
    ]
    return (
        f"show found no image or audio in {', '.join(found[:12]) or 'an empty batch'}. An image is "
        "HW, HWC or CHW with 1, 3 or 4 channels. Name one with field=, or pass sample_rate= to "
        "play an array."
    )


def _kind_of(value: Any) -> str:
    return f"{value.dtype} {tuple(value.shape)}" if is_tensor(value) else type(value).__name__
