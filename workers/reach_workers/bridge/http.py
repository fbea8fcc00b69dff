"""One source's HTTP traffic.

- No request goes to a host that is neither the source's own nor allowed to its registrant.
- Credentials and the broker's headers go only to the origin that was first asked.
- A request is repeated only when the service asks for that, by a redirect or by refusing a stale token.
- A `ToolError` is raised only with proof that the request had no effect.
"""

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

import aiohttp
from pydantic_core import from_json
from yarl import URL

from agent_reach import CallContext, ToolError
from reach_broker.importers.auth import Auth
from reach_broker.importers.openapi import SAFE_METHODS, HttpRequest
from reach_broker.policy.guards import is_on_host
from reach_contracts import limits
from reach_contracts.wire import TooLarge
from reach_workers.bridge.failures import FAILURES, NoAnswer, NotSent, ServiceFailure
from reach_workers.bridge.secrets import Secrets
from reach_workers.bridge.signing_in import Credentials

CONNECT_SECONDS = 2
POOL_WAIT_SECONDS = 0.5
CONNECTIONS = 256
# Under the 2 s after which common servers hang up. A request that crosses their goodbye has an unknown fate.
IDLE_SECONDS = 1.5
REDIRECTS = 5
QUOTED_BYTES = 16 * limits.KIB
QUOTED_CHARS = 1_000
_PUBLIC_HEADERS = ("accept", "content-type")
_TRACE_ID = re.compile(r"[0-9a-f]{32}")


class ServerEvent(NamedTuple):
    name: str
    data: str
    id: str | None


def call_headers(ctx: CallContext) -> dict[str, str]:
    headers = {"Idempotency-Key": ctx.idempotency_key}
    if _TRACE_ID.fullmatch(ctx.trace_id):
        headers["traceparent"] = f"00-{ctx.trace_id}-{ctx.idempotency_key[:16]}-01"
    return headers


def encoded(url: str) -> str:
    """A URL as a person wrote it, ready to send."""
    return str(URL(url).with_fragment(None))


