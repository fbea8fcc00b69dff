"""The way in and out that all stages share.

- The sender is the message's `user_id`, and an answer goes only to a reply queue of that sender.
- Each envelope of a frame runs on its own, and the frame is acked when the last is done.
- A refusal is answered only after its audit record is on disk.
- A redelivered frame is split. An envelope that keeps coming back is taken alone, then dead-lettered.
"""

import base64
import copy
import json
import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import httpx
from pydantic import ValidationError
from pydantic_core import to_json
from pymongo.errors import PyMongoError

from agent_reach.link.amqp import Countdown, Delivery, LinkDown
from agent_reach.logs import get_logger, where
from reach_broker import dead_letters, topology
from reach_broker.admission import CallRefused
from reach_broker.audit.records import StageName, audit_id
from reach_broker.directory.view import Capability
from reach_broker.entry import origin_of
from reach_broker.policy.chain import Origin
from reach_contracts import ids, limits, routes
from reach_contracts.answers import Answer, ReachError, Refusal, Result
from reach_contracts.audit import AckEvent
from reach_contracts.identity import Identity
from reach_contracts.requests import Call, Request
from reach_contracts.status import Status
from reach_contracts.wire import NotJson, TooLarge, decode_frame, encode, problems_of
from reach_workers.pool import Pool
from reach_workers.trail import PERSISTENT
from reach_workers.turns import Turns

log = get_logger(__name__)
DEATHS_HEADER = "x-reach-deaths"
ALONE_AFTER_DEATHS = 2
DEAD_AFTER_DEATHS = 5
_QUEUE_SUFFIX = re.compile(r"[\w.:=+/-]{1,160}", re.ASCII)
NO_DATABASE = "MongoDB is unreachable, so the broker cannot do this now. Check `reach status`."


class Incoming:
    """One envelope on its way through a stage."""

    request: Any = None
    identity: Identity
    origin: Origin
    capability: Capability | None = None
    params: dict[str, Any] | None = None
    """Set only once they are known to be within the limits."""
    has_effects = False
    """Whether a call below it in its chain may have had a side effect."""
    audited: bool | None = None
    """Whether the stage writes an audit record. By default it does for a failure."""
    notes: Mapping[str, Any] = {}
    """More fields for that record."""

    def __init__(
        self, sender: str | None, reply_to: str | None, deaths: int, size: int, frame: Countdown
    ) -> None:
        self.size = size
        """Its share of the message's bytes."""
        self.sender = sender
        self.reply_to = reply_to
        self.deaths = deaths
        """How many workers died, or lost their link, while holding it."""
        self.received_at = ids.now_ms()
        self._frame: Countdown | None = frame

    def member(self, call: Call) -> "Incoming":
        """One call of this group, to be refused and audited on its own."""
        member = copy.copy(self)
        member.request, member.notes = call, {}
        return member

    def release(self) -> None:
        """This envelope no longer needs to be delivered again if the worker dies."""
        if self._frame:
            self._frame.done()
            self._frame = None


Handler = Callable[[Incoming], Awaitable[Answer | None]]


