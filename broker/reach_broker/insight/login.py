"""Logging in to the dashboard: a short-lived signed link is traded for a session. Nothing is stored.

A session is a cookie and a proof, and every request needs both. Browsers send a cookie to every port of a
host, while the proof stays in the page's own storage, so neither another site nor another local server can
use the session.
"""

import hmac
import time

import jwt

from reach_broker.settings import Settings
from reach_contracts import ids
from reach_contracts.answers import Refusal
from reach_contracts.status import Status

LINK_SECONDS = 15 * 60
SESSION_SECONDS = 12 * 3_600
_FIX = "Run `reach dashboard` for a new link."


class Logins:
    def __init__(self, settings: Settings) -> None:
        self._keys = {each: settings.key_for(f"dashboard {each}") for each in ("link", "session", "proof")}
        # Several stacks on one host share a browser's cookies.
        self.cookie_name = f"reach_{settings.key_for('dashboard cookie name').hex()[:8]}"

    def link(self, address: str, seconds: int = LINK_SECONDS) -> str:
        """The token is in the fragment, which reaches no proxy and no log."""
        return f"{address.rstrip('/')}/#login={self._sign('link', seconds)}"

    def trade(self, link_token: str) -> str:
        self._verify("link", link_token, "This log-in link has expired, or is for another stack.")
        return self._sign("session", SESSION_SECONDS, jti=ids.new_id())

    def proof_of(self, session: str) -> str:
        return hmac.digest(self._keys["proof"], session.encode(), "sha256").hex()

    def check(self, session: str | None, proof: str | None) -> None:
        self._verify("session", session or "", "You are not logged in.")
        if not hmac.compare_digest(self.proof_of(session or "").encode(), (proof or "").encode()):
            raise Refusal(Status.UNAUTHENTICATED, f"This request is not from a logged-in page. {_FIX}")

    def _sign(self, purpose: str, seconds: int, **claims: str) -> str:
        return jwt.encode({"exp": int(time.time()) + seconds, **claims}, self._keys[purpose], "HS256")

    def _verify(self, purpose: str, token: str, problem: str) -> None:
        try:
            jwt.decode(token, self._keys[purpose], ["HS256"], {"require": ["exp"]})
        except jwt.InvalidTokenError:
            raise Refusal(Status.UNAUTHENTICATED, f"{problem} {_FIX}") from None
