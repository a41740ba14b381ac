"""MNIST as Hugging Face stores it."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from aioloader import arguments
from aioloader.codecs.image import EncodedImage, decode_image
from aioloader.codecs.png import decode_alike
from aioloader.errors import ColumnError, FormatError
from aioloader.formats.parquet.columns import file_bytes
from aioloader.formats.parquet.dataset import ParquetDataset, ParquetPart
from aioloader.formats.shared.arrow import as_column
from aioloader.formats.shared.columns import Column, Values
from aioloader.formats.shared.dataset import FormatDataset, Source, StorageOptions
from aioloader.formats.shared.part import Part
from aioloader.formats.shared.projection import match
from aioloader.runtime import edge
from aioloader.runtime.fallbacks import count_fallback
from aioloader.sample import IMAGE_MODES, Array
from aioloader.stages.replies import unwrap
from aioloader.storage.files import File

_SIDE = 28
_LABELS = 256


class MnistDataset(ParquetDataset):
    """Samples are `{"image", "label"}`, with a uint8 image of shape (28, 28, 1)."""

    def __init__(
        self, path: Source, *, image_mode: str | None = "L", **options: Unpack[StorageOptions]
    ) -> None:
        if unknown := options.keys() - StorageOptions.__annotations__.keys():
            raise TypeError(f"MnistDataset has no option {min(unknown)!r}")
        mode = arguments.choice("image_mode", image_mode, IMAGE_MODES) or "L"
        super().__init__(path, columns=["image", "label"], image_mode=mode, **options)
        for name in ("columns", "root", "decode_video"):  # it takes none of them
            del self._saved_options[name]

    def _with_only_fields(self, names: Sequence[Any]) -> FormatDataset:
        return self if "image" in names else super()._with_only_fields(names)

    def _open_part(self, file: File, first: Any) -> Part:
        import pyarrow as pa

        part = _MnistPart(file, self._projection, first, self._media_of(file), {})
        stored = match(["image", "label"], part.schema.names, file.name)
        image, label = (part.schema.field(name).type for name in stored.values())
        has_bytes = pa.types.is_struct(image) and image.get_field_index("bytes") >= 0
        if not (has_bytes and image["bytes"].type in (pa.binary(), pa.large_binary())):
            raise ColumnError(
                f'{file.name}: column "image" must be a struct with binary "bytes", not {image}'
            )
        if not pa.types.is_integer(label):
            raise ColumnError(f'{file.name}: column "label" must hold integers, not {label}')
        part.columnar = True
        return part

    @edge.any_loop
    async def read_batch(self, offset: int, count: int) -> dict[str, Array]:
        """`"image"` as float32 (n, 1, 28, 28) in [0, 1], and `"label"` as uint8.

        It is cut short at the end, and an `offset` past the last sample is an `IndexError`.
        """
        count = arguments.integer("count", count, minimum=0)
        await self._open_sources()
        if not 0 <= arguments.integer("offset", offset) < len(self):
            raise IndexError(f"offset {offset} is out of range for a dataset of length {len(self)}")
        samples = list(map(unwrap, await self.read(range(offset, min(len(self), offset + count)))))
        images = np.array([sample["image"][..., 0] for sample in samples], np.float32)
        return {
            "image": images.reshape(-1, 1, _SIDE, _SIDE) / np.float32(255),
            "label": np.array([sample["label"] for sample in samples], np.uint8),
        }


class _MnistPart(ParquetPart):
    def _column(self, name: str, array: Any, first: int, errors: dict[int, Exception]) -> Column:
        def fail(row: int, reason: str) -> None:
            errors.setdefault(row, FormatError(f"{self.where(first + row)}: {reason}"))

        if name == self.choice.stored["label"]:
            labels = as_column(array, "")
            assert isinstance(labels, Values)
            wrong = (labels.values < 0) | (labels.values >= _LABELS)
            wrong = wrong if labels.missing is None else wrong | labels.missing
            for row in np.flatnonzero(wrong).tolist():
                fail(row, f'column "label" holds {array[row]}, not a number from 0 to 255')
            return Values(labels.values.astype(np.int64))

        files, mode = file_bytes(array), self._media.image_mode or "L"
        images = None if None in files else decode_alike(files, mode)
        if images is not None and images.shape[1:3] == (_SIDE, _SIDE):
            return Values(images)
        count_fallback("small PNGs together", len(files))
        images = np.zeros((len(files), _SIDE, _SIDE, len(mode)), np.uint8)
        for row, data in enumerate(files):
            try:
                pixels = decode_image(EncodedImage(data or b"", mode))
            except FormatError as error:
                fail(row, f'column "image": {error}')
                continue
            if pixels.shape == images.shape[1:]:
                images[row] = pixels
            else:
                fail(row, f"the image is {pixels.shape[1]}x{pixels.shape[0]}, not {_SIDE}x{_SIDE}")
        return Values(images)
