"""An identity's conversation with the broker: hello, requests, answers, and re-sends after a reconnect."""

import asyncio
import os
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from aiormq import spec
from pydantic import BaseModel

from agent_reach.alarms import Alarm, Alarms
from agent_reach.home import credential_file
from agent_reach.link.amqp import Delivery, Link, LinkDown
from reach_contracts import ids, limits, routes
from reach_contracts.answers import Discovery, Proposal, Result, Update
from reach_contracts.control import Welcome
from reach_contracts.requests import Control, Request, Timed
from reach_contracts.status import NextAction, Status
from reach_contracts.wire import decode_frame, encode

CONNECT_PATIENCE_SECONDS = 3
HELLO_SECONDS = 2
# The broker answers at the deadline. The SDK speaks up only if that answer does not come.
GRACE_MS = 750
_WINDOWS = {routes.DISCOVER: 16, routes.PROPOSE: 256, routes.EXECUTE: 256, "task.wait": 1024}
_HELD = -1
_RESULTS: dict[str, type[Result]] = {"result": Result, "proposal": Proposal, "discovery": Discovery}


def resolve_url(url: str | None) -> str:
    url = url or os.environ.get("REACH_URL")
    if url:
        return url
    path = credential_file("dev")
    if not path.exists():
        raise LinkDown(f"No broker URL: set REACH_URL, or start a local broker with `reach up` ({path}).")
    return path.read_text(encoding="utf-8").strip()


class Exchange:
    """A request that awaits its answer."""

    __slots__ = ("alarm", "answer", "body", "on_update", "request", "round", "sent", "stage", "streaming")

    def __init__(self, stage: str, request: Request, on_update: Callable[[Update], None] | None) -> None:
        self.stage = stage
        self.request = request
        self.body = encode(request)
        self.on_update = on_update
        self.answer: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self.alarm: Alarm | None = None
        self.sent = False
        self.streaming = False
        self.round = 0


class Window:
    """Keeps one client's burst out of the queue that all clients share.

    Only so many fresh requests are out at once. One that is unanswered after a moment is evidently being
    worked on, and no longer counts, so any number of slow calls can be in flight.
    """

    FRESH_SECONDS = 0.25

    def __init__(self, size: int, send: Callable[[Exchange], None]) -> None:
        self._size = size
        self._send = send
        self._held: deque[Exchange] = deque()
        self._fresh = 0
        self._round = 0
        self._timer: asyncio.TimerHandle | None = None

    def enter(self, exchange: Exchange) -> None:
        exchange.round = _HELD
        self._held.append(exchange)
        self._admit()

    def leave(self, exchange: Exchange) -> None:
        if exchange.round == self._round:
            self._fresh -= 1
            if self._held:
                self._admit()

    def _admit(self) -> None:
        while self._held and self._fresh < self._size:
            exchange = self._held.popleft()
            if not exchange.answer.done():
                exchange.round = self._round
                self._fresh += 1
                self._send(exchange)
        if self._held and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(self.FRESH_SECONDS, self._age)

    def _age(self) -> None:
        self._timer = None
        self._round += 1
        self._fresh = 0
        self._admit()


