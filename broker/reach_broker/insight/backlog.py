"""What waits in the ledger. Each count reads only the partial index of its own state."""

from typing import NamedTuple

from reach_broker.ledger.transitions import OFFER_AGAIN_MS
from reach_broker.mongo import Database, Document


class Waiting(NamedTuple):
    tasks: int
    since: int


class Backlog(NamedTuple):
    due: dict[str, Waiting]
    """By capability id."""
    counts: dict[str, int]


async def read_backlog(database: Database, now: int, lease_ms: int) -> Backlog:
    ledger = database["ledger"]
    # An offer moves `ready_at` ahead, and the task is waiting all the same.
    is_due = {"$lte": ["$ready_at", now + OFFER_AGAIN_MS]}
    counted = {"all": {"$sum": 1}, "due": {"$sum": {"$toInt": is_due}}, "since": {"$min": "$ready_at"}}
    by_capability: list[Document] = [
        {"$match": {"state": "queued"}},
        {"$group": {"_id": "$capability", **counted}},
    ]
    queued = await ledger.aggregate(by_capability, hint="queued").to_list()
    running = {"state": "running", "check_at": {"$lte": now + 2 * lease_ms}}
    unknown = {"open": True, "kind": "outcome_unknown"}
    return Backlog(
        {each["_id"]: Waiting(each["due"], min(each["since"], now)) for each in queued if each["due"]},
        {
            "scheduled": sum(each["all"] - each["due"] for each in queued),
            "running": await ledger.count_documents(running),
            "awaiting_approval": await ledger.count_documents(
                {"state": "awaiting_approval"}, hint="approvals"
            ),
            "dead_tasks": await ledger.count_documents({"dead_letter": True}, hint="dead_letters"),
            "dead_messages": await database["dead_letters"].estimated_document_count(),
            "outcome_unknown": await database["alerts"].count_documents(unknown),
            "alerts": await database["alerts"].count_documents({"open": True}),
        },
    )
