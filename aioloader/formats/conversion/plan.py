"""The conversions that were asked for, bound to the columns that a dataset has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from aioloader.errors import ColumnError
from aioloader.formats.conversion import survey
from aioloader.formats.conversion.media import MediaColumns
from aioloader.formats.conversion.options import Conversions
from aioloader.formats.conversion.values import Dates, Fill, Numbering, Step
from aioloader.formats.shared.part import Part
from aioloader.formats.shared.projection import Choice, Projection, match
from aioloader.storage.files import Files

_ROWS_SEARCHED_IN_A_STREAM = 100_000


@dataclass
class Plan:
    """Columns go by the names that the rows have, until `choice` or `renamed` has been applied."""

    needed: list[Any]
    """A record that lacks one of these has None for it."""
    steps: dict[Any, list[Step]] = field(default_factory=dict)
    media: MediaColumns | None = None
    choice: Choice | None = None
    renamed: dict[Any, Any] = field(default_factory=dict)
    classes: list[Any] | None = None
    categories: dict[Any, list[Any]] = field(default_factory=dict)


@dataclass
class Planner:
    """What a dataset tells of itself. `plan` blocks."""

    conversions: Conversions
    asked: Projection
    files: Files
    options: Mapping[str, Any]
    """For `root` and `image_mode`, which some formats take for their own use too."""
    stored_classes: Callable[[Any], list[str] | None]
    """The names that the file has for a column of integers."""
    parts_with: Callable[[list[Any]], Sequence[Part]] | None
    """Indexed parts with at least these columns. None for a stream."""

    def plan(self, parts: Sequence[Part]) -> Plan:
        conversions, file = self.conversions.within(self.asked), parts[0].file.name
        wanted = [*conversions.named, *self.asked.named]
        schema = getattr(parts[0], "records", parts[0]).choice
        examples = dict.fromkeys(schema.fields if schema else ())
        if schema is None or conversions.fill is not None:
            most = None if self.parts_with else _ROWS_SEARCHED_IN_A_STREAM
            examples |= survey.examples(parts, wanted, most)
        examples = examples or dict.fromkeys(wanted)
        stored = match(wanted, examples, file)
        plan = Plan(list(dict.fromkeys(stored.values())))
        fills = self._fills(conversions, stored, examples, file)
        plan.steps = {name: [fill] for name, fill in fills.items()}
        self._number(plan, stored, fills)
        for name, form in conversions.dates.items():
            plan.steps.setdefault(stored[name], []).append(Dates(form))
        if conversions.media:
            mode = self.options.get("image_mode", "auto")
            plan.media = MediaColumns(
                tuple(stored[name] for name in conversions.images),
                tuple(stored[name] for name in conversions.audio),
                tuple(stored[name] for name in conversions.video),
                stored.get(conversions.offset),
                stored.get(conversions.duration),
                conversions.suffix,
                self.options.get("root"),
                "RGB" if mode == "auto" else mode,
                self.files,
            )
        self._project(plan, conversions, stored, list(examples), file)
        if plan.choice is None and schema is not None:
            ours = {theirs: name for name, theirs in stored.items()}
            label = self.asked.label
            kept = [ours.get(name, name) for name in examples if name != stored.get(label)]
            plan.choice = Projection(tuple(kept), None, label).bind(examples, file)
        return plan

    def _fills(
        self,
        conversions: Conversions,
        stored: Mapping[Any, Any],
        examples: Mapping[Any, Any],
        file: str,
    ) -> dict[Any, Fill]:
        fill, fills = conversions.fill, {}
        if isinstance(fill, Mapping):
            for name, filler in fill.items():
                example = None if name in conversions.dates else examples[stored[name]]
                if (step := Fill.like(example, filler)) is None:
                    raise ColumnError(
                        f'{file}: fill={filler!r} doesn\'t suit the column "{name}", which holds '
                        f"values such as {example!r:.60}"
                    )
                fills[stored[name]] = step
        elif fill is not None:
            # One value for all must not make up a label, a file or a time.
            spared = [*conversions.media, *self.conversions.bounds, *conversions.dates]
            spared += [self.asked.label, conversions.label]
            spared += [] if isinstance(fill, str) else conversions.categories
            for name in examples.keys() - {stored.get(name) for name in spared}:
                if step := Fill.like(examples[name], fill):
                    fills[name] = step
        return fills

    def _number(self, plan: Plan, stored: Mapping[Any, Any], fills: Mapping[Any, Fill]) -> None:
        conversions = self.conversions
        names = {name: self.stored_classes(stored[name]) for name in conversions.numbered}
        scanned = {
            stored[name]: fills[stored[name]].filler if stored[name] in fills else None
            for name, known in conversions.numbered.items()
            if known is None and not names[name]
        }
        found = {}
        if scanned:
            assert self.parts_with is not None
            found = survey.distinct_values(self.parts_with(list(scanned)), scanned)
        label = conversions.label if self.asked.label is None else self.asked.label
        plan.classes = self.stored_classes(stored.get(label))
        for name, known in conversions.numbered.items():
            own, option = names[name], "classes" if name == conversions.label else "categories"
            values = list(known if known is not None else own or found[stored[name]])
            if name == conversions.label:
                plan.classes = values
            else:
                plan.categories[name] = values
            step = Numbering.of(values, option)
            if own:
                numbers = {n: step.numbers[c] for n, c in enumerate(own) if c in step.numbers}
                step = Numbering(numbers | {-1: -1}, option)  # Hugging Face's "no label"
            plan.steps.setdefault(stored[name], []).append(step)

    def _project(
        self,
        plan: Plan,
        conversions: Conversions,
        stored: Mapping[Any, Any],
        available: list[Any],
        file: str,
    ) -> None:
        columns, features, label = self.asked
        if columns is None and features is None:
            if label is None or conversions.media:
                plan.renamed = {theirs: ours for ours, theirs in stored.items()}
                if label is not None:
                    if "label" in available and stored[label] != "label":
                        raise ColumnError(
                            f'{file} has a column "label", which label="{label}" would overwrite. '
                            "Choose the others by columns="
                        )
                    plan.renamed[stored[label]] = "label"
                return
            columns = tuple(name for name in conversions.dates if name != label) or None
            others = {stored[name] for name in (label, *conversions.dates)}
            features = tuple(name for name in available if name not in others) or None
        elif columns is None:
            columns = conversions.media or None
        plan.choice = Projection(columns, features, label).bind(available, file)
