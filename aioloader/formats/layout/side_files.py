"""Telling data from what tools and people leave beside it."""

import re
from collections.abc import Callable, Sequence

from aioloader.formats.layout.wanted import LayoutError
from aioloader.storage import contents

Head = Callable[[str], bytes]
"""Gives the first bytes of a listed file."""

_KNOWN = re.compile(
    r"(readme|licen[cs]e)(\.(md|rst|txt|cff))?|(notice|changelog|citation)(\.(md|rst|cff))?"
    r"|dataset_(infos?|dict)\.json"
    r"|cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow"
    r"|_success|_(common_)?metadata|_(started|committed)_\d+"
    r"|_ingest\.json|.*\.ledger\.(jsonl|retrying)"
)
_NOTES = re.compile(r"(notice|changelog|citation)\.txt")
_GENERIC = frozenset({"stats.json", "state.json", "config.json", "info.json"})
_KEY = re.compile(rb'"([^"\\]*)"\s*:')


def plain_name(path: str) -> str:
    """In lower case, and without the ending of a compression."""
    return contents.SUFFIX.sub("", path.rpartition("/")[2].lower())


def is_known(path: str) -> bool:
    """Whether it is a side file wherever it lies."""
    name, steps = plain_name(path), path.split("/")
    shouted = _NOTES.fullmatch(name) and steps[-1].partition(".")[0].isupper()
    return bool(shouted or _KNOWN.fullmatch(name) or {"_temporary", "_delta_log"} & {*steps})


def may_be(path: str) -> bool:
    """Whether its name is ever that of a side file."""
    name = plain_name(path)
    return is_known(path) or name in _GENERIC or _NOTES.fullmatch(name) is not None


def without_side_files(paths: Sequence[str], head: Head) -> list[str]:
    """`paths` are of one format. A file such as `info.json` is data if it is like the others."""
    kept = [path for path in paths if not is_known(path)]
    others = [path for path in kept if plain_name(path) not in _GENERIC]
    if not others or len(others) == len(kept):
        return kept
    peer = next((path for path in others if plain_name(path).endswith(".json")), None)
    if peer is None:
        return others
    like, verdicts = head(peer), dict[str, bool]()
    for path in kept:
        if (name := plain_name(path)) in _GENERIC and name not in verdicts:
            verdicts[name] = _is_like(path, head(path), peer, like)
    return [path for path in kept if verdicts.get(plain_name(path), True)]


def _is_like(path: str, text: bytes, peer: str, peer_text: bytes) -> bool:
    """Settings and statistics are one object, whose keys are not those of the records."""
    start, peer_start = (t.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] for t in (text, peer_text))
    if start != b"{" or _KEY.findall(text)[:1] == _KEY.findall(peer_text)[:1]:
        return True
    if peer_start != b"{" or re.search(rb"\}\s*\n\{", peer_text):
        return False
    if set(_KEY.findall(text)) & set(_KEY.findall(peer_text)):
        return True
    raise LayoutError(
        f"{path} may be data, or a note about it: it shares no key with {peer}. Give a list of "
        "the files that are data"
    )
