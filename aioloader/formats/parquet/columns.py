"""The chosen columns of one Parquet or Arrow file, read as its metadata describes them."""

from collections.abc import Mapping, Sequence
from typing import Any

from aioloader.codecs import png_chunks
from aioloader.codecs.png import decode_alike
from aioloader.formats.parquet import hugging_face, saved
from aioloader.formats.parquet.hugging_face import Finish, Media
from aioloader.formats.shared.arrow import as_column
from aioloader.formats.shared.columns import Column, Values
from aioloader.runtime.fallbacks import count_fallback
from aioloader.sample import IMAGE_MODES

# A file that is this small on average is likely to be an icon, which is decoded with its row group.
_ICON_BYTES = range(64, 8 * 1024)


class ColumnReader:
    """Turns a row group's Arrow arrays into columns, with Hugging Face's features or our own."""

    def __init__(
        self,
        schema: Any,
        names: Sequence[str],
        media: Media,
        row_bytes: Mapping[tuple[str, ...], int],
    ) -> None:
        """`row_bytes` has the sizes of those stored columns that are known, by their paths."""
        self.names, self._file_name = names, media.name
        self._row_bytes = row_bytes
        self._saved = saved.kinds_in(schema, media.name)
        self._finishers: dict[str, Finish] = {}
        self._shapes: dict[str, list[int]] = {}
        self._icon_modes: dict[str, str | None] = {}
        features = hugging_face.described_features(schema)
        for name in names:
            self._plan(name, schema.field(name).type, features.get(name), media)
        self.media = {name for name in self._finishers if _holds_files(schema.field(name).type)}
        self.columnar = self._finishers.keys() == self._icon_modes.keys()

    def _plan(self, name: str, stored_type: Any, feature: Any, media: Media) -> None:
        kind = self._saved.get(name)
        if kind and kind.name == "Image" and media.image_mode == "auto":
            media = media._replace(image_mode=kind.detail)
        if shape := hugging_face.fixed_shape(feature):
            self._shapes[name] = shape
        elif finish := media.finisher(stored_type, feature) or saved.finisher(kind, stored_type):
            self._finishers[name] = finish
            small = self._row_bytes.get((name, "bytes"), 0) in _ICON_BYTES
            small = small and not hugging_face.is_video(feature)
            if small and (mode := media.mode_of(feature)) in IMAGE_MODES:
                self._icon_modes[name] = mode

    def column(self, name: str, array: Any, first: int) -> Column:
        """`first` is the number of the array's first row in the file."""
        if name in self._icon_modes and None not in (files := file_bytes(array)):
            images = decode_alike(files, self._icon_modes[name])
            if images is not None:
                return Values(images)
            if any(file.startswith(png_chunks.START) for file in files):
                count_fallback("small PNGs together", len(files))
        where = f'{self._file_name}: column "{name}", from row {first} on,'
        if name in self._shapes:
            array = hugging_face.as_fixed_lists(array, self._shapes[name], where)
        # What `al.save` was given comes back as it was, and a None that it was given is no NaN.
        return as_column(array, where, self._finishers.get(name), name not in self._saved)


def _holds_files(kind: Any) -> bool:
    kind = getattr(kind, "storage_type", kind)
    inner = (kind.field(number).type for number in range(kind.num_fields))
    return hugging_face.is_file_struct(kind) or any(map(_holds_files, inner))


def file_bytes(structs: Any) -> list[Any]:
    """None for a null, and for a struct without bytes."""
    place = structs.type.get_field_index("bytes")
    return [data for chunk in structs.chunks for data in chunk.flatten()[place].to_pylist()]
