"""What the gateway's two synchronous clients share: the address, the token and the connection."""

import os
from typing import Any, Self

import httpx

CONNECT_SECONDS = 5


class GatewayUnreachable(ConnectionError):
    """No answer came from a gateway. The message says whether the request may have arrived."""


class HttpSession:
    def __init__(self, url: str | None, token: str | None) -> None:
        url = (url or os.environ.get("REACH_GATEWAY_URL", "")).strip()
        token = (token or os.environ.get("REACH_TOKEN", "")).strip()
        if not url.startswith(("http://", "https://")):
            raise ValueError(
                "Give the gateway's URL, starting with http:// or https://, or set REACH_GATEWAY_URL. "
                "`reach status` shows it."
            )
        if not (token and token.isascii() and token.isprintable()):
            raise ValueError("Give a token, or set REACH_TOKEN. `reach agent add NAME` prints one.")
        self.url = url.rstrip("/").removesuffix("/gateway")
        self._http = httpx.Client(headers={"Authorization": f"Bearer {token}"})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def _post(self, path: str, body: bytes, seconds: float | None, **query: str) -> dict[str, Any]:
        try:
            response = self._http.post(
                self.url + path,
                content=body,
                params=query,
                headers={"Content-Type": "application/json"},
                timeout=httpx.Timeout(seconds, connect=CONNECT_SECONDS),
            )
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise GatewayUnreachable(
                f"Cannot connect to {self.url} ({error}). Nothing was sent. Check `reach status`."
            ) from None
        except httpx.TransportError as error:
            raise GatewayUnreachable(
                f"{self.url} did not answer ({type(error).__name__}). The request may have run."
            ) from None
        try:
            answer: dict[str, Any] = response.json()
            if "jsonrpc" in answer or "status_code" in answer:
                return answer
        except (ValueError, TypeError):
            pass
        raise GatewayUnreachable(
            f"{self.url}{path} answered HTTP {response.status_code}, and not as a gateway does. "
            "Check the URL against `reach status`. If a proxy gave this answer, the request may have run."
        )
