"""Names, proxies, certificates, and what is sent and shown of a URL."""

import base64
import logging
import socket
import ssl
import threading
import time
import traceback

import pytest
import trustme

import aioloader as al
from tests.servers import free_port, numbered
from tests.support import bodies, eventually


class MockResolver:
    """Knows `*.test` as loopback, and passes on only what needs no look-up."""

    def __init__(self, monkeypatch, flaky=False):
        self.real, self.flaky = socket.getaddrinfo, flaky
        self.lock, self.active, self.asked = threading.Lock(), 0, []
        monkeypatch.setattr(socket, "getaddrinfo", self)

    def __call__(self, host, port, *rest, **options):
        with self.lock:
            self.active += 1
            fails = self.active > 20 or (self.flaky and host not in self.asked)
            self.asked.append(host)
        time.sleep(0.01)
        with self.lock:
            self.active -= 1
        if not host.endswith(".test"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        if fails:
            raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")
        return self.real("127.0.0.1", port, *rest, **options)


@pytest.mark.parametrize("flaky", [False, True])
def test_look_ups_are_bounded_cached_and_retried(serve, monkeypatch, flaky):
    server, resolver = serve(numbered(1)), MockResolver(monkeypatch, flaky)
    urls = [f"http://host{n}.test:{server.server_port}/0.bin" for n in range(150)] * 3
    dataset = al.UrlDataset(urls, kind="bytes", retries=int(flaky))
    assert bodies(dataset, concurrency=100) == [server.files["0.bin"]] * 450
    assert len(resolver.asked) == (300 if flaky else 150)


async def test_idle_connections_to_many_hosts_do_not_pile_up(serve, monkeypatch):
    server = serve(numbered(1), lambda exchange: exchange.wait(0.05) and exchange.file())
    MockResolver(monkeypatch)
    urls = [f"http://host{n}.test:{server.server_port}/0.bin" for n in range(20) for _ in range(40)]
    async with al.DataLoader(al.UrlDataset(urls, kind="bytes"), 50) as loader:
        assert len([batch async for batch in loader]) == 16
        await eventually(lambda: server.connections <= 256, seconds=3)


async def test_an_unknown_name_is_not_retried(monkeypatch):
    resolver = MockResolver(monkeypatch)
    with pytest.raises(al.StorageError, match=r"can't look up nowhere\.invalid"):
        await al.UrlDataset(["http://nowhere.invalid/a"]).get(0)
    assert resolver.asked == ["nowhere.invalid"]


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("/a.jpg?crop=1,2,3", None),
        ("/a%2Fb%7e.jpg?X-Amz-Signature=a%2Bb%3D&c=%2c+d&e={1,2}", None),
        ("/x/../a[1]*.jpg", None),
        ("/a b/café.jpg#part", "/a%20b/caf%C3%A9.jpg"),
        ("/a.jpg \r\n", "/a.jpg"),
        ("?a=1", "/?a=1"),
    ],
)
async def test_a_url_is_sent_as_written(serve, written, sent):
    server = serve(answer=lambda exchange: exchange.reply(200, b"ok"))
    await al.UrlDataset([server.url.upper() + written], kind="bytes").get(0)
    assert server.requests[0].path == (sent or written)


async def test_a_user_and_password_in_the_url_are_sent_as_basic_auth(serve):
    server = serve({"a": b"ok"})
    await al.UrlDataset([server.urls[0].replace("//", "//me:p%40ss@")], kind="bytes").get(0)
    credentials = base64.b64encode(b"me:p@ss").decode()
    assert server.requests[0].headers["Authorization"] == f"Basic {credentials}"


@pytest.mark.parametrize(
    "fault",
    [
        "404",
        "reset",
        "loop",
        "garbage",
        "not an image",
        "refused",
        "bad port",
        "no scheme",
        "slash",
    ],
)
def test_secrets_stay_out_of_errors_and_logs(serve, caplog, fault):
    answers = {
        "404": lambda exchange: exchange.reply(404),
        "reset": lambda exchange: exchange.reset(),
        "loop": lambda exchange: exchange.reply(302, headers={"Location": exchange.path}),
        "garbage": lambda exchange: exchange.wfile.write(exchange.path.encode() + b"\r\n\r\n"),
    }
    server = serve(answer=answers.get(fault, lambda exchange: exchange.reply(200, b"<html>")))
    port = {"refused": free_port(), "bad port": "port"}.get(fault, server.server_port)
    secret = "hunter" + "2"
    password = f"{secret}/{secret}#" if fault == "slash" else secret
    url = f"http://me:{password}@127.0.0.1:{port}/a.jpg?token={secret}"
    dataset = al.UrlDataset([url[7:] if fault == "no scheme" else url], retries=1)
    loader = al.DataLoader(dataset, on_error="skip")
    with caplog.at_level(logging.DEBUG), pytest.raises(al.TooManyErrors) as caught:
        list(loader)
    error, texts = loader.failures[0], [caplog.text, repr(dataset), loader.failures[0].key]
    assert "/a.jpg" in str(error)
    texts += traceback.format_exception(caught.value)
    while error is not None:
        texts.append(repr(error))
        error = error.__cause__ or error.__context__
    assert secret not in "".join(texts)


async def test_proxies_follow_the_environment(serve, monkeypatch):
    origin = serve({"a": b"direct"})
    proxy = serve(answer=lambda exchange: exchange.reply(200, b"proxied"))
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    assert (await al.UrlDataset(origin.urls, kind="bytes").get(0))["bytes"] == b"proxied"
    assert proxy.requests[0].path == origin.urls[0]
    monkeypatch.setenv("NO_PROXY", "localhost,127.0.0.1")
    assert (await al.UrlDataset(origin.urls, kind="bytes").get(0))["bytes"] == b"direct"


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
async def test_a_private_authority_is_trusted_only_when_the_environment_names_it(
    serve, monkeypatch, tmp_path, variable
):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server = serve({"a": b"ok"}, tls=tls)
    with pytest.raises(al.StorageError, match=r"certificate verify failed.*SSL_CERT_FILE[^(]*$"):
        await al.UrlDataset(server.urls, kind="bytes").get(0)
    monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
    assert (await al.UrlDataset(server.urls, kind="bytes").get(0))["bytes"] == b"ok"
