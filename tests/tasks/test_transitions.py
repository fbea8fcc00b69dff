"""One record, and every event that can reach it, in any order and any number of times."""

import contextlib
import random
from dataclasses import dataclass

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from pydantic_core import to_json

from reach_broker.ledger import transitions
from reach_broker.ledger.record import new_record
from reach_broker.policy.chain import Origin
from reach_broker.policy.verdict import Verdict
from reach_contracts.answers import Refusal, Result
from reach_contracts.control import Claim
from reach_contracts.status import NextAction, Status

LEASE_MS = 1_000
TIMEOUT_MS = 20_000
MOST_TRIES = 3
TRUTHS = ["succeeds", "refuses", "busy", "crashes", "shuts down"]
any_run = st.sampled_from([0, 0, 0, 1, 2])
seldom = st.sampled_from([False, False, True])


@dataclass
class Run:
    """An attempt that was granted, as it really goes."""

    claim: Claim
    truth: str
    """What the tool does: `succeeds`, `refuses`, `busy`, `crashes` or `shuts down`."""
    params: str

    @property
    def has_effect(self):
        return self.truth not in ("refuses", "busy")


def verdict_of(truth, idempotent):
    if truth == "succeeds":
        return Verdict(Result(data="receipt"), "done")
    if truth == "refuses":
        return Verdict(Result.of(Status.TOOL_ERROR), "none")
    if truth == "busy":
        return Verdict(Result.of(Status.RATE_LIMITED), "none", retryable=True)
    if idempotent:
        return Verdict(Result.of(Status.NETWORK_ERROR), "unknown", retryable=True)
    return Verdict(Result.of(Status.OUTCOME_UNKNOWN), "unknown")


