"""Things that need an operator."""

from pymongo import IndexModel

from agent_reach.logs import get_logger
from reach_broker.ledger.record import Record
from reach_broker.mongo import EXPIRY_INDEX, Database, Document, expiry
from reach_contracts import ids

log = get_logger(__name__)


class Alerts:
    def __init__(self, database: Database, keep_days: float) -> None:
        self._alerts = database["alerts"]
        self._keep_days = keep_days

    async def prepare(self) -> None:
        await self._alerts.create_indexes([EXPIRY_INDEX, IndexModel([("open", 1), ("at", -1)])])

    async def open(self, kind: str, subject: str, message: str) -> None:
        """There is one alert for a kind and subject, however often it is raised."""
        now = ids.now_ms()
        alert = {"kind": kind, "subject": subject, "message": message, "at": now, "open": True}
        update = {"$set": alert, "$unset": {"expires_at": ""}}
        await self._alerts.update_one({"_id": f"{kind}:{subject}"}, update, upsert=True)
        log.warning("alert", kind=kind, subject=subject)

    async def open_unknown(self, record: Record) -> None:
        message = (
            f"{record.capability}, called by {record.caller}, may or may not have run. Find out, then: "
            f"reach tasks resolve {record.id} --ran|--not-run"
        )
        await self.open("outcome_unknown", record.id, message)

    async def close(self, kind: str, subject: str) -> None:
        closed = {"open": False, "expires_at": expiry(ids.now_ms(), self._keep_days)}
        await self._alerts.update_one({"_id": f"{kind}:{subject}", "open": True}, {"$set": closed})

    async def list(self, only_open: bool, limit: int) -> list[Document]:
        found = self._alerts.find({"open": True} if only_open else {}, {"_id": 0, "expires_at": 0})
        return await found.sort("at", -1).limit(limit).to_list()
