import functools
import json
import threading
import uuid
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from tests.support import write_files


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *message):
        pass


def _as_the_hub(asked):
    files, steps = asked.server.files, unquote(urlsplit(asked.path).path).split("/")
    if steps[1] == "datasets":
        found = files.get("/".join(steps[6:]))
        return asked.reply(404) if found is None else asked.reply(200, found)
    start = "".join(f"{step}/" for step in steps[7:])
    entries = [{"type": "file", "path": name} for name in files if name.startswith(start)]
    return asked.reply(200, json.dumps(entries if steps[5] == "tree" else {}).encode())


@pytest.fixture(params=["disk", "web", "bucket", "hub"])
def store(request, tmp_path, serve, monkeypatch):
    """Puts files in a folder of each kind, and gives its location and the options to read it."""

    def put(files):
        if request.param == "bucket":
            s3, name = request.getfixturevalue("s3"), uuid.uuid4().hex
            write_files(s3.root / name, files)
            return f"s3://{name}", {"storage_options": s3.options}
        if request.param == "hub":
            monkeypatch.setenv("HF_HOME", str(tmp_path))
            monkeypatch.setenv("HF_ENDPOINT", serve(files, answer=_as_the_hub).url)
            return "hf://datasets/owner/name", {}
        write_files(tmp_path, files)
        if request.param == "disk":
            return str(tmp_path), {}
        server = ThreadingHTTPServer(
            ("127.0.0.1", 0), functools.partial(_Quiet, directory=tmp_path)
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        request.addfinalizer(lambda: (server.shutdown(), server.server_close()))
        return f"http://127.0.0.1:{server.server_port}", {}

    return put
