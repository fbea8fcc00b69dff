"""A provider's side of the start handshake and of leases.

- A nonce is made for one attempt, and is run at most once, however often `start` is asked or answered.
- A claim is in every heartbeat from when it is first asked, since a grant's answer can be lost, until it is
  refused or its outcome has a receipt.
- An outcome is sent again, and after every reconnect, until that receipt comes.
"""

import asyncio
from dataclasses import dataclass, field

from agent_reach.background import Batcher
from agent_reach.connection import Connection
from agent_reach.provider.attempt import Attempt
from reach_contracts import ids, routes
from reach_contracts.control import Claim, Pulse, Start, Started
from reach_contracts.work import Offer, Outcome, Work

RENEW_TOKEN_MS = 5 * 60_000
FIRST_WAIT_MS = 5_000
LONGEST_WAIT_MS = 60_000


@dataclass(eq=False)
class Lease:
    nonce: str
    attempt: Attempt
    token_at: int
    outcome: Outcome | None = None
    reported_at: int = 0
    repeats: int = 0
    receipt: asyncio.Event = field(default_factory=asyncio.Event)


class Claims:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._starts: Batcher[Offer, tuple[str, Work | None]] = Batcher(self._start, writers=4)
        self._asking: dict[str, list[Claim]] = {}
        self._leases: dict[tuple[str, int], Lease] = {}

    async def start(self, offer: Offer) -> tuple[str, Work | None]:
        """The nonce, and the work if this provider won it."""
        return await self._starts.submit(offer)

    async def _start(self, offers: list[Offer]) -> list[tuple[str, Work | None]]:
        nonce = ids.new_id()
        asking = [Claim(id=offer.id, attempt=offer.attempt, nonce=nonce) for offer in offers]
        self._asking[nonce] = asking
        try:
            granted = await self._ask(asking)
        finally:
            del self._asking[nonce]
        return [(nonce, granted.pop((offer.id, offer.attempt), None)) for offer in offers]

    async def _ask(self, asking: list[Claim]) -> dict[tuple[str, int], Work]:
        granted: dict[tuple[str, int], Work] = {}
        wait_ms = FIRST_WAIT_MS
        # An unanswered start may have been granted, so it is asked until the broker says yes or no.
        while asking:
            result = await self._connection.control("start", Start(claims=asking), wait_ms)
            if not result.ok:
                # A broker that is behind must still be heard, and must not be asked more for it.
                wait_ms = min(2 * wait_ms, LONGEST_WAIT_MS)
                await asyncio.sleep(0.25)
                continue
            started = Started.model_validate(result.data)
            granted |= {(work.id, work.attempt): work for work in started.granted}
            asking = [claim for claim in asking if claim.id in started.deferred]
        return granted

    def hold(self, nonce: str, attempt: Attempt) -> Lease:
        lease = Lease(nonce, attempt, self._connection.now())
        self._leases[attempt.work.id, attempt.work.attempt] = lease
        return lease

    async def report(self, lease: Lease, outcome: Outcome) -> None:
        """Returns when the outcome is on disk."""
        outcome.nonce = lease.nonce
        lease.outcome = outcome
        self._send(lease)
        try:
            await lease.receipt.wait()
        finally:
            del self._leases[outcome.id, outcome.attempt]

    def _send(self, lease: Lease) -> None:
        if lease.outcome:
            lease.reported_at = self._connection.now()
            self._connection.tell(routes.OUTCOME, routes.LEDGER, lease.outcome)

    def report_again(self, older_than_ms: int) -> None:
        """Each repeat waits longer, up to eight times, so that an ack pool that is behind can catch up."""
        now = self._connection.now()
        for lease in self._leases.values():
            if lease.outcome and now - lease.reported_at >= older_than_ms * min(2**lease.repeats, 8):
                lease.repeats += 1
                self._send(lease)

    def receipt(self, task_id: str, attempt: int) -> None:
        if lease := self._leases.get((task_id, attempt)):
            lease.receipt.set()

    def held(self) -> list[Claim]:
        stale = self._connection.now() - RENEW_TOKEN_MS
        return [
            Claim(
                id=task_id,
                attempt=attempt,
                nonce=lease.nonce,
                progress=lease.attempt.progress,
                renew_token=lease.token_at < stale or None,
            )
            for (task_id, attempt), lease in self._leases.items()
        ]

    def asked(self) -> list[Claim]:
        return [claim for claims in self._asking.values() for claim in claims]

    def take_pulse(self, pulse: Pulse, held: list[Claim]) -> None:
        """The pulse says nothing of a claim that was only asked when the heartbeat left."""
        stop = set(pulse.stop)
        for claim in held:
            name, lease = f"{claim.id}:{claim.attempt}", self._leases.get((claim.id, claim.attempt))
            if lease and name in stop:
                lease.attempt.stop("superseded")
            if lease and name in pulse.tokens:
                lease.attempt.work.token, lease.token_at = pulse.tokens[name], self._connection.now()

    async def close(self) -> None:
        await self._starts.close()
