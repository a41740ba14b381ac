"""What is printed or stored of names, replies and URLs."""

import pytest

import aioloader as al
from aioloader.cli.main import main
from aioloader.storage.secrets import without_secrets

CODES = "\x1b]0;title\x07\x1b[2J"


def refuse(exchange):
    exchange.send_response(403, CODES)
    exchange.send_header("Content-Length", 0)
    exchange.end_headers()


@pytest.mark.parametrize("where", ["reason phrase", "file name"])
def test_escape_codes_reach_no_error_log_or_repr(serve, put, caplog, where):
    if where == "file name":
        dataset = al.ImageFolder(put(f"{CODES}/{CODES}\x9b\u202e.jpg", b"no").parent)
    else:
        dataset = al.UrlDataset(serve({"a.jpg": b""}, refuse).urls)
    loader = al.DataLoader(dataset, on_error="skip")
    with pytest.raises(al.TooManyErrors) as caught:
        list(loader)
    (failure,) = loader.failures
    texts = [caught.value, failure, failure.__cause__, repr(failure), dataset, *caplog.messages]
    assert all(str(text).isprintable() for text in texts)
    assert r"\x1b[2J" in str(failure)
    assert r"\x1b[2J" in caplog.messages[0]


async def test_escape_codes_reach_no_progress_bar(serve, tmp_path, capsys):
    await al.download(serve({"\x1b[2Ja": b"a"}).url + "/%1b%5b2Ja", tmp_path)
    assert r"\x1b[2Ja: 100%" in capsys.readouterr().err


def test_escape_codes_reach_no_commands_output(tmp_path, capsys):
    (tmp_path / CODES).mkdir()
    assert [main(["cache", "info", str(tmp_path / name)]) for name in (CODES, CODES * 2)] == [0, 1]
    assert all(r"\x1b[2J" in text and "\x1b" not in text for text in capsys.readouterr())


async def test_an_error_hides_the_parameters_of_a_path(serve):
    server = serve()
    with pytest.raises(al.StorageError, match=rf"read {server.url}/a\.jpg;\.\.\.: HTTP 404"):
        await al.UrlDataset([f"{server.url}/a.jpg;jsessionid=hunter2"]).get(0)


@pytest.mark.parametrize(
    ("url", "stored"),
    [
        ("HTTP://a.test/@me/b.jpg?w=1&&key=x@y#top", None),
        ("not a URL", None),
        ("s3://bucket/a?token=b", None),
        ("http://me:p@ss@a.test/b", "http://a.test/b"),
        ("http://me:p/s#s@a.test/b", "http://a.test/b"),
        ("me:pass@a.test/b", "a.test/b"),
        ("http://a.test/b?X-Amz-Credential=c&id=7&X-Amz-Signature=d", "http://a.test/b?id=7"),
        ("http://a.test/b?Expires=1&Signature=c&Key-Pair-Id=d", "http://a.test/b"),
        ("http://a.test/b?sv=1&se=2&sig=c", "http://a.test/b"),
        ("http://a.test/b;jsessionid=c;w=1#access_token=d", "http://a.test/b;w=1"),
    ],
)
def test_a_stored_url_loses_its_secrets_and_nothing_else(url, stored):
    assert without_secrets(url) == (stored or url)
