"""A list of URLs, each of one image, clip, video or file."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from aioloader import arguments
from aioloader.caching.keys import describe
from aioloader.caching.origins import options_of_samples
from aioloader.codecs.audio import EncodedAudio
from aioloader.codecs.image import EncodedImage
from aioloader.datasets.files import FileDataset
from aioloader.display.outline import Outline, location_text
from aioloader.formats.shared.saved_options import snapshot
from aioloader.formats.videos.files import video_at
from aioloader.sample import IMAGE_MODES
from aioloader.storage import locations, patterns
from aioloader.storage.cache import DiskCache
from aioloader.storage.options import Options
from aioloader.storage.paths import PathList
from aioloader.storage.router import Storage


class UrlDataset(FileDataset[PathList]):
    """Samples are `{kind: ..., "url"}`, with `"label"` if there are labels.

    `urls` is a list, whose entries are sent as written, or one text with a glob or braces. An entry
    that is no URL fails its own sample, and is never taken for a local path.
    """

    def __init__(
        self,
        urls: str | Iterable[str],
        labels: Iterable[Any] | None = None,
        kind: Literal["image", "audio", "video", "bytes"] = "image",
        *,
        headers: Mapping[str, str] | None = None,
        retries: int | None = None,
        max_bytes: int | str | None = None,
        image_mode: str | None = "RGB",
        storage_options: Mapping[str, Any] | None = None,
        cache: DiskCache | None = None,
    ) -> None:
        self.kind = arguments.choice("kind", kind, ("image", "audio", "video", "bytes"))
        self.image_mode = arguments.choice("image_mode", image_mode, IMAGE_MODES)
        options = Options.parse(
            storage_options, headers=headers, retries=retries, max_bytes=max_bytes
        )
        super().__init__(options, cache, remote=True)
        self._saved_options = snapshot(
            kind=kind,
            headers=headers,
            retries=retries,
            max_bytes=max_bytes,
            image_mode=image_mode,
            storage_options=storage_options,
        )
        self._labels = None if labels is None else _by_position(labels)
        if isinstance(urls, str):
            self._pattern = urls.strip()
        elif isinstance(urls, bytes | Mapping) or not isinstance(urls, Iterable):
            raise TypeError(f"urls must be a list of URLs or a pattern, not {type(urls).__name__}")
        else:
            self._index = self._listed(urls)

    def __repr__(self) -> str:
        count = "" if self._index is None else f"{len(self._index):,} "
        return f"UrlDataset({count}URLs, kind={self.kind!r})"

    def _known_outline(self) -> Outline:
        pattern, urls = vars(self).get("_pattern"), self._index
        # Either may be a broken URL, with its password where a path would be.
        first = locations.shown_as_url(pattern or (urls[0] if urls else ""))
        more = f" and {len(urls) - 1:,} more" if urls and len(urls) > 1 and not pattern else ""
        fields = self._own_fields()
        length = None if urls is None else len(urls)
        return Outline(type(self).__name__, location_text([first]) + more, length, fields)

    def _own_fields(self) -> list[Any]:
        return [self.kind, "url"] + ["label"] * (self._labels is not None)

    def _names_of_fields(self) -> list[Any]:
        return self._own_fields() if self._reads_by_loading() else super()._names_of_fields()

    def __len__(self) -> int:
        return len(self._indexed())

    def _saved_arguments(self) -> tuple[Any, dict[str, Any]]:
        urls = vars(self).get("_pattern") or list(map(self._location_of, range(len(self))))
        return urls, self._saved_options | {"labels": self._labels}

    def _listed(self, urls: Iterable[Any]) -> PathList:
        listed = PathList()
        for url in urls:
            listed.append(
                (url.decode() if isinstance(url, bytes) else str(url)).strip("\ufeff \t\r\n")
            )
        if self._labels is not None and len(self._labels) != len(listed):
            raise ValueError(f"there are {len(listed)} URLs, but {len(self._labels)} labels")
        return listed

    async def _make_index(self, storage: Storage) -> PathList:
        locations.check_remote(self._pattern)
        return self._listed(await patterns.expand(storage, self._pattern))

    def _location_of(self, index: int) -> str:
        return self._indexed()[index]

    def _description(self) -> object:
        """The least URL tells it from other lists, and seldom changes when the list does."""
        first = vars(self).get("_pattern") or min(map(self._location_of, range(len(self))))
        server = self._file_storage.server(self._location_of(0))
        return ["UrlDataset", first, options_of_samples(self._saved_options), server]

    def _parts_of(self, index: int) -> tuple[Sequence[str], str]:
        rest = "" if self._labels is None else describe(self._labels[index])
        return (self._location_of(index),), rest

    async def _load_remote(self, index: int) -> Any:
        url = self._location_of(index)
        locations.check_remote(url)  # a list may not reach fsspec's schemes
        if self.kind == "video":
            return self._sample_with(index, video_at(self._files_in_parts, url))
        return await super()._load_remote(index)

    def _sample_from(self, index: int, data: bytes) -> dict[str, Any]:
        value: Any = data
        if self.kind != "bytes":
            value = (
                EncodedImage(data, self.image_mode) if self.kind == "image" else EncodedAudio(data)
            )
        return self._sample_with(index, value)

    def _sample_with(self, index: int, value: Any) -> dict[str, Any]:
        sample = {self.kind: value, "url": self._location_of(index)}
        if self._labels is not None:
            sample["label"] = self._labels[index]
        return sample


def _by_position(labels: Any) -> Sequence[Any] | np.ndarray[Any, Any]:
    """Not the object itself: a pandas column would be indexed by its own index."""
    if isinstance(labels, str | bytes | Mapping) or not isinstance(labels, Iterable):
        raise TypeError(f"labels must be a list or an array, not {type(labels).__name__}")
    return np.asarray(labels) if hasattr(labels, "__array__") else list(labels)