class Http:
    def __init__(self, urls: Sequence[str], hosts: Sequence[str], auth: Auth, secrets: Secrets) -> None:
        self._origins = {_origin(URL(url)) for url in urls}
        self._hosts = list(hosts)
        self._credentials = Credentials(auth, secrets, self._post_form)
        self._room = asyncio.Semaphore(CONNECTIONS)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
            # A cookie that one caller was given must not go out with another's request.
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "agent-reach"},
        )
        # Otherwise aiohttp sends a PUT or a DELETE again when the connection breaks. It has no public switch.
        self._session._retry_connection = False

    async def close(self) -> None:
        await self._session.close()

    @contextlib.asynccontextmanager
    async def open(
        self, request: HttpRequest, chain_token: str | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """The reply at the end of any redirects, whatever its status, with its body still to read."""
        if self._room.locked():
            try:
                await asyncio.wait_for(self._room.acquire(), POOL_WAIT_SECONDS)
            except TimeoutError:
                raise NotSent("All connections to the service are busy.") from None
        else:
            await self._room.acquire()
        try:
            async with await self._follow(request, chain_token) as reply:
                yield reply
        except aiohttp.ClientError as error:
            raise NoAnswer(f"The service's reply broke off ({type(error).__name__}).") from None
        finally:
            self._room.release()

    async def _follow(self, request: HttpRequest, chain_token: str | None) -> aiohttp.ClientResponse:
        method, headers, body = request.method, request.headers, request.body
        url = URL(request.url, encoded=True)
        home, is_home, has_acted = _origin(url), True, False
        try:
            for _ in range(REDIRECTS + 1):
                if _origin(url) not in self._origins and not is_on_host(str(url), self._hosts):
                    raise ToolError(
                        "The service sent the request on to a host that this source may not reach."
                    )
                is_home = is_home and _origin(url) == home
                if is_home:
                    reply = await self._send_signed(method, url, headers, body, chain_token)
                else:
                    public = {name: each for name, each in headers.items() if name.lower() in _PUBLIC_HEADERS}
                    reply = await self._send(method, url, public, body)
                if reply.status not in (301, 302, 303, 307, 308) or "Location" not in reply.headers:
                    if has_acted and reply.status >= 400:
                        reply.release()
                        raise ToolError("The redirect led to an error.")
                    return reply
                reply.release()
                if reply.status == 301 and method not in SAFE_METHODS:
                    raise ToolError("The service has moved (HTTP 301). Register its new address.")
                if reply.status in (302, 303) and method not in SAFE_METHODS:
                    method, body, has_acted = "GET", b"", True
                url = _redirected(url, reply.headers["Location"])
            raise ToolError(f"The service redirected more than {REDIRECTS} times.")
        except ToolError:
            if has_acted:
                raise ServiceFailure(
                    "The service answered with a redirect that could not be followed."
                ) from None
            raise

    async def _send_signed(
        self, method: str, url: URL, headers: dict[str, str], body: bytes, chain_token: str | None
    ) -> aiohttp.ClientResponse:
        for is_last in (False, True):
            signed = dict(headers)
            target = await self._credentials.sign(url, signed, chain_token)
            reply = await self._send(method, target, signed, body)
            if reply.status != 401 or is_last or not self._credentials.forget(signed):
                break
            reply.release()
        return reply

    async def _send(
        self, method: str, url: URL, headers: dict[str, str], body: bytes
    ) -> aiohttp.ClientResponse:
        try:
            return await self._session.request(
                method,
                url,
                headers=headers,
                data=body or None,
                allow_redirects=False,
                skip_auto_headers=("Content-Type",),
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise NotSent(f"Could not connect to the service ({type(error).__name__}).") from None
        except aiohttp.ClientError as error:
            raise NoAnswer(f"The request was sent, and no answer came ({type(error).__name__}).") from None

    async def _post_form(self, url: str, headers: dict[str, str], body: bytes) -> tuple[int, Any]:
        """For a token. It follows no redirect, since the body may hold the secret."""
        headers = headers | {
            "Content-Type": "application/x-www-form-urlencoded",
            "Accept": "application/json",
        }
        try:
            async with asyncio.timeout(10), await self._send("POST", URL(url), headers, body) as reply:
                return reply.status, json_or_none(await read_body(reply))
        except (*FAILURES, TimeoutError, TooLarge, aiohttp.ClientError):
            raise NotSent("The source's OAuth2 server did not answer.") from None

    async def check(self, reply: aiohttp.ClientResponse, quote: Callable[[str], str] | None = None) -> None:
        """Raises what a status other than success means for the call."""
        status = reply.status
        if status < 300 or status == 304:
            return
        if status >= 500 or status < 400:
            failure = NoAnswer if status in (502, 503, 504) else ServiceFailure
            raise failure(f"The service answered HTTP {status}.")
        said = b""
        with contextlib.suppress(aiohttp.ClientError):
            while len(said) < QUOTED_BYTES and (chunk := await reply.content.read(QUOTED_BYTES)):
                said += chunk
        raise ToolError(
            (quote or self.quote)(f"The service answered HTTP {status}. {said.decode(errors='replace')}"),
            retryable=status == 408,
            retry_after_ms=retry_after_ms(reply.headers) if status == 429 else None,
        )

    def quote(self, text: str) -> str:
        """A service's own words, fit to show its caller."""
        return self.scrub(text)[:QUOTED_CHARS].strip()

    def scrub(self, text: str) -> str:
        return self._credentials.scrub(text)


def _origin(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.raw_host and url.raw_host.lower(), url.port


def _redirected(url: URL, location: str) -> URL:
    try:
        is_plain = location.isascii() and " " not in location
        target = url.join(URL(location, encoded=is_plain)).with_fragment(None)
        _origin(target)
    except ValueError:
        raise ToolError("The service redirected to something that is not a URL.") from None
    if target.raw_user or target.raw_password:
        raise ToolError("The service redirected to a URL with a password in it.")
    return target


def retry_after_ms(headers: Mapping[str, str]) -> int:
    written = headers.get("Retry-After", "").strip()[:64]
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", written):
        return round(float(written) * 1000)
    with contextlib.suppress(ValueError, OverflowError):
        if date := parsedate_tz(written):
            return max(0, round((mktime_tz(date) - time.time()) * 1000))
    return 0


def json_or_none(text: bytes | str) -> Any:
    try:
        return from_json(text.removeprefix(b"\xef\xbb\xbf") if isinstance(text, bytes) else text)
    except ValueError:
        return None


def _too_large() -> TooLarge:
    return TooLarge(f"The service's reply is over the limit of {limits.RESULT_BYTES:,} bytes.")


async def read_body(reply: aiohttp.ClientResponse) -> bytes:
    """The limit is on the body as decompressed."""
    body = bytearray()
    while chunk := await reply.content.readany():
        body += chunk
        if len(body) > limits.RESULT_BYTES:
            raise _too_large()
    return bytes(body)


async def read_lines(reply: aiohttp.ClientResponse) -> AsyncIterator[str]:
    rest = bytearray()
    while chunk := await reply.content.readany():
        rest += chunk
        if b"\n" in chunk:
            *lines, rest = rest.split(b"\n")
            for line in lines:
                yield line.removesuffix(b"\r").decode(errors="replace")
        if len(rest) > limits.RESULT_BYTES:
            raise _too_large()
    if rest:
        yield rest.decode(errors="replace")


async def read_events(reply: aiohttp.ClientResponse) -> AsyncIterator[ServerEvent]:
    """Server-sent events."""
    fields: dict[str, list[str]] = {}
    size = 0
    async for line in read_lines(reply):
        if line:
            name, _, value = line.partition(":")
            fields.setdefault(name, []).append(value.removeprefix(" "))
            if (size := size + len(line)) > limits.RESULT_BYTES:
                raise _too_large()
            continue
        if "data" in fields or "id" in fields:
            event_id = fields["id"][-1] if "id" in fields else None
            yield ServerEvent(
                fields.get("event", ["message"])[-1], "\n".join(fields.get("data", ())), event_id
            )
        fields, size = {}, 0
