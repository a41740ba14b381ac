"""Requests to S3 over our own HTTP, for what obstore can't do.

It shows no header of a refusal, such as Retry-After or the bucket's region, and takes no key with
an empty step, such as `a//b`.
"""

import contextlib
import inspect
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from datetime import UTC, datetime, timedelta
from urllib.parse import quote, unquote_plus, urlencode
from xml.etree import ElementTree

from yarl import URL

from aioloader.runtime.threads import shared_pool
from aioloader.storage import locations
from aioloader.storage.aws import Account, Keys
from aioloader.storage.transport import Failure, Reply, Request
from aioloader.storage.web import Web

PAGE = "\0"
"""Parts a bucket's location from the query for one page of its listing."""

_BEYOND_OBSTORE = re.compile(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f]")
_REGION = re.compile(r"[a-z0-9-]{1,40}")  # it becomes part of a host's name
_RENEW_EARLY = timedelta(minutes=1)


def is_beyond_obstore(key: str) -> bool:
    return bool(key and _BEYOND_OBSTORE.search(key))


class BucketWeb(Web):
    times_itself = True  # as obstore does


class S3Bucket:
    """One bucket, reached without obstore."""

    def __init__(self, origin: str, account: Account, web: Callable[[], Web]) -> None:
        self._origin, self.account, self._web = origin, account, web
        self._keys: Keys | None = None

    @property
    def _url(self) -> str:
        account, name = self.account, locations.split(self._origin).authority
        endpoint = account.settings.get("endpoint", "").rstrip("/")
        if account.has("virtual_hosted_style_request"):
            return endpoint or f"https://{name}.s3.{account.region}.amazonaws.com"
        return f"{endpoint or f'https://s3.{account.region}.amazonaws.com'}/{name}"

    async def request(self, request: Request, key: str, keep_alive: bool) -> Reply:
        url = f"{self._url}?{key[1:]}" if key.startswith(PAGE) else f"{self._url}/{quote(key)}"
        headers = await self._signature(url)
        return await self._web().request(request._replace(location=url), keep_alive, None, headers)

    async def find_region(self) -> str | None:
        """S3 names it in any answer about the bucket, even in a refusal."""
        regions = []

        async def note(headers: Mapping[str, str], target: URL | None) -> None:
            regions.append(headers.get("x-amz-bucket-region", ""))
            if target is not None:
                raise Failure("the headers are all that is wanted")

        with contextlib.suppress(Failure):
            (await self._web().request(Request(f"{self._url}?max-keys=0"), False, note)).close()
        return next(filter(_REGION.fullmatch, regions), None)

    async def list(
        self, prefix: str, one_level: bool, read: Callable[[str], Awaitable[bytes]]
    ) -> AsyncGenerator[list[tuple[str, int]], None]:
        """Pages of keys with their sizes."""
        query = {"list-type": "2", "encoding-type": "url", "prefix": prefix}
        query |= {"delimiter": "/"} if one_level else {}
        while True:
            body = await read(f"{self._origin}/{PAGE}{urlencode(query, quote_via=quote)}")
            objects, token = await shared_pool.run(_parse_page, body)
            yield objects
            if token in (None, "", query.get("continuation-token")):
                return
            query["continuation-token"] = str(token)

    async def _signature(self, url: str) -> dict[str, str]:
        headers = {"x-amz-request-payer": "requester"} if self.account.has("request_payer") else {}
        if self.account.has("skip_signature"):
            return headers
        expiry = self._keys and self._keys.get("expires_at")
        if self._keys is None or (expiry and expiry < datetime.now(UTC) + _RENEW_EARLY):
            keys = await shared_pool.run(self.account.keys)
            self._keys = await keys if inspect.isawaitable(keys) else keys
        return await shared_pool.run(_sign, url, headers, self._keys, self.account.region)


def _sign(url: str, headers: dict[str, str], keys: Keys, region: str) -> dict[str, str]:
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    user = Credentials(keys["access_key_id"], keys["secret_access_key"], keys.get("token"))
    request = AWSRequest("GET", url, headers)
    S3SigV4Auth(user, "s3", region).add_auth(request)
    return dict(request.headers)


def _parse_page(body: bytes) -> tuple[list[tuple[str, int]], str | None]:
    try:
        page = ElementTree.fromstring(body)
        plain = unquote_plus if page.findtext("{*}EncodingType") == "url" else str
        objects = [
            (plain(entry.findtext("{*}Key", "")), int(entry.findtext("{*}Size", "")))
            for entry in page.iterfind("{*}Contents")
        ]
    except (ElementTree.ParseError, ValueError):
        raise Failure("the reply is not a listing of a bucket") from None
    return objects, page.findtext("{*}NextContinuationToken")
