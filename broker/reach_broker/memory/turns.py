"""Sessions' turns in MongoDB. Parameters and results are masked JSON text, as the ack event brings them."""

from collections.abc import Collection

from pydantic_core import from_json
from pymongo import IndexModel

from reach_broker.memory.summaries import summary_of
from reach_broker.mongo import EXPIRY_INDEX, Database, Document, expiry, insert_new
from reach_contracts import ids
from reach_contracts.audit import AckEvent
from reach_contracts.memory import Turn

FADE_AFTER_TURNS = 5
PROMPT_CHARS = 4_000
_VALUES = ("params", "result")


def session_key(root: str, user: str | None, session_id: str) -> str:
    """The same id under another identity or end user is another session."""
    return ids.digest(root, "" if user is None else f"user:{user}", session_id)


def unfaded(turns: list[Document]) -> list[Document]:
    """Of turns, oldest first: the last five, and those that were asked for since the first of these."""
    recent = turns[-FADE_AFTER_TURNS:]
    return [turn for turn in turns if turn.get("referenced", turn["_id"]) >= recent[0]["_id"]]


def read_turn(stored: Document, hidden: Collection[str], most_chars: int | None = None) -> Turn:
    """`hidden` are the parameters that come from the end user's token, which a caller never sees."""
    values, cut = {}, list(stored["cut"])
    for name in _VALUES:
        values[name] = stored[name] if name in cut else from_json(stored[name])
    if hidden:
        params = values["params"] if isinstance(values["params"], dict) else {}
        values["params"] = {name: value for name, value in params.items() if name not in hidden}
    summary = summary_of(stored["capability"], stored["status"], values["params"], values["result"])
    for name in _VALUES:
        if most_chars and len(stored[name]) > most_chars:
            values[name] = None if hidden and name == "params" else stored[name][:most_chars]
            cut.append(name)
    return Turn(
        id=stored["_id"],
        at=stored["at"],
        capability_id=stored["capability"],
        status=stored["status"],
        elapsed_ms=stored["elapsed_ms"],
        summary=summary if hidden else stored.get("summary", summary),
        cut=sorted(set(cut)),
        **values,
    )


class TurnStore:
    def __init__(self, database: Database, keep_hours: float) -> None:
        self._turns = database["turns"]
        self._keep_days = keep_hours / 24

    async def prepare(self) -> None:
        await self._turns.create_indexes([EXPIRY_INDEX, IndexModel([("session", 1), ("_id", -1)])])

    async def add(self, events: list[AckEvent]) -> None:
        if turns := [self._turn(event) for event in events if "memory" in event]:
            await insert_new(self._turns, turns)

    def _turn(self, event: AckEvent) -> Document:
        record: Document = dict(event["audit"])
        kept = ("at", "caller", "capability", "status", "elapsed_ms", "trace_id", "route", "user", "subject")
        root = record.get("root") or record["caller"]
        return {
            "_id": record["id"],
            "session": session_key(root, record.get("user"), record["session_id"]),
            "expires_at": expiry(record["at"], self._keep_days),
            **{name: record[name] for name in kept if name in record},
            **event["memory"],
        }

    async def outline(self, session: str, most: int) -> list[Document]:
        """The last turns, oldest first, without their values."""
        found = self._turns.find(self._live(session), dict.fromkeys(_VALUES, 0))
        return (await found.sort("_id", -1).limit(most).to_list())[::-1]

    async def read(self, session: str, turn_ids: list[str]) -> list[Document]:
        turns = await self._turns.find(self._live(session) | {"_id": {"$in": turn_ids}}).sort("_id").to_list()
        for turn in turns:
            if turn.get("route") and turn["status"] == "ok":
                await self._follow_handoff(turn)
        return turns

    async def _follow_handoff(self, turn: Document) -> None:
        """The caller was given the last hop's result, which is stored with that hop."""
        hop = {"trace_id": turn["trace_id"], "capability": turn["route"][-1], "at": {"$lte": turn["at"]}}
        if last := await self._turns.find_one(self._live(turn["session"]) | hop, sort=[("_id", -1)]):
            turn["result"] = last["result"]
            turn["cut"] += [name for name in last["cut"] if name == "result"]

    async def note(self, turn_id: str, **fields: str) -> None:
        await self._turns.update_one({"_id": turn_id}, {"$set": fields})

    def _live(self, session: str) -> Document:
        """MongoDB removes what has expired only once a minute."""
        return {"session": session, "expires_at": {"$gt": expiry(ids.now_ms())}}