class Stage:
    def __init__(
        self,
        pool: Pool,
        name: StageName,
        requests: Mapping[str, type[Request]],
        handle: Handler,
        prefetch: int,
        queue: str | None = None,
    ) -> None:
        self._pool = pool
        self._name = name
        self._requests = requests
        self._handle = handle
        self._queue = queue or f"reach.{name}"
        self._turns: Turns[tuple[Incoming, Any]] = Turns(lambda each: pool.requests.spawn(self._serve(*each)))
        pool.on_disconnect.append(self._turns.clear)
        pool.intake(self._queue, self._take, prefetch)
        pool.intake(topology.suspects_queue(self._queue), self._take, 1)

    def _take(self, delivery: Delivery) -> None:
        pool, properties = self._pool, delivery.properties
        sender, deaths = properties.user_id, 0
        if sender == pool.link.user:
            # Only the broker can publish under its own name, which it does to put a request back.
            sender, counted = properties.app_id, (properties.headers or {}).get(DEATHS_HEADER)
            deaths = counted if isinstance(counted, int) else 0
        reply_to = _own_queue(sender, properties.reply_to)
        try:
            envelopes = decode_frame(delivery.body)
        except (NotJson, TooLarge) as error:
            incoming = Incoming(sender, reply_to, deaths, len(delivery.body), Countdown(delivery, 1))
            pool.requests.spawn(self._bury(incoming, None, _unreadable(error), delivery.body))
            return
        pool.calls_taken[self._queue] += len(envelopes)
        pool.bytes_taken[self._queue] += len(delivery.body)
        frame = Countdown(delivery, len(envelopes))
        size = len(delivery.body) // max(len(envelopes), 1)
        arrived = [(Incoming(sender, reply_to, deaths, size, frame), envelope) for envelope in envelopes]
        if delivery.redelivered:
            for each in arrived:
                pool.requests.spawn(self._put_back(*each))
        else:
            self._turns.add(sender, arrived)

    async def _put_back(self, incoming: Incoming, envelope: Any) -> None:
        deaths = incoming.deaths + 1
        if deaths >= DEAD_AFTER_DEATHS:
            result = Result.of(Status.INTERNAL_ERROR, f"{deaths} workers died while holding this request.")
            return await self._bury(incoming, envelope, result, _body_of(envelope))
        queue = topology.suspects_queue(self._queue) if deaths >= ALONE_AFTER_DEATHS else self._queue
        sent: dict[str, Any] = {"app_id": incoming.sender, "reply_to": incoming.reply_to}
        try:
            await self._pool.link.publish(
                "", queue, _body_of(envelope), headers={DEATHS_HEADER: deaths}, **sent
            )
        except LinkDown:
            # A full queue refuses it, and must not make this worker drop every other request.
            if self._pool.link.connected:
                await self._serve(incoming, envelope, deaths)
            return None
        return incoming.release()

    async def _serve(self, incoming: Incoming, envelope: Any, deaths: int = 0) -> None:
        pool = self._pool
        incoming.deaths = max(incoming.deaths, deaths)
        try:
            if incoming.sender is None:
                raise Refusal(Status.UNAUTHENTICATED, "The message has no user_id.")
            request = incoming.request = self._read(envelope)
            incoming.origin = origin_of(incoming.sender, request)
        except Refusal as refusal:
            return await self._bury(incoming, envelope, refusal.result, _body_of(envelope))
        answer: Answer | None
        try:
            wanted = max(request.min_view or 0, pool.newest_view)
            if wanted > pool.view.version or incoming.sender not in pool.view.identities:
                await pool.directory.catch_up(pool.view.version + 1)
            incoming.identity = await pool.entry.verify(incoming.origin, request, incoming.received_at)
            answer = await self._handle(incoming)
        except LinkDown:
            return pool.link.reset()
        except Exception as error:
            answer = self.refusal(incoming, error)
        return self._answer(incoming, request.id, answer)

    def _read(self, envelope: Any) -> Request:
        if not isinstance(envelope, dict):
            raise Refusal(Status.BAD_REQUEST, "An envelope is a JSON object.")
        if envelope.get("v", limits.PROTOCOL_VERSION) != limits.PROTOCOL_VERSION:
            raise Refusal(
                Status.BAD_REQUEST, f"This broker speaks protocol version {limits.PROTOCOL_VERSION}."
            )
        kind = envelope.get("type", self._name)
        model = self._requests.get(kind) if isinstance(kind, str) else None
        if model is None:
            raise Refusal(Status.BAD_REQUEST, f"The `type` here is one of: {', '.join(self._requests)}.")
        try:
            return model.model_validate(envelope)
        except ValidationError as error:
            raise malformed(error) from None

    def refusal(self, incoming: Incoming, error: Exception) -> Result:
        """The answer for whatever a handler raised."""
        if isinstance(error, CallRefused):
            incoming.capability = error.capability
            incoming.params = incoming.request.params if isinstance(incoming.request, Call) else None
        if isinstance(error, ReachError):
            return error.result
        if isinstance(error, NotJson | TooLarge):
            return _unreadable(error)
        if isinstance(error, PyMongoError):
            return Result.of(Status.OVERLOADED, NO_DATABASE)
        if isinstance(error, httpx.TransportError):
            return Result.of(
                Status.OVERLOADED, "RabbitMQ's management API is unreachable. Check `reach status`."
            )
        log.error("request_failed", stage=self._name, trace_id=incoming.origin.trace_id, **where(error))
        return Result.of(Status.INTERNAL_ERROR)

    def _answer(self, incoming: Incoming, request_id: str | None, answer: Answer | None) -> None:
        event = self.conclude(incoming, answer) if isinstance(answer, Result) else None
        body = None
        if answer and incoming.reply_to:
            answer.id = request_id
            body = _encoded(answer)
        if event:
            self._pool.trail.add(event, partial(self._reply, incoming, body))
        else:
            self._reply(incoming, body, True)

    def _reply(self, incoming: Incoming, body: bytes | None, is_audited: bool) -> None:
        if not is_audited:
            return self._pool.link.reset()
        if body and incoming.reply_to:
            self._pool.link.send("", incoming.reply_to, body)
        return incoming.release()

    def conclude(self, incoming: Incoming, result: Result) -> AckEvent | None:
        """Stamp a result with its trace and time, and make its audit record if it needs one."""
        now = ids.now_ms()
        origin: Origin | None = getattr(incoming, "origin", None)
        if origin and not result.trace_id:
            result.trace_id = origin.trace_id
        if not result.elapsed_ms:
            result.elapsed_ms = now - incoming.received_at
        if not (result.error is not None if incoming.audited is None else incoming.audited):
            return None
        event = self._pool.auditor.event(
            self._name, origin, result, now, incoming.capability, incoming.params
        )
        record = event["audit"]
        record["caller"] = record["caller"] or incoming.sender
        if origin:
            record["trace_id"] = origin.trace_id
        if record["capability"] is None and isinstance(incoming.request, Call):
            asked = incoming.request.capability
            record["capability"] = asked if ids.parse_target(asked) else None
        if incoming.notes:
            record.update(incoming.notes)  # type: ignore[typeddict-item]
        if result.status_code in (401, 403, 500):
            seen = {name: record.get(name) for name in ("caller", "capability", "status", "trace_id")}
            log.warning("request_refused", stage=self._name, **seen)
        return event

    async def _bury(self, incoming: Incoming, envelope: Any, result: Result, body: bytes) -> None:
        """Answer if the sender can tell which request is meant. Otherwise keep it for an operator."""
        request_id = envelope.get("id") if isinstance(envelope, dict) else None
        if not (isinstance(request_id, str) and len(request_id) <= 256 and request_id.isprintable()):
            request_id = None
        if not (request_id and incoming.reply_to) or result.status is Status.INTERNAL_ERROR:
            letter = {
                "id": audit_id(incoming.received_at),
                "stage": self._name,
                "sender": incoming.sender,
                "reason": result.error.message if result.error else "",
                "size": len(body),
                "body": base64.b64encode(
                    dead_letters.without_tokens(body[: dead_letters.KEPT_BYTES])
                ).decode(),
            }
            try:
                await self._pool.link.publish(
                    "", topology.ACK, to_json({"dead": letter}), delivery_mode=PERSISTENT
                )
            except LinkDown:
                return self._pool.link.reset()
        return self._answer(incoming, request_id, result)


