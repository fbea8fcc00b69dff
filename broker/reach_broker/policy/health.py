"""How each capability has been doing. Pools tell each other what they see, so their books agree."""

from collections import defaultdict, deque
from functools import cached_property
from statistics import median

from reach_broker.policy.breaker import WINDOW, Breaker
from reach_broker.policy.retry import RetryBudget

RECENT_CALLS = 10
ENOUGH_CALLS = 3
QUICK_MS = 50
TRUSTED_MS_A_CALL = 6_000
LEAST_PATIENCE_MS = 250
Observation = tuple[bool, float | None]
"""Whether the tool was healthy and, for a success, how long it ran."""


class Health:
    def __init__(self) -> None:
        self.breaker = Breaker()
        self.budget = RetryBudget()
        self.round_trips: deque[float] = deque(maxlen=RECENT_CALLS)
        """From dispatch to outcome, as this process saw it."""
        self._run_times: deque[float] = deque(maxlen=RECENT_CALLS)
        self.succeeded_at = 0

    def record(self, healthy: bool, run_ms: float | None, now: int) -> None:
        self.breaker.record(healthy, now)
        if run_ms is not None:
            self.succeeded_at = now
            self._run_times.append(run_ms)
            self.__dict__.pop("usual_ms", None)

    @cached_property
    def usual_ms(self) -> float | None:
        return median(self._run_times) if self._run_times else None

    def expected_ms(self, now: int) -> float | None:
        """The usual time, while it is fresh enough to refuse a call by. Refused calls bring no new times."""
        is_fresh = now - self.succeeded_at < TRUSTED_MS_A_CALL * len(self._run_times)
        return self.usual_ms if is_fresh else None

    @property
    def is_quick(self) -> bool:
        return len(self._run_times) >= ENOUGH_CALLS and (self.usual_ms or 0) < QUICK_MS

    def patience_ms(self, hint_ms: int | None) -> float | None:
        """How long an attempt runs alone before another joins it. Of ten calls, P95 is the slowest."""
        if len(self.round_trips) < ENOUGH_CALLS:
            return hint_ms
        patience = max(2 * max(self.round_trips), LEAST_PATIENCE_MS)
        return min(patience, hint_ms) if hint_ms else patience


class HealthBook:
    def __init__(self) -> None:
        self.of: defaultdict[str, Health] = defaultdict(Health)
        self._untold: dict[str, deque[Observation]] = {}

    def peek(self, capability_id: str) -> Health:
        """Without opening a page for a capability that has never been called."""
        return self.of.get(capability_id) or _UNTRIED

    def observe(self, capability_id: str, healthy: bool, run_ms: float | None, now: int) -> None:
        health = self.of[capability_id]
        health.record(healthy, run_ms, now)
        if healthy:
            health.budget.earn(RetryBudget.PER_SUCCESS)
        if capability_id not in self._untold:
            self._untold[capability_id] = deque(maxlen=WINDOW)
        self._untold[capability_id].append((healthy, run_ms))

    def take_news(self) -> dict[str, list[Observation]]:
        news, self._untold = self._untold, {}
        return {capability_id: list(seen) for capability_id, seen in news.items()}

    def hear(self, news: dict[str, list[Observation]], now: int) -> None:
        for capability_id, seen in news.items():
            for healthy, run_ms in seen:
                self.of[capability_id].record(healthy, run_ms, now)


_UNTRIED = Health()