class OneRecord(RuleBasedStateMachine):
    def __init__(self, idempotent, needs_approval):
        super().__init__()
        self.idempotent = idempotent
        self.needs_approval = needs_approval

    @initialize(awaited=st.booleans(), ack_pool_lags=seldom)
    def accept(self, awaited, ack_pool_lags):
        self.ack_pool_lags = ack_pool_lags
        self.now = self.requests = 1
        self.traits = {"idempotent": self.idempotent, "awaited": awaited}
        self.record = self.fresh("a")
        self.first_params = self.record.params
        self.runs = []
        self.confirmations = 0
        self.audited = []
        self.cancelled = False
        self.approved = False

    def fresh(self, asked):
        self.requests += 1
        deadline = self.now + TIMEOUT_MS
        record = new_record(
            id="task",
            caller="caller",
            request_id=str(self.requests),
            fingerprint=asked,
            params=to_json({"asked": asked}).decode(),
            origin=to_json(Origin("caller", "caller", "0" * 32)).decode(),
            state="queued",
            created_at=self.now,
            due_at=self.now,
            deadline=deadline,
            stop_at=deadline,
            business="order",
            business_key="order",
            business_ms=10**12,
            **self.traits,
        )
        if self.needs_approval:
            return record.after(transitions.hold_for_approval(record, record.read_params(), self.now))
        return record

    def apply(self, transition):
        """Twice, as after a lost reply. True if the state or the settlement changed."""
        before = self.record
        with contextlib.suppress(Refusal, transitions.NotYet):
            once = self.record = before.after(transition(before))
            with contextlib.suppress(Refusal, transitions.NotYet):
                self.record = once.after(transition(once))
            assert self.record == once
        after = self.record
        assert after.attempt >= before.attempt
        assert after.state == before.state or after.state in transitions.MOVES[before.state]
        moved = (after.state, after.settlements) != (before.state, before.settlements)
        assert not (moved and before.unannounced)
        if before.status == "ok":
            assert after.result == before.result
        if after.unannounced and not self.ack_pool_lags:
            self.announce()
        return moved

    def retry_in(self):
        return 0 if self.record.tries < MOST_TRIES else None

    @rule(
        nonce=st.sampled_from("xy"),
        ahead=st.sampled_from([1, 1, 1, 0, 2]),
        truth=st.sampled_from(TRUTHS),
    )
    def ask_to_start(self, nonce, ahead, truth):
        claim = Claim(id="task", attempt=max(1, self.record.attempt + ahead), nonce=nonce)
        self.apply(lambda record: transitions.start(record, claim, "inbox", self.now, LEASE_MS))
        if transitions.is_granted(self.record, claim) and claim not in [run.claim for run in self.runs]:
            assert claim.attempt not in [run.claim.attempt for run in self.runs]
            assert self.now < self.record.deadline
            assert not self.cancelled
            assert self.approved or not self.needs_approval
            self.runs.append(Run(claim, truth, self.record.params))

    @precondition(lambda self: self.runs)
    @rule(which=any_run)
    def report(self, which):
        run = self.runs[-1 - which % len(self.runs)]
        held = (run.claim.attempt, run.claim.nonce, verdict_of(run.truth, self.record.idempotent), self.now)
        if run.truth == "shuts down":
            tries = self.record.tries
            if (
                self.apply(lambda record: transitions.hand_back(record, *held))
                and self.record.state == "queued"
            ):
                assert self.record.tries == tries - 1
        else:
            self.apply(lambda record: transitions.finish(record, *held, self.retry_in()))

    def another_nonce_changes_nothing(self):
        verdict = verdict_of("succeeds", False)
        assert transitions.finish(self.record, self.record.attempt, "other", verdict, self.now, 0) == {}

    @precondition(lambda self: self.runs)
    @rule(which=any_run)
    def heartbeat(self, which):
        claim = self.runs[-1 - which % len(self.runs)].claim
        self.apply(lambda record: transitions.renew(record, claim, "inbox", self.now, LEASE_MS))

    @rule(wait_ms=st.sampled_from([1, LEASE_MS, LEASE_MS, 2 * TIMEOUT_MS]), heard=st.booleans())
    def sweep(self, wait_ms, heard):
        self.now += wait_ms
        heard_until = self.now if heard else 0
        lost = self.apply(
            lambda record: transitions.lose_lease(record, heard_until, self.now, self.retry_in())
        )
        assert heard or not lost
        self.apply(lambda record: transitions.expire(record, self.now))

    @precondition(lambda self: self.record.unannounced)
    @rule()
    def announce(self):
        self.audited.append(settlement := self.record.settlements)
        self.apply(lambda record: transitions.announced(record, self.now, settlement))

    @precondition(lambda self: self.record.state != "settled")
    @rule()
    def cancel(self):
        self.cancelled = self.cancelled or self.record.state != "settled"
        self.apply(lambda record: transitions.cancel(record, self.now))

    @rule(asked=st.sampled_from("ab"))
    def send_the_same_key(self, asked):
        fresh = self.fresh(asked)
        if self.apply(lambda record: transitions.join(record, fresh, None)):
            self.cancelled = self.approved = False

    @precondition(lambda self: self.needs_approval)
    @rule(approver=st.sampled_from(["boss", "boss", "caller"]), rejects=seldom)
    def decide(self, approver, rejects):
        approved = not rejects
        if self.apply(lambda record: transitions.decide(record, approver, approved, None, self.now)):
            assert approver != "caller"
            self.approved = approved

    @precondition(lambda self: self.runs and self.record.state == "settled")
    @rule(stale=seldom)
    def confirm_retry(self, stale):
        retry_count = self.record.attempt - 1 - stale
        if self.apply(lambda record: transitions.confirm_retry(record, retry_count, self.now)):
            assert not stale
            self.confirmations += 1
            self.cancelled = False

    @precondition(lambda self: self.record.dead_letter or self.record.in_doubt)
    @rule()
    def replay(self):
        if self.apply(lambda record: transitions.replay(record, self.now)):
            self.cancelled = False

    @precondition(lambda self: self.record.status == "outcome_unknown")
    @rule()
    def resolve_truthfully(self):
        self.apply(lambda record: transitions.resolve(record, self.now, self.effects > 0, "operator"))

    @rule(seed=st.integers(0, 2**32))
    def many_things_happen(self, seed):
        """Hypothesis alone seldom strings together the five or six events that the deepest states take."""
        luck = random.Random(seed)
        pick = luck.choice
        events = [
            (6, lambda: self.ask_to_start("x", 1, pick(TRUTHS))),
            (4, lambda: self.runs and self.report(pick([0, 0, 1]))),
            (3, lambda: self.sweep(LEASE_MS, heard=True)),
            (3, lambda: self.record.unannounced and self.announce()),
            (3, lambda: self.confirm_retry(stale=False)),
            (2, lambda: self.needs_approval and self.decide("boss", rejects=False)),
            (2, lambda: self.send_the_same_key(pick("ab"))),
            (1, lambda: self.sweep(2 * TIMEOUT_MS, heard=False)),
            (2, self.cancel),
            (1, self.replay),
        ]
        for _, event in luck.choices(events, [weight for weight, _ in events], k=50):
            is_over = self.record.status in ("ok", "tool_error", "cancelled")
            if is_over and luck.random() < 0.5:
                self.accept(awaited=pick([False, True]), ack_pool_lags=pick([False, False, True]))
            event()
            self.promises_hold()

    @property
    def effects(self):
        return 0 if self.record.idempotent else sum(run.has_effect for run in self.runs)

    def a_side_effect_repeats_only_when_confirmed(self):
        assert self.effects <= 1 + self.confirmations

    def answers_are_true(self):
        answer = self.record.answer()
        if answer.ok:
            assert any(run.has_effect and run.params == self.record.params for run in self.runs)
        elif answer.status is Status.OUTCOME_UNKNOWN:
            assert self.runs
            assert not self.record.idempotent
        elif answer.error:
            assert self.effects == 0
        assert not self.record.reusable or answer.error.next_action is NextAction.RETRY_LATER

    def what_an_approver_saw_never_changes(self):
        assert self.record.params == self.first_params or not self.needs_approval

    def a_cancelled_call_is_not_queued_again(self):
        assert not (self.cancelled and self.record.state == "queued")

    def an_effect_keeps_its_business_key(self):
        assert self.record.business_key or self.effects == 0

    def every_settlement_is_audited_once(self):
        assert self.audited == list(range(1, self.record.settlements + 1 - self.record.unannounced))

    def the_sweeper_comes_for_whatever_is_unfinished(self):
        is_finished = self.record.state == "settled" and not self.record.unannounced
        assert (self.record.check_at is None) == is_finished

    @invariant()
    def promises_hold(self):
        self.another_nonce_changes_nothing()
        self.a_side_effect_repeats_only_when_confirmed()
        self.answers_are_true()
        self.what_an_approver_saw_never_changes()
        self.a_cancelled_call_is_not_queued_again()
        self.an_effect_keeps_its_business_key()
        self.every_settlement_is_audited_once()
        self.the_sweeper_comes_for_whatever_is_unfinished()


@pytest.mark.parametrize(("idempotent", "needs_approval"), [(False, False), (False, True), (True, False)])
def test_no_order_of_events_breaks_a_promise(idempotent, needs_approval):
    seeded = settings(max_examples=50, stateful_step_count=6, derandomize=True, deadline=None)
    run_state_machine_as_test(lambda: OneRecord(idempotent, needs_approval), settings=seeded)
