"""The token that each hop of a chain receives: an Ed25519 JWT, addressed to that hop's provider.

It holds nothing that differs between two calls from the same place, so one signature serves many calls.
"""

from functools import lru_cache
from typing import Any

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from jwt.algorithms import OKPAlgorithm
from pydantic_core import from_json, to_json

from reach_broker.policy.chain import Origin
from reach_contracts import ids
from reach_contracts.answers import Refusal
from reach_contracts.status import Status

ISSUER = "agent-reach"
EXPIRY_STEP_SECONDS = 30
LONGEST_LIFE_MS = 15 * 60_000


class ChainTokens:
    def __init__(self, seed: bytes) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        self._public = self._key.public_key()
        self._key_id = ids.digest(self._public.public_bytes_raw().hex())[:16]
        self._sign = lru_cache(maxsize=2048)(self._sign_anew)
        self._decode = lru_cache(maxsize=2048)(self._decode_anew)

    def jwks(self) -> dict[str, Any]:
        key = OKPAlgorithm.to_jwk(self._public, as_dict=True)
        return {"keys": [{**key, "kid": self._key_id, "use": "sig", "alg": "EdDSA"}]}

    def issue(self, origin: Origin, capability_id: str, provider: str, now: int, needed_until: int) -> str:
        expires = min(needed_until, now + LONGEST_LIFE_MS) // 1000
        claims = {
            "aud": provider,
            "exp": (expires // EXPIRY_STEP_SECONDS + 1) * EXPIRY_STEP_SECONDS,
            "caller": origin.caller,
            "root": origin.root,
            "user": origin.user,
            "user_claims": origin.claims,
            "session": origin.session_id,
            "subject": origin.subject,
            "chain": [*origin.chain, capability_id],
            "scope": origin.scopes if origin.onward_scope is None else [*origin.scopes, origin.onward_scope],
            "max_depth": origin.max_depth,
            "history_window": origin.history_window,
        }
        return self._sign(to_json(claims))

    def _sign_anew(self, claims_text: bytes) -> str:
        claims = {name: value for name, value in from_json(claims_text).items() if value not in (None, {})}
        claims |= {"iss": ISSUER, "sub": claims.get("user", claims["caller"])}
        return jwt.encode(claims, self._key, "EdDSA", {"kid": self._key_id})

    def verify(self, token: str, now: int) -> dict[str, Any]:
        """The claims. `aud` is the one identity that may present the token."""
        try:
            claims = self._decode(token)
        except jwt.InvalidTokenError:
            raise Refusal(Status.UNAUTHENTICATED, "The chain token was not issued by this broker.") from None
        if claims["exp"] * 1000 <= now:
            raise Refusal(Status.UNAUTHENTICATED, "The chain token has expired: its call is over.")
        return claims

    def _decode_anew(self, token: str) -> dict[str, Any]:
        unchecked: Any = {"verify_exp": False, "verify_aud": False}
        return jwt.decode(token, self._public, ["EdDSA"], unchecked, issuer=ISSUER)


def continue_chain(origin: Origin, claims: dict[str, Any]) -> None:
    """What the chain began with overrides whatever this hop says."""
    if claims["aud"] != origin.caller:
        raise Refusal(Status.UNAUTHENTICATED, "The chain token was issued to another identity.")
    origin.root, origin.chain, origin.scopes = claims["root"], claims["chain"], claims["scope"]
    origin.user, origin.claims = claims.get("user"), claims.get("user_claims", {})
    origin.session_id, origin.subject = claims.get("session"), claims.get("subject", origin.subject)
    origin.max_depth = min(origin.max_depth, claims["max_depth"])
    window = claims.get("history_window")
    origin.history_window = (
        window if origin.history_window is None else min(origin.history_window, window or 0)
    )