def malformed(error: ValidationError) -> Refusal:
    problems = problems_of(error)
    listed = "; ".join(f"{each.pointer}: {each.message}" for each in problems[:5])
    return Refusal(Status.BAD_REQUEST, f"The request is malformed. {listed}", problems=problems)


def _unreadable(error: NotJson | TooLarge) -> Result:
    return Result.of(Status.TOO_LARGE if isinstance(error, TooLarge) else Status.BAD_REQUEST, f"{error}.")


def _own_queue(sender: str | None, reply_to: str | None) -> str | None:
    """RabbitMQ never checks `reply_to`, and the broker can write to every queue."""
    if sender and reply_to:
        for prefix in (routes.reply_prefix(sender), f"{routes.DIRECT_REPLY}."):
            if reply_to.startswith(prefix) and _QUEUE_SUFFIX.fullmatch(reply_to, len(prefix)):
                return reply_to
    return None


def _body_of(envelope: Any) -> bytes:
    """With the standard library, which can write whatever was read."""
    try:
        return json.dumps(envelope, ensure_ascii=False, separators=(",", ":")).encode(
            errors="backslashreplace"
        )
    except RecursionError:
        return b"(nested too deep to keep)"


def _encoded(answer: Answer) -> bytes:
    """RabbitMQ would close the channel over a larger message, and every other answer would go with it."""
    try:
        body = encode(answer)
    except ValueError as error:
        log.error("answer_unwritable", **where(error))
        return encode(Result.of(Status.INTERNAL_ERROR, id=answer.id))
    if len(body) > limits.ENVELOPE_BYTES:
        return encode(
            Result.of(Status.TOO_LARGE, "The answer is too large to send. Ask for less.", id=answer.id)
        )
    return body
