"""A circuit breaker.

    closed     10 failures in a row, or 16 of the last 20    -> open
    open       the cooldown passes                           -> half open
    half open  a call is let through as a probe              -> open, with twice the cooldown
    open       any success, which is normally the probe's    -> closed

A tool that fails three calls in ten stays closed, since retries serve its callers better.
"""

from collections import deque
from typing import Literal

WINDOW = 20
IN_A_ROW = 10
IN_WINDOW = 16
DEGRADED = 4
FIRST_COOLDOWN_MS = 2_000
LONGEST_COOLDOWN_MS = 30_000


class Breaker:
    def __init__(self) -> None:
        self._recent: deque[bool] = deque(maxlen=WINDOW)
        self._in_a_row = 0
        self._probe_at: int | None = None
        self._cooldown_ms = FIRST_COOLDOWN_MS

    def state(self, now: int) -> Literal["closed", "open", "half_open"]:
        if self._probe_at is None:
            return "closed"
        return "open" if now < self._probe_at else "half_open"

    @property
    def degraded(self) -> bool:
        return self._probe_at is not None or self._recent.count(False) >= DEGRADED

    def retry_after_ms(self, now: int) -> int:
        return max(0, (self._probe_at or now) - now)

    def admit(self, now: int) -> bool:
        if self._probe_at is None:
            return True
        if now < self._probe_at:
            return False
        self._cooldown_ms = min(2 * self._cooldown_ms, LONGEST_COOLDOWN_MS)
        self._probe_at = now + self._cooldown_ms
        return True

    def record(self, healthy: bool, now: int) -> None:
        self._recent.append(healthy)
        self._in_a_row = 0 if healthy else self._in_a_row + 1
        if self._probe_at is not None:
            if healthy:
                self._probe_at, self._cooldown_ms = None, FIRST_COOLDOWN_MS
                self._recent.clear()
        elif not healthy and (self._in_a_row >= IN_A_ROW or self._recent.count(False) >= IN_WINDOW):
            self._probe_at = now + self._cooldown_ms
