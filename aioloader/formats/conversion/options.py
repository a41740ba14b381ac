"""The options that say what a table's columns stand for."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

import numpy as np

from aioloader.formats.shared.projection import Projection, folded, names

Plain: TypeAlias = str | int | float | bool
Known: TypeAlias = tuple[Plain, ...] | None
"""A column's classes. None where a scan is to find them."""


class ConversionOptions(TypedDict, total=False):
    audio: str | Sequence[str]
    video: str | Sequence[str]
    offset: str | None
    duration: str | None
    suffix: str | None
    classes: Literal["auto"] | Iterable[Plain] | None
    categories: Sequence[str] | Mapping[str, Iterable[Plain]] | None
    fill: Plain | Mapping[str, Plain] | None
    dates: Sequence[str] | Mapping[str, str] | None


class Conversions(NamedTuple):
    """What the user asked for, under the user's spelling of each column."""

    images: tuple[Any, ...]
    audio: tuple[Any, ...]
    video: tuple[Any, ...]
    offset: str | None
    duration: str | None
    suffix: str | None
    label: Any
    """The column that `classes` is for, or None."""
    classes: Known
    categories: Mapping[Any, Known]
    fill: Plain | Mapping[Any, Plain] | None
    dates: Mapping[Any, str | None]

    @classmethod
    def parse(cls, given: Mapping[str, Any], asked: Projection) -> "Conversions | None":
        label = "label" if asked.label is None else asked.label
        classes, fill = given.get("classes"), given.get("fill")
        categories = _by_column("categories", given.get("categories"))
        parsed = cls(
            names("images", given.get("images")) or (),
            names("audio", given.get("audio")) or (),
            names("video", given.get("video")) or (),
            _text("offset", given.get("offset"), "the name of a column of seconds"),
            _text("duration", given.get("duration"), "the name of a column of seconds"),
            _text("suffix", given.get("suffix"), 'text such as ".jpg"'),
            None if classes is None else label,
            _known("classes", classes),
            {name: _known("categories", values) for name, values in categories.items()},
            {name: _plain("fill", value) for name, value in fill.items()}
            if isinstance(fill, Mapping)
            else (None if fill is None else _plain("fill", fill)),
            {
                name: _text("dates", form, 'given a format such as "%d/%m/%Y"')
                for name, form in _by_column("dates", given.get("dates")).items()
            },
        )
        parsed._check(asked)
        return parsed if parsed.named or parsed.fill is not None else None

    def _check(self, asked: Projection) -> None:
        if self.bounds and not (self.audio or self.video):
            raise ValueError("offset and duration cut clips: name their column by audio= or video=")
        if self.suffix and not self.media:
            raise ValueError(
                "suffix ends the names of files: name their column by images=, audio= or video="
            )
        roles = [*self.media, *self.bounds, *self.numbered, *self.dates]
        roles += [self.label] * (self.label in self.categories)
        if twice := [name for name in roles if sum(folded(name) == folded(n) for n in roles) > 1]:
            raise ValueError(f'two options name the column "{twice[0]}", which can serve only one')
        no_numbers = set(map(folded, [*self.media, *self.dates]))
        if wrong := [name for name in asked.features or () if folded(name) in no_numbers]:
            raise ValueError(f'"{wrong[0]}" is no number, so name it by columns=, not features=')

    @property
    def media(self) -> tuple[Any, ...]:
        return *self.images, *self.audio, *self.video

    @property
    def bounds(self) -> list[str]:
        return [name for name in (self.offset, self.duration) if name is not None]

    @property
    def numbered(self) -> dict[Any, Known]:
        return {**self.categories, **({} if self.label is None else {self.label: self.classes})}

    @property
    def named(self) -> list[Any]:
        filled = self.fill if isinstance(self.fill, Mapping) else ()
        return [*dict.fromkeys([*self.media, *self.bounds, *self.numbered, *self.dates, *filled])]

    def saved(self) -> dict[str, Any]:
        options = {
            "images": list(self.images) or None,
            "audio": list(self.audio) or None,
            "video": list(self.video) or None,
            "offset": self.offset,
            "duration": self.duration,
            "suffix": self.suffix,
            "classes": None if self.label is None else _saved(self.classes),
            "categories": {name: _saved(known) for name, known in self.categories.items()} or None,
            "fill": dict(self.fill) if isinstance(self.fill, Mapping) else self.fill,
            "dates": dict(self.dates) or None,
        }
        return {name: value for name, value in options.items() if value is not None}

    def within(self, asked: Projection) -> "Conversions":
        """Without the media that `columns` leaves out, whose files are then never read."""
        if asked.columns is None:
            return self
        chosen = set(map(folded, asked.named))
        images, audio, video = (tuple(n for n in kind if folded(n) in chosen) for kind in self[:3])
        suffix = self.suffix if images or audio or video else None
        narrowed = self._replace(images=images, audio=audio, video=video, suffix=suffix)
        return narrowed if audio or video else narrowed._replace(offset=None, duration=None)

    def of_files(self, asked: Projection) -> Projection:
        """What to read from the files: the columns apart, since features are joined afterwards."""
        if asked.columns is None and asked.features is None:
            return Projection()
        chosen = set(map(folded, asked.named))
        more = {folded(n): n for n in self.within(asked).named if folded(n) not in chosen}
        return Projection((*asked.named, *more.values()))

    def numbers_among(self, columns: Iterable[Any], asked: Projection) -> set[Any]:
        """Those that are to become features as they are, for a format that stores only text."""
        others = set(map(folded, [*self.numbered, *self.dates]))
        if asked.columns is None and asked.label is not None and not self.media:
            features = asked.features or [n for n in columns if folded(n) != folded(asked.label)]
        else:
            features = asked.features or ()
        return {name for name in features if folded(name) not in others}

    def require_no_scan(self) -> None:
        if unknown := [name for name, known in self.numbered.items() if known is None]:
            option = "classes" if unknown[0] == self.label else "categories"
            form = "[...]" if unknown[0] == self.label else f'{{"{unknown[0]}": [...]}}'
            raise ValueError(
                f'a stream can\'t scan its files for the values of "{unknown[0]}". Pass '
                f"{option}={form}, such as the .{option} that al.load finds"
            )


def _saved(known: Known) -> Any:
    return "auto" if known is None else list(known)


def _text(option: str, value: Any, meaning: str) -> str | None:
    if not isinstance(value, str | None):
        raise TypeError(f"{option} must be {meaning}, not {value!r}")
    return value


def _by_column(option: str, given: Any) -> dict[Any, Any]:
    return dict(given) if isinstance(given, Mapping) else dict.fromkeys(names(option, given) or ())


def _plain(option: str, value: Any) -> Plain:
    plain = value.item() if isinstance(value, np.generic) else value
    if not isinstance(plain, str | int | float):
        raise TypeError(f"{option} takes text and numbers, not {value!r:.60}")
    return plain


def _known(option: str, given: Any) -> Known:
    if given is None or (isinstance(given, str) and given == "auto"):
        return None
    if isinstance(given, str | bytes | set | frozenset | Mapping) or not np.iterable(given):
        raise TypeError(f'{option} must be "auto" or a list of values, not {given!r:.60}')
    known = tuple(_plain(option, value) for value in given)
    if len(set(known)) != len(known):
        raise ValueError(f"{option} holds a value twice")
    return known
