"""One request across agents, retries and handoffs, read from the audit."""

from typing import Literal

from reach_broker.insight import traces
from reach_broker.mongo import Document
from reach_contracts.answers import Refusal
from reach_contracts.requests import Key
from reach_contracts.status import Status
from reach_contracts.wire import StrictModel
from reach_workers.control.methods import Service, method
from reach_workers.stage import Incoming

MOST_SPANS = 1_000
RECENT_RECORDS = 2_000
LISTED = 50
_NO_DIGESTS = {"params": 0, "result": 0}
_ONLY = {"chains": ("calls", 2), "retried": ("retries", 1), "failed": ("failures", 1), None: ("calls", 1)}


class TraceRef(StrictModel):
    id: Key
    """A trace's id, or that of one of its tasks."""


class TraceQuery(StrictModel):
    only: Literal["chains", "retried", "failed"] | None = None


class Traces(Service):
    @method("trace.get", operator_only=True)
    async def get(self, incoming: Incoming, params: TraceRef) -> Document:
        trace_id = params.id.strip().lower()
        records = await self._records(trace_id)
        if not records and (task := await self.pool.ledger.read(trace_id)):
            trace_id = task.read_origin().trace_id
            records = await self._records(trace_id)
        if not records:
            message = "There is no trace or task with this id. A call shows a moment after it has ended."
            raise Refusal(Status.NOT_FOUND, message)
        cut = len(records) > MOST_SPANS
        return {"trace_id": trace_id, "cut": cut} | traces.waterfall(records[:MOST_SPANS])

    async def _records(self, trace_id: str) -> list[Document]:
        found = self.pool.database["audit"].find({"trace_id": trace_id}, _NO_DIGESTS, limit=MOST_SPANS + 1)
        return [{"id": each.pop("_id"), **each} for each in await found.to_list()]

    @method("trace.list", operator_only=True)
    async def list_recent(self, incoming: Incoming, params: TraceQuery) -> list[Document]:
        """Among the newest audit records."""
        newest = self.pool.database["audit"].find({}, _NO_DIGESTS, batch_size=RECENT_RECORDS)
        records = await newest.sort("_id", -1).limit(RECENT_RECORDS).to_list()
        field, least = _ONLY[params.only]
        found = traces.summaries(each for each in records if each["stage"] != "control")
        return [each for each in found if each[field] >= least][:LISTED]
