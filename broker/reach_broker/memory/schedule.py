"""Jobs that one worker of many runs, and that a restart neither repeats nor puts off."""

from collections.abc import Awaitable, Callable

from pymongo.errors import DuplicateKeyError

from agent_reach.background import Background
from reach_broker.mongo import Database
from reach_contracts import ids

_LOOK_SECONDS = 300


def schedule(
    background: Background, database: Database, name: str, hours: float, job: Callable[[], Awaitable[object]]
) -> None:
    async def run_if_due() -> None:
        now = ids.now_ms()
        due = {"_id": name, "at": {"$lte": now - hours * 3_600_000}}
        try:
            await database["schedule"].update_one(due, {"$set": {"at": now}}, upsert=True)
        except DuplicateKeyError:
            return
        await job()

    background.every(min(_LOOK_SECONDS, hours * 3_600), run_if_due)
