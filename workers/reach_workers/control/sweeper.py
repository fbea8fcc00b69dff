"""Whatever must happen because time has passed.

Leases age only while heartbeats can get through. The sweeper's tick takes the heartbeats' own way, through
the control queue and into MongoDB. Silence counts against a provider only once ticks have come through,
unbroken, for a whole lease.
"""

import asyncio
import contextlib
import random
from functools import partial

from pymongo.errors import PyMongoError

from agent_reach.link.amqp import LinkDown
from agent_reach.logs import get_logger
from reach_broker.audit.store import AuditStore
from reach_broker.directory.view import Change, View
from reach_broker.ledger import transitions
from reach_broker.ledger.recheck import rehome
from reach_broker.ledger.record import Changes, Record
from reach_broker.ledger.retries import retry_delay
from reach_contracts import ids, routes
from reach_contracts.requests import Control, EpochMs
from reach_contracts.wire import StrictModel, encode
from reach_workers.control.methods import Service, method
from reach_workers.stage import Incoming

log = get_logger(__name__)
RECORDS_A_SWEEP = 2_000
MOVES_A_SWEEP = 500
# A search through a large backlog in which nothing can move gets a small share of the time.
REST_FACTOR = 30
MISSED_TICKS = 3
TIDY_SECONDS = 600
PING = b'{"type":"ping"}'


class Tick(StrictModel):
    sent_at: EpochMs


class Sweeper(Service):
    _sweeping: asyncio.Task[None] | None = None

    async def prepare(self) -> None:
        self._tick_ms = self.pool.heartbeat_ms // 2
        self._moved_until: dict[str, str] = {}
        self._resting_until: dict[str, int] = {}
        self.pool.background.every(self._tick_ms / 1000, self._send_tick)
        self.pool.background.every(TIDY_SECONDS, self._tidy)

    async def _send_tick(self) -> None:
        if self.pool.link.connected and self.pool.directory.reachable:
            tick = Control(id=ids.new_id(), method="tick", params={"sent_at": ids.now_ms()})
            await self.pool.link.publish("", routes.CONTROL, encode(tick), app_id="operator")

    @method("tick", operator_only=True)
    async def tick(self, incoming: Incoming, params: Tick) -> None:
        """Of the workers whose ticks come close together, one sweeps."""
        meta, now = self.pool.database["meta"], ids.now_ms()
        last = await meta.find_one({"_id": "pulse"})
        if last is None:
            await meta.update_one({"_id": "pulse"}, {"$setOnInsert": {"at": now, "since": now}}, upsert=True)
            return
        if 0 <= now - last["at"] < 0.7 * self._tick_ms:
            return
        is_unbroken = (
            now - min(last["at"], params.sent_at) <= MISSED_TICKS * self._tick_ms and now > last["at"]
        )
        since = last["since"] if is_unbroken else now
        written = await meta.update_one(
            {"_id": "pulse", "at": last["at"]}, {"$set": {"at": now, "since": since}}
        )
        if written.matched_count and (self._sweeping is None or self._sweeping.done()):
            trusted = params.sent_at - since >= self.pool.settings.lease_ms
            self._sweeping = self.pool.background.spawn(self._sweep(params.sent_at if trusted else 0))

    async def _sweep(self, heard_until: int) -> None:
        # What an outage cuts short is found again by the next sweep.
        with contextlib.suppress(PyMongoError, LinkDown):
            await asyncio.gather(
                self._sweep_providers(heard_until), self._sweep_records(heard_until), self._sweep_queued()
            )

    async def _sweep_providers(self, heard_until: int) -> None:
        """A provider whose connection has ended is gone at once. A silent one has a lease's time."""
        pool, now = self.pool, ids.now_ms()
        if not self.view.providers:
            return
        heartbeats = pool.database.hasty("heartbeats")
        late = {
            each["_id"]: each["at"]
            async for each in heartbeats.find({"at": {"$lt": now - 1.25 * pool.heartbeat_ms}})
        }
        gone = {}
        for key, at in late.items():
            presence = self.view.providers.get(key)
            if presence is None:
                await heartbeats.delete_one({"_id": key, "at": at})
            elif at + pool.settings.lease_ms < heard_until or not await pool.deliver(presence.inbox, PING):
                gone[key] = presence

        def remove(view: View) -> tuple[list[Change], None]:
            return [
                Change("provider", key, None) for key in gone if view.providers.get(key) == gone[key]
            ], None

        if gone:
            log.warning(
                "providers_gone", identities=sorted({presence.identity for presence in gone.values()})
            )
            await pool.commit(remove)

    async def _sweep_records(self, heard_until: int) -> None:
        pool = self.pool
        due = await pool.ledger.find({"check_at": {"$lte": ids.now_ms()}}, limit=RECORDS_A_SWEEP)
        check = partial(self._check, heard_until=heard_until)
        await asyncio.gather(
            *(pool.change(record.id, check, known=record, with_values=False) for record in due)
        )

    def _check(self, record: Record, now: int, heard_until: int) -> Changes:
        if record.state == "running":
            capability = self.view.capabilities[record.capability or ""]
            retry_in = retry_delay(record, capability, transitions.death(record), now, random.random())
            return transitions.lose_lease(record, heard_until, now, retry_in) or transitions.expire(
                record, now
            )
        is_served = self.pool.is_served(record.capability or "")
        return transitions.expire(record, now) or transitions.offer_again(record, now, is_served)

    async def _sweep_queued(self) -> None:
        pool, now = self.pool, ids.now_ms()
        for capability_id, ready_at in (await pool.ledger.queued_capabilities()).items():
            if capability_id not in self.view.inboxes:
                await self._rehome(capability_id)
            elif ready_at <= now and pool.is_served(capability_id):
                pool.nudge(capability_id)

    async def _rehome(self, capability_id: str) -> None:
        """A page a sweep, going round, so that calls which cannot move do not hide those that can."""
        pool, began = self.pool, ids.now_ms()
        versions = self.view.versions.get(ids.path_of(capability_id), ())
        is_resting = began < self._resting_until.get(capability_id, 0)
        if is_resting or not any(each.id in self.view.inboxes for each in versions):
            return
        stranded = {"state": "queued", "capability": capability_id, "target": {"$ne": capability_id}}
        page = stranded | {"_id": {"$gt": self._moved_until.pop(capability_id, "")}}
        records = await pool.ledger.find(page, sort=[("_id", 1)], limit=MOVES_A_SWEEP)
        if len(records) == MOVES_A_SWEEP:
            self._moved_until[capability_id] = records[-1].id
        elif not records:
            self._resting_until[capability_id] = began + REST_FACTOR * (ids.now_ms() - began)
        await asyncio.gather(
            *(
                pool.change(each.id, lambda found, now: rehome(found, self.view, pool.admission, now))
                for each in records
            )
        )

    async def _tidy(self) -> None:
        pool, now = self.pool, ids.now_ms()
        await AuditStore(pool.database).expire(now - round(pool.settings.keep_audit_days * 86_400_000))
        await pool.directory.compact(now)
