import asyncio
import posixpath
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.provider.slots import Holder, Slots
from reach_broker.policy import retry
from reach_broker.policy.breaker import Breaker
from reach_broker.policy.guards import is_on_host, is_under
from reach_broker.policy.health import Health
from reach_broker.policy.rate import RateLimits
from reach_broker.policy.retry import RetryBudget
from reach_broker.policy.verdict import Verdict
from reach_contracts.answers import Result
from reach_contracts.policies import CALL_RETRY, TASK_RETRY, RateLimit, RetryPolicy
from reach_contracts.status import Status

seeded = settings(derandomize=True, max_examples=150, deadline=None)
FAR = 10**12
policies = st.builds(
    RetryPolicy,
    max_attempts=st.integers(1, 100),
    base_delay_ms=st.integers(0, 10_000),
    backoff_factor=st.floats(1, 100),
    jitter_ratio=st.floats(0, 1),
    jitter_ms=st.integers(0, 3_000),
    retryable_errors=st.sampled_from([(), ("timeout",), CALL_RETRY.retryable_errors]),
)


def failure(status=Status.NETWORK_ERROR, retry_after_ms=None):
    return Verdict(Result.of(status, retry_after_ms=retry_after_ms), "none", retryable=True)


def test_the_default_delays():
    assert [retry.decide(CALL_RETRY, failure(), n, 0, FAR, 0.5) for n in (1, 2, 3)] == [200, 400, None]
    assert [retry.decide(CALL_RETRY, failure(), 1, 0, FAR, luck) for luck in (0, 1)] == [140, 260]
    assert [retry.decide(TASK_RETRY, failure(), n, 0, FAR, 0) for n in (1, 2, 3, 4)] == [
        500,
        1_000,
        2_000,
        None,
    ]
    assert retry.decide(TASK_RETRY, failure(), 1, 0, FAR, 1) == 3_500


@seeded
@given(
    policies,
    st.sampled_from(Status),
    st.integers(1, 120),
    st.integers(0, 60_000),
    st.integers(0, 5_000),
    st.floats(0, 1),
)
def test_a_retry_keeps_every_bound(policy, status, attempts, deadline, retry_after_ms, luck):
    delay = retry.decide(policy, failure(status, retry_after_ms), attempts, 0, deadline, luck)

    assert delay is None or (status in policy.retryable_errors and attempts < policy.max_attempts)
    assert delay is None or retry_after_ms <= delay < deadline


@seeded
@given(st.integers(200, 2_000))
def test_the_budget_bounds_the_load_of_an_outage(calls):
    budget, load = RetryBudget(), 0
    for _ in range(calls):
        budget.earn(RetryBudget.PER_CALL)
        load += 1 + budget.spend() + budget.spend()
    assert calls < load <= 1.2 * calls


def test_a_tool_that_fails_three_calls_in_ten_keeps_its_circuit_closed():
    breaker, luck = Breaker(), random.Random(1)
    for now in range(10_000):
        breaker.record(luck.random() > 0.3, now)
        assert breaker.state(now) == "closed"


def test_an_open_circuit_lets_one_probe_through_at_a_time():
    breaker = Breaker()
    for _ in range(10):
        breaker.record(False, 0)

    assert [breaker.admit(now) for now in (1_999, 2_000, 2_001, 5_999, 6_000)] == [
        False,
        True,
        False,
        False,
        True,
    ]
    breaker.record(True, 6_001)
    assert (breaker.state(6_001), breaker.degraded) == ("closed", False)


@seeded
@given(st.lists(st.floats(0, 10_000), max_size=30), st.integers(1, 10_000))
def test_patience_follows_recent_calls_under_the_hint(times, hint_ms):
    health = Health()
    health.round_trips.extend(times)
    assert min(max(times[-10:], default=0), hint_ms) <= health.patience_ms(hint_ms) <= hint_ms


@settings(seeded, max_examples=15)
@given(st.integers(1, 50), st.integers(1, 6))
def test_workers_together_admit_the_limit(calls, workers):
    limit, shares = RateLimit(calls=calls, per_ms=100), [RateLimits() for _ in range(workers)]
    admitted = 0
    for share in shares:
        share.workers = workers
        for now in range(0, 12_000, 2):
            while share.admit([("key", limit)], now) is None:
                admitted += 1
    assert admitted == pytest.approx(120 * calls, rel=0.1)


@seeded
@given(
    st.lists(
        st.sampled_from(["..", ".", "", "srv", "data", "data2", "%2e%2e", "~", "a\\..", "C:"]), max_size=5
    )
)
def test_a_path_that_passes_stays_under_its_folder(parts):
    path = "/".join(parts)
    reached = posixpath.normpath(posixpath.join("/srv/data", path))
    assert not is_under(path, "/srv/data") or f"{reached}/".startswith("/srv/data/")


def test_the_guards_on_known_cases():
    assert all(is_under(path, "/srv/data/") for path in ("a/b.txt", "/srv/data", "/srv/data/a..b"))
    assert not any(
        is_under(path, "/srv/data") for path in ("/srv/data2", "..\\a", "%2e%2e/a", "file:/a", "~/a")
    )
    hosts = ["api.example.com", "*.example.org", "local.example:8001"]
    allowed = ["https://API.example.com./a", "http://a.b.example.org", "http://local.example:8001/"]
    refused = [
        "https://api.example.com.other.example",
        "https://api.example.com@other.example",
        "https://other.example\\.example.org",
        "https://other.example%2f.example.org",
        "https://other.example#.example.org",
        "http://local.example:8002",
        "file://api.example.com/a",
        "api.example.com",
    ]
    assert [url for url in allowed + refused if is_on_host(url, hosts)] == allowed


async def test_awaited_calls_go_before_tasks_and_a_waiting_call_lends_its_slot():
    slots, holder, task, call, nested = (
        Slots(1),
        Holder(1, False),
        Holder(1, True),
        Holder(1, False),
        Holder(2, False),
    )
    assert slots.take(holder) is None
    turns = [slots.take(each) for each in (task, call, nested)]

    slots.nested(holder, 1)
    assert [turn.done() for turn in turns] == [False, False, True]
    slots.release(nested)
    slots.release(holder)
    await asyncio.sleep(0)
    assert [turn.done() for turn in turns] == [False, True, True]
