"""What follows from a change in the ledger: an offer, a nudge, a stop, or word to the ack pool.

All of it may be lost or repeated. The sweeper repeats it, and `start` makes repeats harmless.
"""

import asyncio
from typing import Any

from pydantic_core import to_json

from agent_reach.link.amqp import LinkDown
from reach_broker import topology
from reach_broker.ledger.record import Record
from reach_broker.ledger.store import Ledger, Transition
from reach_broker.settings import Settings
from reach_contracts import ids, routes
from reach_contracts.wire import encode
from reach_contracts.work import Nudge, Offer, Stop
from reach_workers.pool import Pool

# A later due time is left to the sweeper, so that a backlog of delayed tasks costs no timers.
TIMER_HORIZON_MS = 5_000


class LedgerPool(Pool):
    """A pool that changes records."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.ledger = Ledger(self.database, settings.keep_results_days)
        self._nudging: set[str] = set()
        self._turn = 0

    async def change(self, task_id: str, transition: Transition, **options: Any) -> Record | None:
        record = await self.ledger.apply(task_id, transition, **options)
        if record:
            self.follow_up(record)
        return record

    def follow_up(self, record: Record) -> None:
        if record.cancel_requested and record.claimant and (record.state == "running" or record.unannounced):
            self.send(record.claimant, Stop(id=record.id))
        if record.unannounced or record.state == "gathering":
            self.tell_ack_pool(record.id)
        elif record.state == "queued":
            wait_ms = record.due_at - ids.now_ms()
            if wait_ms <= 0:
                self._dispatch(record)
            elif wait_ms < TIMER_HORIZON_MS:
                asyncio.get_running_loop().call_later((wait_ms + 2) / 1000, self._dispatch, record)

    def tell_ack_pool(self, task_id: str) -> None:
        self.link.send("", topology.LEDGER_QUEUE, to_json({"type": "review", "id": task_id}))

    async def deliver(self, queue: str, body: bytes) -> bool:
        """Confirmed. False if the queue is gone, or is on a dead node. Raises if our own link is down."""
        try:
            return await self.link.publish("", queue, body)
        except LinkDown:
            if self.link.connected:
                return False
            raise

    def is_served(self, capability_id: str) -> bool:
        return capability_id in self.view.inboxes and not self.view.is_paused(capability_id)

    def _dispatch(self, record: Record) -> None:
        capability = self.view.capabilities.get(record.capability or "")
        if capability is None or not self.is_served(capability.id):
            return
        if record.awaited:
            offer = Offer(
                id=record.id,
                attempt=record.attempt + 1,
                capability_id=capability.id,
                hop=record.hop,
                deaths=record.deaths,
            )
            self.send_work(capability.id, record.hop, encode(offer))
        elif capability.id not in self._nudging:
            self._nudging.add(capability.id)
            asyncio.get_running_loop().call_soon(self.nudge, capability.id)

    def nudge(self, capability_id: str) -> None:
        self._nudging.discard(capability_id)
        for inbox in self.view.inboxes.get(capability_id, {}).values():
            self.send(inbox, Nudge(capability_id=capability_id))

    def send_work(self, capability_id: str, hop: int, envelope: bytes, *, alone: bool = False) -> None:
        """Quick work shares frames, one for each replica. Slow or unmeasured work goes singly."""
        capability = self.view.capabilities[capability_id]
        queue = routes.work_queue(
            capability.owner or "", capability.spec.source or capability_id, nested=hop > 1
        )
        self._turn += 1
        is_framed = not alone and self.health.peek(capability_id).is_quick
        replicas = len(self.view.inboxes.get(capability_id, ())) or 1
        self.link.send("", queue, envelope, frame=self._turn % replicas if is_framed else None)
