"""The retry decision, asked about a record."""

from reach_broker.directory.view import Capability
from reach_broker.ledger.record import Record
from reach_broker.policy import retry
from reach_broker.policy.verdict import Verdict
from reach_contracts.policies import CALL_RETRY, TASK_RETRY


def retry_delay(
    record: Record, capability: Capability, verdict: Verdict, now: int, luck: float
) -> int | None:
    policy = capability.spec.retry or (CALL_RETRY if record.awaited else TASK_RETRY)
    return retry.decide(policy, verdict, record.tries, now, record.deadline, luck)
