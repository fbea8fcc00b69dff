"""What only operators do: the stop button, the audit, alerts and dead letters."""

import contextlib
import json
import re
from typing import Any

from pydantic_core import from_json

from reach_broker.alerts import Alerts
from reach_broker.audit.store import AuditQuery, AuditStore
from reach_broker.dead_letters import DeadLetters
from reach_broker.directory.view import Change, Mark, View
from reach_broker.mongo import Document
from reach_contracts import ids
from reach_contracts.answers import Refusal
from reach_contracts.control import Nothing
from reach_contracts.operations import AlertQuery, LetterRef, Page, Pause
from reach_contracts.status import Status
from reach_contracts.wire import canonical, decode_frame
from reach_workers.control.methods import Service, acting_on, method
from reach_workers.stage import Incoming

_BLANKED_TOKEN = re.compile(rb'"(?:user_token|chain_token)"\s*:\s*""')


class Oversight(Service):
    async def prepare(self) -> None:
        database, settings = self.pool.database, self.pool.settings
        self._audit = AuditStore(database)
        self._alerts = Alerts(database, settings.keep_audit_days)
        self._letters = DeadLetters(database, settings.keep_results_days)

    @method("pause", operator_only=True, audited=True)
    async def pause(self, incoming: Incoming, params: Pause) -> dict[str, Any]:
        acting_on(incoming, params.glob)
        mark = Mark(by=incoming.identity.name, at=ids.now_ms())
        await self.pool.commit(lambda _: ([Change("pause", params.glob, mark)], None))
        return {"glob": params.glob, "capabilities": len(self.matching(params.glob))}

    @method("resume", operator_only=True, audited=True)
    async def resume(self, incoming: Incoming, params: Pause) -> dict[str, Any]:
        acting_on(incoming, params.glob)

        def decide(view: View) -> tuple[list[Change], None]:
            if params.glob not in view.pauses:
                paused = ", ".join(view.pauses) or "nothing"
                raise Refusal(Status.NOT_FOUND, f"'{params.glob}' is not paused. Paused now: {paused}.")
            return [Change("pause", params.glob, None)], None

        await self.pool.commit(decide)
        return {"glob": params.glob, "still_paused": list(self.view.pauses)}

    @method("pause.list", operator_only=True)
    async def list_pauses(self, incoming: Incoming, params: Nothing) -> list[dict[str, Any]]:
        return [{"glob": glob, "by": mark.by, "at": mark.at} for glob, mark in self.view.pauses.items()]

    @method("audit.find", operator_only=True)
    async def find_records(self, incoming: Incoming, params: AuditQuery) -> list[Document]:
        return await self._audit.find(params, self._narrowed(params))

    @method("audit.count", operator_only=True)
    async def count_records(self, incoming: Incoming, params: AuditQuery) -> int:
        return await self._audit.count(params, self._narrowed(params))

    def _narrowed(self, query: AuditQuery) -> Document:
        narrowed: Document = {}
        if query.capability not in (None, "*"):
            # A refusal is recorded under the name that was asked for, which may have no version.
            matching = self.matching(query.capability or "")
            narrowed["capability"] = {"$in": [*matching, *set(map(ids.path_of, matching)), query.capability]}
        for name, value in query.params.items():
            hashes = [self.pool.auditor.hash(name, text) for text in _spellings(value)]
            narrowed.setdefault("$and", []).append({"params.fields.hash": {"$in": hashes}})
        return narrowed

    @method("alert.list", operator_only=True)
    async def list_alerts(self, incoming: Incoming, params: AlertQuery) -> list[Document]:
        return await self._alerts.list(params.open, params.limit)

    @method("dead_letter.list", operator_only=True)
    async def list_letters(self, incoming: Incoming, params: Page) -> list[Document]:
        return await self._letters.list(params.limit)

    @method("dead_letter.get", operator_only=True, audited=True)
    async def get_letter(self, incoming: Incoming, params: LetterRef) -> Document:
        letter = await self._letter(incoming, params)
        return letter | {"id": params.id, "body": letter["body"].decode(errors="backslashreplace")}

    @method("dead_letter.replay", operator_only=True, audited=True)
    async def replay_letter(self, incoming: Incoming, params: LetterRef) -> Document:
        """It goes through its stage again, as its sender's. If it is still unreadable, it comes back."""
        letter = await self._letter(incoming, params)
        if why := _why_not_replayable(letter):
            raise Refusal(Status.CONFLICT, f"This message {why}, so it cannot be replayed.")
        body = _as_sent_now(letter["body"])
        await self.pool.link.publish("", f"reach.{letter['stage']}", body, app_id=letter["sender"])
        await self._letters.remove(params.id)
        return {"id": params.id}

    async def _letter(self, incoming: Incoming, params: LetterRef) -> Document:
        acting_on(incoming, params.id)
        if letter := await self._letters.get(params.id):
            return letter
        raise Refusal(Status.NOT_FOUND, "There is no such dead letter.")


def _spellings(value: Any) -> set[bytes]:
    """Whoever searches cannot know whether 20 was sent as 20, as 20.0 or as text."""
    readings = [value]
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            readings.append(from_json(value, allow_inf_nan=False))
    else:
        readings.append(canonical(value).decode())
    for number in [each for each in readings if type(each) in (int, float)]:
        with contextlib.suppress(OverflowError, ValueError):
            readings += [other for other in (int(number), float(number)) if other == number]
    return set(map(canonical, readings))


def _why_not_replayable(letter: Document) -> str | None:
    if letter["cut"]:
        return "was too large to keep whole"
    if letter["sender"] is None:
        return "has no sender to run as"
    return "held a token, which was not kept" if _BLANKED_TOKEN.search(letter["body"]) else None


def _as_sent_now(body: bytes) -> bytes:
    """A request's time counts from its `sent_at`, and has long run out."""
    with contextlib.suppress(ValueError):
        [envelope] = decode_frame(body)
        if isinstance(envelope, dict) and envelope.pop("sent_at", None) is not None:
            return json.dumps(envelope, ensure_ascii=False).encode(errors="backslashreplace")
    return body
