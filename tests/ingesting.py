"""A web of good and bad links on loopback, and independent readers of what an ingestion leaves."""

import csv
import functools
import gzip
import io
import json
import tarfile
from pathlib import Path

from PIL import Image

from tests.servers import free_port
from tests.support import encode, picture

PAGE = b"<!DOCTYPE html><html><body>Sorry, this photo is gone</body></html>"


@functools.cache
def photo(number):
    return encode(picture(40 + number % 7, 60, number % 50), quality=90)


def _stream_for_ever(exchange, piece, pause):
    exchange.begin(200, {"Connection": "close"})
    exchange.close_connection = True
    while exchange.wait(pause):
        exchange.wfile.write(piece)


def _declare_too_much(exchange):
    exchange.begin(200, {"Content-Length": 10**10})
    exchange.wait(60)


FAULTS = {
    "gone": ("http_404", lambda e: e.reply(404)),
    "forbidden": ("http_403", lambda e: e.reply(403)),
    "busy": ("http_503", lambda e: e.reply(503)),
    "silent": ("timeout", lambda e: e.wait(60)),
    "dripping": ("timeout", lambda e: _stream_for_ever(e, b"x", 0.05)),
    "endless": ("too_large", lambda e: _stream_for_ever(e, bytes(65536), 0)),
    "huge": ("too_large", _declare_too_much),
    "bomb": (
        "too_large",
        lambda e: e.reply(200, gzip.compress(bytes(10**6)), {"Content-Encoding": "gzip"}),
    ),
    "page": ("html", lambda e: e.reply(200, PAGE, {"Content-Type": "image/jpeg"})),
    "empty": ("not_an_image", lambda e: e.reply(200)),
    "half": ("damaged_image", lambda e: e.reply(200, photo(0)[:-300])),
    "vast": (
        "too_many_pixels",
        lambda e: e.reply(200, encode(Image.new("1", (2000, 2000)), "PNG")),
    ),
    "odd": ("bad_reply", lambda e: e.reply(302, headers={"Location": "http://[::1]@/a"})),
    "never": ("http_410", lambda e: e.reply(410, headers={"Retry-After": "1 Jan 99999 00:00 GMT"})),
    "reset": ("connection", lambda e: e.reset()),
    "loop": ("redirect_loop", lambda e: e.reply(302, headers={"Location": e.path})),
    "tofile": ("invalid_url", lambda e: e.reply(302, headers={"Location": "file:///a.jpg"})),
    "noai": ("opted_out", lambda e: e.reply(200, photo(0), {"X-Robots-Tag": "nofollow, NoAI"})),
}
LIMITS = {"timeout": 1.5, "retries": 1, "max_bytes": 200_000, "max_pixels": 10**6}


def web(exchange):
    """/KIND/N is a photo, a redirect to one, or one of the faults."""
    kind, _, number = exchange.name.partition("/")
    if kind == "photo":
        return exchange.reply(200, photo(int(number)))
    if kind == "moved":
        return exchange.reply(301, headers={"Location": f"/photo/{number}"})
    return FAULTS[kind][1](exchange) if kind in FAULTS else exchange.file()


def mixed_links(server, count, faults=FAULTS):
    """Each URL with the status that it must get. Three in ten are bad."""
    bad = [(f"{server.url}/{kind}/", FAULTS[kind][0]) for kind in faults]
    bad += [(f"http://127.0.0.1:{free_port()}/", "connection"), ("not a URL ", "invalid_url")]
    links = [(f"{server.url}/{'photo' if n % 10 else 'moved'}/{n}", "ok") for n in range(count)]
    for turn, n in enumerate(n for n in range(count) if n % 10 in (2, 5, 6)):
        start, status = bad[turn % len(bad)]
        links[n] = f"{start}{n}", status
    return links


def write_list(path, urls, **columns):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["url", *columns], *zip(urls, *columns.values(), strict=True)])
    return path


def ledger(folder):
    paths = sorted(Path(folder).glob("*.ledger.jsonl"))
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def statuses(folder):
    return [(entry["url"], entry["status"]) for entry in ledger(folder)]


def members(folder):
    """Of all tar shards, each of which must be whole."""
    found = []
    for path in sorted(Path(folder).glob("*.tar")):
        assert path.read_bytes().endswith(bytes(1024))
        with tarfile.open(path) as shard:
            found += [(member.name, shard.extractfile(member).read()) for member in shard]
    return found


def image_of(data):
    return Image.open(io.BytesIO(data))


def contents(folder):
    return {p.name: p.read_bytes() for p in Path(folder).iterdir() if p.name != ".lock"}


def asked(server):
    return sorted(request.name for request in server.requests if request.name != "robots.txt")
