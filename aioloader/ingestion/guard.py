"""Requests that go only to public addresses. Importing this imports aiohttp."""

import socket
from collections.abc import Collection, Iterable

from aiohttp.abc import ResolveResult
from yarl import URL

from aioloader.ingestion import addresses
from aioloader.storage.network import Network, Resolver
from aioloader.storage.options import Options
from aioloader.storage.transport import Failure
from aioloader.storage.web import Web


def _require_public(host: str, found: Iterable[str]) -> None:
    if not all(map(addresses.is_public, found)):
        raise Failure(
            f"{host} is not a public address, which needs allow_private", code="private_address"
        )


class _PublicResolver(Resolver):
    """The answers that it checks are the ones connected to, so a second answer can't differ."""

    def __init__(self, trusted: Collection[str]) -> None:
        self._trusted = trusted

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await super().resolve(host, port, family)
        if host not in self._trusted:
            _require_public(host, (result["host"] for result in found))
        return found


class PublicWeb(Web):
    def __init__(self, options: Options) -> None:
        self._proxy_hosts = Network().proxy_hosts()
        super().__init__(options, _PublicResolver(self._proxy_hosts))

    async def before_hop(self, url: URL) -> None:
        host = url.raw_host or ""
        if addresses.is_numeric(host):
            _require_public(host, [host])
        elif host in self._proxy_hosts or self._network.proxy_for(url):
            # The proxy will look the name up, out of our resolver's sight.
            try:
                await _PublicResolver(()).resolve(host, 0, socket.AF_UNSPEC)
            except socket.gaierror as error:
                raise Failure.of_lookup(host, error) from None
