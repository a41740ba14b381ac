"""The files to read of a folder of tables or shards."""

from collections.abc import Sequence

from aioloader.formats.layout import splits
from aioloader.formats.layout.card import Config
from aioloader.formats.layout.wanted import ALL, LayoutError, Wanted
from aioloader.storage.trees import as_on_disk


def choose_files(folder: str, paths: Sequence[str], config: Config, wanted: Wanted) -> list[str]:
    """Those of the wanted split, in the listing's order."""
    names = list(map(as_on_disk, paths))
    if declared := declared_splits(folder, names, config, wanted):
        return [paths[place] for place in choose_declared(folder, names, declared, config, wanted)]
    inside = [place for place, name in enumerate(names) if name.startswith(config.folder)]
    named = splits.by_names([names[place].removeprefix(config.folder) for place in inside])
    chosen = splits.choose(folder, [paths[place] for place in inside], named, wanted.split)
    return [paths[inside[rank]] for rank in chosen]


def declared_splits(
    folder: str, paths: Sequence[str], config: Config, wanted: Wanted
) -> splits.Splits:
    """Empty if the config names no files, or is a lone one that is about other files than these."""
    found = {
        split: [place for place, path in enumerate(paths) if matches(path)]
        for split, matches in config.matchers().items()
    }
    return found if any(found.values()) or wanted.config or not config.alone else {}


def choose_declared(
    folder: str, paths: Sequence[str], declared: splits.Splits, config: Config, wanted: Wanted
) -> list[int]:
    """As places in `paths`."""
    inside = sorted(set[int]().union(*declared.values()))
    ranks = {place: rank for rank, place in enumerate(inside)}
    ranked = {split: [ranks[place] for place in places] for split, places in declared.items()}
    chosen = splits.choose(folder, [paths[p] for p in inside], ranked, wanted.split, declared=True)
    empty = [split for split, places in declared.items() if not places]
    if not chosen or (empty and wanted.split == ALL):
        raise LayoutError(
            f"{folder} has no files of this format for the split "
            f'"{wanted.split if wanted.split in empty else empty[0]}" that its README lists'
        )
    if config.alone:
        splits.warn_of_strays(folder, [p for place, p in enumerate(paths) if place not in ranks])
    return [inside[rank] for rank in chosen]
