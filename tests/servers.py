"""Real servers on loopback: a web server that misbehaves on request, and rclone's S3."""

import contextlib
import hashlib
import os
import re
import socket
import struct
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote

BUCKET_KEYS = {"access_key_id": "dummykey", "secret_access_key": "dummysecret"}


def noise(size, seed=0):
    return hashlib.shake_128(str(seed).encode()).digest(size)


class Exchange(BaseHTTPRequestHandler):
    """One request. `name` is its path, and `attempt` counts the requests for that path from 1."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        self.name = unquote(self.path.partition("?")[0]).lstrip("/")
        with server.lock:
            server.requests.append(
                SimpleNamespace(
                    path=self.path, name=self.name, headers=self.headers, at=time.time()
                )
            )
            self.attempt = server.attempts[self.name] = server.attempts.get(self.name, 0) + 1
        try:
            server.answer(self)
        except OSError:  # the client has gone
            self.close_connection = True

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    @contextlib.contextmanager
    def counted(self):
        """Gives how many requests are within such a block."""
        with self.server.lock:
            self.server.active += 1
            self.server.most_active = max(self.server.most_active, active := self.server.active)
        try:
            yield active
        finally:
            with self.server.lock:
                self.server.active -= 1

    def begin(self, status, headers=None):
        self.send_response(status)
        for key, value in (headers or {}).items():
            self.send_header(key, value)
        self.end_headers()

    def reply(self, status, body=b"", headers=None, cut=None):
        self.begin(status, {"Content-Length": len(body), **(headers or {})})
        if self.command != "HEAD":
            sent = body if cut is None else body[: int(len(body) * cut)]
            with self.server.lock:
                self.server.sent += len(sent)
            self.wfile.write(sent)
        self.close_connection |= cut is not None

    def file(self, *, ranges=True, versions=True, cut=None, headers=None):
        """Serve the named file as a good server would, but for what the arguments take away."""
        if (body := self.server.files.get(self.name)) is None:
            return self.reply(404)
        headers = dict(headers or {})
        if versions:
            headers["ETag"] = f'"{hashlib.md5(body).hexdigest()}"'
            headers["Last-Modified"] = "Tue, 01 Dec 2026 00:00:00 GMT"
            if self.headers["If-None-Match"] == headers["ETag"]:
                return self.begin(304, headers)
        if not (ranges and self.headers["Range"]):
            return self.reply(200, body, headers, cut)
        first, last = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"]).groups()
        part = body[int(first) : int(last) + 1 if last else None]
        span = f"{first}-{int(first) + len(part) - 1}" if part else "*"
        headers["Content-Range"] = f"bytes {span}/{len(body)}"
        if not part:
            headers.pop("Content-Encoding", None)
        return self.reply(206 if part else 416, part, headers, cut)

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        os.close(self.connection.detach())
        self.close_connection = True

    def wait(self, seconds):
        """False once the test is over."""
        return not self.server.over.wait(seconds)

    def log_message(self, *message):
        pass


def stored_encoded(exchange, cut=None):
    """As an object store serves a file that was uploaded with a Content-Encoding."""
    exchange.file(cut=cut, headers={"Content-Encoding": "gzip"})


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, files=None, answer=Exchange.file, tls=None, port=0):
        super().__init__(("127.0.0.1", port), Exchange)
        if tls is not None:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.files, self.answer = files or {}, answer
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.lock, self.over = threading.Lock(), threading.Event()
        self.requests, self.attempts = [], {}
        self.sent = self.active = self.most_active = self.connections = 0

    @property
    def urls(self):
        return [f"{self.url}/{name}" for name in self.files]

    def finish_request(self, request, address):
        with self.lock:
            self.connections += 1
        with contextlib.suppress(OSError):
            super().finish_request(request, address)
        with self.lock:
            self.connections -= 1

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.over.set()
        self.shutdown()
        self.server_close()


def numbered(count, size=2000):
    return {f"{number}.bin": noise(size, number) for number in range(count)}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def s3_server(root):
    """Each folder in `root` is a bucket."""
    port, keys = free_port(), BUCKET_KEYS
    command = ["rclone", "serve", "s3", str(root), "--addr", f"127.0.0.1:{port}"]
    command += ["--auth-key", ",".join(keys.values()), "--dir-cache-time", "0s", "--config", ""]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.02)
            assert process.poll() is None, "rclone did not start"
            yield SimpleNamespace(
                root=root, options={"endpoint": f"http://127.0.0.1:{port}", **keys}
            )
        finally:
            process.kill()
