"""What is waiting, across the whole installation. It is read from the servers at each scrape."""

import asyncio
from collections.abc import Iterator

from reach_broker.directory.view import View
from reach_broker.management import Management
from reach_broker.mongo import Database, Document
from reach_broker.policy.health import HealthBook
from reach_broker.telemetry.metrics import Sample
from reach_contracts import ids

WORK_QUEUES = "reach.work"


async def queue_samples(management: Management) -> list[Sample]:
    samples, work = [], 0
    for queue in await management.queues():
        name, waiting = queue["name"], queue.get("messages_ready", 0)
        if name.startswith(f"{WORK_QUEUES}:"):
            work += waiting
        elif name.startswith("reach.") and ":" not in name:
            samples.append(Sample("reach_queue_messages", waiting, (name,)))
            samples.append(Sample("reach_queue_consumers", queue.get("consumers", 0), (name,)))
    return [*samples, Sample("reach_queue_messages", work, (WORK_QUEUES,))]


async def stored_samples(database: Database, view: View, health: HealthBook, most: int) -> list[Sample]:
    ledger, now = database["ledger"], ids.now_ms()
    due: list[Document] = [
        {"$match": {"state": "queued", "due_at": {"$lte": now}}},
        {"$group": {"_id": "$capability", "count": {"$sum": 1}, "since": {"$min": "$due_at"}}},
        {"$sort": {"since": 1}},
    ]
    alerts: list[Document] = [{"$match": {"open": True}}, {"$sortByCount": "$kind"}]
    waiting, kinds, approvals, dead_tasks, dead_messages = await asyncio.gather(
        ledger.aggregate(due).to_list(),
        database["alerts"].aggregate(alerts).to_list(),
        ledger.count_documents({"state": "awaiting_approval"}, hint="approvals"),
        ledger.count_documents({"dead_letter": True}, hint="dead_letters"),
        database["dead_letters"].estimated_document_count(),
    )
    open_alerts = {"outcome_unknown": 0} | {each["_id"]: each["count"] for each in kinds}
    return [
        Sample("reach_approvals_waiting", approvals),
        Sample("reach_dead_letters", dead_tasks, ("task",)),
        Sample("reach_dead_letters", dead_messages, ("message",)),
        Sample("reach_pauses", len(view.pauses)),
        *(Sample("reach_alerts_open", count, (kind,)) for kind, count in open_alerts.items()),
        *_capability_samples({each["_id"]: each for each in waiting}, view, health, most, now),
    ]


def _capability_samples(
    waiting: dict[str, Document], view: View, health: HealthBook, most: int, now: int
) -> Iterator[Sample]:
    """Where there are too many capabilities, those in trouble come first."""
    broken = dict.fromkeys(each for each, seen in health.of.items() if seen.breaker.state(now) != "closed")
    for capability in list(broken | waiting | health.of)[:most]:
        tasks, labels = waiting.get(capability, {"count": 0, "since": now}), (capability,)
        yield Sample("reach_tasks_waiting", tasks["count"], labels)
        yield Sample("reach_task_wait_seconds", (now - tasks["since"]) / 1000, labels)
        yield Sample("reach_providers", len(view.inboxes.get(capability, ())), labels)
        yield Sample("reach_circuit_open", capability in broken, labels)
