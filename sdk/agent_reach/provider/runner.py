"""Takes work from queues and tasks from the ledger, and runs them within each capability's limit."""

import asyncio
import contextlib
from collections import Counter, OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from agent_reach.background import Background
from agent_reach.connection import Connection
from agent_reach.link.amqp import Countdown, Delivery
from agent_reach.provider.attempt import Attempt
from agent_reach.provider.claims import Claims
from agent_reach.provider.served import Served
from agent_reach.provider.slots import Holder
from reach_contracts import routes
from reach_contracts.control import Fetch, Fetched
from reach_contracts.status import Status
from reach_contracts.wire import decode_frame
from reach_contracts.work import Offer, Outcome, Work

# An offer stays unacked for a moment, so that RabbitMQ prefers idle replicas. After that the lease holds it.
HOLD_OFFER_SECONDS = 3
# After one provider's death a task is probably innocent, and has the suspects' turn only this long.
FIRST_SUSPICION_SECONDS = 5
TOOL_THREADS = "reach-tool"
REMEMBERED_STOPS = 1_000
FETCH_WAIT_MS = 15_000


class Runner:
    def __init__(
        self,
        connection: Connection,
        served: dict[str, Served],
        show_errors: bool,
        beat_soon: Callable[[], None],
    ) -> None:
        self.claims = Claims(connection)
        self.runs = Background()
        self.draining = False
        self._out_of_time = False
        self._connection = connection
        self._served = served
        self._show_errors = show_errors
        self._beat_soon = beat_soon
        # The slots bound how many threads there are.
        self._threads = ThreadPoolExecutor(10_000, thread_name_prefix=TOOL_THREADS)
        self._attempts: dict[str, list[Attempt]] = {}
        self._stopped: OrderedDict[str, None] = OrderedDict()
        self._offers: set[tuple[str, int]] = set()
        self._nudged: set[str] = set()
        self._fetching: set[str] = set()
        self._tasks: Counter[str] = Counter()
        self._suspects_turn = asyncio.Lock()

    def take(self, delivery: Delivery) -> None:
        envelopes = decode_frame(delivery.body)
        frame = Countdown(delivery, len(envelopes))
        for envelope in envelopes:
            served = self._served.get(envelope["capability_id"])
            if envelope["type"] == "work":
                work = Work.model_validate(envelope)
                if served and not delivery.redelivered:
                    self.runs.spawn(self._run_fast(work, served, frame))
                    continue
                self._hand_back(work)
            elif served and self._is_new(offer := Offer.model_validate(envelope)):
                self.runs.spawn(self._run_awaited(offer, served, delivery, frame))
                continue
            frame.done()

    async def _run_awaited(self, offer: Offer, served: Served, delivery: Delivery, frame: Countdown) -> None:
        timer = asyncio.get_running_loop().call_later(HOLD_OFFER_SECONDS, delivery.ack)
        await self._run_recorded(offer, served, is_task=False)
        timer.cancel()
        frame.done()

    def _hand_back(self, work: Work) -> None:
        """The call may be what killed the last provider, so the broker counts its tries."""
        message = "The provider that held the call went away."
        lost = Outcome(
            id=work.id,
            attempt=work.attempt,
            status=Status.NETWORK_ERROR,
            message=message,
            effect="unknown",
            released=True,
        )
        self._connection.tell(routes.OUTCOME, work.relay or "", lost)

    def notice(self, envelope: dict[str, Any]) -> None:
        match envelope["type"]:
            case "receipt":
                self.claims.receipt(envelope["id"], envelope["attempt"])
            case "nudge":
                self._nudged.add(envelope["capability_id"])
                self._fetch_if_room(envelope["capability_id"])
            case "credit":
                for attempt in self._attempts.get(envelope["id"], ()):
                    attempt.credit(envelope["sequence"])
            case "stop":
                for attempt in self._attempts.get(envelope["id"], ()):
                    attempt.stop("cancelled")
                # Fast-lane work may still be in the queue, behind this notice.
                self._stopped[envelope["id"]] = None
                if len(self._stopped) > REMEMBERED_STOPS:
                    self._stopped.popitem(last=False)

    async def _run_fast(self, work: Work, served: Served, frame: Countdown) -> None:
        holder = Holder(work.hop, is_task=False)
        try:
            if turn := served.slots.take(holder):
                await turn
            if work.id not in self._stopped:
                outcome = await self._run(self._attempt(work, served, holder))
                self._connection.tell(routes.OUTCOME, work.relay or "", outcome)
            frame.done()
        finally:
            served.slots.release(holder)

    def _attempt(
        self, work: Work, served: Served, holder: Holder, on_progress: Callable[[], None] | None = None
    ) -> Attempt:
        return Attempt(work, served, holder, self._connection, self._threads, self._show_errors, on_progress)

    async def _run(self, attempt: Attempt) -> Outcome:
        running = self._attempts.setdefault(attempt.work.id, [])
        running.append(attempt)
        if self._out_of_time:
            attempt.stop("shutdown")
        try:
            return await attempt.run()
        finally:
            running.remove(attempt)
            if not running:
                del self._attempts[attempt.work.id]

    def _is_new(self, offer: Offer) -> bool:
        is_new = (offer.id, offer.attempt) not in self._offers
        self._offers.add((offer.id, offer.attempt))
        return is_new

    async def _run_recorded(self, offer: Offer, served: Served, is_task: bool) -> None:
        holder = Holder(offer.hop, is_task)
        try:
            with contextlib.ExitStack() as held:
                end_turn = await self._take_suspects_turn(held) if offer.deaths else None
                if is_task:
                    self._tasks[offer.capability_id] += bool(offer.deaths)
                    held.callback(self._task_ended, offer.capability_id)
                held.callback(served.slots.release, holder)
                if turn := served.slots.take(holder):
                    await turn
                if self._out_of_time or (self.draining and is_task):
                    return None
                nonce, work = await self.claims.start(offer)
                if work is None:
                    return None
                if end_turn and offer.deaths == 1:
                    asyncio.get_running_loop().call_later(FIRST_SUSPICION_SECONDS, end_turn)
                lease = self.claims.hold(nonce, self._attempt(work, served, holder, self._beat_soon))
                outcome = await self._run(lease.attempt)
                if end_turn:
                    # The next suspect may kill this process, so this outcome must be on disk first.
                    return await self.claims.report(lease, outcome)
            await self.claims.report(lease, outcome)
        finally:
            self._offers.discard((offer.id, offer.attempt))

    async def _take_suspects_turn(self, held: contextlib.ExitStack) -> Callable[[], None]:
        """Tasks that were running when a provider died run one at a time, to spare the innocent."""
        await self._suspects_turn.acquire()
        turn = held.enter_context(contextlib.ExitStack())
        turn.callback(self._suspects_turn.release)
        return turn.close

    def _task_ended(self, capability_id: str) -> None:
        self._tasks[capability_id] -= 1
        self._fetch_if_room(capability_id)

    def _fetch_if_room(self, capability_id: str) -> None:
        if capability_id in self._nudged and capability_id not in self._fetching and not self.draining:
            self._fetching.add(capability_id)
            self.runs.spawn(self._fetch(capability_id))

    async def _fetch(self, capability_id: str) -> None:
        try:
            while capability_id in self._nudged and not self.draining:
                served = self._served.get(capability_id)
                room = served.slots.task_limit - self._tasks[capability_id] if served else 0
                if not served or room <= 0:
                    return
                self._nudged.discard(capability_id)
                request = Fetch(capability_id=capability_id, limit=min(room, 1_000))
                result = await self._connection.control("fetch", request, FETCH_WAIT_MS)
                if not result.ok:
                    return  # The sweeper nudges again.
                fetched = Fetched.model_validate(result.data)
                if fetched.more:
                    self._nudged.add(capability_id)
                for offer in filter(self._is_new, fetched.offers):
                    # A suspect takes up room only once it has its turn, or a crash would stall every task.
                    self._tasks[capability_id] += not offer.deaths
                    self.runs.spawn(self._run_recorded(offer, served, is_task=True))
        finally:
            self._fetching.discard(capability_id)

    async def drain(self, seconds: float) -> None:
        """Finish what is running. What outlasts `seconds` is stopped, and reported as handed back."""
        self.draining = True
        await self.runs.drain(seconds)
        self._out_of_time = True
        for attempts in list(self._attempts.values()):
            for attempt in attempts:
                attempt.stop("shutdown")
        await self.runs.drain(3)
        await self.runs.close()
        await self.claims.close()
        self._threads.shutdown(wait=False)
