"""Every server here is on loopback, and names are looked up by a mock that knows no other place."""

import socket

import pytest

import aioloader as al
from aioloader.ingestion import addresses, robots
from tests.ingesting import asked, photo, statuses, web, write_list


@pytest.fixture
def run(tmp_path):
    async def ingest(urls, **options):
        await al.ingest(
            write_list(tmp_path / "list.csv", urls), tmp_path / "out", retries=0, **options
        )
        return [status for _, status in statuses(tmp_path / "out")]

    return ingest


@pytest.fixture
def names(monkeypatch):
    known = {
        "public.test": ["127.0.0.1"],
        "private.test": ["127.0.0.2"],
        "0x7f000002": ["127.0.0.2"],
    }
    known["both.test"] = ["127.0.0.1", "127.0.0.2"]

    def look_up(host, port, *_, **__):
        if host not in known:
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (found, port)) for found in known[host]]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)


@pytest.fixture
def one_public_address(monkeypatch, names):
    monkeypatch.setattr(addresses, "is_public", lambda text: text == "127.0.0.1")


def test_only_public_addresses_count_as_public():
    """Arithmetic on text: nothing is connected to."""
    private = """0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.1.1 172.31.0.1 192.0.0.9 192.168.0.1
        224.0.0.1 255.255.255.255 :: ::1 fe80::1%lo fd00::1 fec0::1 ff02::1 ::ffff:10.0.0.1
        ::10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 2001::1 127.1 2130706433 010.0.0.1"""
    assert [text for text in private.split() if addresses.is_public(text)] == []
    assert all(
        map(addresses.is_public, ["8.8.8.8", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"])
    )


@pytest.mark.usefixtures("names")
async def test_loopback_is_refused_however_it_is_written(serve, run):
    server = serve(answer=web)
    hosts = [
        "127.0.0.1",
        "public.test",
        "127.1",
        "2130706433",
        "0177.0.0.1",
        "[::1]",
        "[::ffff:127.0.0.1]",
        "0x7f000002",
        "a@127.0.0.1",
    ]
    assert (
        await run([f"http://{host}:{server.server_port}/photo/1" for host in hosts])
        == ["private_address"] * 9
    )
    assert server.requests == []


@pytest.mark.usefixtures("one_public_address")
async def test_addresses_are_checked_after_the_look_up_and_at_each_redirect(serve, run):
    def redirect(exchange):
        kind, _, host = exchange.name.partition("/")
        place = f"http://{host}:{server.server_port}/photo/1"
        return exchange.reply(302, headers={"Location": place}) if kind == "to" else web(exchange)

    server = serve(answer=redirect)
    hosts = ["public.test", "private.test", "both.test", "127.0.0.2", "unknown.test"]
    urls = [f"http://{host}:{server.server_port}/photo/1" for host in hosts]
    urls += [f"http://public.test:{server.server_port}/to/{host}" for host in hosts]
    assert await run(urls) == ["ok", *["private_address"] * 3, "unknown_host"] * 2
    assert asked(server).count("photo/1") == 2


@pytest.mark.usefixtures("one_public_address")
async def test_a_private_proxy_is_used_but_opens_no_way_to_private_hosts(serve, run, monkeypatch):
    proxy = serve(answer=lambda exchange: exchange.reply(200, photo(1)))
    monkeypatch.setenv("http_proxy", proxy.url)
    urls = [f"http://{host}/a" for host in ("public.test", "private.test", "127.0.0.2")]
    assert await run(urls, ignore_robots=True) == ["ok", "private_address", "private_address"]
    assert [request.path for request in proxy.requests] == urls[:1]


async def test_only_http_and_https_are_fetched(run, put):
    path = put("a.jpg", photo(1))
    urls = [
        str(path),
        path.as_uri(),
        "ftp://127.0.0.1/a",
        "data:,a",
        "http://",
        "http://[",
        "http://127.0.0.1:99999/",
    ]
    assert await run(urls, allow_private=True) == ["invalid_url"] * 7


RULES = b"""User-agent: *
Disallow: /photo/1*
Allow: /photo/11$

User-agent: AI
Disallow: /

User-agent: MyBot/2.0
Disallow: /photo/2
"""


@pytest.mark.parametrize(
    ("options", "refused"),
    [({}, {1, 10}), ({"user_agent": "MyBot/1.0 (+a page)"}, {2}), ({"ignore_robots": True}, set())],
)
async def test_robots_txt_is_read_once_and_honoured_behind_a_redirect_too(
    serve, run, options, refused
):
    server = serve({"robots.txt": RULES}, web)
    urls = [f"{server.url}/{kind}/{n}" for kind in ("photo", "moved") for n in (1, 2, 10, 11)]
    found = await run([*urls, f"{server.url}/noai/0"], allow_private=True, per_host=1, **options)
    assert found[:8] == ["robots" if n in refused else "ok" for n in (1, 2, 10, 11)] * 2
    assert found[8] == ("opted_out" if refused else "ok")
    assert not {f"photo/{n}" for n in refused} & set(asked(server))
    assert server.attempts.get("robots.txt", 0) == bool(refused)
    assert {r.headers["User-Agent"] for r in server.requests} == {
        options.get("user_agent", "aioloader")
    }


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ("forbidden", "ok"),
        ("page", "ok"),
        ("endless", "ok"),
        ("busy", "robots_unreachable"),
        ("dripping", "timeout"),
    ],
)
async def test_a_robots_txt_that_is_missing_allows_all_and_a_failing_one_nothing(
    serve, run, fault, status
):
    def answer(exchange):
        exchange.name = f"{fault}/0" if exchange.name == "robots.txt" else exchange.name
        web(exchange)

    assert await run([f"{serve(answer=answer).url}/photo/1"], allow_private=True, timeout=1) == [
        status
    ]


@pytest.mark.parametrize(
    ("tags", "found"),
    [
        (["nofollow;noimageai"], "noimageai"),
        (["nofollow", "max-snippet: 3, NONE"], "none"),
        (["max-image-preview: none"], None),
        (["otherbot: nofollow, noindex"], None),
        (["otherbot: noindex, mybot: noai"], "noai"),
        (["unavailable_after: Fri, 25 Jun 2030 15:00:00 GMT, noindex"], "noindex"),
    ],
)
def test_an_opt_out_counts_if_it_is_meant_for_us(tags, found):
    assert robots.opt_out(tags, "mybot") == found


async def test_the_storages_headers_never_go_to_a_listed_host(serve, tmp_path):
    listed = serve(answer=web)
    home = serve({"a.txt": f"{listed.url}/photo/1".encode()})
    options = {"allow_private": True, "storage_options": {"headers": {"X-Key": "hunter2"}}}
    await al.ingest(home.urls[0], tmp_path, **options)
    assert [{r.headers["X-Key"] for r in s.requests} for s in (home, listed)] == [
        {"hunter2"},
        {None},
    ]
    assert "hunter2" not in (tmp_path / "_ingest.json").read_text()
