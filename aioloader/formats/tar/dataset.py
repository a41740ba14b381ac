"""Tar shards in which the members that share a name make one sample."""

import contextlib
import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Unpack

from aioloader import arguments
from aioloader.errors import ColumnError
from aioloader.formats.records.content import Content
from aioloader.formats.records.dataset import MAX_RECORD_BYTES, RecordDataset
from aioloader.formats.records.part import RecordPart
from aioloader.formats.records.records import MAX_DEPTH, Cut, Limits, Records
from aioloader.formats.shared.dataset import FileOptions, Source
from aioloader.formats.shared.saved_options import snapshot
from aioloader.formats.tar import saved
from aioloader.formats.tar.fields import decode_member
from aioloader.formats.tar.members import BLOCK, Member, Walk
from aioloader.sample import IMAGE_MODES
from aioloader.storage.contents import Compression
from aioloader.storage.files import File

logger = logging.getLogger("aioloader")

_KEY = "__key__"
_LEFT_BY_TOOLS = re.compile(r"(^|/)(__MACOSX|\.ipynb_checkpoints|\.git)(/|$)")
_META = re.compile(r"(\./)?__[^/]*__/")
_MOST_PADDING = 1024 * 1024 + 2 * BLOCK
_CUT_SHORT = "the file is truncated: it is cut short"


class _Reading(NamedTuple):
    rename: Mapping[str, str]
    wanted: frozenset[str] | None
    image_mode: str | None
    skip_meta: bool
    decode_video: bool


class TarDataset(RecordDataset):
    """WebDataset shards. Samples have `"__key__"` and a field for each ending, decoded by it.

    `rename` maps endings to other names, as in `{"jpg": "image", "cls": "label"}`, and `columns`
    chooses among the result. `image_mode` "auto" is "RGB", or the mode that `al.save` recorded.
    `skip_meta` leaves out top folders such as `__meta__`, as WebDataset does. Without
    `decode_video`, members such as `.mp4` stay bytes.
    """

    _format = "tar"
    _endings = re.compile(r"\.(tar|tgz)$")
    _head_bytes = 4096
    _tabular = False

    def __init__(
        self,
        source: Source,
        *,
        rename: Mapping[str, str] | None = None,
        image_mode: str | None = "auto",
        max_record_bytes: int | str = MAX_RECORD_BYTES,
        max_depth: int = MAX_DEPTH,
        skip_meta: bool = True,
        decode_video: bool = True,
        **options: Unpack[FileOptions],
    ) -> None:
        limits: Any = {"max_record_bytes": max_record_bytes, "max_depth": max_depth}
        # An empty file has no end marker, and is refused for that.
        super().__init__(source, allow_empty=True, **limits, **options)
        self._saved_options |= snapshot(
            rename=rename,
            image_mode=image_mode,
            max_record_bytes=max_record_bytes,
            max_depth=max_depth,
            skip_meta=skip_meta,
            decode_video=decode_video,
        )
        rename = {} if rename is None else rename
        if not isinstance(rename, Mapping) or {*map(type, [*rename, *rename.values()])} - {str}:
            raise TypeError(f'rename must be a dict such as {{"jpg": "image"}}, not {rename!r}')
        if columns := self._projection.columns:
            columns = tuple(dict.fromkeys([_KEY, *columns]))
            self._asked_projection = self._projection = self._projection._replace(columns=columns)
        self._reading = _Reading(
            {
                old.lower().lstrip("."): new
                for olds, new in rename.items()
                for old in olds.split(";")
            },
            None if columns is None else frozenset(name.lower() for name in columns),
            arguments.choice("image_mode", image_mode, ("auto", *IMAGE_MODES)),
            arguments.flag("skip_meta", skip_meta),
            arguments.flag("decode_video", decode_video),
        )

    def _recipe(self) -> object:
        return "skip_meta" if self._reading.skip_meta else None

    def _compression_of(self, head: bytes) -> Compression | None:
        return None if head[257:262] == b"ustar" else super()._compression_of(head)

    def _records(self, content: Content, first: Any) -> Records:
        return _Samples(content.file.name, self._limits, self._reading)

    def _open_first(self, files: Iterator[File]) -> RecordPart:
        first = super()._open_first(files)
        rename = self._reading.rename
        spans, _ = next(first.in_sequence(), (None, None)) if rename else (None, None)
        endings: set[str] = set()
        with contextlib.suppress(ValueError):  # reading the sample reports it
            for data in spans.records() if spans else ():
                endings.update(map(str.lower, _endings(data, self._reading.skip_meta)))
        if endings and endings.isdisjoint(rename):
            message = (
                f"rename goes from an ending to its new name, and {first.file.name} starts with "
                f"the endings {sorted(endings)}"
            )
            if not endings.isdisjoint(rename.values()):
                raise ColumnError(message)
            logger.warning("%s.", message)
        return first


