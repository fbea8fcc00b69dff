"""What a capability's owner can say about retries, time, rate and parameters."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from reach_contracts import limits
from reach_contracts.wire import StrictModel

Milliseconds = Annotated[int, Field(gt=0, le=limits.LONGEST_TIMEOUT_MS)]
RetryableError = Literal["network_error", "timeout", "rate_limited"]


class Policy(StrictModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class RetryPolicy(Policy):
    max_attempts: int = Field(default=3, ge=1, le=100)
    base_delay_ms: int = Field(default=200, ge=0, le=limits.TASK_TIMEOUT_MS)
    backoff_factor: float = Field(default=2, ge=1, le=100)
    jitter_ratio: float = Field(default=0.3, ge=0, le=1)
    """Each delay varies by up to this share, either way."""
    jitter_ms: int = Field(default=0, ge=0, le=limits.TASK_TIMEOUT_MS)
    """Up to this much is added to each delay."""
    retryable_errors: tuple[RetryableError, ...] = ("network_error", "timeout", "rate_limited")


CALL_RETRY = RetryPolicy()
TASK_RETRY = RetryPolicy(max_attempts=4, base_delay_ms=500, jitter_ratio=0, jitter_ms=3_000)


class TimeoutBudget(Policy):
    hard_limit_ms: Milliseconds | None = None
    """No awaited call, and no attempt of a task, runs longer."""
    warn_threshold_ms: Milliseconds = limits.SLOW_CALL_MS
    """A success that takes longer is marked `slow`."""


class RateLimit(Policy):
    calls: int = Field(ge=1, le=10_000_000)
    per_ms: Milliseconds = 1_000


class PathUnder(Policy):
    """A guard: the parameter is a path inside `folder`."""

    kind: Literal["path_under"] = "path_under"
    param: str
    folder: str = Field(min_length=1)


class HostIn(Policy):
    """A guard: the parameter is an http(s) URL on one of `hosts`. `*.example.com` covers subdomains."""

    kind: Literal["host_in"] = "host_in"
    param: str
    hosts: tuple[str, ...]


Guard = Annotated[PathUnder | HostIn, Field(discriminator="kind")]
