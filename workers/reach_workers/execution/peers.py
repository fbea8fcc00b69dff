"""Execution workers count each other, to know their share of each rate limit."""

from reach_broker.policy.rate import RateLimits
from reach_contracts import ids
from reach_workers.pool import Event, Pool

GREET_SECONDS = 1
SILENCE_MS = 3_500


class Peers:
    def __init__(self, pool: Pool, rates: RateLimits) -> None:
        self._pool = pool
        self._rates = rates
        self._heard_at: dict[str, int] = {}
        self._is_executing = True
        pool.on_event["executing"] = self._meet

    async def greet(self) -> None:
        self._greet()

    def leave(self) -> None:
        self._is_executing = False
        self._greet()

    def _greet(self) -> None:
        self._pool.broadcast("executing", on=self._is_executing)

    def _meet(self, event: Event) -> None:
        now, peer = ids.now_ms(), event["from"]
        if event["on"] and peer not in self._heard_at and peer != self._pool.id:
            self._greet()
        self._heard_at = {
            other: at for other, at in self._heard_at.items() if other != peer and at > now - SILENCE_MS
        }
        if event["on"]:
            self._heard_at[peer] = now
        self._rates.workers = len(self._heard_at.keys() | {self._pool.id})
