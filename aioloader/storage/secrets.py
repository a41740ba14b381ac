"""Taking passwords and signatures out of a URL that is to be stored."""

import re

from aioloader.storage import locations

_SECRET = re.compile(
    r"x-(amz|goog|oss)-(?!process).*|(j|php)?sess(ion)?[-_]?id|jwt|hmac|hdnts|__token__"
    r"|(.*[-_])?(sig|signature|token|secret|passw(or)?d|pwd|credentials?|auth(orization)?)"
    r"|(.*[-_])?(api|access|auth|secret|security|session)[-_]?(key|token)",
    re.IGNORECASE,
)
_BESIDE_A_SIGNATURE = re.compile(
    r"expires|policy|key-pair-id|(aws|oss)accesskeyid|googleaccessid"
    r"|s[eprtvis]|s(pr|rt|ip)|sk(oid|tid|[tesv])",
    re.IGNORECASE,
)
_PARAMETER = re.compile(r";([^/;=]*)=[^/;]*")
_PASSWORD_FIRST = re.compile(r"^(//)?[^/@\s]*:[^@\s]*@")


def without_secrets(url: str) -> str:
    """The URL without its user, its password, and the fields that are named as secrets are.

    All else stays as it was written, since the rest of a query often says which file is meant.
    """
    if len(chain := locations.links(url)) > 1:
        return "::".join(without_secrets(u) if locations.is_remote(u) else u for u in chain)
    scheme = locations.split(url).scheme
    if scheme in (*locations.CLOUD_SCHEMES, locations.HUB_SCHEME):
        return url
    if "@" in url:
        url = locations.without_user(url) if scheme else _PASSWORD_FIRST.sub("", url)
    if "=" not in url:
        return url
    url, hash_mark, fragment = url.partition("#")
    path, question_mark, query = url.partition("?")
    path = _PARAMETER.sub(lambda found: "" if _SECRET.fullmatch(found[1]) else found[0], path)
    return path + _harmless(question_mark, query) + _harmless(hash_mark, fragment)


def _harmless(mark: str, text: str) -> str:
    fields = text.split("&")
    kept = _without(_SECRET, fields)
    if kept == fields:
        return mark + text
    kept = _without(_BESIDE_A_SIGNATURE, kept)
    return mark * bool(kept) + "&".join(kept)


def _without(names: re.Pattern[str], fields: list[str]) -> list[str]:
    return [field for field in fields if not names.fullmatch(field.partition("=")[0])]