class Connection:
    def __init__(
        self,
        url: str | None,
        name: str,
        *,
        on_ready: Callable[[], Awaitable[None]] | None = None,
        on_notice: Callable[[dict[str, Any]], None] | None = None,
        busy: Callable[[], bool] | None = None,
    ) -> None:
        self.link = Link(
            resolve_url(url), name, self._greet, on_disconnect=self._lost, busy=busy or self._is_busy
        )
        self.identity = self.link.user
        self.view: int | None = None
        self.heartbeat_ms = 2_000
        self.ready = False
        self.alarms = Alarms()
        self._on_ready = on_ready
        self._on_notice = on_notice
        self._clock_offset = 0
        self._closed = False
        self._open: dict[str, Exchange] = {}
        self._windows: dict[tuple[str, str | None], Window] = {}

    async def open(self, patience: float | None = CONNECT_PATIENCE_SECONDS) -> None:
        await self.link.open(patience)

    async def close(self) -> None:
        self._closed = True
        await self.link.close()
        for exchange in list(self._open.values()):
            self._give_up(exchange)

    def now(self) -> int:
        """The broker's time, so that a wrong clock here cannot move a deadline."""
        return ids.now_ms() + self._clock_offset

    def _is_busy(self) -> bool:
        return len(self._open) >= 16

    async def _greet(self) -> None:
        answers: asyncio.Queue[bytes] = asyncio.Queue()
        consumer = await self.link.consume(
            routes.DIRECT_REPLY, lambda got: answers.put_nowait(got.body), None
        )
        asked_at = ids.now_ms()
        await self.link.channel.basic_publish(
            encode(Control(id=ids.new_id(), method="hello")),
            exchange=routes.CONTROL,
            properties=spec.Basic.Properties(
                user_id=self.identity, reply_to=routes.DIRECT_REPLY, expiration=str(HELLO_SECONDS * 1000)
            ),
        )
        try:
            result = Result.model_validate_json(await asyncio.wait_for(answers.get(), HELLO_SECONDS))
        except TimeoutError:
            raise LinkDown("RabbitMQ is up, but the control pool does not answer") from None
        if result.status is Status.UNAUTHENTICATED and result.error:
            raise PermissionError(result.error.message)
        welcome = Welcome.model_validate(result.unwrap())
        # The broker read its clock between our two readings. If ours agrees with that, it is right.
        self._clock_offset = welcome.now - min(max(welcome.now, asked_at), ids.now_ms())
        self.heartbeat_ms = welcome.heartbeat_ms
        await self.link.cancel([consumer])
        await self.link.consume(welcome.reply_queue, self._receive, None)
        self.link.outbox.reply_to = welcome.reply_queue
        self.ready = True
        for exchange in list(self._open.values()):
            if exchange.round != _HELD:
                self._transmit(exchange)
        if self._on_ready:
            await self._on_ready()

    def _lost(self) -> None:
        self.ready = False

    async def request(
        self,
        stage: str,
        request: Request,
        wait_ms: int | None,
        on_update: Callable[[Update], None] | None = None,
    ) -> Result:
        """Send a request, again after each reconnect, until it is answered or `wait_ms` is over."""
        if self._closed:
            raise RuntimeError("This connection to the broker is closed.")
        exchange = Exchange(stage, request, on_update)
        if len(exchange.body) > limits.ENVELOPE_BYTES:
            message = f"The request is {len(exchange.body):,} bytes; the limit is {limits.ENVELOPE_BYTES:,}."
            return Result.of(Status.TOO_LARGE, message, id=request.id)
        self._open[request.id] = exchange
        if wait_ms is not None:
            self._wait_at_most(exchange, wait_ms)
        # The gateway's one connection carries many identities, and none may queue ahead of the rest.
        kind = request.method if stage == routes.CONTROL and isinstance(request, Control) else stage
        window = self._windows.get((kind, request.on_behalf_of))
        if window is None and kind in _WINDOWS:
            window = self._windows[kind, request.on_behalf_of] = Window(_WINDOWS[kind], self._transmit)
        if window:
            window.enter(exchange)
        else:
            self._transmit(exchange)
        try:
            return await exchange.answer
        finally:
            del self._open[request.id]
            if exchange.alarm:
                exchange.alarm.pop(exchange, None)
            if window:
                window.leave(exchange)

    async def control(
        self, method: str, params: BaseModel, wait_ms: int | None, on_behalf_of: str | None = None
    ) -> Result:
        request = Control(
            id=ids.new_id(), method=method, params=dict(params), min_view=self.view, on_behalf_of=on_behalf_of
        )
        return await self.request(routes.CONTROL, request, wait_ms)

    def tell(self, exchange: str, routing_key: str, message: BaseModel) -> None:
        """Send once, and expect no answer."""
        if self.ready:
            self.link.send(exchange, routing_key, encode(message))

    def _transmit(self, exchange: Exchange) -> None:
        if exchange.streaming:
            message = "The connection broke in the middle of the stream, so chunks may be missing."
            self._answer(exchange, Result.of(Status.NETWORK_ERROR, message, next_action=NextAction.GIVE_UP))
        elif self.ready:
            if exchange.sent and isinstance(exchange.request, Timed) and not exchange.request.resent:
                exchange.request.resent = True
                exchange.body = encode(exchange.request)
            exchange.sent = True
            self.link.send(exchange.stage, "", exchange.body)

    def _wait_at_most(self, exchange: Exchange, wait_ms: int) -> None:
        if exchange.alarm:
            exchange.alarm.pop(exchange, None)
        exchange.alarm = self.alarms.set(exchange, wait_ms + GRACE_MS, self._give_up)

    def _give_up(self, exchange: Exchange) -> None:
        request = exchange.request
        if not exchange.sent:
            status = Status.OVERLOADED if self.ready else Status.NETWORK_ERROR
            result = Result.of(status, "The request could not be sent to the broker in time. Nothing ran.")
        elif isinstance(request, Timed):
            result = Result.of(
                Status.TIMEOUT,
                "The broker did not answer in time, so the call may have started. Look its task up: "
                "if there is none, it had no side effect.",
                next_action=NextAction.WAIT,
                task_id=self.task_id_of(request),
            )
        else:
            result = Result.of(Status.TIMEOUT, "The broker did not answer in time. Check `reach status`.")
        result.id, result.trace_id = request.id, request.trace_id
        self._answer(exchange, result)

    def awaited_answer(self, request_id: str) -> asyncio.Future[Result] | None:
        return self._open[request_id].answer if request_id in self._open else None

    def open_count(self) -> int:
        return len(self._open)

    def open_requests(self) -> list[Request]:
        return [exchange.request for exchange in self._open.values()]

    def task_id_of(self, request: Timed) -> str:
        return request.task_id(request.on_behalf_of or self.identity)

    def _answer(self, exchange: Exchange, result: Result) -> None:
        if result.view is not None:
            self.view = max(self.view or 0, result.view)
        if not exchange.answer.done():
            exchange.answer.set_result(result)

    def _receive(self, delivery: Delivery) -> None:
        for envelope in decode_frame(delivery.body):
            kind = envelope["type"]
            if kind not in _RESULTS and kind not in ("pending", "resend", "update"):
                if self._on_notice:
                    self._on_notice(envelope)
            elif exchange := self._open.get(envelope.get("id")):
                self._take(exchange, kind, envelope)

    def _take(self, exchange: Exchange, kind: str, envelope: dict[str, Any]) -> None:
        if kind in _RESULTS:
            self._answer(exchange, _RESULTS[kind].model_validate(envelope))
        elif kind == "pending":
            self._wait_at_most(exchange, envelope["deadline"] - self.now())
        elif kind == "resend":
            self._transmit(exchange)
        elif exchange.on_update:
            update = Update.model_validate(envelope)
            exchange.streaming |= update.sequence is not None
            exchange.on_update(update)
