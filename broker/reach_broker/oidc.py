"""Verifying tokens from an OpenID Connect issuer."""

import asyncio
import time
from typing import Any

import httpx
import jwt

from reach_broker.settings import Settings
from reach_contracts.answers import Refusal
from reach_contracts.status import Status

ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
KEYS_GOOD_SECONDS = 300
# An unknown key id asks for the keys again, but no oftener than this.
REFETCH_SECONDS = 5
LEEWAY_SECONDS = 10


class Oidc:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._keys: list[jwt.PyJWK] = []
        self._asked_at = float("-inf")
        self._fetched_at = float("-inf")
        self._fetching = asyncio.Lock()

    async def verify(self, token: str) -> dict[str, Any]:
        settings = self._settings
        if not (settings.oidc_issuer and settings.oidc_audience and settings.oidc_jwks_url):
            raise Refusal(
                Status.UNAUTHENTICATED,
                "The broker cannot verify OIDC tokens until REACH_OIDC_ISSUER, REACH_OIDC_AUDIENCE and "
                "REACH_OIDC_JWKS_URL are set.",
            )
        try:
            key = await self._key(jwt.get_unverified_header(token).get("kid"), settings.oidc_jwks_url)
            claims = jwt.decode(
                token,
                key,
                ALGORITHMS,
                {"require": ["exp", "sub"]},
                audience=settings.oidc_audience,
                issuer=settings.oidc_issuer,
                leeway=LEEWAY_SECONDS,
            )
        except jwt.PyJWTError as error:
            raise Refusal(
                Status.UNAUTHENTICATED, f"The OIDC token is not valid ({type(error).__name__})."
            ) from None
        if not claims["sub"]:
            raise Refusal(Status.UNAUTHENTICATED, "The OIDC token names nobody.")
        return claims

    async def _key(self, key_id: object, url: str) -> jwt.PyJWK:
        if not self._find(key_id) or time.monotonic() > self._fetched_at + KEYS_GOOD_SECONDS:
            async with self._fetching:
                if time.monotonic() > self._asked_at + REFETCH_SECONDS:
                    await self._fetch(url)
        if not self._keys:
            raise Refusal(
                Status.OVERLOADED, "The OIDC issuer's keys cannot be fetched. Check REACH_OIDC_JWKS_URL."
            )
        if key := self._find(key_id):
            return key
        raise jwt.InvalidKeyError

    def _find(self, key_id: object) -> jwt.PyJWK | None:
        if key_id is None and len(self._keys) == 1:
            return self._keys[0]
        return next((key for key in self._keys if key.key_id == key_id), None)

    async def _fetch(self, url: str) -> None:
        """If the issuer is unreachable, its last keys stay in use."""
        try:
            async with httpx.AsyncClient(timeout=3) as http:
                self._keys = jwt.PyJWKSet.from_dict((await http.get(url)).raise_for_status().json()).keys
            self._fetched_at = time.monotonic()
        except (httpx.HTTPError, jwt.PyJWTError, ValueError):
            pass
        finally:
            self._asked_at = time.monotonic()
