"""Where a call that this worker awaits receives its mail: outcomes, results, chunks and cancellation."""

import asyncio
from typing import Any

from pydantic import Field

from agent_reach.alarms import Alarms
from agent_reach.link.amqp import Delivery
from reach_broker.directory.view import Capability
from reach_broker.policy.verdict import output_problems
from reach_contracts import limits
from reach_contracts.answers import Result, Update
from reach_contracts.status import Status
from reach_contracts.wire import decode_frame
from reach_contracts.work import Credit, Outcome, Report
from reach_workers.pool import Pool
from reach_workers.stage import Incoming


class Settlement(Result):
    """A record's result, from the ack pool."""

    settlement: int = Field(exclude=True)
    """A record that is taken over settles again, and the word of its earlier end may come late."""


Mail = Outcome | Result
CANCELLED = Result.of(Status.CANCELLED)
STRANDED = Result.of(Status.NO_PROVIDER, "The provider of this version went away.")


class Mailbox:
    provider_inbox: str | None = None
    chunks = 0
    credited = 0
    stream_fault: Result | None = None
    _waiter: asyncio.Future[None] | None = None

    def __init__(self, incoming: Incoming, key: str, work_id: str, capability: Capability | None) -> None:
        self.incoming = incoming
        self.key = key
        """The call's task id, whether or not it has a record."""
        self.work_id = work_id
        self.capability = capability
        self._mail: list[Mail] = []

    def put(self, mail: Mail) -> None:
        self._mail.append(mail)
        self._wake()

    def end_stream(self, fault: Result) -> None:
        self.stream_fault = fault
        self.put(fault)

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self, alarms: Alarms, milliseconds: float) -> None:
        """Until there is mail, or the time is over."""
        if not self._mail and milliseconds > 0:
            self._waiter = asyncio.Future()
            alarm = alarms.set(self, milliseconds, Mailbox._wake)
            try:
                await self._waiter
            finally:
                alarm.pop(self, None)

    def take(self) -> Mail | None:
        return self._mail.pop(0) if self._mail else None


class PostOffice:
    """Sorts this worker's own queue. Any identity can publish to it, so every sender is checked."""

    def __init__(self, pool: Pool) -> None:
        self.address = ""
        """The queue's name, and its routing key on `reach.outcome`."""
        self.alarms = Alarms()
        self._pool = pool
        self._by_work: dict[str, list[Mailbox]] = {}
        self._by_key: dict[str, list[Mailbox]] = {}

    def open(self, mailbox: Mailbox) -> None:
        self._by_work.setdefault(mailbox.work_id, []).append(mailbox)
        self._by_key.setdefault(mailbox.key, []).append(mailbox)

    def close(self, mailbox: Mailbox) -> None:
        for boxes, name in ((self._by_work, mailbox.work_id), (self._by_key, mailbox.key)):
            boxes[name].remove(mailbox)
            if not boxes[name]:
                del boxes[name]

    def cancel(self, key: str, caller: str | None) -> None:
        """With no caller, an operator asks."""
        for mailbox in self._by_key.get(key, ()):
            if caller in (None, mailbox.incoming.origin.caller):
                mailbox.put(CANCELLED)

    def awaiting(self, key: str) -> list[Mailbox]:
        return self._by_key.get(key, [])

    def fast_calls(self) -> list[Mailbox]:
        return [each for boxes in self._by_work.values() for each in boxes if each.work_id != each.key]

    def sort(self, delivery: Delivery) -> None:
        sender = delivery.properties.user_id
        try:
            envelopes = decode_frame(delivery.body)
        except ValueError:
            return
        for envelope in envelopes:
            work_id = envelope.get("id") if isinstance(envelope, dict) else None
            for mailbox in self._by_work.get(work_id, ()) if isinstance(work_id, str) else ():
                self._deliver(mailbox, sender, envelope, delivery.properties.reply_to)

    def _deliver(
        self, mailbox: Mailbox, sender: str | None, envelope: dict[str, Any], reply_to: str | None
    ) -> None:
        kind, capability = envelope.get("type"), mailbox.capability
        is_provider = capability is not None and sender is not None and sender == capability.owner
        try:
            if kind == "outcome" and is_provider and mailbox.work_id != mailbox.key:
                mailbox.put(Outcome.model_validate(envelope))
            elif kind == "result" and sender == self._pool.link.user:
                mailbox.put(Settlement.model_validate(envelope))
            elif kind == "report" and is_provider:
                self._relay(mailbox, Report.model_validate(envelope), reply_to)
            elif kind == "credit" and sender == mailbox.incoming.sender and mailbox.provider_inbox:
                credit = Credit.model_validate(envelope)
                mailbox.credited = max(mailbox.credited, credit.sequence)
                self._pool.send(mailbox.provider_inbox, credit)
        except ValueError:
            if is_provider and kind != "credit":
                mailbox.put(Result.of(Status.INVALID_OUTPUT, f"The provider sent a malformed {kind}."))

    def _relay(self, mailbox: Mailbox, report: Report, reply_to: str | None) -> None:
        incoming, capability = mailbox.incoming, mailbox.capability
        update = Update(id=incoming.request.id, progress=report.progress)
        if report.sequence and capability and incoming.request.mode == "stream":
            if mailbox.stream_fault:
                return None
            # A generator's output schema describes the list of its chunks.
            if problems := output_problems(
                [report.data], capability if capability.spec.strict_output else None
            ):
                return mailbox.end_stream(Result.of(Status.INVALID_OUTPUT, problems=problems))
            mailbox.chunks += 1
            if mailbox.chunks > mailbox.credited + 2 * limits.STREAM_WINDOW:
                return mailbox.end_stream(
                    Result.of(Status.INVALID_OUTPUT, "The provider ran ahead of its reader.")
                )
            if reply_to and reply_to.startswith(f"reach.reply:{capability.owner}:"):
                mailbox.provider_inbox = reply_to
            update.sequence, update.data = report.sequence, report.data
            update.relay, update.work_id = self.address, mailbox.work_id
        if incoming.reply_to and (update.sequence or update.progress):
            self._pool.send(incoming.reply_to, update)
        return None
