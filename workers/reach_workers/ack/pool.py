"""The ack pool's two queues: ack events for the audit, and outcomes for the ledger."""

import asyncio
import base64
from typing import Any

from pydantic import ValidationError
from pymongo.errors import PyMongoError

from agent_reach.background import Batcher
from agent_reach.link.amqp import Delivery
from reach_broker import topology
from reach_broker.alerts import Alerts
from reach_broker.audit.store import AuditStore
from reach_broker.dead_letters import DeadLetters
from reach_broker.settings import Settings
from reach_contracts.answers import Refusal, Result
from reach_contracts.audit import AckEvent
from reach_contracts.requests import Control, Discover, Execute, Gather, Propose, Request, Timed
from reach_contracts.status import NextAction, Status
from reach_contracts.wire import decode_frame
from reach_contracts.work import Outcome
from reach_workers.ack.announcer import Announcer
from reach_workers.ack.outcomes import Outcomes
from reach_workers.dispatch import LedgerPool
from reach_workers.stage import Incoming, Stage

# Nobody waits for these writes, so they gather for a moment and cost the database less.
LINGER_SECONDS = 0.05
_ANY_REQUEST: dict[str, type[Request]] = {
    "discover": Discover,
    "propose": Propose,
    "execute": Execute,
    "gather": Gather,
    "control": Control,
}


class AckPool(LedgerPool):
    name = "ack"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.alerts = Alerts(self.database, settings.keep_audit_days)
        self._audit = AuditStore(self.database)
        self._dead_letters = DeadLetters(self.database, settings.keep_results_days)
        self._events: Batcher[list[AckEvent], None] = Batcher(self._write, most=1_000)
        self.announcer = Announcer(self)
        self._outcomes = Outcomes(self)
        self.intake(topology.ACK, self._take_events_to_store, prefetch=512)
        self.intake(topology.LEDGER_QUEUE, self._take_outcomes, prefetch=256)
        Stage(self, "execute", _ANY_REQUEST, self._turn_away, prefetch=64, queue=topology.OVERFLOW)

    async def prepare(self) -> None:
        for store in (self._audit, self.alerts, self._dead_letters):
            await store.prepare()

    def tell_ack_pool(self, task_id: str) -> None:
        self.background.spawn(self.announcer.review(task_id))

    async def store(self, events: list[AckEvent]) -> None:
        await self._events.submit(events)

    async def _write(self, batches: list[list[AckEvent]]) -> list[None]:
        events = [event for batch in batches for event in batch]
        if not events:
            return [None] * len(batches)
        repeats = await self._audit.add([event["audit"] for event in events])
        for extension in self.extensions:
            await extension.stored(events, repeats)
        await asyncio.sleep(LINGER_SECONDS)
        return [None] * len(batches)

    def _take_events_to_store(self, delivery: Delivery) -> None:
        async def store_all() -> None:
            envelopes = decode_frame(delivery.body)
            if events := [envelope for envelope in envelopes if "audit" in envelope]:
                await self.store(events)
            for letter in (envelope["dead"] for envelope in envelopes if "dead" in envelope):
                await self._dead_letters.add(letter | {"body": base64.b64decode(letter["body"])})
            # Everything ahead of a barrier in the queue has now been handed to the store.
            for ticket in (envelope["barrier"] for envelope in envelopes if "barrier" in envelope):
                self.broadcast("barrier", ticket=ticket)
            delivery.ack()

        # With MongoDB down the message stays unacked, and the rest wait in their queue.
        self.requests.spawn(self.until_stored(store_all))

    def _take_outcomes(self, delivery: Delivery) -> None:
        self.requests.spawn(self._settle_frame(delivery))

    async def _settle_frame(self, delivery: Delivery) -> None:
        """Whatever fails here is sent again: an outcome by its provider, a review by the sweeper."""
        try:
            envelopes = decode_frame(delivery.body)
        except ValueError:
            envelopes = []
        sender, inbox = delivery.properties.user_id, delivery.properties.reply_to
        try:
            await asyncio.gather(*(self._settle(envelope, sender, inbox) for envelope in envelopes))
        finally:
            delivery.ack()

    async def _settle(self, envelope: Any, sender: str | None, inbox: str | None) -> None:
        try:
            if sender == self.link.user:
                self.tell_ack_pool(envelope["id"])
            elif sender:
                await self._outcomes.take(Outcome.model_validate(envelope), sender, inbox)
        except (ValidationError, PyMongoError, Refusal):
            return

    async def _turn_away(self, incoming: Incoming) -> Result | None:
        """RabbitMQ sends here what a full stage queue refuses."""
        request, message = incoming.request, "The broker's queue for this stage is full."
        if isinstance(request, Control) and request.method == "hello":
            return None  # It expired unanswered, and its sender has tried again.
        # Another copy may have got in. A quorum queue sheds its oldest, which a worker may have held.
        if isinstance(request, Timed) and (request.resent or self.settings.queue_type == "quorum"):
            task_id = request.task_id(incoming.origin.caller)
            return Result.of(Status.OVERLOADED, message, next_action=NextAction.WAIT, task_id=task_id)
        return Result.of(Status.OVERLOADED, message, retry_after_ms=1_000)
