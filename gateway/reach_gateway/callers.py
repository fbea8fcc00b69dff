"""Whom a bearer token stands for. What that identity may do is for the pools to say."""

from collections.abc import Callable
from typing import NamedTuple

import jwt

from reach_broker import credentials, tokens
from reach_broker.directory.view import Kind
from reach_broker.oidc import Oidc
from reach_contracts import ids
from reach_contracts.answers import Refusal
from reach_contracts.identity import Identity
from reach_contracts.status import Status
from reach_workers.pool import Pool

LONGEST_TOKEN = 32_768


class Caller(NamedTuple):
    identity: Identity
    chain_token: str | None = None
    scopes: list[list[str]] = []
    """What earlier hops of the chain narrowed it to."""


class Callers:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._oidc = Oidc(pool.settings)
        self._by_hash: dict[str, Identity] = {}
        self._by_subject: dict[str, list[Identity]] = {}
        self._stale = True
        pool.view.listeners.append(self._changed)

    def _changed(self, kind: Kind, _key: str) -> None:
        self._stale |= kind == "identity"

    async def authenticate(self, authorization: str) -> Caller:
        scheme, _, token = authorization.partition(" ")
        token = token.strip()
        if scheme.lower() != "bearer" or not 0 < len(token) <= LONGEST_TOKEN:
            raise _unknown("Send `Authorization: Bearer TOKEN`. `reach agent add NAME` prints a token.")
        if token.count(".") != 2:
            hashed = credentials.token_hash(token)
            return Caller(await self._find(lambda: self._by_hash.get(hashed), "The token is not known."))
        if _issuer_of(token) == tokens.ISSUER:
            chain = self._pool.tokens.verify(token, ids.now_ms())
            holder = await self._find(
                lambda: self._pool.view.identities.get(chain["aud"]), "The chain token's identity is gone."
            )
            return Caller(holder, token, chain["scope"])
        subject = (await self._oidc.verify(token))["sub"]
        missing = "The OIDC token is valid, but its subject is not among any identity's `oidc_subjects`."
        return Caller(await self._find(lambda: self._bound_to(subject), missing))

    def _bound_to(self, subject: str) -> Identity | None:
        bound = self._by_subject.get(subject, [])
        if len(bound) > 1:
            raise _unknown("The OIDC token's subject is bound to several identities. Leave it with one.")
        return bound[0] if bound else None

    async def _find(self, look_up: Callable[[], Identity | None], missing: str) -> Identity:
        directory = self._pool.directory
        await directory.catch_up(self._pool.newest_view)
        self._index()
        if (identity := look_up()) is None:
            # It may have been made a moment ago.
            await directory.catch_up(directory.view.version + 1)
            self._index()
            identity = look_up()
        if identity is None or identity.role == "gateway":
            raise _unknown(missing)
        return identity

    def _index(self) -> None:
        if self._stale:
            self._stale, self._by_hash, self._by_subject = False, {}, {}
            for identity in self._pool.view.identities.values():
                if identity.token_hash:
                    self._by_hash[identity.token_hash] = identity
                for subject in set(identity.rights.oidc_subjects):
                    self._by_subject.setdefault(subject, []).append(identity)


def _issuer_of(token: str) -> object:
    """Unverified. It only chooses the verifier."""
    try:
        return jwt.decode(token, options={"verify_signature": False}).get("iss")
    except (jwt.PyJWTError, ValueError):
        raise _unknown("The token is not known.") from None


def _unknown(message: str) -> Refusal:
    return Refusal(Status.UNAUTHENTICATED, message)