def _split_name(name: str, skip_meta: bool) -> tuple[str, str] | None:
    """The key and the field. None for what is no part of a sample."""
    folder, slash, base = name.rpartition("/")
    stem, _, field = base.partition(".")
    if not (stem and field) or (folder and _LEFT_BY_TOOLS.search(folder)):
        return None
    if folder and skip_meta and _META.match(name):
        return None
    return folder + slash + stem, field.lower()


def _samples_members(record: bytes, skip_meta: bool) -> Iterator[tuple[Member, str, str, bool]]:
    """Each with its key and field, and whether `al.save` wrote it."""
    for member in Walk(record):
        if (found := _split_name(member.name, skip_meta)) is not None:
            ours = saved.is_saved(record, member)
            yield member, *(saved.key_and_field(member) if ours else found), ours


def _endings(record: bytes, skip_meta: bool) -> list[str]:
    return [field for _, _, field, _ in _samples_members(record, skip_meta)]


def _fault_at_end(data: bytes, walk: Walk, final: bool) -> str | None:
    rest = len(data) - walk.position
    if walk.ended and data.count(0, walk.position) < rest:
        return "more follows the end of the archive: it is damaged, or two are joined"
    if walk.ended and rest > _MOST_PADDING:
        return "the file is truncated: it goes on in zeros, as an unfinished download does"
    if final and not walk.ended:
        return f"{_CUT_SHORT} " + ("here" if rest else "after a member, with no end marker")
    return None


class _Samples(Records):
    has_keys = True

    def __init__(self, name: str, limits: Limits, reading: _Reading) -> None:
        super().__init__(name, limits)
        self._reading = reading

    def where(self, place: Any) -> str:
        return f"{self.name}, sample {place.number} at byte {place.offset}"

    def split(self, data: bytes, number: int, final: bool) -> Cut:
        """The last sample waits, since more of its members may follow."""
        walk, problem = Walk(data), None
        keys: list[str] = []
        starts: list[int] = []
        stops: list[int] = []
        try:
            for member in walk:
                if (found := _split_name(member.name, self._reading.skip_meta)) is None:
                    continue
                if keys and keys[-1] == found[0]:
                    stops[-1] = member.stop
                else:
                    keys.append(found[0])
                    starts.append(member.start)
                    stops.append(member.stop)
        except ValueError as error:
            problem = f"{error}, {walk.position - (starts or [0])[-1]} bytes on"
        problem = problem or _fault_at_end(data, walk, final)
        strays = (member for member in Walk(data) if not _META.match(member.name))
        if final and not (problem or number or keys) and (stray := next(strays, None)):
            problem = (
                f'it has no sample: a member such as "{stray.name}" needs a name and an ending'
            )
        used, needed = len(data), 0
        if problem is not None or not final:
            used = starts[-1] if starts else 0
            needed = 0 if problem else walk.needed - used
            del keys[-1:], starts[-1:], stops[-1:]
        return Cut(starts, stops, used, problem, needed, list(map(hash, keys)))

    def key_of(self, start_of_record: bytes) -> str | None:
        with contextlib.suppress(ValueError):
            for member in Walk(start_of_record + bytes(BLOCK)):
                if found := _split_name(member.name, self._reading.skip_meta):
                    return found[0]
        return None

    def names(self, record: bytes) -> list[str]:
        endings = _endings(record, self._reading.skip_meta)
        return [_KEY, *(self._reading.rename.get(ending.lower(), ending) for ending in endings)]

    def parse(self, record: bytes) -> dict[Any, Any]:
        rename, wanted, image_mode, skip_meta, decode_video = self._reading
        sample: dict[str, Any] = {}
        for member, key, stored, ours in _samples_members(record, skip_meta):
            if sample.setdefault(_KEY, key) != key:
                raise ValueError(f'"{member.name}" is not of the sample "{sample[_KEY]}"')
            field = rename.get(stored.lower(), stored)
            if wanted is not None and field.lower() not in wanted:
                continue
            if field in sample:
                raise ValueError(f'"{member.name}" is a second member for the field "{field}"')
            if not member.regular:
                raise ValueError(
                    f'"{member.name}" is a link or a special file. Pack the tar with '
                    "--dereference --hard-dereference"
                )
            data = record[member.data : member.data + member.size]
            try:
                if ours:
                    sample[field] = saved.read(member, data, self.limits, image_mode, decode_video)
                else:
                    mode = "RGB" if image_mode == "auto" else image_mode
                    sample[field] = decode_member(stored, data, self.limits, mode, decode_video)
            except ValueError as error:
                raise ValueError(f'"{member.name}" can\'t be read: {error}') from None
        return sample
