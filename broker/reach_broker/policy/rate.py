"""Rate limits. Each execution worker enforces its share, over a sliding window."""

from collections import deque
from collections.abc import Iterable

from reach_contracts.policies import RateLimit


class RateLimits:
    def __init__(self) -> None:
        self.workers = 1
        self._admitted: dict[str, deque[int]] = {}

    def admit(self, limits: Iterable[tuple[str, RateLimit]], now: int) -> tuple[str, int] | None:
        """Count a call against every limit, or against none and say which is full and for how long."""
        windows = []
        for key, limit in limits:
            share = limit.calls / self.workers
            calls = max(1, int(share))
            # A share that is not a whole number becomes whole over a window of another length.
            window_ms = limit.per_ms * calls / share
            admitted = self._admitted.setdefault(key, deque())
            while admitted and (admitted[0] <= now - window_ms or len(admitted) > calls):
                admitted.popleft()
            if len(admitted) >= calls:
                return key, max(1, round(admitted[0] + window_ms - now))
            windows.append(admitted)
        for admitted in windows:
            admitted.append(now)
        return None
