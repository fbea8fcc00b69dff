"""The audit in MongoDB."""

from typing import Any, Literal

from pydantic import Field
from pymongo import IndexModel

from reach_broker.audit.records import audit_id
from reach_broker.mongo import Database, Document, insert_new
from reach_contracts.audit import AuditRecord
from reach_contracts.requests import EpochMs, Key
from reach_contracts.status import Status
from reach_contracts.wire import StrictModel

_SEARCH_MS = 20_000


class AuditQuery(StrictModel):
    caller: Key | None = None
    capability: str | None = Field(default=None, max_length=300)
    """An id, or a glob."""
    status: Status | None = None
    severity: Literal["info", "warning", "high"] | None = None
    stage: Literal["discover", "propose", "execute", "control"] | None = None
    trace_id: Key | None = None
    session_id: Key | None = None
    user: Key | None = None
    task_id: Key | None = None
    params: dict[Key, Any] = {}
    """Values to look for among the parameters, by their keyed hashes."""
    since: EpochMs | None = None
    until: EpochMs | None = None
    limit: int = Field(default=50, ge=1, le=1_000)
    after: Key | None = None
    """The id of the last record of the previous page. Records come newest first."""


def _newest_first(field: str, only: Document | None = None) -> IndexModel:
    return IndexModel([(field, 1), ("_id", -1)], **({"partialFilterExpression": only} if only else {}))


class AuditStore:
    def __init__(self, database: Database) -> None:
        self._records = database["audit"]

    async def prepare(self) -> None:
        """Every index slows each call's record, so the optional fields have partial ones."""
        await self._records.create_indexes(
            [
                _newest_first("caller"),
                _newest_first("capability"),
                IndexModel("trace_id"),
                _newest_first("status", {"status_code": {"$gt": 200}}),
                _newest_first("session_id", {"session_id": {"$exists": True}}),
                _newest_first("user", {"user": {"$exists": True}}),
            ]
        )

    async def add(self, records: list[AuditRecord]) -> set[int]:
        """Returns the positions of the records that were stored already."""
        documents: list[Document] = [{"_id": record["id"], **record} for record in records]
        for document in documents:
            del document["id"]
        return await insert_new(self._records, documents)

    async def find(self, query: AuditQuery, narrowed: Document) -> list[Document]:
        found = self._records.find(_filter(query) | narrowed, max_time_ms=_SEARCH_MS)
        return [{"id": each.pop("_id"), **each} async for each in found.sort("_id", -1).limit(query.limit)]

    async def count(self, query: AuditQuery, narrowed: Document) -> int:
        return await self._records.count_documents(_filter(query) | narrowed, maxTimeMS=_SEARCH_MS)

    async def expire(self, before: int) -> None:
        await self._records.delete_many({"_id": {"$lt": audit_id(before, "")}})


def _filter(query: AuditQuery) -> Document:
    exact = {"caller", "status", "severity", "stage", "trace_id", "session_id", "user", "task_id"}
    wanted = query.model_dump(include=exact, exclude_none=True, mode="json")
    if query.status not in (None, Status.OK) or query.severity in ("warning", "high"):
        wanted["status_code"] = {"$gt": 200}
    ends = [audit_id(query.until + 1, "") if query.until is not None else None, query.after]
    wanted["_id"] = {"$gte": audit_id(query.since or 0, ""), "$lt": min(filter(None, ends), default="~")}
    return wanted
