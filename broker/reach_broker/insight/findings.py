"""What is wrong, and the fix: one wording for the dashboard, `reach top` and `reach doctor`. No I/O."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from typing_extensions import TypedDict

from reach_broker.directory.view import View
from reach_broker.insight.backlog import Waiting
from reach_broker.insight.queues import SHARED
from reach_broker.policy.health import HealthBook
from reach_contracts import ids

Severity = Literal["critical", "warning", "notice"]
STAGE_BEHIND_MS = 2_000
PROVIDER_BEHIND_MS = 30_000
MOST_SHOWN = 20
_ORDER: tuple[Severity, ...] = ("critical", "warning", "notice")


class Finding(TypedDict):
    severity: Severity
    kind: str
    stage: str | None
    """Where in the pipeline it is."""
    capability: str | None
    message: str
    fix: str


def finding(
    severity: Severity, kind: str, message: str, fix: str, stage: str | None = None, about: str | None = None
) -> Finding:
    return Finding(severity=severity, kind=kind, stage=stage, capability=about, message=message, fix=fix)


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    found = sorted(findings, key=lambda each: _ORDER.index(each["severity"]))
    if len(found) <= MOST_SHOWN:
        return found
    more = counted(len(found) - MOST_SHOWN, "more problem")
    rest = finding(found[MOST_SHOWN]["severity"], "more", more, "Mend those above, and these will show.")
    return [*found[:MOST_SHOWN], rest]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


MONGODB_DOWN = finding(
    "critical",
    "mongodb_down",
    "MongoDB is unreachable",
    "Only awaited idempotent calls run, and their audit records wait in RabbitMQ. "
    "Check `reach status`, MongoDB's log and REACH_MONGO_URL.",
    "ledger",
)
RABBITMQ_DOWN = finding(
    "critical",
    "rabbitmq_down",
    "RabbitMQ is unreachable",
    "Nothing can be called. Check `reach status`, RabbitMQ's log and REACH_AMQP_URL.",
)
MANAGEMENT_DOWN = finding(
    "warning",
    "management_down",
    "RabbitMQ's management API does not answer",
    "Identities cannot be changed, nor work queues measured. Check REACH_MANAGEMENT_URL.",
)


def about_stage(stage: str, waiting: int, consumers: int, wait_ms: float) -> Iterator[Finding]:
    pool = SHARED[stage].pool
    backlog = f"About {counted(waiting, 'request')} waiting"
    if not consumers:
        message = f"{backlog}, no {pool} worker" if waiting else f"No {pool} worker is running"
        fix = f"{SHARED[stage].harm} See `reach status` and its log, or start one: `reach worker {pool}`."
        yield finding("critical", "no_worker", message, fix, stage)
    elif wait_ms >= STAGE_BEHIND_MS:
        fix = f"Add a worker: `reach worker {pool}`."
        yield finding("warning", "pool_behind", f"{backlog}, the {pool} pool is behind", fix, stage)


def about_tasks(due: Mapping[str, Waiting], view: View, now: int) -> Iterator[Finding]:
    for capability_id, waiting in sorted(due.items(), key=lambda pair: -pair[1].tasks):
        name, backlog = _name(capability_id, view), f"{counted(waiting.tasks, 'task')} waiting"
        place = ("ledger", capability_id)
        if view.is_paused(capability_id):
            glob = next(each for each in view.pauses if ids.glob_covers(each, capability_id))
            fix = f"They start after `reach resume {shlex.quote(glob)}`."
            yield finding("warning", "tasks_paused", f"{backlog}, {name} is paused", fix, *place)
        elif capability_id not in view.inboxes:
            capability = view.capabilities.get(capability_id)
            owner = f" as '{capability.owner}'" if capability and capability.owner else ""
            fix = f"Start its provider{owner}. The tasks are on disk, and wait until their deadlines."
            yield finding("critical", "no_provider", f"{backlog}, no provider for {name}", fix, *place)
        elif now - waiting.since >= PROVIDER_BEHIND_MS:
            replicas = counted(len(view.inboxes[capability_id]), "replica")
            fix = f"It has {replicas}. Start more, or raise its concurrency or rate limit."
            yield finding("warning", "provider_behind", f"{backlog}, {name} is behind", fix, *place)


def about_work_queue(name: str, waiting: int) -> Finding:
    key = name.removesuffix(":nested").split(":", 2)[2]
    message = f"At least {counted(waiting, 'awaited call')} waiting for {key}"
    fix = (
        "Its provider takes calls more slowly than they come. Start more replicas, or raise its concurrency."
    )
    return finding("warning", "calls_waiting", message, fix, "provider", key if "/" in key else None)


def about_breakers(health: HealthBook, view: View, now: int) -> Iterator[Finding]:
    for capability_id, each in health.of.items():
        if capability_id in view.inboxes and each.breaker.state(now) != "closed":
            message = f"{_name(capability_id, view)} keeps failing, its circuit is open"
            fix = "Calls get 503 circuit_open until a probe succeeds. See its provider's log."
            yield finding("warning", "circuit_open", message, fix, "provider", capability_id)


def about_pauses(view: View) -> Iterator[Finding]:
    for glob, mark in view.pauses.items():
        fix = f"Lift it with `reach resume {shlex.quote(glob)}`."
        yield finding("notice", "paused", f"{glob} is paused by {mark.by}", fix)


def about_counts(counts: Mapping[str, int]) -> Iterator[Finding]:
    if unknown := counts["outcome_unknown"]:
        fix = "Find out, then: `reach tasks resolve ID --ran` or `--not-run`."
        yield finding(
            "warning", "outcome_unknown", f"{counted(unknown, 'call')} may or may not have run", fix
        )
    if alerts := counts["alerts"] - unknown:
        yield finding("warning", "alerts", counted(alerts, "open alert"), "Each alert says what to do.")
    if approvals := counts["awaiting_approval"]:
        message = f"{counted(approvals, 'call')} waiting for approval"
        yield finding("notice", "approvals", message, "Nothing runs until a person approves or rejects it.")
    if dead := counts["dead_tasks"] + counts["dead_messages"]:
        yield finding("notice", "dead_letters", counted(dead, "dead letter"), "Mend the cause, then replay.")


def _name(capability_id: str, view: View) -> str:
    """The version is named only where there are several."""
    path = ids.path_of(capability_id)
    return capability_id if len(view.versions.get(path, ())) > 1 else path
