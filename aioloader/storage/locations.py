"""What a path or URL names, and how to mention it without its secrets."""

import functools
import os
import posixpath
import re
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from aioloader.errors import FormatError, StorageError

WEB_SCHEMES = ("http", "https")
CLOUD_SCHEMES = ("s3", "gs", "az")
HUB_SCHEME = "hf"
_SCHEMES = (*WEB_SCHEMES, *CLOUD_SCHEMES, HUB_SCHEME)
URL_RULE = f"a URL starts with one of {', '.join(f'{name}://' for name in _SCHEMES)}, and a host"
_CHAIN = "::"

# Two letters at least, or a Windows drive would pass for a scheme.
_URL = re.compile(r"([a-z][a-z0-9+.-]+)://([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)
_URL_IN_TEXT = re.compile(r"https?://[^\s\"']+", re.IGNORECASE)
_HOST = re.compile(r"(\[.*\]|[^:]*)(:\d+)?")
_PARAMETERS = re.compile(r"([?;])[^/]*=.*", re.DOTALL)
_QUERY = re.compile(r"[?#].*", re.DOTALL)
_OUTSIDE = re.compile(r"/|\.\.(/|$)|[A-Za-z]:/")


class Parts(NamedTuple):
    scheme: str
    """In lower case, and empty for a local path."""
    authority: str
    """In a URL of fsspec's, only with a user or a port. Otherwise a host is part of the path."""
    path: str
    query: str
    """What follows the path: a web address's `?query`, or the `::archive` of a chained URL.

    Anywhere else, `?` is a letter.
    """

    @property
    def plain_path(self) -> str:
        """Only a web address has escapes."""
        return unquote(self.path) if self.scheme in WEB_SCHEMES else self.path

    @property
    def origin(self) -> str:
        if self.scheme and self.scheme not in _SCHEMES and not self.authority:
            return f"{self.scheme}:/"  # the path brings the second slash
        return f"{self.scheme}://{self.authority}" if self.scheme else ""


@functools.lru_cache(1024)  # each layer of a request asks again
def split(location: str) -> Parts:
    match = _URL.match(location)
    if match is None:
        return Parts("", "", location, "")
    scheme, authority, path = match.groups()
    if (scheme := scheme.lower()) in (*CLOUD_SCHEMES, HUB_SCHEME):
        return Parts(scheme, authority, path, "")
    if scheme not in WEB_SCHEMES:
        first, mark, rest = (authority + path).partition(_CHAIN)
        start = first.partition("/")[0]
        if ":" in start or ("@" in start and start != first and not mark):
            return Parts(scheme, authority, path, "")
        return Parts(scheme, "", f"/{first}", mark + rest)
    path, mark, query = path.partition("#")[0].partition("?")
    return Parts(scheme, authority, path, mark + query)


def is_remote(location: str) -> bool:
    return _URL.match(location) is not None


def is_fsspec(location: str) -> bool:
    """Whether it is a URL with a scheme that we don't serve ourselves."""
    return split(location).scheme not in ("", *_SCHEMES)


def links(location: str) -> list[str]:
    """The locations in a chained URL, such as `zip://member::archive`. Any other is one link."""
    return location.split(_CHAIN) if split(location).query.startswith(_CHAIN) else [location]


def normalise(source: Any) -> str:
    """A URL as it was written, or an absolute path."""
    if not isinstance(source, str | bytes | os.PathLike):
        raise TypeError(f"expected a path or a URL, not {type(source).__name__}")
    text = os.fsdecode(source)
    if text[:7].lower() == "file://":
        from urllib.request import url2pathname  # it takes a while to import

        text = url2pathname(urlsplit(text).path)
    elif is_remote(text.strip()):
        *inner, last = links(text.strip())
        return _CHAIN.join([*inner, normalise(last) if inner and last else last])
    return os.path.abspath(os.path.expanduser(text))


def join(folder: str, relative: str) -> str:
    """The location of an entry that a listing of `folder` gave."""
    parts = split(folder)
    if not parts.scheme:
        return os.path.join(folder, relative)
    if parts.scheme in WEB_SCHEMES:
        relative = quote(relative, errors="surrogateescape")
    elif _CHAIN in relative and is_fsspec(folder):  # or a name could lead to any file or host
        raise StorageError(
            f"can't read {shown_as_url(relative)!r} in {shown(folder)}: fsspec takes {_CHAIN} "
            "for the start of another URL"
        )
    return f"{parts.origin}{parts.path.rstrip('/')}/{relative}{parts.query}"


def under(root: str, path: str, naming_file: str) -> str:
    """The location of a path that a file holds, which must not lead to any other folder or host."""
    prefix = root.replace(os.sep, "/").rstrip("/") + "/"
    relative = path.replace("\\", "/").removeprefix(prefix)
    if path.startswith(("http://", "https://")):  # `join` will quote it again
        relative = unquote(relative).replace("\\", "/")
    relative = posixpath.normpath(relative)
    if (is_remote(path) and not path.startswith(prefix)) or _OUTSIDE.match(relative):
        raise FormatError(
            f"{naming_file} refers to {shown(path)!r}, which is outside {shown(root)}. Pass root=, "
            "the folder that holds such files"
        )
    return join(root, relative)


def folder_of(location: str) -> str:
    """Without a query, which was signed for the file alone."""
    parts = split(location)
    if is_fsspec(location):
        return parts.origin + (parts.path.rpartition("/")[0] or "/") + parts.query
    return (
        parts.origin + parts.path.rpartition("/")[0] if parts.scheme else os.path.dirname(location)
    )


def without_user(url: str) -> str:
    """Without the user and the password, and otherwise as it was written."""
    scheme, _, rest = url.partition("://")
    user, _, host = split(url).authority.rpartition("@")
    if "@" in url and not _HOST.fullmatch(host):  # a password with an unescaped / or #
        return f"{scheme}://{url.rpartition('@')[2]}"
    return f"{scheme}://{rest[len(user) :].removeprefix('@')}"


def shown(location: str) -> str:
    """Without the user, the password, the query and `;name=value`, where secrets live."""
    if not (scheme := split(location).scheme):
        return location
    if len(chain := links(location)) > 1:
        return _CHAIN.join(map(shown, chain))
    parts = split(location if scheme == HUB_SCHEME else without_user(location))
    return _PARAMETERS.sub(r"\1...", f"{parts.origin}{parts.path}{'?...' if parts.query else ''}")


def shown_as_url(text: str) -> str:
    """As `shown`, for what was meant to be a URL, even if it isn't one."""
    return (
        shown(text)
        if is_remote(text)
        else _PARAMETERS.sub(r"\1...", _QUERY.sub("?...", text).rpartition("@")[2])
    )


def scrubbed(text: str) -> str:
    """Another library's message, with the URLs in it made safe."""
    return _URL_IN_TEXT.sub(lambda match: shown(match[0]), text)


def check_remote(location: str) -> Parts:
    """Refuses all but the URLs that we serve ourselves, which a list from elsewhere may hold."""
    parts = split(location)
    if parts.scheme in _SCHEMES and parts.authority:
        return parts
    name = shown_as_url(location)
    raise StorageError(f"can't read {name[:200]!r}: {URL_RULE}")
