"""The broker's side of the start handshake and of leases."""

import asyncio
from typing import Any

from reach_broker import access
from reach_broker.ledger import transitions
from reach_broker.ledger.recheck import recheck
from reach_broker.ledger.record import Changes, Record
from reach_contracts import ids, limits
from reach_contracts.answers import Refusal
from reach_contracts.control import Claim, Fetch, Fetched, Heartbeat, Pulse, Start, Started
from reach_contracts.status import Status
from reach_contracts.work import Work
from reach_workers.control.methods import Service, method
from reach_workers.control.providers import inbox_of, instance_key
from reach_workers.stage import Incoming


class Claims(Service):
    def _serves(self, incoming: Incoming, capability_id: str | None) -> bool:
        capability, identity = self.view.capabilities.get(capability_id or ""), incoming.identity
        return bool(
            capability
            and capability.owner == identity.name
            and access.may_provide(self.view, identity, capability.id)
        )

    @method("fetch")
    async def fetch(self, incoming: Incoming, params: Fetch) -> Fetched:
        """Tasks leave the ledger only as a provider has room for them. An open circuit lets one probe out."""
        capability_id, now = params.capability_id, ids.now_ms()
        if not self._serves(incoming, capability_id):
            raise Refusal(Status.DENIED, f"'{incoming.identity.name}' does not provide that capability.")
        breaker = self.pool.health.peek(capability_id).breaker
        state = breaker.state(now)
        if self.view.is_paused(capability_id) or state == "open":
            return Fetched(offers=[], more=False)
        replicas = len(self.view.inboxes.get(capability_id, ())) or 1
        offers, more = await self.pool.ledger.offer(
            capability_id, params.limit if state == "closed" else 1, replicas, now
        )
        if offers:
            breaker.admit(now)
        return Fetched(offers=offers, more=more)

    @method("start")
    async def start(self, incoming: Incoming, params: Start) -> Started:
        inbox = inbox_of(incoming)
        works = await asyncio.gather(*(self._start(incoming, claim, inbox) for claim in params.claims))
        started, room = Started(granted=[]), limits.RESULT_BYTES
        for work, size in filter(None, works):
            if started.granted and size > room:
                started.deferred.append(work.id)
            else:
                started.granted.append(work)
                room -= size
        return started

    async def _start(self, incoming: Incoming, claim: Claim, inbox: str) -> tuple[Work, int] | None:
        pool = self.pool
        checked: dict[str, Any] | None = None
        followed = False

        def start(record: Record, now: int) -> Changes:
            nonlocal checked, followed
            if not self._serves(incoming, record.capability):
                return {}
            if transitions.is_startable(record, claim, now):
                if self.view.is_paused(record.capability or ""):
                    return {}
                checked, instead = recheck(record, self.view, pool.admission, now)
                if followed := bool(instead):
                    return instead
            changes = transitions.start(record, claim, inbox, now, pool.settings.lease_ms)
            return changes and changes | {"owner": incoming.identity.name}

        record = await pool.ledger.apply(claim.id, start)
        if record and followed:
            pool.follow_up(record)
        if not (
            record and transitions.is_granted(record, claim) and self._serves(incoming, record.capability)
        ):
            return None
        size = len((record.params or "").encode()) + len((record.context or "").encode()) + 2_000
        return self._work(record, checked), size

    def _work(self, record: Record, params: dict[str, Any] | None) -> Work:
        capability, origin, now = (
            self.view.capabilities[record.capability or ""],
            record.read_origin(),
            ids.now_ms(),
        )
        hard_limit_ms = capability.spec.timeout.hard_limit_ms
        stop_at = min(record.stop_at, now + hard_limit_ms) if hard_limit_ms else record.stop_at
        return Work(
            id=record.id,
            attempt=record.attempt,
            capability_id=capability.id,
            params=capability.input.with_defaults(record.read_params()) if params is None else params,
            context=record.read_context(),
            caller=record.caller,
            user=origin.user,
            trace_id=origin.trace_id,
            session_id=origin.session_id,
            key=record.id,
            token=self._token(record, now),
            hop=record.hop,
            stop_at=stop_at,
            deadline=min(record.deadline, stop_at),
            relay=record.relay,
            stream=record.stream or None,
        )

    def _token(self, record: Record, now: int) -> str:
        needed_until = max(record.deadline, now + 60_000)
        return self.pool.tokens.issue(
            record.read_origin(), record.capability or "", record.owner or "", now, needed_until
        )

    @method("heartbeat")
    async def heartbeat(self, incoming: Incoming, params: Heartbeat) -> Pulse:
        pool, key, inbox = self.pool, instance_key(incoming, params.instance), inbox_of(incoming)
        presence = self.view.providers.get(key)
        pulse = Pulse(known=presence is not None and presence.inbox == inbox)

        async def renew(claim: Claim) -> None:
            def transition(record: Record, now: int) -> Changes:
                is_own = record.owner == incoming.identity.name
                return transitions.renew(record, claim, inbox, now, pool.settings.lease_ms) if is_own else {}

            record = await pool.ledger.apply(claim.id, transition, with_values=False)
            name = f"{claim.id}:{claim.attempt}"
            if not (
                record and record.owner == incoming.identity.name and transitions.is_wanted(record, claim)
            ):
                pulse.stop.append(name)
            elif claim.renew_token:
                pulse.tokens[name] = self._token(record, ids.now_ms())

        await asyncio.gather(*map(renew, params.claims))
        if presence:
            await pool.database.hasty("heartbeats").replace_one(
                {"_id": key}, {"at": ids.now_ms()}, upsert=True
            )
        return pulse
