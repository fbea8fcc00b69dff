"""Whether, and when, to try again. One decision serves both lanes."""

from reach_broker.policy.verdict import Verdict
from reach_contracts.policies import RetryPolicy

LONGEST_DELAY_MS = 86_400_000


def decide(
    policy: RetryPolicy, verdict: Verdict, attempts: int, now: int, deadline: int, luck: float
) -> int | None:
    """Milliseconds until the next attempt, or None to give up. `luck` is uniform in [0, 1)."""
    error = verdict.result.error
    if error is None or not verdict.retryable or verdict.result.status not in policy.retryable_errors:
        return None
    if attempts >= policy.max_attempts:
        return None
    delay = min(policy.base_delay_ms * policy.backoff_factor ** (attempts - 1), LONGEST_DELAY_MS)
    delay = delay * (1 + policy.jitter_ratio * (2 * luck - 1)) + policy.jitter_ms * luck
    delay_ms = max(round(delay), error.retry_after_ms or 0)
    return delay_ms if now + delay_ms < deadline else None


class RetryBudget:
    """Retries are paid for by calls, and mostly by those that succeed.

    A flaky tool earns all the retries that it needs. One that is down gets one for every ten calls.
    """

    RESERVE = 20.0
    PER_CALL = 0.1
    PER_SUCCESS = 1.0

    def __init__(self) -> None:
        self._tokens = self.RESERVE

    def earn(self, amount: float) -> None:
        self._tokens = min(self._tokens + amount, self.RESERVE)

    def spend(self) -> bool:
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True
