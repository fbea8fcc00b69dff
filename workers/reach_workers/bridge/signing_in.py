"""A source's credentials, as they go into a request."""

import asyncio
import base64
import time
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import quote, urlencode

from yarl import URL

from agent_reach import ToolError
from reach_broker.importers.auth import ApiKeyAuth, Auth, BasicAuth, BearerAuth, GatewayTokenAuth, OAuth2Auth
from reach_workers.bridge.secrets import Secrets

PostForm = Callable[[str, dict[str, str], bytes], Awaitable[tuple[int, Any]]]
"""Takes a URL, headers and a body. Gives the status and the decoded reply."""
DEFAULT_TOKEN_SECONDS = 300


class Credentials:
    def __init__(self, auth: Auth, secrets: Secrets, post_form: PostForm) -> None:
        self._auth = auth
        self._secrets = secrets
        self._post_form = post_form
        self._token = ""
        self._renew_at = 0.0
        self._renewing = asyncio.Lock()

    async def sign(self, url: URL, headers: dict[str, str], chain_token: str | None) -> URL:
        """Adds to `headers`, and returns the URL to use. Raises `ToolError`."""
        auth, read = self._auth, self._secrets.read
        match auth:
            case BearerAuth():
                _put(headers, "Authorization", f"Bearer {read(auth.token)}")
            case BasicAuth():
                _put(headers, "Authorization", _basic(auth.username, read(auth.password)))
            case OAuth2Auth():
                _put(headers, "Authorization", f"Bearer {await self._access_token(auth)}")
            case GatewayTokenAuth() if chain_token:
                _put(headers, "Authorization", f"Bearer {chain_token}")
            case ApiKeyAuth(location="header"):
                _put(headers, auth.name, read(auth.key))
            case ApiKeyAuth(location="cookie"):
                others = _without(auth.name, headers.get("Cookie", "").split("; "))
                headers["Cookie"] = "; ".join([*others, f"{auth.name}={read(auth.key)}"])
            case ApiKeyAuth():
                others = _without(auth.name, url.raw_query_string.split("&"))
                query = "&".join([*others, f"{auth.name}={quote(read(auth.key), safe='')}"])
                return URL(f"{str(url).partition('?')[0]}?{query}", encoded=True)
        return url

    def forget(self, headers: dict[str, str]) -> bool:
        """The service refused what these headers held. Whether another try could go better."""
        if headers.get("Authorization") == f"Bearer {self._token}":
            self._renew_at = 0
        return isinstance(self._auth, OAuth2Auth)

    def scrub(self, text: str) -> str:
        """Services quote the credentials that they refuse."""
        spellings = [self._token]
        for secret in map(self._secrets.read, self._auth.secret_names):
            spellings += [secret, quote(secret, safe="")]
            if isinstance(self._auth, BasicAuth):
                spellings.insert(0, _basic(self._auth.username, secret).removeprefix("Basic "))
        for spelling in filter(None, spellings):
            text = text.replace(spelling, "***")
        return text

    async def _access_token(self, auth: OAuth2Auth) -> str:
        async with self._renewing:
            if time.monotonic() >= self._renew_at:
                await self._renew(auth)
        return self._token

    async def _renew(self, auth: OAuth2Auth) -> None:
        secret = self._secrets.read(auth.client_secret)
        form = {"grant_type": "client_credentials"} | (
            {"scope": " ".join(auth.scopes)} if auth.scopes else {}
        )
        basic = {"Authorization": _basic(quote(auth.client_id, safe=""), quote(secret, safe=""))}
        status, reply = await self._post_form(auth.token_url, basic, urlencode(form).encode())
        if status in (400, 401, 403):
            # RFC 6749 allows both ways, and many servers take only the second.
            form |= {"client_id": auth.client_id, "client_secret": secret}
            status, reply = await self._post_form(auth.token_url, {}, urlencode(form).encode())
        token = reply.get("access_token") if status == 200 and isinstance(reply, dict) else None
        if not isinstance(token, str) or not token.isprintable():
            message = f"The source's OAuth2 server gave no token (HTTP {status}). Nothing was sent."
            raise ToolError(message, retryable=status == 429 or status >= 500)
        seconds = str(reply.get("expires_in")).partition(".")[0][:9]
        lifetime = int(seconds) if seconds.isdecimal() else DEFAULT_TOKEN_SECONDS
        self._token, self._renew_at = token, time.monotonic() + 0.9 * lifetime


def _basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def _put(headers: dict[str, str], name: str, value: str) -> None:
    for spelling in [each for each in headers if each.lower() == name.lower()]:
        del headers[spelling]
    headers[name] = value


def _without(name: str, pairs: list[str]) -> list[str]:
    return [pair for pair in pairs if pair and pair.partition("=")[0] != name]
