"""What HTTP takes from the system: name look-ups, proxies and trusted certificates."""

import asyncio
import functools
import os
import socket
import ssl
import urllib.request

from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from aioloader.runtime.threads import ThreadPool, shared_pool
from aioloader.storage.transport import Failure

_CA_BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")

# Resolvers drop queries when flooded. asyncio's own threads would also hold up the exit.
_lookups = ThreadPool("aioloader-dns", max_threads=16)


class Resolver(AbstractResolver):
    """aiohttp caches the answers, and shares a look-up among the requests that wait for it."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await _lookups.run(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        return [
            ResolveResult(
                hostname=host,
                host=str(address[0]),
                port=int(address[1]),
                family=family,
                proto=protocol,
                flags=socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
            )
            for family, _, protocol, _, address in found
        ]

    async def close(self) -> None:
        pass


class Network:
    """Reads the environment once. aiohttp's `trust_env` does so on a thread for every request."""

    def __init__(self) -> None:
        self._proxies = urllib.request.getproxies()
        self._bypassed = functools.lru_cache(1024)(urllib.request.proxy_bypass)
        self._trust: ssl.SSLContext | None = None
        self._loading = asyncio.Lock()

    def proxy_for(self, url: URL) -> str | None:
        proxy = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not proxy or self._bypassed(f"{url.host}:{url.port}"):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    def proxy_hosts(self) -> set[str]:
        proxies = filter(None, map(self._proxies.get, ("http", "https", "all")))
        return {
            URL(proxy if "://" in proxy else f"http://{proxy}").raw_host or "" for proxy in proxies
        }

    async def trust(self) -> ssl.SSLContext:
        if self._trust is None:
            async with self._loading:
                self._trust = self._trust or await shared_pool.run(_load_certificates)
        return self._trust


def _load_certificates() -> ssl.SSLContext:
    context = ssl.create_default_context()  # OpenSSL reads SSL_CERT_FILE and SSL_CERT_DIR itself
    for name in filter(os.environ.get, _CA_BUNDLE_VARIABLES):
        path = os.environ[name]
        try:
            context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))
        except OSError as error:
            raise Failure(f"can't load the certificates in {name}={path}: {error}") from None
    return context
